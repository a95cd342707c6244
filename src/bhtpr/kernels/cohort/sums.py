"""The running sums that a learner keeps of a log. Each row counts with its sign, so -1 takes one back."""

import math

import numpy as np

from bhtpr.kernels.jit import kernel

COUNT, WEIGHT, SQUARED_WEIGHT = range(3)
OUTCOME_WEIGHT, OUTCOME_SUM, POINTS, AVAILABLE = range(4)


@kernel
def fill_terms(
    rows: np.ndarray,
    terms: np.ndarray,
    n_baseline: int,
    actions: np.ndarray,
    probabilities: np.ndarray,
    compared: np.ndarray,
) -> None:
    """Write g into the first columns of `rows`, and (A - π) f for each dose into those last but one."""
    n_terms, n_actions = terms.shape[1], probabilities.shape[1]
    for row in range(len(rows)):
        for term in range(n_baseline):
            rows[row, term] = terms[row, term]
        for dose in range(1, n_actions):
            centred = (actions[row] == dose) - probabilities[row, dose] if compared[row] else 0.0
            effects = rows[row, rows.shape[1] - 1 - (n_actions - dose) * n_terms :]
            for term in range(n_terms):
                effects[term] = centred * terms[row, term]


@kernel
def add_own_products(
    sums: np.ndarray,
    rows: np.ndarray,
    signs: np.ndarray,
    used: np.ndarray,
    participants: np.ndarray,
    own: np.ndarray,
) -> None:
    """Add ± row[own] rowᵀ to each participant's sums. A row that is unused or has no outcome is set to 0."""
    size = rows.shape[1]
    for row in range(len(rows)):
        if not used[row] or math.isnan(rows[row, size - 1]):
            for column in range(size):
                rows[row, column] = 0.0
            continue
        for index in range(len(own)):
            left, totals = signs[row] * rows[row, own[index]], sums[participants[row], index]
            for column in range(size):
                totals[column] += left * rows[row, column]


@kernel
def add_counts(
    by_pair: np.ndarray,
    sums: np.ndarray,
    places: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    available: np.ndarray,
    outcomes: np.ndarray,
    weights: np.ndarray,
    signs: np.ndarray,
) -> None:
    """Add rows to (4, states, actions) and to (3, cells), where `places` has each one's cell or -1."""
    for row in range(len(signs)):
        state, action, sign, weight = states[row], actions[row], signs[row], weights[row]
        if state < 0 or action < 0:
            continue
        by_pair[POINTS, state, action] += sign
        by_pair[AVAILABLE, state, action] += sign * available[row]
        if not math.isnan(outcomes[row]):
            by_pair[OUTCOME_WEIGHT, state, action] += sign * weight
            by_pair[OUTCOME_SUM, state, action] += sign * weight * outcomes[row]
        if places[row] >= 0:
            sums[COUNT, places[row]] += sign
            sums[WEIGHT, places[row]] += sign * weight
            sums[SQUARED_WEIGHT, places[row]] += sign * weight * weight
