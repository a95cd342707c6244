"""Value iteration for worlds in which most states pay the same, so that value flows out from a few goals.

States are swept in order of their distance from a goal. Each update also assumes that the states not yet
swept will move as much as this one. Without that, an error would need one sweep for every step that a
trajectory slips back, and so more sweeps the larger the world.
"""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel, kernel
from bhtpr.kernels.solving.backups import NOISE, Matrix, best_action

_LIKELY = 0.25


@allocating_kernel
def sweep_outward(
    matrix: Matrix, rewards: np.ndarray, discount: float, tolerance: float, values: np.ndarray, policy: np.ndarray
) -> bool:
    """From each state's best reward in `values`, iterate while that pays. True if within `tolerance`."""
    common, votes = _commonest(values)
    if 2 * votes <= len(values) or len(matrix[1]) > 16 * rewards.size:
        return False
    order, ranks = _outward_order(matrix, values, policy, common)
    for state in range(len(values)):
        values[state] = common / (1 - discount) if policy[state] >= 0 else 0.0
    checkpoint = np.inf
    for sweep in range(1000):
        change, largest = _sweep(matrix, rewards, discount, order, ranks, values, policy)
        # No Bellman residual is now above twice the largest change.
        if change <= max(tolerance * (1 - discount) / 2, NOISE * largest):
            return True
        if sweep % 4 == 0:
            if not change < checkpoint / 2:
                break
            checkpoint = change
    return False


@kernel
def _commonest(values: np.ndarray) -> tuple[float, int]:
    """The value that holds a majority, if one does, and how often it occurs."""
    leader, lead = 0.0, 0
    for value in values:
        if lead == 0:
            leader = value
        lead += 1 if value == leader else -1
    votes = 0
    for value in values:
        votes += value == leader
    return leader, votes


@allocating_kernel
def _outward_order(
    matrix: Matrix, best_rewards: np.ndarray, policy: np.ndarray, common: float
) -> tuple[np.ndarray, np.ndarray]:
    """Breadth first against the likely transitions, from the states that pay more than is common."""
    starts, targets, chances = matrix
    n_states = len(policy)
    n_actions = (len(starts) - 1) // n_states
    # For each state, a linked list of the states that lead to it. Link 0 ends a list.
    heads = np.zeros(n_states, np.uint32)
    links, sources = np.empty(len(targets) + 1, np.uint32), np.empty(len(targets) + 1, np.uint32)
    n_links = np.uint64(0)
    for state in range(n_states):
        for entry in range(starts[state * n_actions], starts[(state + 1) * n_actions]):
            if chances[entry] >= _LIKELY:
                n_links += np.uint64(1)
                links[n_links], sources[n_links] = heads[targets[entry]], state
                heads[targets[entry]] = n_links

    # Ranks count from 1, and 0 is not yet reached.
    order, ranks = np.empty(n_states, np.uint32), np.zeros(n_states, np.uint32)
    reached = expanded = 0
    for seeds in range(3):
        for state in range(n_states):
            ends = policy[state] < 0
            wanted = (not ends and best_rewards[state] > common, ends, True)[seeds]
            if wanted and ranks[state] == 0:
                order[reached], ranks[state] = state, reached + 1
                reached += 1
        while expanded < reached:
            link = heads[order[expanded]]
            expanded += 1
            while link:
                source = sources[link]
                if ranks[source] == 0:
                    order[reached], ranks[source] = source, reached + 1
                    reached += 1
                link = links[link]
    for state in range(n_states):
        if policy[state] < 0:
            ranks[state] = 0
    return order, ranks


@kernel
def _sweep(
    matrix: Matrix,
    rewards: np.ndarray,
    discount: float,
    order: np.ndarray,
    ranks: np.ndarray,
    values: np.ndarray,
    policy: np.ndarray,
) -> tuple[float, float]:
    """Return the largest change and the largest value."""
    starts, targets, chances = matrix
    change = largest = 0.0
    for state in order:
        best, action = best_action(matrix, rewards, discount, np.int64(state), values)
        if action < 0:
            continue
        row = np.uint64(state * rewards.shape[1] + action)
        staying = unswept = 0.0
        for entry in range(starts[row], starts[row + np.uint64(1)]):
            rank = ranks[targets[entry]]
            staying += chances[entry] * (rank == ranks[state])
            unswept += chances[entry] * (rank > ranks[state])
        # Anticipating more than has already been swept would amplify errors.
        anticipated = min(unswept, 0.6 * (1 - staying - unswept))
        step = (best - values[state]) / (1 - discount * (staying + anticipated))
        values[state] += step
        policy[state] = action
        change, largest = max(change, abs(step)), max(largest, abs(best))
    return change, largest
