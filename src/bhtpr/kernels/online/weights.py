"""Mixture's test of each previous study in each state, on the learner's data. The equations: evidence.py."""

import math

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.evidence import (
    HYPOTHESES,
    MULTIPLES,
    UNRELATED,
    borrowed_fraction,
    fill_likelihoods,
    hypothesis_weights,
    split_posterior,
)
from bhtpr.kernels.online.memory import REWARDS, TRANSITIONS, Learner, prior_count
from bhtpr.kernels.online.rewards import score_rewards

TOLERANCE = 0.02  # a change of weight that is worth rebuilding a state's other rows for at once


@subroutine
def score_transition(learner: Learner, index: int) -> None:
    """Add a transition's log predictive probability under each hypothesis and α, before it is counted."""
    settings, edge = learner.settings[0], learner.edges[index]
    for study in range(len(learner.studies)):
        entry, study_state = learner.studies[study], learner.study_states[study, edge.source]
        prior_total = learner.study_rows[study, edge.row].total
        seen_before = prior_count(learner, study, index)
        for multiple in range(len(MULTIPLES)):
            concentration = settings.concentration * MULTIPLES[multiple]
            cell = concentration / len(learner.states) + edge.count
            mass = concentration + learner.rows[edge.row].total
            entry.unrelated_evidence[multiple] += math.log(cell / mass)
            for hypothesis in range(UNRELATED if prior_total > 0.0 else 0):
                fraction = borrowed_fraction(hypothesis, prior_total, settings.similar_worth)
                ratio = (cell + fraction * seen_before) * mass / ((mass + fraction * prior_total) * cell)
                study_state.transition_evidence[multiple, hypothesis] += math.log(ratio)
        fill_likelihoods(
            study_state.transition_evidence[entry.multiple], study_state.likelihoods[TRANSITIONS]
        )


@subroutine
def _adopt_multiple(learner: Learner, study: int, multiple: int) -> float:
    """Test a study with one candidate for α, and give that α's log posterior, up to a constant."""
    entry, study_states = learner.studies[study], learner.study_states[study]
    entry.multiple = multiple
    evidence = entry.unrelated_evidence[multiple] - math.log(MULTIPLES[multiple])
    for study_state in study_states:
        evidence += fill_likelihoods(
            study_state.transition_evidence[multiple], study_state.likelihoods[TRANSITIONS]
        )
    likelihoods = study_states.likelihoods[:, TRANSITIONS]
    return evidence + split_posterior(likelihoods, entry.splits[TRANSITIONS], entry.scratch[0])


@subroutine
def learn_concentration(learner: Learner) -> None:
    """Take the most probable α. If it is too small, each next state that a study missed counts against it."""
    for study in range(len(learner.studies)):
        best, best_evidence = 0, -math.inf
        for multiple in range(len(MULTIPLES)):
            evidence = _adopt_multiple(learner, study, multiple)
            if evidence > best_evidence:
                best, best_evidence = multiple, evidence
        _adopt_multiple(learner, study, best)


@subroutine
def update_state_weights(learner: Learner, state: int, always: bool) -> bool:
    """Adopt a state's current weights for planning if they have moved by the tolerance, and say so."""
    settings, moved = learner.settings[0], False
    for study in range(0 if settings.own_test else len(learner.studies)):
        study_state = learner.study_states[study, state]
        if settings.learns_rewards and not always:
            score_rewards(learner, study, state)
        for test in range(1 + settings.learns_rewards):
            weights = hypothesis_weights(
                study_state.likelihoods[test], learner.studies[study].splits[test], len(learner.states)
            )
            change = 0.0
            for hypothesis in range(HYPOTHESES):
                change = max(change, abs(weights[hypothesis] - study_state.weights[test, hypothesis]))
            if always or change >= TOLERANCE:
                moved = True
                for hypothesis in range(HYPOTHESES):
                    study_state.weights[test, hypothesis] = weights[hypothesis]
    return moved


@subroutine
def update_all_weights(learner: Learner) -> None:
    """Update the posterior over splits, each state's weights, and each study's weight in the reward prior."""
    learns_rewards, n_states = learner.settings[0].learns_rewards, len(learner.states)
    for study in range(len(learner.studies)):
        for state in range(n_states if learns_rewards else 0):
            score_rewards(learner, study, state)
        for test in range(1 + learns_rewards):
            entry = learner.studies[study]
            split_posterior(
                learner.study_states[study].likelihoods[:, test], entry.splits[test], entry.scratch[0]
            )
    for state in range(n_states):
        update_state_weights(learner, state, True)
    for study in range(len(learner.studies)):
        learner.studies[study].reward_weight = 0.0
        for study_state in learner.study_states[study]:
            learner.studies[study].reward_weight += (1.0 - study_state.weights[REWARDS, UNRELATED]) / n_states
