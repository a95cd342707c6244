"""How states follow each other in a rehearsal, drawn from what the previous study leaves plausible."""

import numpy as np

from bhtpr.kernels.cohort.playing import Habits
from bhtpr.kernels.cohort.tally import Tally, intraclass_correlation
from bhtpr.study.observations import UNAVAILABLE, UNKNOWN, Observations, cells_of, distinct
from bhtpr.study.spec import Study

# A state that nobody was seen to leave leads to this many of the commonest states.
COMMONEST_STATES = 20
LEAST_CORRELATION = 1e-9


class Dynamics:
    def __init__(self, study: Study, previous: Observations, tally: Tally) -> None:
        self._n_states, self._n_actions = study.n_states, study.n_actions
        self._width = width = study.n_states + 1
        arrivals = previous.next_state[previous.next_state != UNKNOWN]
        self.states = np.setdiff1d(np.union1d(distinct(previous.state), distinct(arrivals)), [study.n_states])
        self._routes, shares = self._find_routes(previous)
        keys = self._keys_for(*np.divmod(self._routes, width)).ravel()
        order = np.argsort(keys)
        self.keys, self._shares = keys[order], np.repeat(shares, study.n_actions)[order]
        self.cells = cells_of(study, self.keys)

        moved = previous.moved
        people, pairs = previous.participant[moved].astype(np.int64), previous.pairs(study)[moved]
        cells = np.searchsorted(self.keys, pairs * width + previous.next_state[moved])
        entries, self._counts = np.unique(people * len(self.keys) + cells, return_counts=True)
        self._people, self._cells = np.divmod(entries, len(self.keys))
        self.habits = self._find_habits(int(previous.participant.max()) + 1, tally)

        points = previous.participant.astype(np.int64) * study.n_states + previous.state
        visits, inverse, self._points = np.unique(points, return_inverse=True, return_counts=True)
        self._visitors, self._visited = np.divmod(visits, study.n_states)
        self._available = np.bincount(inverse, previous.action != UNAVAILABLE)

    def _find_routes(self, previous: Observations) -> tuple[np.ndarray, np.ndarray]:
        """Each (state, next state) under any action or none, with its share of the state's departures."""
        linked = previous.next_state != UNKNOWN
        routes = previous.state[linked].astype(np.int64) * self._width + previous.next_state[linked]
        dead_ends = np.setdiff1d(self.states, routes // self._width)
        visits = np.bincount(previous.state)
        commonest = np.argsort(-visits, kind="stable")[: min(COMMONEST_STATES, np.count_nonzero(visits))]
        exits = (dead_ends[:, None] * self._width + commonest).ravel()
        routes, counts = np.unique(np.concatenate([routes, exits]), return_counts=True)
        origins = routes // self._width
        return routes, counts / np.bincount(origins, counts)[origins]

    def _keys_for(self, states: np.ndarray, next_states: np.ndarray) -> np.ndarray:
        pairs = states[:, None].astype(np.int64) * self._n_actions + np.arange(self._n_actions)
        return pairs * self._width + next_states[:, None]

    def _find_habits(self, n_people: int, tally: Tally) -> Habits:
        """If people's rows are Dirichlet about the population's, that is worth (1 - ρ) / ρ observations."""
        n_pairs = self._n_states * self._n_actions
        pairs, next_states = np.divmod(self.keys[self._cells], self._width)
        groups, firsts = np.unique(self._people * n_pairs + pairs, return_index=True)
        offsets = np.concatenate([[0], np.cumsum(self._counts)])
        correlation = max(intraclass_correlation(tally.moves), LEAST_CORRELATION)
        return Habits(
            pair_starts=np.searchsorted(groups // n_pairs, np.arange(n_people + 1)),
            pairs=(groups % n_pairs).astype(np.int32),
            starts=np.append(offsets[firsts], offsets[-1]),
            next_states=np.repeat(next_states.astype(np.int32), self._counts),
            population_worth=(1 - correlation) / correlation,
        )

    def keys_possible(self, stand_ins: np.ndarray, paid_at_end: bool) -> np.ndarray:
        """Every transition that can happen when a state behaves as itself or as `stand_ins[state]`."""
        origins, targets = np.divmod(self._routes, self._width)
        imitators = np.argsort(stand_ins)
        keys = [self.keys, self._keys_for(imitators[origins], targets).ravel()]
        if paid_at_end:
            keys.append(self._keys_for(self.states, np.full(len(self.states), self._n_states)).ravel())
        return np.concatenate(keys)

    def draw_chances(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The participants' weighted counts, plus one observation's worth of the state's own routes."""
        counts = np.bincount(self._cells, self._counts * weights[self._people], len(self.keys))
        mass = counts + rng.gamma(self._shares) + np.finfo(float).tiny
        pairs = self.keys // self._width
        return mass / np.bincount(pairs, mass)[pairs]

    def availability(self, weights: np.ndarray) -> np.ndarray:
        available, points = (
            np.bincount(self._visited, counts * weights[self._visitors], self._n_states)
            for counts in (self._available, self._points)
        )
        return (available + available.sum() / points.sum()) / (points + 1)
