"""A previous study: the transitions that it saw, its outcomes, and the policy that it recommends."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from bhtpr.core import checks
from bhtpr.core.endings import logged_next_states
from bhtpr.core.frozen import Frozen
from bhtpr.core.mdp import MDP
from bhtpr.core.outcomes import weighted_means
from bhtpr.core.pair_matrix import from_arrays, pair_matrix, row_sums, to_arrays
from bhtpr.core.prior_policy import planned_policy, shares_of
from bhtpr.core.task import Task
from bhtpr.errors import InputError
from bhtpr.files.archive import open_archive, save_archive

FORMAT_VERSION = 1
_OPTIONAL = ("policy", "proximal_rewards", "reward_means", "reward_counts", "reward_squares")
_CACHED_POLICIES = 16


class Prior(Frozen):
    """A previous study. `Prior(counts, ...)` is `Prior.from_counts(counts, ...)`."""

    counts: sparse.csr_array
    n_states: int
    n_actions: int
    policy: np.ndarray | None
    proximal_rewards: np.ndarray | None
    reward_means: np.ndarray | None
    reward_counts: np.ndarray | None
    reward_squares: np.ndarray | None

    def __init__(
        self,
        counts: Any,
        *,
        policy: Any = None,
        proximal_rewards: Any = None,
        reward_means: Any = None,
        reward_counts: Any = None,
        reward_squares: Any = None,
    ) -> None:
        counts = pair_matrix(counts, "counts")
        shape = (counts.shape[1], counts.shape[0] // counts.shape[1])
        if policy is not None and proximal_rewards is not None:
            raise InputError("Give a policy, or proximal_rewards to plan one from, but not both.")
        if policy is not None:
            policy = checks.policy_matrix(policy, *shape)
        if proximal_rewards is not None:
            proximal_rewards = checks.as_array(proximal_rewards, "proximal_rewards")
            axes = shape[:1] if proximal_rewards.ndim == 1 else shape
            proximal_rewards = checks.finite_array(proximal_rewards, "proximal_rewards", axes)
        if reward_means is not None:
            if reward_counts is None:
                reward_counts = row_sums(counts)
            reward_counts = checks.finite_array(reward_counts, "reward_counts", shape, signed=False)
            unseen = reward_counts == 0
            reward_means = checks.finite_array(reward_means, "reward_means", shape, unused=unseen)
            if reward_squares is None:
                reward_squares = np.zeros(shape)
            reward_squares = checks.finite_array(
                reward_squares, "reward_squares", shape, signed=False, unused=unseen
            )
        elif reward_counts is not None or reward_squares is not None:
            raise InputError("reward_counts and reward_squares describe reward_means. Give that too.")
        self._hold(
            counts=counts,
            n_states=shape[0],
            n_actions=shape[1],
            policy=policy,
            proximal_rewards=proximal_rewards,
            reward_means=reward_means,
            reward_counts=reward_counts,
            reward_squares=reward_squares,
        )

    @classmethod
    def from_counts(cls, counts: Any, **options: Any) -> Prior:
        """From counts, whole or fractional, shaped like a world's transitions.

        Options:
            policy: what the study recommends, as (S,) actions or (S, A) probabilities; -1 or zeros for none.
            proximal_rewards: plan the policy for these: (S, A) paid on acting, or (S,) paid on arrival.
            reward_means: (S, A) mean observed rewards.
            reward_counts: (S, A), how many rewards each mean is of; by default, one for each transition.
            reward_squares: (S, A) sums of squared deviations from those means; by default 0.
        """
        return cls(counts, **options)

    @classmethod
    def from_transitions(
        cls,
        world: MDP | Task,
        states: Any,
        actions: Any,
        next_states: Any,
        rewards: Any = None,
        counts: Any = None,
        terminated: Any = None,
        **options: Any,
    ) -> Prior:
        """From parallel arrays with an entry for each logged step, or for `counts` equal steps.

        A reward of NaN was not observed. With `Task.for_environment`, a step marked `terminated` leads to the
        last state, "ended". `options` are `policy` or `proximal_rewards`.
        """
        task = _task_of(world)
        n_states, n_actions = task.n_states, task.n_actions
        first_state, first_action = task.first_logged
        columns = {
            name: checks.index_array(values, name, first + size, first) - first
            for name, values, first, size in (
                ("states", states, first_state, n_states),
                ("actions", actions, first_action, n_actions),
                ("next_states", next_states, first_state, n_states),
            )
        }
        n_steps = len(columns["states"])
        columns["counts"] = np.ones(n_steps) if counts is None else checks.as_array(counts, "counts")
        if rewards is not None:
            columns["rewards"] = checks.as_array(rewards, "rewards")
        if terminated is not None:
            columns["terminated"] = checks.mask_array(terminated, "terminated", (n_steps,))
        for name, column in columns.items():
            if column.shape != (n_steps,):
                raise InputError(f"{name} has shape {column.shape}, but states has {n_steps} entries.")
        next_states = logged_next_states(
            task, columns["states"], columns["next_states"], columns.get("terminated")
        )
        pairs = columns["states"] * n_actions + columns["actions"]
        entries = (columns["counts"], (pairs, next_states))
        matrix = pair_matrix(sparse.coo_array(entries, shape=(n_states * n_actions, n_states)), "counts")
        if rewards is not None:
            options |= reward_moments(pairs, columns["rewards"], columns["counts"], (n_states, n_actions))
        return cls(matrix, **options)

    @classmethod
    def from_table(
        cls,
        source: Any,
        world: MDP | Task,
        *,
        policy: Any = None,
        proximal_rewards: Any = None,
        **columns: str,
    ) -> Prior:
        """From a file or a frame of state, action and next_state, with any of reward, count and terminated.

        Name a column that is called something else with, for example, `next_state="after"`.
        """
        from bhtpr.core.step_tables import logged_steps

        steps = logged_steps(source, columns, _task_of(world))
        return cls.from_transitions(world, **steps, policy=policy, proximal_rewards=proximal_rewards)

    @classmethod
    def from_policy(cls, policy: Any, n_actions: int | None = None) -> Prior:
        """A policy with no counts behind it: (S, A) probabilities, or (S,) actions out of `n_actions`."""
        policy = checks.as_array(policy, "policy")
        if policy.ndim not in (1, 2) or (policy.ndim == 1 and n_actions is None):
            raise InputError(
                "Give the policy as (S, A) probabilities, or as (S,) actions together with n_actions."
            )
        n_states, n_actions = checks.checked_sizes(len(policy), n_actions or policy.shape[-1])
        return cls(sparse.csr_array((n_states * n_actions, n_states)), policy=policy)

    def check_fits(self, task: Task | MDP) -> None:
        if (self.n_states, self.n_actions) != _task_of(task).available.shape:
            raise InputError(
                f"The previous study has {self.n_states} states and {self.n_actions} actions, but the "
                f"task has {task.n_states} and {task.n_actions}. Number both in the same way."
            )

    def policy_for(self, task: Task | MDP, discount: float) -> np.ndarray:
        """π_prior, (S, A). Ties are shared equally, and a row of zeros means no recommendation."""
        self.check_fits(task)
        key = _task_of(task), checks.real_number(discount, "discount", 0.0, 1.0)
        # No lock is needed: threads that race compute equal arrays, and each dictionary call is atomic.
        cached = self.__dict__.setdefault("_policies", {})
        if (policy := cached.get(key)) is None:
            policy = self._recommended(*key)
            policy.setflags(write=False)
            if len(cached) >= _CACHED_POLICIES:
                cached.clear()
            cached[key] = policy
        return policy

    def _recommended(self, task: Task, discount: float) -> np.ndarray:
        if self.policy is not None:
            return shares_of(self.policy, task)
        if discount == 1:
            raise InputError("Planning on a previous study needs a discount below 1, such as 0.99.")
        rewards, arrival_rewards = np.zeros(task.available.shape), np.zeros(self.n_states)
        if self.proximal_rewards is not None and self.proximal_rewards.ndim == 1:
            arrival_rewards = self.proximal_rewards
        elif self.proximal_rewards is not None:
            rewards = self.proximal_rewards
        elif task.rewards is not None:
            rewards, arrival_rewards = task.rewards, task.arrival_rewards
        elif self.reward_means is not None and self.reward_counts is not None:
            rewards = np.where(self.reward_counts > 0, self.reward_means, np.nan)
        else:
            return np.zeros(task.available.shape)
        return planned_policy(self.counts, rewards, arrival_rewards, task, discount)

    def optional_arrays(self) -> dict[str, np.ndarray]:
        """What it holds besides the counts, as arguments of `Prior`."""
        return {name: getattr(self, name) for name in _OPTIONAL if getattr(self, name) is not None}

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.optional_arrays() | to_arrays(self.counts)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], n_states: int) -> Prior:
        return cls(from_arrays(arrays, n_states), **{name: arrays.get(name) for name in _OPTIONAL})

    def save(self, path: str | Path) -> None:
        save_archive(path, "prior", FORMAT_VERSION, {"n_states": self.n_states}, self.to_arrays())

    @classmethod
    def load(cls, path: str | Path) -> Prior:
        with open_archive(path, "prior", FORMAT_VERSION) as (header, arrays):
            return cls.from_arrays(arrays, header["n_states"])

    def __repr__(self) -> str:
        return (
            f"Prior({self.n_states} states, {self.n_actions} actions, {self.counts.sum():,.10g} transitions)"
        )


def _task_of(world: MDP | Task) -> Task:
    if not isinstance(world, MDP | Task):
        raise InputError(
            f"Give an MDP or a Task, such as Task(n_states, n_actions), not {type(world).__name__}."
        )
    return world.task if isinstance(world, MDP) else world


def reward_moments(
    pairs: np.ndarray, rewards: np.ndarray, counts: np.ndarray, shape: tuple[int, int]
) -> dict[str, np.ndarray]:
    if np.isinf(rewards).any():
        raise InputError(f"rewards[{np.isinf(rewards).argmax()}] is infinite. Give NaN for a missing reward.")
    observed = ~np.isnan(rewards)
    if not observed.any():
        return {}
    pairs, rewards, counts = pairs[observed], rewards[observed], counts[observed].astype(np.float64)
    size = shape[0] * shape[1]
    means = weighted_means(pairs, rewards, counts, size)
    return {
        "reward_means": means.reshape(shape),
        "reward_counts": np.bincount(pairs, counts, size).reshape(shape),
        "reward_squares": np.bincount(pairs, counts * (rewards - means[pairs]) ** 2, size).reshape(shape),
    }
