"""The Markov chain that a policy makes of a model: an (S, S) matrix and (S,) rewards."""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel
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


@allocating_kernel
def renumbered(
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
        rank = ranks[state]
        entry = np.uint64(firsts[rank])
        for action in range(n_actions):
            row = state * n_actions + action
            for source in range(starts[row], starts[row + 1]):
                new_targets[entry], new_chances[entry] = ranks[targets[source]], chances[source]
                entry += np.uint64(1)
            new_starts[rank * n_actions + action + 1], new_rewards[rank, action] = (
                entry,
                rewards[state, action],
            )
    return (new_starts, new_targets, new_chances), new_rewards
