"""Learning from a step (Algorithm 1, lines 13 and 14) and from an episode (line 17)."""

import math

import numpy as np

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.evidence import SAME, hypothesis_weights, is_untested, split_posterior
from bhtpr.kernels.online.memory import (
    AVERAGED,
    REUSED,
    SAMPLED,
    TESTED,
    TRANSITIONS,
    Learner,
    Sparse,
    find_or_add_edge,
)
from bhtpr.kernels.online.model import update_model
from bhtpr.kernels.online.planning import TIE, plan_for
from bhtpr.kernels.online.posterior import draw_model
from bhtpr.kernels.online.rewards import record_reward
from bhtpr.kernels.online.weights import learn_concentration, score_transition
from bhtpr.kernels.policy_test import add_evidence, log_likelihood_ratio, smooth_along, weight_of


@subroutine
def _mark_stale(learner: Learner, row: int) -> None:
    if not learner.rows[row].stale:
        learner.rows[row].stale = True
        learner.rows[row].next_stale = learner.status[0].stale_head
        learner.status[0].stale_head = row


@subroutine
def observe(learner: Learner, state: int, action: int, next_state: int, reward: float) -> None:
    """Learn from one step. A reward of NaN is missing. `edges` and `path` must have room for it."""
    settings, status = learner.settings[0], learner.status[0]
    row = state * settings.n_actions + action
    index = find_or_add_edge(learner, state, row, next_state)
    edge, entry = learner.edges[index], learner.rows[row]
    if settings.model == AVERAGED:
        score_transition(learner, index)
    edge.count += 1.0
    entry.total += 1.0
    entry.has_ended |= learner.states[next_state].terminal
    if settings.learns_rewards and not math.isnan(reward):
        record_reward(learner, row, reward, math.nan, learner.states[next_state].terminal)
    _mark_stale(learner, row)
    learner.path[status.path_length].edge = index
    learner.path[status.path_length].reward = reward
    status.path_length += 1
    status.steps += 1
    if settings.model == AVERAGED and status.steps & (status.steps - 1) == 0:
        learn_concentration(learner)
    status.budget_left += settings.planning_budget
    status.reuse_chance *= settings.step_decay
    if settings.resample_every > 0 and status.path_length % settings.resample_every == 0:
        status.draw_due = True
    if settings.replan_every == 1 or status.steps % settings.replan_every == 0:
        update_model(learner)


@subroutine
def credit_final_outcome(learner: Learner, outcome: float) -> None:
    """Credit an episode's outcome to its last step if that ended it, else equally to all its steps."""
    length = learner.status[0].path_length
    ended = learner.states[learner.edges[learner.path[length - 1].edge].target].terminal
    first = length - 1 if ended else 0
    for position in range(first, length):
        step = learner.path[position]
        row, earlier = learner.edges[step.edge].row, step.reward
        step.reward = outcome / (length - first) + (0.0 if math.isnan(earlier) else earlier)
        record_reward(learner, row, step.reward, earlier, ended)
        _mark_stale(learner, row)


@subroutine
def _test_episode(learner: Learner, previous: Sparse) -> None:
    """Eq. 1 in every state that the episode visited, then the moving average along its path."""
    settings, length = learner.settings[0], learner.status[0].path_length
    for position in range(length):
        edge = learner.edges[learner.path[position].edge]
        seen_before = prior_total = 0.0
        for cell in range(previous.indptr[edge.row], previous.indptr[edge.row + 1]):
            prior_total += previous.data[cell]
            if previous.indices[cell] == edge.target:
                seen_before = previous.data[cell]
        log_ratio = log_likelihood_ratio(
            edge.count,
            learner.rows[edge.row].total,
            seen_before,
            prior_total,
            settings.pseudocount,
            settings.fading_pseudocount,
            len(learner.states),
        )
        learner.states[edge.source].log_odds = add_evidence(learner.states[edge.source].log_odds, log_ratio)
    # Every visit must read the weight from before smoothing, so results wait in the path.
    for position in range(length):
        entry = learner.states[learner.edges[learner.path[position].edge].source]
        learner.path[position].log_odds = entry.log_odds if entry.has_policy else math.nan
    smooth_along(learner.path[:length]["log_odds"], settings.smoothing)
    for position in range(length):
        entry = learner.states[learner.edges[learner.path[position].edge].source]
        if entry.has_policy:
            entry.log_odds = learner.path[position].log_odds


