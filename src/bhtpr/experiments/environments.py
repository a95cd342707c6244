"""A Gymnasium environment as the world of a simulation."""

from collections.abc import Callable
from contextlib import closing
from copy import deepcopy

import gymnasium
import numpy as np

from bhtpr.core.agent import Agent
from bhtpr.core.endings import EnvironmentTask
from bhtpr.core.environments import NumberedEnv
from bhtpr.core.learner import Run
from bhtpr.core.mdp import MDP
from bhtpr.core.methods import Method, OptimalMix
from bhtpr.core.studies import Studies, with_endings
from bhtpr.errors import InputError
from bhtpr.experiments.own_agents import AgentFactory, OwnAgent, run_own_agent

EnvSource = gymnasium.Env | Callable[[], gymnasium.Env]


class Environment:
    """Makes a fresh environment for each run, by copying the one given or by calling a function."""

    def __init__(self, source: EnvSource) -> None:
        self._source = source
        with closing(self._fresh()) as env:
            self.task = EnvironmentTask(env)
            self.n_states = self.task.n_states
            try:
                self.table: MDP | None = MDP.from_gymnasium(env)
            except InputError:
                self.table = None
            if self.table is not None and self.table.horizon is None:
                raise InputError(
                    "The environment has no step limit, so an episode might never end. "
                    "Pass max_episode_steps to gymnasium.make."
                )

    def _fresh(self) -> gymnasium.Env:
        if callable(self._source):
            env = self._source()
            if not isinstance(env, gymnasium.Env):
                raise InputError(f"The world's function gave a {type(env).__name__}, not a gymnasium.Env.")
            return env
        try:
            return _copied(self._source)
        except Exception as error:
            raise InputError(
                f"The environment cannot be copied for each run ({error}). Give a function that makes one."
            ) from error

    def run(
        self,
        name: str,
        method: Method | AgentFactory,
        prior: Studies,
        episodes: int,
        agent_seed: int,
        world_rng: np.random.Generator,
        stop: np.ndarray,
        record_weights: bool,
    ) -> Run:
        """Each episode is seeded afresh, so methods meet the same starts however long their episodes were."""
        if isinstance(method, OptimalMix):
            remedy = (
                "Simulate MDP.from_gymnasium(env) instead." if self.table else "This environment has none."
            )
            raise InputError(f"{name!r} needs the true model. {remedy}")
        task, prior = self.task, with_endings(prior, self.task)
        if isinstance(method, Method):
            agent: OwnAgent = Agent(task, method, prior, agent_seed)
        else:
            agent = method(task, prior, agent_seed)
        with closing(self._fresh()) as env:
            numbered = NumberedEnv(env, task, None)

            def reset() -> int:
                return numbered.reset(int(world_rng.integers(2**32)))

            return run_own_agent(name, agent, task, reset, numbered.step, episodes, stop, record_weights)


def _copied(env: gymnasium.Env) -> gymnasium.Env:
    """A deep copy, unless it would be rebuilt from its arguments and lose what was changed since."""
    core = env.unwrapped
    if not isinstance(core, gymnasium.utils.EzPickle):
        return deepcopy(env)
    twin = object.__new__(type(core))
    memo = {id(core): twin}
    twin.__dict__.update(deepcopy(vars(core), memo))
    return deepcopy(env, memo)
