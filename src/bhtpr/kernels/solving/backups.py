"""Bellman backups.

A model is a CSR `matrix` with row s·A + a, and (S, A) expected `rewards` that are -inf where an action
cannot be taken. A state with no action has value 0. Action -1 in a policy means taking none.
"""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel, kernel

# Row starts, targets and chances. The indices are unsigned, which spares a test for negative ones.
Matrix = tuple[np.ndarray, np.ndarray, np.ndarray]

# The share of a value that rounding may add to a backup.
NOISE = 5e-15


@kernel
def expectation(matrix: Matrix, row: int, values: np.ndarray) -> float:
    starts, targets, chances = matrix
    entry, end = np.uint64(starts[np.uint64(row)]), np.uint64(starts[np.uint64(row + 1)])
    one, two = np.uint64(1), np.uint64(2)
    # Two sums, so that each addition need not wait for the one before it.
    even = odd = 0.0
    while entry + one < end:
        even += chances[entry] * values[targets[entry]]
        odd += chances[entry + one] * values[targets[entry + one]]
        entry += two
    if entry < end:
        even += chances[entry] * values[targets[entry]]
    return even + odd


@kernel
def best_action(
    matrix: Matrix, rewards: np.ndarray, discount: float, state: int, values: np.ndarray
) -> tuple[float, int]:
    n_actions = rewards.shape[1]
    best, chosen = -np.inf, -1
    for action in range(n_actions):
        later = expectation(matrix, state * n_actions + action, values)
        value = rewards[np.uint64(state), action] + discount * later
        if value > best:
            best, chosen = value, action
    return (best if chosen >= 0 else 0.0), chosen


@allocating_kernel
def backward_induction(
    matrix: Matrix, rewards: np.ndarray, discount: float, steps: int, values: np.ndarray
) -> np.ndarray:
    """The optimal values with `steps` more steps to go than `values` has."""
    later, values = values.copy(), values.copy()
    for _ in range(steps):
        later, values = values, later
        settled = True
        for state in range(len(values)):
            values[state] = best_action(matrix, rewards, discount, state, later)[0]
            settled &= values[state] == later[state]
        if settled:
            break
    return values


@kernel
def improve_in_place(
    matrix: Matrix, rewards: np.ndarray, discount: float, sweeps: int, values: np.ndarray, policy: np.ndarray
) -> None:
    """Raise a policy's own `values` by sweeps in both directions. A tie never changes the policy."""
    largest = 0.0
    for value in values:
        largest = max(largest, abs(value))
    for sweep in range(sweeps):
        raised = False
        for position in range(len(values)):
            state = position if sweep % 2 else len(values) - 1 - position
            value, action = best_action(matrix, rewards, discount, state, values)
            largest = max(largest, abs(value))
            if value > values[state] + 4 * NOISE * largest:
                values[state], policy[state], raised = value, action, True
        if not raised:
            return


@allocating_kernel
def drop_leaking(starts: np.ndarray, sources: np.ndarray, kept: np.ndarray) -> None:
    """Clear from `kept`, (S, A), every pair that may lead to a state with no pair left.

    `starts` and `sources` list the rows that lead to each state.
    """
    n_states, n_actions = kept.shape
    left = np.zeros(n_states, np.int64)
    pending = np.empty(n_states, np.int64)
    n_pending = 0
    for state in range(n_states):
        for action in range(n_actions):
            left[state] += kept[state, action]
        if left[state] == 0:
            pending[n_pending] = state
            n_pending += 1
    while n_pending:
        n_pending -= 1
        lost = pending[n_pending]
        for entry in range(starts[lost], starts[lost + 1]):
            state, action = divmod(sources[entry], n_actions)
            if kept[state, action]:
                kept[state, action] = False
                left[state] -= 1
                if left[state] == 0:
                    pending[n_pending] = state
                    n_pending += 1
