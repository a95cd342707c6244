"""How contexts follow each other: as a real participant's did, except where treatment steers them.

So the calendar, a person's constants and their runs of good and bad days all stay as they were.
"""

import numpy as np
from scipy.special import chdtrc

from bhtpr.engine.log import Log
from bhtpr.rehearsal.world.pilot import CLEAR, Pilot
from bhtpr.study.variables import range_of

# The last action fixes a variable if knowing it leaves this share of exceptions, or of variance.
EXCEPTIONS = 0.01
FARTHEST_SKIP = 64


class Contexts:
    """Columns that the action decides are `fixed`, or have `rules`. Those that it only sways are `moved`."""

    def __init__(self, pilot: Pilot) -> None:
        self._pilot, study = pilot, pilot.study
        steps = pilot.log[pilot.linked]
        self.rules: dict[int, np.ndarray] = {}
        self.fixed: list[int] = []
        self.moved: list[int] = []
        for column, variable in enumerate(study.state):
            now, then = steps.features[:, column], steps.next_features[:, column]
            if not variable.column:
                continue
            if not variable.levels and (rule := _linear_rule(now, then, steps)) is not None:
                self.rules[column] = rule
            elif not variable.is_number:
                level, following = range_of(now, variable.edges), range_of(then, variable.edges)
                if any(_depends_on_dose(strata, following, steps) for strata in (level, steps.state)):
                    decided = _is_decided(
                        steps.state.astype(np.int64) * study.n_actions + steps.action, following
                    )
                    (self.fixed if decided else self.moved).append(column)
        doses_end_episodes = pilot.paid_at_end and _depends_on_dose(
            pilot.log.state, pilot.ends_early, pilot.log
        )
        # Where the reward comes through the states, they move together as one Markov chain.
        self.is_chain = not study.reward.is_immediate and bool(self.moved or self.fixed or doses_end_episodes)
        if self.is_chain:
            taken = (*self.fixed, *self.rules)
            self.moved = [at for at, each in enumerate(study.state) if not (each.is_number or at in taken)]
        self.steered = [*self.rules, *self.fixed, *self.moved]
        self._following = self._replay_order()
        donors = np.flatnonzero(pilot.linked | (pilot.ends_early & self.is_chain))
        self._pools = [self._pool(self._key(pilot.log.features[donors], each), donors) for each in range(3)]

    def replay(self, people: np.ndarray, decisions: int) -> np.ndarray:
        """(decisions, people): the rows that those who resemble these participants go through."""
        rows = np.empty((decisions, len(people)), np.int64)
        rows[0] = self._pilot.first_rows[people]
        for index in range(1, decisions):
            rows[index] = self._following[rows[index - 1]]
        return rows

    def step(
        self, features: np.ndarray, actions: np.ndarray, acts_as: np.ndarray, draws: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next features, of which only the steered columns are new, and whether an episode ended early.

        Moved columns answer to `acts_as`, the action that a dose amounts to in the case simulated.
        """
        following, ended = features.copy(), np.zeros(len(features), bool)
        for column, rule in self.rules.items():
            following[:, column] = rule[actions, 0] + rule[actions, 1] * features[:, column]
        if self.moved or self.is_chain:
            donors = self._donors(features, acts_as, draws)
            following[:, self.moved] = self._pilot.log.next_features[donors][:, self.moved]
            ended = self._pilot.ends_early[donors]
        if self.fixed:
            donors = self._donors(features, actions, draws)
            following[:, self.fixed] = self._pilot.log.next_features[donors][:, self.fixed]
        return following, ended

    def _donors(self, features: np.ndarray, actions: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Real rows with the same action, and as much of the same state as there is one with."""
        found, wanted = np.zeros(len(features), np.int64), np.arange(len(features))
        for coarseness, acted in [(0, actions), (1, actions), (2, actions), (0, 0 * actions), (2, None)]:
            keys, rows = self._pools[coarseness]
            if acted is None:
                first, last = np.zeros(len(wanted), np.int64), np.full(len(wanted), len(rows))
            else:
                key = self._key(features[wanted], coarseness) + acted[wanted]
                first, last = np.searchsorted(keys, (key, key + 1))
            there = last > first
            found[wanted[there]] = rows[(first + (draws[wanted] * (last - first)).astype(np.int64))[there]]
            if not len(wanted := wanted[~there]):
                break
        return found

    def _key(self, features: np.ndarray, coarseness: int) -> np.ndarray:
        """The whole state, its steered part, or nothing of it, with room to add an action."""
        study = self._pilot.study
        columns = (range(len(study.state)), self.steered, [])[coarseness]
        return self._levels(features, list(columns)) * study.n_actions

    def _levels(self, features: np.ndarray, columns: list[int]) -> np.ndarray:
        key = np.zeros(len(features), np.int64)
        for column in columns:
            if (variable := self._pilot.study.state[column]).size > 1:
                key = key * variable.size + range_of(features[:, column], variable.edges)
        return key

    def _pool(self, keys: np.ndarray, donors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys = keys + self._pilot.log.action[donors]
        order = np.argsort(keys, kind="stable")
        return keys[order], donors[order]

    def _replay_order(self) -> np.ndarray:
        """Each row's next. After a gap or the last row it is the next, round and round, that could follow."""
        pilot = self._pilot
        first, count = pilot.first_rows[pilot.participant], np.bincount(pilot.participant)[pilot.participant]
        place: np.ndarray = np.arange(len(first)) - first
        following = first + (place + 1) % count
        if pilot.paid_at_end:
            return following
        replayed = [column for column in range(len(pilot.study.state)) if column not in self.steered]
        levels, n_states = self._levels(pilot.log.features, replayed), pilot.study.n_states
        seen = np.unique((levels * n_states + levels[following])[pilot.linked])
        rows = np.flatnonzero(~pilot.linked)
        for skip in range(1, FARTHEST_SKIP):
            tried = first[rows] + (place[rows] + skip) % count[rows]
            fits = np.isin(levels[rows] * n_states + levels[tried], seen)
            following[rows[fits]], rows = tried[fits], rows[~fits]
        return following


def _depends_on_dose(strata: np.ndarray, following: np.ndarray, log: Log) -> bool:
    """A score test that some dose changes what follows, within strata, given each draw's probability."""
    drawn = log.is_comparison & (log.linked | log.ends)
    if not drawn.any():
        return False
    strata, following = np.unique(strata[drawn], return_inverse=True)[1], following[drawn].astype(np.int64)
    _, firsts, cells = np.unique(
        strata * (following.max() + 1) + following, return_index=True, return_inverse=True
    )
    owners = strata[firsts]
    shares, freedom = np.bincount(cells) / np.bincount(strata)[owners], len(firsts) - strata.max() - 1
    doses = log.probabilities.shape[1] - 1
    for dose in range(1, doses + 1):
        centred = (log.action[drawn] == dose) - log.probabilities[drawn, dose]
        scores = np.bincount(cells, centred) - shares * np.bincount(strata, centred)[owners]
        statistic = (scores**2 / (shares * np.bincount(strata, centred**2)[owners] + 1e-300)).sum()
        if freedom and chdtrc(freedom, statistic) < CLEAR / doses:
            return True
    return False


def _is_decided(pairs: np.ndarray, following: np.ndarray) -> bool:
    """Whether the same state and action are nearly always followed by the same level."""
    pairs = np.unique(pairs, return_inverse=True)[1]
    cells, counts = np.unique(np.column_stack([pairs, following]), axis=0, return_counts=True)
    commonest = np.zeros(pairs.max() + 1, np.int64)
    np.maximum.at(commonest, cells[:, 0], counts)
    return bool(len(pairs) - commonest.sum() <= EXCEPTIONS * (len(pairs) - len(commonest)))


def _linear_rule(now: np.ndarray, then: np.ndarray, log: Log) -> np.ndarray | None:
    """(actions, 2): next = a + b × now, if the action decides the number, as it does a dosage or a count."""
    n_actions = log.probabilities.shape[1]
    if len(now) < 10 * n_actions:
        return None
    common, unexplained = _line(now, then)
    rule, left = np.tile(common, (n_actions, 1)), 0.0
    for action in np.unique(log.action):
        rule[action], squares = _line(now[log.action == action], then[log.action == action])
        left += squares
    return rule if left < EXCEPTIONS * unexplained and unexplained > 1e-12 * (then @ then) else None


def _line(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """The intercept and slope by least squares, and the sum of squares that they leave."""
    across, up = x - x.mean(), y - y.mean()
    slope = across @ up / (across @ across) if np.ptp(x) else 0.0
    return np.array([y.mean() - slope * x.mean(), slope]), float(np.square(up - slope * across).sum())
