"""What each of Mixture's hypotheses believes about every pair, and how probable each hypothesis is.

Transitions and outcomes are tested apart, so each is borrowed only as far as its own evidence allows.
Every count is divided by its design effect. Outcomes are standardized, so their unit never matters, and
without data a pair's mean outcome is believed to be normal with mean 0 and variance 1.
"""

import math
from typing import NamedTuple

import numpy as np

from bhtpr.kernels.cohort.rules import MIXTURE, POOLED, Rules
from bhtpr.kernels.cohort.tally import COUNT, MEAN, SQUARES, Cells, Tally, effective_fractions, pool
from bhtpr.kernels.evidence import (
    HYPOTHESES,
    SAME,
    SHARES,
    UNRELATED,
    borrowed_fraction,
    hypothesis_weights,
    log_predictive,
    outcome_belief,
    outcome_log_evidence,
    share_posterior,
)
from bhtpr.kernels.jit import allocating_kernel, kernel

NO_EVIDENCE = 1e-9
OUTCOMES_TO_SET_SCALE = 10.0
FARTHEST_MEAN = 1e6


class Moves(NamedTuple):
    """Under hypothesis k a cell's mass is base + old[pair, k] * old count + new[pair] * new count."""

    weights: np.ndarray  # (states, hypotheses)
    tested: bool
    base: float
    old: np.ndarray
    new: np.ndarray
    mass: np.ndarray  # (pairs, hypotheses): the whole row's


class Outcomes(NamedTuple):
    weights: np.ndarray
    tested: bool
    means: np.ndarray  # (pairs, hypotheses)
    variances: np.ndarray
    unit: float


@allocating_kernel
def _weigh(method: int, log_evidence: np.ndarray) -> tuple[np.ndarray, bool]:
    """Each state's hypothesis probabilities, and whether any evidence bore on them."""
    weights = np.zeros((len(log_evidence), HYPOTHESES))
    posterior = np.empty(len(SHARES))
    share_posterior(log_evidence, posterior)
    tested = False
    for state in range(len(weights)):
        if method == MIXTURE:
            found = hypothesis_weights(log_evidence[state], posterior)
            for hypothesis in range(HYPOTHESES):
                weights[state, hypothesis] = found[hypothesis]
            tested |= abs(log_evidence[state, SAME] - log_evidence[state, UNRELATED]) > NO_EVIDENCE
        else:
            weights[state, SAME if method == POOLED else UNRELATED] = 1.0
    return weights, tested


