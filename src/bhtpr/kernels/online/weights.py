"""Mixture's test of each previous study in each state, on the learner's data. The equations: evidence.py."""

import math

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.evidence import (
    HYPOTHESES,
    UNRELATED,
    borrowed_fraction,
    fill_likelihoods,
    hypothesis_weights,
    split_posterior,
)
from bhtpr.kernels.online.memory import OUTCOMES, TRANSITIONS, Learner, prior_count
from bhtpr.kernels.online.outcomes import score_outcomes

TOLERANCE = 0.02  # a change of weight that is worth rebuilding a state's other rows for at once


@subroutine
def score_transition(me: Learner, index: int) -> None:
    """Add a transition's log predictive ratios against "unrelated", before it is counted."""
    settings, edge = me.settings[0], me.edges[index]
    for study in range(len(me.studies)):
        prior_total, seen_before = me.study_rows[study, edge.row].total, prior_count(me, study, index)
        if prior_total > 0.0:
            held = me.study_states[study, edge.source]
            cell = settings.concentration / len(me.states) + edge.count
            mass = settings.concentration + me.rows[edge.row].total
            for hypothesis in range(UNRELATED):
                fraction = borrowed_fraction(hypothesis, prior_total, settings.similar_worth)
                ratio = (cell + fraction * seen_before) * mass / ((mass + fraction * prior_total) * cell)
                held.evidence[TRANSITIONS, hypothesis] += math.log(ratio)
            fill_likelihoods(held.evidence[TRANSITIONS], held.likelihoods[TRANSITIONS])


@subroutine
def reweigh_state(me: Learner, state: int, always: bool) -> bool:
    """Adopt a state's current weights for planning if they have moved by the tolerance, and say so."""
    settings, moved = me.settings[0], False
    for study in range(0 if settings.own_test else len(me.studies)):
        held = me.study_states[study, state]
        if settings.learns_rewards and not always:
            score_outcomes(me, study, state)
        for test in range(1 + settings.learns_rewards):
            weights = hypothesis_weights(
                held.likelihoods[test], me.studies[study].splits[test], len(me.states)
            )
            change = 0.0
            for hypothesis in range(HYPOTHESES):
                change = max(change, abs(weights[hypothesis] - held.weights[test, hypothesis]))
            if always or change >= TOLERANCE:
                moved = True
                for hypothesis in range(HYPOTHESES):
                    held.weights[test, hypothesis] = weights[hypothesis]
    return moved


@subroutine
def reweigh_all(me: Learner) -> None:
    """Update the posterior over splits, every state's weights, and each study's say in the reward prior."""
    learns_rewards, n_states = me.settings[0].learns_rewards, len(me.states)
    for study in range(len(me.studies)):
        for state in range(n_states if learns_rewards else 0):
            score_outcomes(me, study, state)
        for test in range(1 + learns_rewards):
            split_posterior(me.study_states[study].likelihoods[:, test], me.studies[study].splits[test])
    for state in range(n_states):
        reweigh_state(me, state, True)
    for study in range(len(me.studies)):
        me.studies[study].trust = 0.0
        for held in me.study_states[study]:
            me.studies[study].trust += (1.0 - held.weights[OUTCOMES, UNRELATED]) / n_states
