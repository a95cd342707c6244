"""One seeded run. Its draws depend on the seed and the run's number alone, which pairs the methods."""

import threading
from collections.abc import Callable

import numpy as np

from bhtpr.core.learner import Run, run_episodes, sample_start, sample_step
from bhtpr.core.mdp import MDP
from bhtpr.core.methods import Method
from bhtpr.core.studies import Studies, as_studies
from bhtpr.experiments.environments import Environment
from bhtpr.experiments.own_agents import AgentFactory, run_own_agent

type PriorSource = Studies | Callable[[np.random.Generator], Studies]

# What a stream of random numbers is for.
PRIOR, WORLD, AGENT = range(3)


def draw_prior(source: PriorSource, seed: int, run: int) -> Studies:
    if callable(source):
        source = source(np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(run, PRIOR))))
    as_studies(source)
    return source


class PairedRun:
    """What the methods of one run share: the previous study, the world's stream and the agent's seed."""

    def __init__(
        self, world: MDP | Environment, source: PriorSource, episodes: int, seed: int, number: int
    ) -> None:
        self.world, self.episodes, self.number = world, episodes, number
        self._source, self._seed = source, seed
        self._drawing = threading.Lock()
        self._world_seed = np.random.SeedSequence(seed, spawn_key=(number, WORLD))
        # A plain 32-bit integer, which any library that a user's own agent calls will accept.
        self._agent_seed = int(np.random.SeedSequence(seed, spawn_key=(number, AGENT)).generate_state(1)[0])

    def prior(self) -> Studies:
        """Drawn at the first call."""
        with self._drawing:
            self._source = prior = draw_prior(self._source, self._seed, self.number)
            return prior

    def play(self, name: str, method: Method | AgentFactory, stop: np.ndarray, record_weights: bool) -> Run:
        prior, world_rng = self.prior(), np.random.default_rng(self._world_seed)
        world, episodes = self.world, self.episodes
        if isinstance(world, Environment):
            return world.run(name, method, prior, episodes, self._agent_seed, world_rng, stop, record_weights)
        if not isinstance(method, Method):
            return run_own_agent(
                name,
                method(world.task, prior, self._agent_seed),
                world.task,
                lambda: sample_start(world, world_rng.random()),
                lambda state, action: (*sample_step(world, state, action, world_rng), False),
                episodes,
                stop,
                record_weights,
            )
        agent_rng = np.random.default_rng(self._agent_seed)
        return run_episodes(
            world, method, prior, episodes, agent_rng, world_rng, stop=stop, record_weights=record_weights
        )


def weight_units(weights: np.ndarray) -> np.ndarray:
    """Weights as integers, whose sum over runs is the same in whatever order the runs finish."""
    return (weights * 2.0**36).astype(np.int64)


def mean_of_units(total: np.ndarray, runs: int) -> np.ndarray:
    return (total / (runs * 2.0**36)).astype(np.float32)