@allocating_kernel
def believe_moves(rules: Rules, method: int, cells: Cells, old: Tally, new: Tally) -> Moves:
    pairs = len(new.moves)
    base = rules.concentration / (rules.n_states + rules.paid_at_end)
    old_fractions, new_fractions = effective_fractions(old.moves), effective_fractions(new.moves)
    borrowed, mass = np.empty((pairs, HYPOTHESES)), np.empty((pairs, HYPOTHESES))
    log_evidence = np.zeros((rules.n_states, HYPOTHESES))
    for pair in range(pairs):
        old_total = old_fractions[pair] * old.moves[pair, COUNT]
        for hypothesis in range(HYPOTHESES):
            fraction = borrowed_fraction(hypothesis, old_total, rules.similar_worth)
            borrowed[pair, hypothesis] = fraction * old_fractions[pair]
            row_mass = rules.concentration + fraction * old_total
            mass[pair, hypothesis] = row_mass + new_fractions[pair] * new.moves[pair, COUNT]
            if method != MIXTURE or old_total == 0.0:
                continue
            for cell in range(cells.starts[pair], cells.starts[pair + 1]):
                if new.cells[cell] > 0.0:
                    count = new_fractions[pair] * new.cells[cell]
                    cell_mass = base + borrowed[pair, hypothesis] * old.cells[cell]
                    evidence = log_predictive(cell_mass, row_mass, count)
                    log_evidence[pair // rules.n_actions, hypothesis] += evidence
                    row_mass += count
    weights, tested = _weigh(method, log_evidence)
    return Moves(weights, tested, base, borrowed, new_fractions, mass)


@kernel
def _centre_and_unit(pooled: tuple[float, float, float]) -> tuple[float, float]:
    count, mean, squares = pooled
    return mean, math.sqrt(squares / count) if squares > 0.0 else 1.0


@kernel
def _common_scale(old: tuple[float, float, float], new: tuple[float, float, float]) -> tuple[float, float]:
    """The previous study's centre and unit give way quickly, or a wrong unit would drown the new outcomes."""
    (old_centre, old_unit), (new_centre, new_unit) = _centre_and_unit(old), _centre_and_unit(new)
    kept = math.exp(-new[0] / OUTCOMES_TO_SET_SCALE) if old[0] > 0.0 else 0.0
    centre = new_centre + kept * (old_centre - new_centre)
    if old[2] > 0.0 and new[2] > 0.0:
        return centre, new_unit * (old_unit / new_unit) ** kept
    return centre, old_unit if old[2] > 0.0 else new_unit


@kernel
def _noise(old: np.ndarray, old_unit: float, new: np.ndarray, new_unit: float) -> float:
    """The standardized variance of one outcome about its pair's mean, drawn to 1 by one observation."""
    squares = freedom = 1.0
    for pair in range(len(new)):
        squares += old[pair, SQUARES] / old_unit**2 + new[pair, SQUARES] / new_unit**2
        freedom += max(old[pair, COUNT] - 1.0, 0.0) + max(new[pair, COUNT] - 1.0, 0.0)
    return squares / freedom


@allocating_kernel
def _known_outcomes(rules: Rules) -> Outcomes:
    known = rules.known_rewards
    centre = squares = 0.0
    for pair in range(len(known)):
        gap = known[pair] - centre
        centre += gap / (pair + 1)
        squares += gap * (known[pair] - centre)
    centre, unit = _centre_and_unit((float(len(known)), centre, squares))
    means, weights = np.zeros((len(known), HYPOTHESES)), np.zeros((rules.n_states, HYPOTHESES))
    for pair in range(len(known)):
        means[pair, SAME] = (known[pair] - centre) / unit
        weights[pair // rules.n_actions, SAME] = 1.0
    return Outcomes(weights, False, means, np.zeros((len(known), HYPOTHESES)), unit)


@allocating_kernel
def believe_outcomes(rules: Rules, method: int, old: np.ndarray, new: np.ndarray) -> Outcomes:
    """`old` and `new` are the two studies' outcome sums."""
    if len(rules.known_rewards):
        return _known_outcomes(rules)
    old_pool, new_pool = pool(old), pool(new)
    (old_centre, old_unit), (new_centre, new_unit) = _centre_and_unit(old_pool), _centre_and_unit(new_pool)
    noise = _noise(old, old_unit, new, new_unit)
    if rules.same_scale:
        old_centre, old_unit = new_centre, new_unit = _common_scale(old_pool, new_pool)
    old_fractions, new_fractions = effective_fractions(old), effective_fractions(new)
    means, variances = np.empty((len(new), HYPOTHESES)), np.empty((len(new), HYPOTHESES))
    log_evidence = np.zeros((rules.n_states, HYPOTHESES))
    for pair in range(len(new)):
        old_count, new_count = old_fractions[pair] * old[pair, COUNT], new_fractions[pair] * new[pair, COUNT]
        old_mean = min(max((old[pair, MEAN] - old_centre) / old_unit, -FARTHEST_MEAN), FARTHEST_MEAN)
        new_mean = (new[pair, MEAN] - new_centre) / new_unit
        for hypothesis in range(HYPOTHESES):
            borrowed = old_count * borrowed_fraction(hypothesis, old_count, rules.similar_worth)
            mean, variance = outcome_belief(0.0, 1.0, old_mean, borrowed, noise)
            if method == MIXTURE and old_count > 0.0:
                evidence = outcome_log_evidence(mean, variance, new_mean, new_count, noise)
                log_evidence[pair // rules.n_actions, hypothesis] += evidence
            means[pair, hypothesis], variances[pair, hypothesis] = outcome_belief(
                mean, variance, new_mean, new_count, noise
            )
    weights, tested = _weigh(method, log_evidence)
    return Outcomes(weights, tested, means, variances, new_unit)


@kernel
def trust(moves: Moves, outcomes: Outcomes, state: int) -> float:
    """The lower of the two tests' probabilities of "same", leaving out a test that had nothing to go on."""
    if not outcomes.tested:
        return moves.weights[state, SAME]
    if not moves.tested:
        return outcomes.weights[state, SAME]
    return min(moves.weights[state, SAME], outcomes.weights[state, SAME])
