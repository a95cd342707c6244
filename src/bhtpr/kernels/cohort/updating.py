"""From two studies' tallies to a table of probabilities: floors + spare × the method's preference."""

import math
from typing import Any, NamedTuple

import numpy as np

from bhtpr.kernels.cohort.beliefs import believe_moves, believe_outcomes, trust
from bhtpr.kernels.cohort.certainty import add_chances_of_best, temper
from bhtpr.kernels.cohort.planning import futures, make_plan
from bhtpr.kernels.cohort.rules import BHTPR, FIXED, NO_TRANSFER, POOLED, Rules
from bhtpr.kernels.cohort.tally import COUNT, Cells, Tally, empty_tally, find_cell
from bhtpr.kernels.evidence import HYPOTHESES
from bhtpr.kernels.jit import allocating_kernel, kernel
from bhtpr.kernels.policy_test import add_evidence, log_likelihood_ratio, moving_average, weight_of

TIE = 1e-9
NEGLIGIBLE_WEIGHT = 1e-4


class Assessment(NamedTuple):
    """Arrays are (states, actions), but for `trust`. Values are in standard deviations of the outcome."""

    chances_of_best: np.ndarray
    q_values: np.ndarray
    q_variances: np.ndarray  # given the hypotheses
    trust: np.ndarray
    unit: float


@allocating_kernel
def assess(rules: Rules, method: int, cells: Cells, old: Tally, new: Tally) -> Assessment:
    """Average, over both tests' hypotheses, the probability that each action is best in the long run."""
    moves = believe_moves(rules, method, cells, old, new)
    outcomes = believe_outcomes(rules, method, old.outcomes, new.outcomes)
    plan = make_plan(rules, cells, old, new, moves, outcomes)
    future_means, future_variances = futures(rules, cells, old, new, moves, plan)
    shape = (rules.n_states, rules.n_actions)
    result = Assessment(np.zeros(shape), np.zeros(shape), np.zeros(shape), np.empty(shape[0]), outcomes.unit)
    means, variances = np.empty(rules.n_actions), np.empty(rules.n_actions)
    # One decision can claim only its share of an outcome that is paid once an episode.
    negligible = rules.negligible_effect * (1.0 - rules.discount if rules.paid_at_end else 1.0)
    for state in range(rules.n_states):
        result.trust[state] = trust(moves, outcomes, state)
        first = state * rules.n_actions
        for of_moves in range(HYPOTHESES):
            for of_outcomes in range(HYPOTHESES):
                weight = moves.weights[state, of_moves] * outcomes.weights[state, of_outcomes]
                if weight < NEGLIGIBLE_WEIGHT:
                    continue
                for action in range(rules.n_actions):
                    pair = first + action
                    paid = plan.model.paid[pair]
                    means[action] = future_means[pair, of_moves] + paid * outcomes.means[pair, of_outcomes]
                    if rules.paid_at_end:  # the future already holds the averaged outcome
                        means[action] -= paid * plan.model.outcomes[pair]
                    variances[action] = future_variances[pair, of_moves]
                    variances[action] += paid**2 * outcomes.variances[pair, of_outcomes]
                    result.q_values[state, action] = plan.q_values[pair]
                    result.q_variances[state, action] += weight * variances[action]
                temper(means, variances, rules.plausible_effect, negligible)
                add_chances_of_best(means, variances, weight, result.chances_of_best[state])
        _normalize(result.chances_of_best[state])
    return result


@kernel
def _normalize(row: np.ndarray) -> None:
    total = 0.0
    for action in range(len(row)):
        total += row[action]
    for action in range(len(row)):
        row[action] /= total


@allocating_kernel
def _greedy(q_values: np.ndarray) -> np.ndarray:
    """The best actions, ties shared equally."""
    table = np.empty(q_values.shape)
    for state in range(len(table)):
        best = -math.inf
        for action in range(len(table[state])):
            best = max(best, q_values[state, action])
        for action in range(len(table[state])):
            table[state, action] = q_values[state, action] >= best - TIE
        _normalize(table[state])
    return table


@allocating_kernel
def previous_advice(rules: Rules, cells: Cells, old: Tally) -> np.ndarray:
    """BHTPR's π_prior, with a row of zeros for each state in which the previous study made no decision."""
    pooled: Any = np.int64(POOLED)  # A bare constant would have `assess` compiled a second time.
    advice = _greedy(assess(rules, pooled, cells, old, empty_tally(rules.n_states, cells)).q_values)
    for state in range(rules.n_states):
        for action in range(rules.n_actions):
            advice[state, action] *= old.points[state, 1] > 0.0
    return advice


@allocating_kernel
def reweigh_previous(
    rules: Rules, cells: Cells, old: Tally, new: Tally, fresh: np.ndarray, log_odds: np.ndarray
) -> None:
    """Eq. 1 and its smoothing, in place, on rows of (participant, pair, next state) that `new` includes.

    Each participant's fresh transitions, in time order, play the part of an episode. A state keeps the
    moving average at its last visit by the latest participant to have enrolled.
    """
    n_next = rules.n_states + rules.paid_at_end
    participants = 0
    for row in range(len(fresh)):
        pair = fresh[row, 1]
        cell, state = find_cell(cells, pair, fresh[row, 2]), pair // rules.n_actions
        ratio = log_likelihood_ratio(
            new.cells[cell],
            new.moves[pair, COUNT],
            old.cells[cell],
            old.moves[pair, COUNT],
            rules.pseudocount,
            True,
            n_next,
        )
        log_odds[state] = add_evidence(log_odds[state], ratio)
        participants = max(participants, fresh[row, 0] + 1)
    tested = log_odds.copy()
    averages, latest = np.full(participants, np.nan), np.full(rules.n_states, -1)
    for row in range(len(fresh)):
        person, state = fresh[row, 0], fresh[row, 1] // rules.n_actions
        average = tested[state] if np.isnan(averages[person]) else averages[person]
        averages[person] = moving_average(average, tested[state], rules.smoothing)
        if person >= latest[state]:
            latest[state], log_odds[state] = person, averages[person]


@kernel
def keep_bounds(rules: Rules, table: np.ndarray) -> None:
    """Turn preferences that sum to 1 into probabilities, in place."""
    for state in range(len(table)):
        for action in range(rules.n_actions):
            floor, ceiling = rules.floors[action], rules.ceilings[action]
            table[state, action] = min(floor + (ceiling - floor) * max(table[state, action], 0.0), ceiling)


@allocating_kernel
def policy_table(
    rules: Rules, cells: Cells, old: Tally, new: Tally, advice: np.ndarray, log_odds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities and the weights. Only BHTPR reads `advice` and `log_odds`."""
    if rules.method == FIXED:
        table = np.empty((rules.n_states, rules.n_actions))
        for state in range(rules.n_states):
            for action in range(rules.n_actions):
                table[state, action] = rules.fallback[action]
        return table, np.zeros(rules.n_states)
    borrowed = empty_tally(rules.n_states, cells) if rules.method in (NO_TRANSFER, BHTPR) else old
    assessment = assess(rules, rules.method, cells, borrowed, new)
    table, weights = assessment.chances_of_best, assessment.trust
    if rules.method == BHTPR:
        table = _greedy(assessment.q_values)
        for state in range(rules.n_states):
            weights[state] = weight_of(log_odds[state])
            if old.points[state, 1] > 0.0:
                for action in range(rules.n_actions):
                    table[state, action] += weights[state] * (advice[state, action] - table[state, action])
    keep_bounds(rules, table)
    return table, weights
