"""The running sums that a learner keeps of a log. Each row counts with its sign, so -1 takes one back."""

import math

import numpy as np

from bhtpr.kernels.jit import allocating_kernel

COUNT, WEIGHT, SQUARED_WEIGHT = range(3)
OUTCOME_WEIGHT, OUTCOME_SUM, POINTS, AVAILABLE = range(4)


@allocating_kernel
def fill_effects(
    rows: np.ndarray, terms: np.ndarray, actions: np.ndarray, probabilities: np.ndarray, compared: np.ndarray
) -> None:
    """Write (A - π) f for each dose into the columns of `rows` that come last but one."""
    n_terms, n_actions = terms.shape[1], probabilities.shape[1]
    for row in range(len(rows)):
        for dose in range(1, n_actions):
            centred = (actions[row] == dose) - probabilities[row, dose] if compared[row] else 0.0
            first = rows.shape[1] - 1 - (n_actions - dose) * n_terms
            for term in range(n_terms):
                rows[row, first + term] = centred * terms[row, term]


@allocating_kernel
def add_own_products(
    sums: np.ndarray,
    rows: np.ndarray,
    signs: np.ndarray,
    used: np.ndarray,
    participants: np.ndarray,
    own: np.ndarray,
) -> np.ndarray:
    """Add ± row[own] rowᵀ to each participant's sums, and return ± rows. One with no outcome counts as 0."""
    size = rows.shape[1]
    signed = np.zeros((len(rows), size))
    for row in range(len(rows)):
        if not used[row] or math.isnan(rows[row, size - 1]):
            rows[row, size - 1] = 0.0
            continue
        for column in range(size):
            signed[row, column] = signs[row] * rows[row, column]
        for index in range(len(own)):
            left, person = signed[row, own[index]], participants[row]
            for column in range(size):
                sums[person, index, column] += left * rows[row, column]
    return signed


@allocating_kernel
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
