"""Whole runs of a method in a known world, in one compiled call that releases the GIL."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bhtpr.core import checks
from bhtpr.core.assembly import as_sparse, assemble, has_weights, weights_shape
from bhtpr.core.mdp import MDP
from bhtpr.core.methods import Method, OptimalMix
from bhtpr.core.prior import Prior
from bhtpr.core.studies import Studies
from bhtpr.errors import InputError
from bhtpr.kernels.online.episodes import Record, World, play_episodes, take_step
from bhtpr.kernels.sampling import choose


class Run(NamedTuple):
    returns: np.ndarray
    steps: np.ndarray
    weights: np.ndarray | None
    mean_weights: np.ndarray | None


@lru_cache(maxsize=4)
def _packed(world: MDP) -> World:
    return World(
        as_sparse(world.transitions),
        world.rewards,
        world.arrival_rewards,
        world.start,
        float(world.reward_noise),
    )


@lru_cache(maxsize=4)
def _perfect_study(world: MDP, discount: float) -> Prior:
    known = world.replace(known_rewards=True)
    return Prior.from_policy(Prior(world.transitions).policy_for(known.task, discount))


def sample_start(world: MDP, draw: float) -> int:
    return choose(world.start, draw)


def sample_step(world: MDP, state: int, action: int, rng: np.random.Generator) -> tuple[int, float]:
    """The next state and the reward. The caller has checked that the action is available in the state."""
    return take_step(_packed(world), state, action, rng)


def run_episodes(
    world: MDP,
    method: Method,
    prior: Studies,
    episodes: int,
    agent_rng: np.random.Generator,
    world_rng: np.random.Generator,
    *,
    stop: np.ndarray | None = None,
    record_weights: bool = False,
) -> Run:
    """One run. Weights are those after each episode if `record_weights`, else after the last.

    Setting `stop[0]` from another thread ends the run at its next step.
    """
    episodes = checks.whole_number(episodes, "episodes", 1, 10**9)
    if world.horizon is None:
        raise InputError("The world has no step limit, so an episode might never end. Give it a horizon.")
    if isinstance(method, OptimalMix):
        prior = _perfect_study(world, method.discount)
    new_edges = min(world.transitions.nnz, episodes * world.horizon)
    learner, previous = assemble(world.task, method, prior, new_edges, world.horizon)
    weighted, shape = has_weights(method), weights_shape(world.task, method, prior)
    kept = weighted * (episodes if record_weights else 1)
    record = Record(
        returns=np.zeros(episodes),
        steps=np.zeros(episodes, np.int64),
        weights=np.zeros((kept, shape[0] if len(shape) == 2 else 1, world.n_states), np.float32),
        mean_weights=np.zeros(episodes),
    )
    stop = np.zeros(1, bool) if stop is None else stop
    scratch = np.empty(world.n_actions)
    play_episodes(
        learner, previous, _packed(world), world.horizon, agent_rng, world_rng, stop, scratch, record
    )
    weights = (record.weights.reshape(kept, *shape), record.mean_weights) if weighted else (None, None)
    return Run(record.returns, record.steps, *weights)
