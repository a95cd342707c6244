"""A world: a task together with its true dynamics."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from bhtpr.core import checks
from bhtpr.core.frozen import Frozen
from bhtpr.core.pair_matrix import from_arrays, pair_matrix, row_sums, to_arrays
from bhtpr.core.task import Task
from bhtpr.errors import InputError
from bhtpr.files.archive import open_archive, save_archive

FORMAT_VERSION = 1
_ARRAYS = ("rewards", "arrival_rewards", "start", "terminal", "available", "layout")
_SETTINGS = ("horizon", "known_rewards", "reward_noise", "name")


class MDP(Frozen):
    """A finite Markov decision process, whose optimal values are 0 in terminal states and elsewhere

        V(s) = max over a of R(s,a) + sum over s' of T(s,a,s') (arrival(s') + discount V(s'))

    Args:
        transitions: an (S, A, S) array, or a sparse (S·A, S) matrix with row s·A + a.
            The rows of terminal states and of unavailable actions may be empty.
        rewards, arrival_rewards, start, terminal, horizon, available: as in `Task`.
        known_rewards: false if learners must learn the rewards too.
        reward_noise: the standard deviation of Gaussian noise on each observed reward.
        layout: (S, 2), the row and column at which maps draw each state.
    """

    transitions: sparse.csr_array
    n_states: int
    n_actions: int
    rewards: np.ndarray
    arrival_rewards: np.ndarray
    start: np.ndarray
    terminal: np.ndarray
    available: np.ndarray
    horizon: int | None
    known_rewards: bool
    reward_noise: float
    layout: np.ndarray | None
    name: str

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        arrival_rewards: Any = None,
        start: Any = 0,
        terminal: Any = (),
        horizon: int | None = None,
        available: Any = None,
        *,
        known_rewards: bool = True,
        reward_noise: float = 0.0,
        layout: Any = None,
        name: str = "world",
    ) -> None:
        matrix = pair_matrix(transitions, "transitions")
        n_pairs, n_states = matrix.shape
        if rewards is None:
            raise InputError(
                "A world needs its true rewards, which may be zeros. "
                "To hide them from learners, set known_rewards=False."
            )
        task = Task(
            n_states, n_pairs // n_states, rewards, arrival_rewards, start, terminal, horizon, available
        )
        divisors = checks.divisors(
            row_sums(matrix),
            "transitions",
            may_be_empty=task.terminal[:, None] | ~task.available,
            hint="Give that action a next state, mark it unavailable, or make the state terminal.",
        )
        matrix.data /= np.repeat(divisors.reshape(-1), np.diff(matrix.indptr))
        self._hold(
            **vars(task),
            transitions=matrix,
            known_rewards=bool(known_rewards),
            reward_noise=checks.real_number(reward_noise, "reward_noise", 0.0),
            layout=None if layout is None else _checked_layout(layout, n_states),
            name=str(name),
        )

    @property
    def task(self) -> Task:
        """What a learner may know: no dynamics, and no rewards unless they are known."""
        return self._task

    @cached_property
    def _task(self) -> Task:
        rewards, arrival = (self.rewards, self.arrival_rewards) if self.known_rewards else (None, None)
        return Task(
            self.n_states,
            self.n_actions,
            rewards,
            arrival,
            self.start,
            self.terminal,
            self.horizon,
            self.available,
        )

    @property
    def expected_rewards(self) -> np.ndarray:
        """(S, A): the mean reward of a step, arrival included; -inf where no step can be taken."""
        return self._expected_rewards

    @cached_property
    def _expected_rewards(self) -> np.ndarray:
        rewards = self.rewards + (self.transitions @ self.arrival_rewards).reshape(self.rewards.shape)
        rewards[self.terminal[:, None] | ~self.available] = -np.inf
        rewards.setflags(write=False)
        return rewards

    def replace(self, **changes: Any) -> MDP:
        """A checked copy with some of the constructor's arguments changed."""
        arguments = {name: getattr(self, name) for name in ("transitions", *_ARRAYS, *_SETTINGS)}
        if unknown := changes.keys() - arguments.keys():
            raise InputError(
                f"A world has no {min(unknown)!r} to replace. Choose from: {', '.join(arguments)}."
            )
        world = MDP(**arguments | changes)
        if "start" in changes:
            world._check_start_is_described()
        return world

    def _check_start_is_described(self) -> None:
        """A state that `from_gymnasium` left out has no actions, and no transition leads to it."""
        left_out = (self.start > 0) & ~self.available.any(axis=1)
        left_out[self.transitions.indices] = False
        if left_out.any():
            raise InputError(
                f"The world says nothing about state {left_out.argmax()}, so it cannot start there. "
                "If it is from Gymnasium, make it again with MDP.from_gymnasium(env, start=...)."
            )

    def save(self, path: str | Path) -> None:
        arrays = {name: getattr(self, name) for name in _ARRAYS if getattr(self, name) is not None}
        header = {name: getattr(self, name) for name in _SETTINGS}
        save_archive(path, "world", FORMAT_VERSION, header, arrays | to_arrays(self.transitions))

    @classmethod
    def load(cls, path: str | Path) -> MDP:
        with open_archive(path, "world", FORMAT_VERSION) as (header, arrays):
            arguments = {name: header[name] for name in _SETTINGS}
            arguments |= {name: arrays[name] for name in _ARRAYS if name != "layout"}
            return cls(from_arrays(arrays, len(arrays["start"])), layout=arrays.get("layout"), **arguments)

    @classmethod
    def from_gymnasium(cls, env: Any, **options: Any) -> MDP:
        """The world in a tabular environment's `P`. `options` override arguments of the constructor."""
        from bhtpr.core.gymnasium_tables import step_limits, world_arguments

        limits = step_limits(env)
        # bhtpr's own environments hold the world that they play.
        world = getattr(env.unwrapped, "world", None)
        if not isinstance(world, MDP):
            world = cls(**world_arguments(env.unwrapped, options.pop("start", None)))
        horizon = min(filter(None, [*limits, world.horizon]), default=None)
        return world.replace(**{"horizon": horizon} | options)

    @classmethod
    def from_table(cls, source: Any, *, start: Any = 0, terminal: Any = (), **options: Any) -> MDP:
        """From a file or a frame of state, action, next_state, probability and reward.

        An action with no rows in a state is unavailable there. Name a column that is called something else
        with, for example, `probability="p"`. Other `options` are arguments of the constructor.
        """
        from bhtpr.core.step_tables import WORLD_COLUMNS, world_arguments

        columns = {role: options.pop(role) for role in WORLD_COLUMNS if role in options}
        return cls(**world_arguments(source, columns, start, terminal)).replace(**options)

    def __repr__(self) -> str:
        return f"MDP({self.name!r}, {self.n_states} states, {self.n_actions} actions, horizon={self.horizon})"


def _checked_layout(layout: Any, n_states: int) -> np.ndarray:
    layout = checks.as_array(layout, "layout")
    if layout.shape != (n_states, 2):
        raise InputError(
            f"layout has shape {layout.shape}. Give a row and a column for each of {n_states} states."
        )
    return checks.index_array(layout.reshape(-1), "layout.flat", checks.MAX_PAIRS).reshape(n_states, 2)