@subroutine
def _test_expert(learner: Learner, state: int) -> None:
    """Test a policy that has no counts behind it against the best other action, by the learner's own values.

    The log odds move from where they began, towards the better of the two, by the tries of the less tried.
    """
    plan_for(learner, state)
    n_actions, entry = learner.settings[0].n_actions, learner.states[state]
    value = tries = other_tries = 0.0
    best_other, lowest = -math.inf, math.inf
    for action in range(n_actions):
        chance, row = learner.policy[state, action], state * n_actions + action
        if chance > 0.0:
            value += chance * learner.q[row]
            tries += chance * learner.rows[row].total
        if learner.rows[row].available:
            lowest = min(lowest, learner.q[row])
        if chance < 1.0 and learner.q[row] > best_other:
            best_other, other_tries = learner.q[row], learner.rows[row].total
    evidence = min(tries, other_tries)
    tie = TIE * learner.status[0].scale
    # A policy that is level with even the worst action has led nowhere so far.
    worse = value < best_other - tie or value <= lowest + tie
    entry.log_odds = entry.initial_log_odds + (-evidence if worse else evidence)


@subroutine
def _score_reuse(learner: Learner) -> None:
    """Keep the mean returns of episodes that reused the old policy and of those that did not."""
    status = learner.status[0]
    gain = 0.0
    for position in range(status.path_length):
        if not math.isnan(learner.path[position].reward):
            gain += learner.path[position].reward
    status.lowest_return = gain if status.episodes == 0 else min(status.lowest_return, gain)
    status.highest_return = gain if status.episodes == 0 else max(status.highest_return, gain)
    if status.reusing:
        status.reuse_episodes += 1
        status.reuse_mean += (gain - status.reuse_mean) / status.reuse_episodes
    else:
        status.own_mean += (gain - status.own_mean) / (status.episodes + 1 - status.reuse_episodes)


@subroutine
def end_episode(learner: Learner, previous: Sparse) -> None:
    settings, status = learner.settings[0], learner.status[0]
    if settings.following == TESTED and not settings.own_test:
        if settings.model != AVERAGED:
            _test_episode(learner, previous)
        for step in learner.path[: status.path_length]:
            state = learner.edges[step.edge].source
            if learner.states[state].has_policy and not learner.states[state].has_counts:
                _test_expert(learner, state)
    elif settings.following == REUSED:
        _score_reuse(learner)
    status.episodes += 1
    status.path_length = 0
    status.epsilon *= settings.decay
    status.draw_due = settings.model == SAMPLED or settings.following == REUSED


@subroutine
def draw_ahead(learner: Learner, rng: np.random.Generator) -> None:
    """Make the draws that hold for many steps: a model, or whether this episode reuses the old policy."""
    settings, status = learner.settings[0], learner.status[0]
    if settings.model == SAMPLED:
        draw_model(learner, rng)
    else:
        span = status.highest_return - status.lowest_return
        both_tried = 0 < status.reuse_episodes < status.episodes and span > 0.0
        lead = (status.reuse_mean - status.own_mean) / span if both_tried else 0.0
        status.reusing = status.episodes == 0 or rng.random() < weight_of(
            settings.greediness * status.episodes * lead
        )
        status.reuse_chance = 1.0 if status.reusing else 0.0
    status.draw_due = False


@subroutine
def fill_weights(learner: Learner, weights: np.ndarray) -> None:
    """(J, S): the probability that each previous study holds in each state; 0 where it has nothing to say."""
    settings, n_states = learner.settings[0], len(learner.states)
    for study in range(len(weights)):
        if settings.model == AVERAGED:
            # The plan's own posterior is left alone, so that looking changes nothing.
            scratch = learner.studies[study].scratch
            split_posterior(learner.study_states[study].likelihoods[:, TRANSITIONS], scratch[0], scratch[1])
        if_untested = math.nan
        for state in range(n_states):
            entry, weight = learner.states[state], 0.0
            if entry.has_policy:
                weight = weight_of(entry.log_odds)
            elif settings.model == AVERAGED and learner.study_states[study, state].has_counts:
                study_state = learner.study_states[study, state]
                likelihoods = study_state.likelihoods[TRANSITIONS]
                untested = is_untested(likelihoods)
                if settings.own_test:
                    weight = study_state.weights[TRANSITIONS, SAME]
                elif untested and not math.isnan(if_untested):
                    weight = if_untested
                else:
                    weight = hypothesis_weights(likelihoods, scratch[0], n_states)[SAME]
                    if_untested = weight if untested else if_untested
            weights[study, state] = weight
