"""Playing episodes of a Gymnasium environment with any agent."""

from collections.abc import Callable
from typing import Any

from bhtpr.core.spaces import Numbering
from bhtpr.core.task import Task
from bhtpr.errors import InputError


class NumberedEnv:
    """An environment with discrete spaces, seen as a task's states and actions."""

    def __init__(self, env: Any, task: Task, seed: int | None) -> None:
        self._env, self._task, self._seed = env, task, seed
        self._states, self._actions = Numbering(env.observation_space), Numbering(env.action_space)
        if self._states.size > task.n_states or self._actions.size != task.n_actions:
            raise InputError(
                f"The environment has {self._states.size} observations and {self._actions.size} actions, but "
                f"the task has {task.n_states} states and {task.n_actions} actions. See Task.for_environment."
            )

    def reset(self, seed: int | None = None) -> int:
        """Without a seed of its own, only the first episode is seeded."""
        seed, self._seed = self._seed if seed is None else seed, None
        return self._states.number(self._env.reset(seed=seed)[0])

    def step(self, state: int, action: int) -> tuple[int, float, bool]:
        """The next state, the reward, and whether the episode was cut short."""
        observation, reward, terminated, truncated, _ = self._env.step(self._actions.value(action))
        next_state = self._states.number(observation)
        if terminated and not self._task.terminal[next_state]:
            if not self._task.terminal[-1]:
                raise InputError(
                    f"An episode ended in state {next_state}, which the task does not call terminal. "
                    "Add it to terminal, or use Task.for_environment."
                )
            next_state = self._task.n_states - 1
        return next_state, reward, truncated


def play_episode(
    agent: Any,
    task: Task,
    state: int,
    choose: Callable[[int], int],
    step: Callable[[int, int], tuple[int, float, bool]],
) -> tuple[float, int]:
    """The return and the length of one episode from `state`."""
    total, steps, truncated = 0.0, 0, False
    while not (truncated or task.terminal[state] or steps == task.horizon):
        action = choose(state)
        next_state, reward, truncated = step(state, action)
        agent.observe(state, action, next_state, reward=reward)
        state, total, steps = next_state, total + reward, steps + 1
    agent.end_episode()
    return total, steps
