"""The Markov chain that a policy makes of a model: an (S, S) matrix and (S,) rewards."""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel, kernel
from bhtpr.kernels.solving.backups import Matrix


@allocating_kernel
def chosen_chain(matrix: Matrix, rewards: np.ndarray, policy: np.ndarray) -> tuple[Matrix, np.ndarray]:
    """For one action in each state."""
    starts, targets, chances = matrix
    n_states, n_actions = rewards.shape
    new_starts = np.zeros(n_states + 1, np.uint32)
    paid = np.zeros(n_states)
    size = np.int64(0)
    for state in range(n_states):
        if policy[state] >= 0:
            row = state * n_actions + policy[state]
            size += np.int64(starts[row + 1] - starts[row])
            paid[state] = rewards[state, policy[state]]
        new_starts[state + 1] = size
    new_targets, new_chances = np.empty(size, np.uint32), np.empty(size)
    for state in range(n_states):
        source = np.uint64(starts[state * n_actions + max(policy[state], 0)])
        for entry in range(new_starts[state], new_starts[state + 1]):
            new_targets[entry], new_chances[entry] = targets[source], chances[source]
            source += np.uint64(1)
    return (new_starts, new_targets, new_chances), paid


@allocating_kernel
def mixed_chain(matrix: Matrix, rewards: np.ndarray, shares: np.ndarray) -> tuple[Matrix, np.ndarray]:
    """For (S, A) probabilities of actions."""
    starts, targets, chances = matrix
    n_states, n_actions = rewards.shape
    new_starts = np.zeros(n_states + 1, np.uint32)
    new_targets, new_chances = np.empty(len(targets), np.uint32), np.empty(len(targets))
    paid, mixed = np.zeros(n_states), np.zeros(n_states)
    size = 0
    for state in range(n_states):
        for action in range(n_actions):
            share, row = shares[state, action], state * n_actions + action
            if share > 0:
                paid[state] += share * rewards[state, action]
                for entry in range(starts[row], starts[row + 1]):
                    target, chance = targets[entry], share * chances[entry]
                    if mixed[target] == 0 and chance > 0:
                        new_targets[size] = target
                        size += 1
                    mixed[target] += chance
        new_starts[state + 1] = size
        for entry in range(new_starts[state], new_starts[state + 1]):
            new_chances[entry], mixed[new_targets[entry]] = mixed[new_targets[entry]], 0.0
    return (new_starts, new_targets[:size], new_chances[:size]), paid


@kernel
def bandwidths(chain: Matrix, ranks: np.ndarray) -> tuple[int, int]:
    """The most that a step raises a state's rank, and the most that it lowers one."""
    starts, targets, _ = chain
    up = down = 0
    for state in range(len(ranks)):
        for entry in range(starts[state], starts[state + 1]):
            step = ranks[targets[entry]] - ranks[state]
            up, down = max(up, step), max(down, -step)
    return up, down


@kernel
def fill_band(chain: Matrix, discount: float, ranks: np.ndarray, diagonal: int, band: np.ndarray) -> None:
    """Add I - γP to `band`, with the states in order of rank and each row shifted to put I in one column."""
    starts, targets, chances = chain
    for state, rank in enumerate(ranks):
        band[rank, diagonal] += 1.0
        for entry in range(starts[state], starts[state + 1]):
            band[rank, diagonal + ranks[targets[entry]] - rank] -= discount * chances[entry]
