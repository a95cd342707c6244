"""One seeded run. Its draws depend on the seed and the run's number alone, which pairs the methods."""

import inspect
import threading
from collections.abc import Callable

import numpy as np

from bhtpr.core.learner import Run, run_episodes
from bhtpr.core.mdp import MDP
from bhtpr.core.methods import Method
from bhtpr.core.prior import Prior
from bhtpr.errors import InputError
from bhtpr.experiments.own_agents import AgentFactory, run_own_agent

PriorSource = Prior | Callable[[np.random.Generator], Prior | None] | None

# What a stream of random numbers is for.
PRIOR, WORLD, AGENT = range(3)


def check_arguments(function: Callable[..., object], what: str, *arguments: str) -> None:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise InputError(f"{what} must take ({', '.join(arguments)}): {error}.") from None
    except ValueError:  # A compiled callable may have no signature to check.
        pass


def draw_prior(source: PriorSource, seed: int, run: int) -> Prior | None:
    prior: object = source
    if callable(source):
        prior = source(np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(run, PRIOR))))
    if prior is not None and not isinstance(prior, Prior):
        raise InputError(
            "prior must be a Prior, None, or a function that takes a random generator and returns a Prior; "
            f"it gave a {type(prior).__name__}. Make one with Prior.from_counts or Prior.from_table."
        )
    return prior


class PairedRun:
    """What the methods of one run share: the previous study, the world's stream and the agent's seed."""

    def __init__(self, world: MDP, source: PriorSource, episodes: int, seed: int, number: int) -> None:
        self.world, self.episodes, self.number = world, episodes, number
        self._source, self._seed = source, seed
        self._drawing = threading.Lock()
        self._world_seed = np.random.SeedSequence(seed, spawn_key=(number, WORLD))
        # A plain 32-bit integer, which any library that a user's own agent calls will accept.
        self._agent_seed = int(np.random.SeedSequence(seed, spawn_key=(number, AGENT)).generate_state(1)[0])

    def _prior(self) -> Prior | None:
        with self._drawing:
            self._source = prior = draw_prior(self._source, self._seed, self.number)
            return prior

    def play(self, name: str, method: Method | AgentFactory, stop: np.ndarray, record_weights: bool) -> Run:
        prior, world_rng = self._prior(), np.random.default_rng(self._world_seed)
        if not isinstance(method, Method):
            agent = method(self.world.task, prior, self._agent_seed)
            return run_own_agent(name, agent, self.world, self.episodes, world_rng, stop)
        agent_rng = np.random.default_rng(self._agent_seed)
        return run_episodes(
            self.world,
            method,
            prior,
            self.episodes,
            agent_rng,
            world_rng,
            stop=stop,
            record_weights=record_weights,
        )


def weight_units(weights: np.ndarray) -> np.ndarray:
    """Weights as integers, whose sum over runs is the same in whatever order the runs finish."""
    return (weights * 2.0**36).astype(np.int64)


def mean_of_units(total: np.ndarray, runs: int) -> np.ndarray:
    return (total / (runs * 2.0**36)).astype(np.float32)
