"""The episode loop for an agent written in plain Python. It draws what the compiled loop draws."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from bhtpr.core.environments import play_episode
from bhtpr.core.learner import Run
from bhtpr.core.studies import Studies
from bhtpr.core.task import Task
from bhtpr.errors import InputError


class OwnAgent(Protocol):
    def decide(self, state: int) -> Any:
        """An action, or a decision with an `.action`."""

    def observe(self, state: int, action: int, next_state: int, reward: float) -> Any: ...

    def end_episode(self) -> Any: ...


type AgentFactory = Callable[[Task, Studies, int], OwnAgent]


def run_own_agent(
    name: str,
    agent: OwnAgent,
    task: Task,
    reset: Callable[[], int],
    step: Callable[[int, int], tuple[int, float, bool]],
    episodes: int,
    stop: np.ndarray,
    record_weights: bool,
) -> Run:
    for needed in ("decide", "observe", "end_episode"):
        if not callable(getattr(agent, needed, None)):
            raise InputError(
                f"The agent {name!r} has no {needed}(). Its factory must return an object with "
                "decide(state), observe(state, action, next_state, reward) and end_episode()."
            )

    def choose(state: int) -> int:
        return _checked_action(name, agent.decide(state), state, task)

    def stoppable(state: int, action: int) -> tuple[int, float, bool]:
        next_state, reward, truncated = step(state, action)
        return next_state, reward, truncated or stop[0]

    returns, steps, mean_weights = np.zeros(episodes), np.zeros(episodes, np.int64), np.zeros(episodes)
    history: list[np.ndarray] | None = []
    for episode in range(episodes):
        if stop[0]:
            break
        returns[episode], steps[episode] = play_episode(agent, task, reset(), choose, stoppable)
        weights = None if history is None else _weights(agent, task)
        if weights is None or history is None or (history and weights.shape != history[0].shape):
            history = None
        else:
            history[len(history) if record_weights else 0 :] = [weights]
            mean_weights[episode] = weights.mean()
    if not history or stop[0]:
        return Run(returns, steps, None, None)
    return Run(returns, steps, np.array(history), mean_weights)


def _weights(agent: OwnAgent, task: Task) -> np.ndarray | None:
    """The agent's `weights`, if they are probabilities for each state and not, say, a regression's."""
    try:
        weights = np.array(getattr(agent, "weights", ()), np.float32)
    except TypeError, ValueError:
        return None
    fits = weights.ndim in (1, 2) and weights.shape[-1] == task.n_states and weights.size > 0
    return weights if fits and ((weights >= 0) & (weights <= 1)).all() else None


def _checked_action(name: str, decision: Any, state: int, task: Task) -> int:
    action = getattr(decision, "action", decision)
    if isinstance(action, int | np.integer):
        index = int(action)
        if 0 <= index < task.n_actions and task.available[state, index]:
            return index
    raise InputError(
        f"The agent {name!r} chose {action!r} in state {state}. decide() must give a whole number that is "
        f"an available action there: one of {np.flatnonzero(task.available[state]).tolist()}."
    )
