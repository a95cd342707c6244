"""A world listed outcome by outcome, as Gymnasium and table files give it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph


class Outcomes(NamedTuple):
    """Parallel arrays. The same step may be listed more than once, with different rewards."""

    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray

    def where(self, keep: np.ndarray) -> Outcomes:
        return Outcomes(*(column[keep] for column in self))


def dynamics_and_rewards(
    outcomes: Outcomes, terminal: np.ndarray, start: np.ndarray, n_actions: int
) -> dict[str, Any]:
    """The arguments of `MDP` that give every state and action the same expected reward as the list does.

    What entering a terminal state pays beyond an ordinary step is paid on arrival. Folded into R(s,a),
    it would tell a learner which action reaches the goal.
    """
    n_states = len(terminal)
    available = np.repeat(terminal[:, None], n_actions, axis=1)
    available[outcomes.states, outcomes.actions] = True
    outcomes = outcomes.where(~terminal[outcomes.states] & (outcomes.probabilities > 0))
    arrival = _arrival_rewards(outcomes.where(reachable(outcomes, start)[outcomes.states]), terminal)
    states, actions, next_states, probabilities, rewards = outcomes
    pairs, n_pairs = states * n_actions + actions, n_states * n_actions
    return {
        "transitions": sparse.coo_array((probabilities, (pairs, next_states)), shape=(n_pairs, n_states)),
        "rewards": weighted_means(pairs, rewards - arrival[next_states], probabilities, n_pairs).reshape(
            n_states, -1
        ),
        "arrival_rewards": arrival,
        "start": start,
        "terminal": terminal,
        "available": available,
    }


def reachable(outcomes: Outcomes, start: np.ndarray) -> np.ndarray:
    edges = (outcomes.states.astype(np.int32), outcomes.next_states.astype(np.int32))
    graph = sparse.csr_array((outcomes.probabilities, edges), shape=(len(start), len(start)))
    return np.isfinite(csgraph.dijkstra(graph, indices=np.flatnonzero(start), min_only=True))


def _arrival_rewards(outcomes: Outcomes, terminal: np.ndarray) -> np.ndarray:
    ending = terminal[outcomes.next_states]
    amounts, uses = np.unique(outcomes.rewards[~ending], return_counts=True)
    ordinary = amounts[uses.argmax()] if len(amounts) else 0.0
    last = outcomes.where(ending)
    return weighted_means(last.next_states, last.rewards - ordinary, last.probabilities, len(terminal))


def weighted_means(groups: np.ndarray, values: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """Weighted means, taken around one member of each group so that equal values give exactly that value."""
    anchors = np.zeros(size)
    anchors[groups] = values
    totals = np.bincount(groups, weights, size)
    return anchors + np.bincount(groups, weights * (values - anchors[groups]), size) / np.where(
        totals, totals, 1
    )
