"""A world listed outcome by outcome, as Gymnasium and table files give it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse


class Outcomes(NamedTuple):
    """Parallel arrays. The same step may be listed more than once, with different rewards."""

    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray

    def where(self, keep: np.ndarray) -> "Outcomes":
        return Outcomes(*(column[keep] for column in self))


def dynamics_and_rewards(outcomes: Outcomes, terminal: np.ndarray, n_actions: int) -> dict[str, Any]:
    """The arguments of `MDP` that give every state and action the same expected reward as the list does.

    What entering a terminal state pays beyond an ordinary step is paid on arrival. Folded into R(s,a),
    it would tell a learner which action reaches the goal.
    """
    n_states = len(terminal)
    states, actions, next_states, probabilities, rewards = outcomes.where(
        ~terminal[outcomes.states] & (outcomes.probabilities != 0)
    )
    ending = terminal[next_states]
    arrival = np.zeros(n_states)
    if not ending.all():
        amounts, uses = np.unique(rewards[~ending], return_counts=True)
        arrival[next_states[ending]] = -amounts[uses.argmax()]
    arrival += weighted_means(next_states[ending], rewards[ending], probabilities[ending], n_states)
    pairs, n_pairs = states * n_actions + actions, n_states * n_actions
    return {
        "transitions": sparse.coo_array((probabilities, (pairs, next_states)), shape=(n_pairs, n_states)),
        "rewards": weighted_means(pairs, rewards - arrival[next_states], probabilities, n_pairs).reshape(
            n_states, -1
        ),
        "arrival_rewards": arrival,
        "terminal": terminal,
        "available": (np.bincount(pairs, minlength=n_pairs) > 0).reshape(n_states, -1) | terminal[:, None],
    }


def weighted_means(groups: np.ndarray, values: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """Weighted means, taken around one member of each group so that equal values give exactly that value."""
    anchors = np.zeros(size)
    anchors[groups] = values
    totals = np.bincount(groups, weights, size)
    return anchors + np.bincount(groups, weights * (values - anchors[groups]), size) / np.where(
        totals, totals, 1
    )
