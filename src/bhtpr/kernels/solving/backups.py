"""Bellman backups.

A model is a CSR `matrix` with row s·A + a, and (S, A) expected `rewards` that are -inf where an action
cannot be taken. A state with no action has value 0. Action -1 in a policy means taking none.
"""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel, inlined, kernel

# Row starts, targets and chances. The indices are unsigned, which spares a test for negative ones.
type Matrix = tuple[np.ndarray, np.ndarray, np.ndarray]

# The share of a value that rounding may add to a backup.
NOISE = 5e-15


@inlined
def expectation(matrix: Matrix, row: np.uint64, values: np.ndarray) -> float:
    return _weighted_sum(matrix, np.uint64(matrix[0][row]), np.uint64(matrix[0][row + np.uint64(1)]), values)


@inlined
def _weighted_sum(matrix: Matrix, entry: np.uint64, end: np.uint64, values: np.ndarray) -> float:
    _, targets, chances = matrix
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


@inlined
def best_action(
    matrix: Matrix, rewards: np.ndarray, discount: float, state: int, values: np.ndarray
) -> tuple[float, int]:
    row, best, chosen = np.uint64(state * rewards.shape[1]), -np.inf, -1
    end = np.uint64(matrix[0][row])
    for action in range(rewards.shape[1]):
        row += np.uint64(1)
        entry, end = end, np.uint64(matrix[0][row])
        value = rewards[np.uint64(state), action] + discount * _weighted_sum(matrix, entry, end, values)
        best, chosen = max(best, value), action if value > best else chosen
    return (best if best > -np.inf else 0.0), chosen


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
) -> tuple[int, int]:
    """One backup that skips the actions that cannot win. Counts the changes of action, and the rivals tried.

    `ceilings[row] + drift` bounds an action's value from above, where the caller adds to `drift` the
    discounted largest rise of any value since the last backup.
    """
    n_states, n_actions = rewards.shape
    switched = tried = 0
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
                ceilings[row], tried = value - drift, tried + 1
                if value > best:
                    best, policy[state] = value, action
        backed[state] = best
        switched += policy[state] != held
    return switched, tried


def backward_induction(matrix: Matrix, rewards: np.ndarray, discount: float, steps: int) -> np.ndarray:
    """The optimal values with `steps` to go. Plain Python, so that skipping is compiled only if needed."""
    if steps == 0:
        return np.zeros(len(rewards))
    values, policy, _ = best_rewards(rewards)
    steps -= 1
    # Skipping an action saves time only if its row is long.
    if rewards.shape[1] > 1 and (row_length := len(matrix[1]) / rewards.size) > 4:
        later, ceilings, drift = np.zeros(len(values)), np.full(rewards.size, np.inf), 0.0
        for step in range(steps):
            high, even = _rise(later, values)
            later, values, drift, steps = values, later, drift + discount * high, steps - 1
            _, tried = back_up(matrix, rewards, discount, later, ceilings, drift, values, policy)
            # Trying a row costs about four entries more here than in a full step.
            if even or (step >= 4 and (tried + len(values)) * (row_length + 4) > len(matrix[1])):
                break
    return _full_steps(matrix, rewards, discount, steps, values)


@allocating_kernel
def _full_steps(
    matrix: Matrix, rewards: np.ndarray, discount: float, steps: int, values: np.ndarray
) -> np.ndarray:
    later = np.empty(len(values))
    for step in range(steps):
        later, values = values, later
        for state in range(len(values)):
            values[state] = best_action(matrix, rewards, discount, state, later)[0]
        if step % 16 == 0:
            high, even = _rise(later, values)
            if even:
                # Each further step adds the same to every value, discounted once more.
                left = steps - step - 1.0
                if discount < 1 and left:
                    left = -discount * np.expm1(left * np.log(discount)) / (1 - discount)
                for state in range(len(values)):
                    values[state] += left * high
                break
    return values


@kernel
def _rise(before: np.ndarray, after: np.ndarray) -> tuple[float, bool]:
    """The largest rise, and whether all are the same to within rounding."""
    low, high = np.inf, -np.inf
    for state in range(len(before)):
        low, high = min(low, after[state] - before[state]), max(high, after[state] - before[state])
    return high, high - low <= 20 * NOISE * abs(high)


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
