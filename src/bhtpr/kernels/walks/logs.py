"""Logging the transitions of a behaviour policy."""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel
from bhtpr.kernels.sampling import choose


@allocating_kernel
def log_episodes(
    indptr: np.ndarray,
    indices: np.ndarray,
    chances: np.ndarray,
    terminal: np.ndarray,
    policy: np.ndarray,
    starts: np.ndarray,
    horizon: int,
    limit: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each step as (s * A + a) * S + s', for one episode from each start, stopping after `limit` steps."""
    n_states, n_actions = policy.shape
    steps = np.empty(1024, dtype=np.int64)
    taken = 0
    for state in starts:
        for _ in range(horizon):
            if terminal[state] or taken == limit:
                break
            pair = state * n_actions + choose(policy[state], rng.random())
            state = indices[indptr[pair] + choose(chances[indptr[pair] : indptr[pair + 1]], rng.random())]
            if taken == len(steps):
                steps = np.concatenate((steps, steps))
            steps[taken] = pair * n_states + state
            taken += 1
    return steps[:taken]
