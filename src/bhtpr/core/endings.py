"""Where logged episodes ended. Only a log's own marks or an environment's table can tell.

That a log never leaves a state proves nothing, since a time limit may have cut the episode short there.
"""

from functools import cached_property
from typing import Any

import numpy as np

from bhtpr.core.mdp import MDP
from bhtpr.core.task import Task
from bhtpr.errors import InputError

UNKNOWN_ENDINGS = (
    "The previous study does not say where its episodes ended, and the environment has no table that tells. "
    "Give the logs a true or false `terminated` column, and read them with "
    'Prior.from_table(logs, Task.for_environment(env)). Name another column as in terminated="done".'
)


class EnvironmentTask(Task):
    """A state for each observation of a Gymnasium environment, and a last one, "ended"."""

    _env: Any = None
    numberings: tuple[Any, Any]

    def __init__(self, env: Any) -> None:
        from bhtpr.core.spaces import Numbering

        states, actions = Numbering(env.observation_space), Numbering(env.action_space)
        super().__init__(states.size + 1, actions.size, terminal=[states.size])
        self._hold(_env=env, first_logged=(states.first, actions.first), numberings=(states, actions))

    def logged_state(self, observation: Any) -> int:
        """The number to log for an observation, which may be compound."""
        return self.numberings[0].number(observation) + self.first_logged[0]

    def logged_action(self, action: Any) -> int:
        return self.numberings[1].number(action) + self.first_logged[1]

    @cached_property
    def _always_ends(self) -> np.ndarray | None:
        """(S,): whether entering each state ends an episode. None if the environment does not say."""
        try:
            world = MDP.from_gymnasium(self._env)
        except InputError:
            return None
        # A world with added states has observations that end an episode only sometimes.
        return np.append(world.terminal, True) if world.n_states == self.n_states - 1 else None

    def unmarked_next_states(self, states: np.ndarray, next_states: np.ndarray) -> np.ndarray | None:
        """The next states of logged steps, with "ended" for those that ended. None if that is unknown."""
        ended = self.n_states - 1
        if not len(states) or (next_states == ended).any():
            return next_states
        if self._always_ends is None:
            return None
        # A state that the logs leave did not end episodes in their world, whatever it does in this one.
        return np.where(self._always_ends[next_states] & ~np.isin(next_states, states), ended, next_states)


def logged_next_states(
    task: Task, states: np.ndarray, next_states: np.ndarray, terminated: np.ndarray | None
) -> np.ndarray:
    """The next states of logged steps, as the task numbers them."""
    if terminated is None:
        if not isinstance(task, EnvironmentTask):
            return next_states
        if (found := task.unmarked_next_states(states, next_states)) is None:
            raise InputError(UNKNOWN_ENDINGS)
        return found
    elsewhere = terminated & ~task.terminal[next_states]
    # Any other task's last state may be a goal, which these steps did not reach.
    if isinstance(task, EnvironmentTask):
        return np.where(elsewhere, task.n_states - 1, next_states)
    if (unclear := elsewhere & np.isin(next_states, states)).any():
        raise InputError(
            f"The logs both end in and go on from state {next_states[unclear][0]}, which is not terminal. "
            "If a time limit ended them, set terminated to false. Otherwise give those steps a terminal "
            "next state, or use Task.for_environment."
        )
    return next_states
