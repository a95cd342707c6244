"""Two standard tests of exploration: RiverSwim and random MDPs."""

from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt
from scipy import sparse

from bhtpr.core.mdp import MDP
from bhtpr.errors import InputError
from bhtpr.worlds.options import Count, checked

MAX_TRANSITIONS = 100_000_000


@checked
def riverswim(length: Annotated[int, Field(ge=2, le=1_000_000)] = 6, horizon: Count | None = None) -> MDP:
    """RiverSwim (Strehl and Littman 2008), with the numbers of Osband, Russo and Van Roy (2013).

    Action 0 drifts left, and pays 0.005 at the left bank. Action 1 swims right against the current, and
    pays 1 at the right bank. `horizon` defaults to 20 steps for every 6 states.
    """
    states = np.arange(length)
    left, right = np.maximum(states - 1, 0), np.minimum(states + 1, length - 1)
    chances = np.tile([1.0, 0.05, 0.6, 0.35], (length, 1))
    chances[0, 1:], chances[-1, 1:] = (0.0, 0.4, 0.6), (0.4, 0.6, 0.0)
    rows = 2 * states[:, None] + [0, 1, 1, 1]
    targets = np.column_stack([left, left, states, right])
    rewards = np.zeros((length, 2))
    rewards[0, 0], rewards[-1, 1] = 0.005, 1.0
    return MDP(
        sparse.csr_array((chances.ravel(), (rows.ravel(), targets.ravel())), shape=(2 * length, length)),
        rewards,
        horizon=horizon or round(20 * length / 6),
        layout=np.column_stack([np.zeros_like(states), states]),
        name="riverswim",
    )


@checked
def random_mdp(
    n_states: Count = 30,
    n_actions: Count = 4,
    branching: Count = 3,
    horizon: Count = 50,
    *,
    seed: NonNegativeInt = 0,
) -> MDP:
    """A world with no terminal state, in which each pair leads to at most `branching` random states.

    Next states are drawn with replacement, their probabilities from a flat Dirichlet distribution, and
    rewards uniformly between 0 and 1.
    """
    pairs = n_states * n_actions
    if pairs * branching > MAX_TRANSITIONS:
        raise InputError(f"random_mdp: n_states x n_actions x branching must not exceed {MAX_TRANSITIONS:,}.")
    rng = np.random.default_rng(seed)
    targets = rng.integers(n_states, size=pairs * branching)
    chances = rng.dirichlet(np.ones(branching), size=pairs).ravel()
    return MDP(
        sparse.csr_array((chances, (np.arange(pairs).repeat(branching), targets)), shape=(pairs, n_states)),
        rng.random((n_states, n_actions)),
        horizon=horizon,
        name="random",
    )
