"""The episode loop for an agent written in plain Python. It draws what the compiled loop draws."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from bhtpr.core.learner import Run, sample_start, sample_step
from bhtpr.core.mdp import MDP
from bhtpr.core.prior import Prior
from bhtpr.core.task import Task
from bhtpr.errors import InputError


class OwnAgent(Protocol):
    def decide(self, state: int) -> Any:
        """An action, or a decision with an `.action`."""

    def observe(self, state: int, action: int, next_state: int, reward: float) -> Any: ...

    def end_episode(self) -> Any: ...


AgentFactory = Callable[[Task, Prior | None, int], OwnAgent]


def run_own_agent(
    name: str, agent: OwnAgent, world: MDP, episodes: int, world_rng: np.random.Generator, stop: np.ndarray
) -> Run:
    for needed in ("decide", "observe", "end_episode"):
        if not callable(getattr(agent, needed, None)):
            raise InputError(
                f"The agent {name!r} has no {needed}(). Its factory must return an object with "
                "decide(state), observe(state, action, next_state, reward) and end_episode()."
            )
    returns, steps = np.zeros(episodes), np.zeros(episodes, dtype=np.int64)
    for episode in range(episodes):
        if stop[0]:
            break
        state = sample_start(world, world_rng.random())
        total, taken = 0.0, 0
        while taken != world.horizon and not world.terminal[state] and not stop[0]:
            action = _checked_action(name, agent.decide(state), state, world)
            next_state, reward = sample_step(world, state, action, world_rng)
            agent.observe(state, action, next_state, reward=reward)
            state, total, taken = next_state, total + reward, taken + 1
        agent.end_episode()
        returns[episode], steps[episode] = total, taken
    return Run(returns=returns, steps=steps, weights=None, mean_weights=None, policy=None)


def _checked_action(name: str, decision: Any, state: int, world: MDP) -> int:
    action = getattr(decision, "action", decision)
    if isinstance(action, int | np.integer):
        index = int(action)
        if 0 <= index < world.n_actions and world.available[state, index]:
            return index
    raise InputError(
        f"The agent {name!r} chose {action!r} in state {state}. decide() must give a whole number that is "
        f"an available action there: one of {np.flatnonzero(world.available[state]).tolist()}."
    )
