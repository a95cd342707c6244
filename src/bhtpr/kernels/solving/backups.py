"""Bellman backups.

A model is a CSR matrix (`starts`, `targets`, `chances`) with row s·A + a, and (S, A) expected `rewards`
that are -inf where an action cannot be taken. A state with no action keeps the value that it was given.
Indices are unsigned, which spares Numba a test for negative ones at every access.
"""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel, kernel


@kernel
def expectation(
    starts: np.ndarray, targets: np.ndarray, chances: np.ndarray, row: int, values: np.ndarray
) -> float:
    total = 0.0
    for entry in range(starts[row], starts[row + 1]):
        total += chances[entry] * values[targets[entry]]
    return total


@allocating_kernel
def backward_induction(
    starts: np.ndarray,
    targets: np.ndarray,
    chances: np.ndarray,
    rewards: np.ndarray,
    discount: float,
    steps: int,
    values: np.ndarray,
    policy: np.ndarray,
) -> bool:
    """Add `steps` steps in front of `values`; `policy` gets the first. True if more would change nothing."""
    n_states, n_actions = rewards.shape
    for _ in range(steps):
        later = values.copy()
        settled = True
        for state in range(n_states):
            best = -np.inf
            for action in range(n_actions):
                row = state * n_actions + action
                value = rewards[state, action] + discount * expectation(starts, targets, chances, row, later)
                if value > best:
                    best, policy[state] = value, action
            if best > -np.inf:
                values[state] = best
                settled &= best == later[state]
        if settled:
            return True
    return False


@kernel
def improve_in_place(
    starts: np.ndarray,
    targets: np.ndarray,
    chances: np.ndarray,
    rewards: np.ndarray,
    discount: float,
    margin: float,
    sweeps: int,
    values: np.ndarray,
    policy: np.ndarray,
) -> None:
    """Raise a policy's own `values` by sweeps in both directions, switching only for a gain over `margin`."""
    n_states, n_actions = rewards.shape
    for sweep in range(sweeps):
        raised = False
        for position in range(n_states):
            state = position if sweep % 2 else n_states - 1 - position
            for action in range(n_actions):
                row = state * n_actions + action
                value = rewards[state, action] + discount * expectation(starts, targets, chances, row, values)
                if value > values[state] + margin:
                    values[state], policy[state], raised = value, action, True
        if not raised:
            return
