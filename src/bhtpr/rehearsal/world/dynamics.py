"""How states follow each other, drawn from what the previous study leaves plausible.

A pair is state * n_actions + action. Next state `n_states` is the early end of an episode.
"""

import numpy as np

from bhtpr.rehearsal.world.pilot import Pilot, intraclass_correlation
from bhtpr.study.variables import MISSING

# A state that nobody was seen to leave leads to this many of the commonest states.
COMMONEST_STATES = 20
LEAST_CORRELATION = 1e-9


class Dynamics:
    """The actions in `like_untreated` move people as no treatment does."""

    def __init__(self, pilot: Pilot, like_untreated: list[int]) -> None:
        study, log = pilot.study, pilot.log
        self._n_states, self._n_pairs = study.n_states, study.n_states * study.n_actions
        acts_as = np.arange(self._n_pairs).reshape(study.n_states, -1)
        acts_as[:, like_untreated] = acts_as[:, :1]
        self._acts_as, width = acts_as.ravel(), study.n_states + 1
        routes, shares = _routes(pilot, width)
        pairs = routes[:, None] // width * study.n_actions + np.arange(study.n_actions)
        keys = (pairs * width + routes[:, None] % width).ravel()
        order = np.argsort(keys)
        keys, self._shares = keys[order], np.repeat(shares, study.n_actions)[order]
        self._pairs, self._targets = np.divmod(keys, width)
        self._starts = np.searchsorted(self._pairs, np.arange(self._n_pairs + 1))

        moved = log.is_decision & (pilot.next_state != MISSING)
        people, pairs, targets = pilot.participant[moved], pilot.pairs[moved], pilot.next_state[moved]
        cells = np.searchsorted(keys, pairs * width + targets)
        entries, self._counts = np.unique(people * len(keys) + cells, return_counts=True)
        self._people, self._cells = np.divmod(entries, len(keys))
        self._find_habits(people, pairs, targets)

        points = pilot.participant * study.n_states + log.state
        visits, inverse, self._points = np.unique(points, return_inverse=True, return_counts=True)
        self._visitors, self._visited = np.divmod(visits, study.n_states)
        self._available = np.bincount(inverse, log.available)

    def _find_habits(self, people: np.ndarray, pairs: np.ndarray, targets: np.ndarray) -> None:
        """Each participant's own transitions from each pair, and how often an imitator repeats one."""
        # A last entry that matches nobody keeps every search in range.
        keys = np.append(people * self._n_pairs + pairs, np.iinfo(np.int64).max)
        order = np.argsort(keys, kind="stable")
        self._habits, self._habit_starts, sizes = np.unique(keys[order], True, return_counts=True)
        self._habit_sizes, self._habit_targets = sizes, np.append(targets, 0)[order]
        # If people's rows are Dirichlet about the population's, that is worth (1 - ρ) / ρ observations.
        correlation = intraclass_correlation(pairs, people, np.ones(len(pairs)), targets)
        worth = (1 - correlation) / max(correlation, LEAST_CORRELATION)
        # The posterior share, without its root, would make people differ less than the real ones did.
        self._habit_shares = np.sqrt(sizes / (sizes + worth))

    def draw_chances(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The participants' weighted counts plus one observation's worth of the state's own routes.

        They are given as a running sum from 0, which rises by 1 over each pair's next states.
        """
        counts = np.bincount(self._cells, self._counts * weights[self._people], len(self._pairs))
        mass = counts + rng.gamma(self._shares) + np.finfo(float).tiny
        return np.append(0.0, np.cumsum(mass / np.bincount(self._pairs, mass)[self._pairs]))

    def draw_next(
        self, chances: np.ndarray, resembles: np.ndarray, pairs: np.ndarray, draws: np.ndarray
    ) -> np.ndarray:
        """`draws` holds two uniform numbers: whether to follow a habit, and where to go."""
        pairs = self._acts_as[pairs]
        keys = resembles * self._n_pairs + pairs
        habit = self._habits.searchsorted(keys)
        follows = (self._habits[habit] == keys) & (draws[0] < self._habit_shares[habit])
        own = self._habit_starts[habit] + (draws[1] * self._habit_sizes[habit]).astype(np.int64)
        cell = chances.searchsorted(chances[self._starts[pairs]] + draws[1], side="right")
        cell = np.minimum(cell, self._starts[pairs + 1]) - 1
        return np.where(follows, self._habit_targets[own], self._targets[cell])

    def availability(self, weights: np.ndarray) -> np.ndarray:
        available, points = (
            np.bincount(self._visited, counts * weights[self._visitors], self._n_states)
            for counts in (self._available, self._points)
        )
        return (available + available.sum() / points.sum()) / (points + 1)


def _routes(pilot: Pilot, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Each state * width + next state, under any action or none, with its share of the state's departures."""
    state, linked = pilot.log.state.astype(np.int64), pilot.next_state != MISSING
    routes = state[linked] * width + pilot.next_state[linked]
    dead_ends = np.setdiff1d(state, routes // width)
    commonest = np.argsort(-np.bincount(state), kind="stable")[: min(COMMONEST_STATES, len(pilot.states))]
    exits = (dead_ends[:, None] * width + commonest).ravel()
    routes, counts = np.unique(np.concatenate([routes, exits]), return_counts=True)
    origins = routes // width
    return routes, counts / np.bincount(origins, counts)[origins]
