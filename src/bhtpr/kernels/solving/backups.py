"""Bellman backups.

A model is a CSR `matrix` with row s·A + a, and (S, A) expected `rewards` that are -inf where an action
cannot be taken. A state with no action has value 0. Action -1 in a policy means taking none.
"""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel, inlined, kernel

# Row starts, targets and chances. The indices are unsigned, which spares a test for negative ones.
Matrix = tuple[np.ndarray, np.ndarray, np.ndarray]

# The share of a value that rounding may add to a backup.
NOISE = 5e-15


@inlined
def expectation(matrix: Matrix, row: np.uint64, values: np.ndarray) -> float:
    starts, targets, chances = matrix
    one, two = np.uint64(1), np.uint64(2)
    entry, end = np.uint64(starts[row]), np.uint64(starts[row + one])
    # Two sums, so that each addition need not wait for the one before it.
    even = odd = 0.0
    while entry + one < end:
        even += chances[entry] * values[targets[entry]]
        odd += chances[entry + one] * values[targets[entry + one]]
        entry += two
    if entry < end:
        even += chances[entry] * values[targets[entry]]
    return even + odd


@inlined
def best_action(
    matrix: Matrix, rewards: np.ndarray, discount: float, state: int, values: np.ndarray
) -> tuple[float, int]:
    n_actions = rewards.shape[1]
    best, chosen = -np.inf, -1
    for action in range(n_actions):
        later = expectation(matrix, np.uint64(state * n_actions + action), values)
        value = rewards[np.uint64(state), action] + discount * later
        if value > best:
            best, chosen = value, action
    return (best if chosen >= 0 else 0.0), chosen


@allocating_kernel
def best_rewards(rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The optimal values and policy with one step to go, and the size of the largest of those values."""
    n_states, n_actions = rewards.shape
    values, policy, scale = np.zeros(n_states), np.empty(n_states, np.int64), 0.0
    for state in range(n_states):
        best, chosen = -np.inf, -1
        for action in range(n_actions):
            if rewards[state, action] > best:
                best, chosen = rewards[state, action], action
        policy[state] = chosen
        if chosen >= 0:
            values[state], scale = best, max(scale, abs(best))
    return values, policy, scale


@kernel
def back_up(
    matrix: Matrix,
    rewards: np.ndarray,
    discount: float,
    values: np.ndarray,
    ceilings: np.ndarray,
    drift: float,
    backed: np.ndarray,
    policy: np.ndarray,
) -> int:
    """One backup that skips the actions that cannot win. Returns how many states changed their action.

    `ceilings[row] + drift` bounds an action's value from above, where the caller adds to `drift` the
    discounted largest rise of any value since the last backup.
    """
    n_states, n_actions = rewards.shape
    switched = 0
    for state in range(n_states):
        held = policy[state]
        if held < 0:
            backed[state] = 0.0
            continue
        first_row = state * n_actions
        best = rewards[state, held] + discount * expectation(matrix, np.uint64(first_row + held), values)
        ceilings[first_row + held] = best - drift
        for action in range(n_actions):
            row = np.uint64(first_row + action)
            if action != held and ceilings[row] + drift > best:
                value = rewards[state, action] + discount * expectation(matrix, row, values)
                ceilings[row] = value - drift
                if value > best:
                    best, policy[state] = value, action
        backed[state] = best
        switched += policy[state] != held
    return switched


@allocating_kernel
def backward_induction(matrix: Matrix, rewards: np.ndarray, discount: float, steps: int) -> np.ndarray:
    """The optimal values with `steps` to go."""
    n_states, n_actions = rewards.shape
    later = np.zeros(n_states)
    if steps == 0:
        return later
    values, policy, _ = best_rewards(rewards)
    # Skipping an action saves time only if its row is long.
    skipping = n_actions > 1 and len(matrix[1]) > 4 * rewards.size
    ceilings, drift = np.empty(rewards.size * skipping), 0.0
    ceilings[:] = np.inf
    for step in range(1, steps):
        if skipping or step % 16 == 0:
            low, high = np.inf, -np.inf
            for state in range(n_states):
                low, high = min(low, values[state] - later[state]), max(high, values[state] - later[state])
            if low == high == 0:
                break
            drift += discount * high
        later, values = values, later
        if skipping:
            back_up(matrix, rewards, discount, later, ceilings, drift, values, policy)
        else:
            for state in range(n_states):
                values[state] = best_action(matrix, rewards, discount, state, later)[0]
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
