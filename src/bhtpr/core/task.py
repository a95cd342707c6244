"""What a learner is told about a world: everything but its dynamics."""

from typing import Any

import numpy as np

from bhtpr.core import checks
from bhtpr.core.frozen import Frozen
from bhtpr.errors import InputError


class Task(Frozen):
    """States, actions and the rules of an episode.

    Args:
        rewards: (S, A), paid on acting. None when rewards must be learned.
        arrival_rewards: (S,), paid on entering a state.
        start: a state, or (S,) probabilities.
        terminal: the states that end an episode, as a list or an (S,) boolean mask. Their value is 0.
        horizon: the step limit. It cuts an episode short without making the last state terminal.
        available: (S, A) booleans, false where an action cannot be taken.
    """

    n_states: int
    n_actions: int
    rewards: np.ndarray | None
    arrival_rewards: np.ndarray
    start: np.ndarray
    terminal: np.ndarray
    available: np.ndarray
    first_logged: tuple[int, int] = (0, 0)  # what logs call state 0 and action 0
    horizon: int | None

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        rewards: Any = None,
        arrival_rewards: Any = None,
        start: Any = 0,
        terminal: Any = (),
        horizon: int | None = None,
        available: Any = None,
    ) -> None:
        n_states, n_actions = shape = checks.checked_sizes(n_states, n_actions)
        terminal = checks.state_mask(terminal, "terminal", n_states)
        available = _available_mask(available, terminal, shape)
        if rewards is not None:
            rewards = _checked_rewards(rewards, available)
        if arrival_rewards is None:
            arrival_rewards = np.zeros(n_states)
        arrival_rewards = checks.finite_array(arrival_rewards, "arrival_rewards", (n_states,))
        if rewards is None and arrival_rewards.any():
            raise InputError(
                "arrival_rewards is given without rewards. Give rewards too (zeros will do), "
                "or neither if rewards are to be learned."
            )
        self._hold(
            n_states=n_states,
            n_actions=n_actions,
            rewards=rewards,
            arrival_rewards=arrival_rewards,
            start=_start_distribution(start, n_states),
            terminal=terminal,
            available=available,
            horizon=checks.checked_horizon(horizon),
        )

    @classmethod
    def for_environment(cls, env: Any) -> Task:
        """Learned rewards, a state for each observation of a Gymnasium environment, and "ended"."""
        from bhtpr.core.endings import EnvironmentTask

        return EnvironmentTask(env)

    def __repr__(self) -> str:
        sizes = f"{self.n_states} states, {self.n_actions} actions"
        return (
            f"Task({sizes}, {'learned' if self.rewards is None else 'known'} rewards, horizon={self.horizon})"
        )


def _checked_rewards(rewards: Any, available: np.ndarray) -> np.ndarray:
    """The forms that other libraries take get the way to convert them."""
    rewards, shape = checks.as_array(rewards, "rewards"), available.shape
    remedies = {
        shape[:1]: "Give rewards for entering a state as arrival_rewards, with zeros here.",
        (*shape, shape[0]): "Give their means: (transitions * rewards).sum(axis=2).",
    }
    if remedy := remedies.get(rewards.shape):
        raise InputError(
            f"rewards has shape {rewards.shape}, but must have shape {shape}: states × actions. {remedy}"
        )
    if rewards.shape == shape and (barred := (rewards == -np.inf) & available).any():
        raise InputError(
            f"rewards is -inf at {checks.place(checks.first(barred))}. "
            "To rule actions out, pass available=rewards > -np.inf."
        )
    return checks.finite_array(rewards, "rewards", shape, unused=~available)


def _available_mask(available: Any, terminal: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if available is None:
        return np.ones(shape, dtype=bool)
    mask = checks.mask_array(available, "available", shape)
    stuck = ~mask.any(axis=1) & ~terminal
    if stuck.any():
        raise InputError(f"State {stuck.argmax()} has no available action. Give it one, or make it terminal.")
    return mask


def _start_distribution(start: Any, n_states: int) -> np.ndarray:
    start = checks.as_array(start, "start")
    if start.ndim == 0:
        distribution = np.zeros(n_states)
        distribution[checks.whole_number(start.item(), "start", 0, n_states - 1)] = 1.0
        return distribution
    distribution = checks.finite_array(start, "start", (n_states,), signed=False)
    return distribution / checks.divisors(np.asarray(distribution.sum()), "start")
