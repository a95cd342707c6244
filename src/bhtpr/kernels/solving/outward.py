"""Value iteration for worlds in which most states pay the same, so that value flows out from a few goals.

States are swept in order of their distance from a goal. An error then needs one sweep for every step
that a trajectory slips back. To cut that, each update anticipates that the states not yet swept will move
the same way as this one: over-relaxation, with a factor for each state.
"""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel, kernel
from bhtpr.kernels.solving.backups import NOISE, Matrix, best_action, expectation
from bhtpr.kernels.solving.chains import chosen_chain

_LIKELY = 0.25
# Anticipating in full amplifies errors that vary across the direction of travel.
_ANTICIPATION = 0.6
_POLICY_SWEEPS = 8


@allocating_kernel
def sweep_outward(
    matrix: Matrix,
    rewards: np.ndarray,
    discount: float,
    tolerance: float,
    values: np.ndarray,
    policy: np.ndarray,
) -> bool:
    """From each state's best reward in `values`, iterate while that pays. True if within `tolerance`."""
    n_states = len(values)
    common, votes = _commonest(values)
    if 2 * votes <= n_states or len(matrix[1]) > 16 * rewards.size:
        return False
    order, ranks, depth = _outward_order(matrix, values, policy, common)
    # Where every state is a few steps from a goal, order matters little and policy iteration is faster.
    if 4 * depth**2 < n_states:
        return False
    matrix_out, rewards_out = _renumbered(matrix, rewards, order, ranks)
    values_out, policy_out, boosts = np.empty(n_states), np.empty(n_states, np.int64), np.zeros(n_states)
    for rank in range(n_states):
        policy_out[rank] = -1
        values_out[rank] = common / (1 - discount) if policy[order[rank]] >= 0 else 0.0
    converged, checkpoint = False, np.inf
    for sweep in range(1000):
        change, largest = _sweep(matrix_out, rewards_out, discount, values_out, policy_out, boosts)
        # No Bellman residual is now above twice the largest change.
        converged = change <= max(tolerance * (1 - discount) / 2, NOISE * largest)
        if converged or (sweep % 8 == 1 and not change < checkpoint / 2):
            break
        if sweep % 8 == 1:
            checkpoint = change
        chain, paid = chosen_chain(matrix_out, rewards_out, policy_out)
        for _ in range(_POLICY_SWEEPS):
            for rank in range(n_states):
                backed = paid[rank] + discount * expectation(chain, np.uint64(rank), values_out)
                values_out[rank] += boosts[rank] * (backed - values_out[rank])
    for rank in range(n_states):
        values[order[rank]], policy[order[rank]] = values_out[rank], policy_out[rank]
    return converged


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
) -> tuple[np.ndarray, np.ndarray, int]:
    """Breadth first against the likely transitions: the order, each state's rank, and the number of levels.

    The search starts from the states that pay more than is common, then from terminal ones, then from any.
    """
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
    reached = expanded = level_end = depth = 0
    for seeds in range(3):
        for state in range(n_states):
            ends = policy[state] < 0
            wanted = (not ends and best_rewards[state] > common, ends, True)[seeds]
            if wanted and ranks[state] == 0:
                order[reached], ranks[state] = state, reached + 1
                reached += 1
        while expanded < reached:
            if expanded == level_end:
                level_end, depth = reached, depth + 1
            link = heads[order[expanded]]
            expanded += 1
            while link:
                source = sources[link]
                if ranks[source] == 0:
                    order[reached], ranks[source] = source, reached + 1
                    reached += 1
                link = links[link]
    return order, ranks, depth


@allocating_kernel
def _renumbered(
    matrix: Matrix, rewards: np.ndarray, order: np.ndarray, ranks: np.ndarray
) -> tuple[Matrix, np.ndarray]:
    """The model with its states in `order`, so that sweeps read memory straight through."""
    starts, targets, chances = matrix
    n_states, n_actions = rewards.shape
    new_starts, new_rewards = np.zeros(len(starts), np.uint32), np.empty((n_states, n_actions))
    new_targets, new_chances = np.empty(len(targets), np.uint32), np.empty(len(targets))
    firsts = np.empty(n_states, np.uint32)
    size = np.int64(0)
    for rank in range(n_states):
        firsts[rank] = size
        size += np.int64(starts[(order[rank] + 1) * n_actions] - starts[order[rank] * n_actions])
    for state in range(n_states):
        rank = ranks[state] - 1
        entry = np.uint64(firsts[rank])
        for action in range(n_actions):
            row = state * n_actions + action
            for source in range(starts[row], starts[row + 1]):
                new_targets[entry], new_chances[entry] = ranks[targets[source]] - 1, chances[source]
                entry += np.uint64(1)
            new_starts[rank * n_actions + action + 1], new_rewards[rank, action] = (
                entry,
                rewards[state, action],
            )
    return (new_starts, new_targets, new_chances), new_rewards


@kernel
def _sweep(
    matrix: Matrix,
    rewards: np.ndarray,
    discount: float,
    values: np.ndarray,
    policy: np.ndarray,
    boosts: np.ndarray,
) -> tuple[float, float]:
    """Return the largest change and the largest value. `boosts` gets what each step was multiplied by."""
    starts, targets, chances = matrix
    change = largest = 0.0
    for state in range(len(values)):
        best, action = best_action(matrix, rewards, discount, state, values)
        if action >= 0 and action != policy[state]:
            policy[state], row = action, state * rewards.shape[1] + action
            staying = unswept = 0.0
            for entry in range(starts[row], starts[row + 1]):
                staying += chances[entry] * (targets[entry] == state)
                unswept += chances[entry] * (targets[entry] > state)
            anticipated = _ANTICIPATION * min(unswept, 1 - staying - unswept)
            boosts[state] = 1 / (1 - discount * (staying + anticipated))
        step = boosts[state] * (best - values[state])
        values[state] += step
        change, largest = max(change, abs(step)), max(largest, abs(best))
    return change, largest
