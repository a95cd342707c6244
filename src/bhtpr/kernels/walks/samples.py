"""Sampling steps pair by pair, and counting them. A step is the number (s * A + a) * S + s'."""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel
from bhtpr.kernels.sampling import choose


@allocating_kernel
def sample_next_states(
    indptr: np.ndarray,
    indices: np.ndarray,
    chances: np.ndarray,
    pairs: np.ndarray,
    samples: int,
    rng: np.random.Generator,
) -> np.ndarray:
    next_states = np.empty((len(pairs), samples), dtype=np.int64)
    for place, pair in enumerate(pairs):
        row = chances[indptr[pair] : indptr[pair + 1]]
        for sample in range(samples):
            next_states[place, sample] = indices[indptr[pair] + choose(row, rng.random())]
    return next_states


@allocating_kernel
def count_steps(
    steps: np.ndarray,
    rewards: np.ndarray,
    arrival_rewards: np.ndarray,
    noise: float,
    rng: np.random.Generator,
) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray], np.ndarray]:
    """From sorted steps: their counts as CSR arrays, and each pair's reward count, mean and squares."""
    n_states = len(arrival_rewards)
    distinct, previous = 0, -1
    for step in steps:  # an array expression would take half a second more to compile
        distinct, previous = distinct + (step != previous), step
    counts, next_states = np.zeros(distinct), np.empty(distinct, dtype=np.int32)
    indptr = np.zeros(len(rewards) + 1, dtype=np.int32)
    moments = np.zeros((3, len(rewards)))
    totals, means, squares = moments[0], moments[1], moments[2]
    cell, previous, pair = -1, -1, 0
    for step in steps:
        if step != previous:
            cell, previous, pair = cell + 1, step, step // n_states
            next_states[cell] = step - pair * n_states
            indptr[pair + 1] += 1
        counts[cell] += 1.0
        reward = rewards[pair] + arrival_rewards[next_states[cell]]
        if noise > 0.0:
            reward += noise * rng.standard_normal()
        totals[pair] += 1.0
        deviation = reward - means[pair]
        means[pair] += deviation / totals[pair]
        squares[pair] += deviation * (reward - means[pair])
    for pair in range(len(rewards)):
        indptr[pair + 1] += indptr[pair]
    return (counts, next_states, indptr), moments
