"""Previous studies generated from a world: samples of every pair, or the logs of a behaviour policy."""

from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeInt
from scipy import sparse

from bhtpr.core import checks
from bhtpr.core.mdp import MDP
from bhtpr.core.methods import Probability
from bhtpr.core.prior import Prior
from bhtpr.core.prior_policy import complete_policy
from bhtpr.errors import InputError
from bhtpr.kernels.walks.logs import log_episodes
from bhtpr.kernels.walks.samples import count_steps, sample_next_states
from bhtpr.worlds.options import checked

MAX_SAMPLES = 50_000_000
STEPS_WITHOUT_HORIZON = 1000

Randomness = np.random.Generator | np.random.SeedSequence | NonNegativeInt


@checked
def previous_study(
    world: MDP,
    rng: Randomness = 0,
    *,
    samples: NonNegativeInt = 20,
    corrupted: Any = (),
    corruption: Literal["uniform", "jump"] = "uniform",
    shift: Probability = 1.0,
) -> Prior:
    """A study that took every available action `samples` times in every state that is not terminal.

    In the `corrupted` states (a list or a mask), each sample is wrong with probability `shift`. A wrong
    sample's next state is drawn from all states: afresh ("uniform"), or once for its pair ("jump").
    """
    rng = np.random.default_rng(rng)
    pairs = np.flatnonzero(world.available & ~world.terminal[:, None])
    if len(pairs) * samples > MAX_SAMPLES:
        raise InputError(
            f"{samples:,} samples of {len(pairs):,} pairs exceed {MAX_SAMPLES:,}. Lower samples."
        )
    is_corrupted = checks.state_mask(corrupted, "corrupted", world.n_states)[pairs // world.n_actions]
    dynamics = world.transitions
    next_states = sample_next_states(dynamics.indptr, dynamics.indices, dynamics.data, pairs, samples, rng)
    shape = (np.count_nonzero(is_corrupted), samples)
    wrong = rng.integers(world.n_states, size=shape if corruption == "uniform" else (shape[0], 1))
    next_states[is_corrupted] = np.where(rng.random(shape) < shift, wrong, next_states[is_corrupted])
    steps = np.add(next_states, pairs[:, None] * world.n_states, out=next_states)
    return _as_prior(world, steps.ravel(), rng)


@checked
def logged_study(
    world: MDP, rng: Randomness = 0, *, policy: Any = None, episodes: NonNegativeInt = 100
) -> Prior:
    """The logs of `episodes` episodes under `policy`: an action per state, or (S, A) probabilities.

    By default it chooses uniformly among the available actions. In a world with no horizon, an episode is
    cut after 1,000 steps.
    """
    rng = np.random.default_rng(rng)
    too_long = InputError(f"{episodes:,} episodes log more than {MAX_SAMPLES:,} steps. Lower episodes.")
    if episodes > MAX_SAMPLES:
        raise too_long
    weights = world.available if policy is None else checks.policy_matrix(policy, *world.available.shape)
    steps = log_episodes(
        world.transitions.indptr,
        world.transitions.indices,
        world.transitions.data,
        world.terminal,
        complete_policy(weights, world.task, "policy"),
        rng.choice(world.n_states, size=episodes, p=world.start),
        min(world.horizon or STEPS_WITHOUT_HORIZON, MAX_SAMPLES + 1),
        MAX_SAMPLES + 1,
        rng,
    )
    if len(steps) > MAX_SAMPLES:
        raise too_long
    return _as_prior(world, steps, rng)


def _as_prior(world: MDP, steps: np.ndarray, rng: np.random.Generator) -> Prior:
    """Count steps given as (s * A + a) * S + s', with the rewards that they would have shown."""
    steps.sort()
    counts, moments = count_steps(
        steps, world.rewards.ravel(), world.arrival_rewards, world.reward_noise, rng
    )
    totals, means, squares = moments.reshape(3, *world.rewards.shape)
    return Prior.from_counts(
        sparse.csr_array(counts, shape=world.transitions.shape),
        reward_means=means,
        reward_counts=totals,
        reward_squares=squares,
    )
