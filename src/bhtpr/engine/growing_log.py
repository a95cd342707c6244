"""The log of a trial under way, which can be read as it stood at any earlier entry."""

import threading
from array import array
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhtpr.engine.log import ROWS_AT_ONCE, Log
from bhtpr.engine.missing_codes import MissingCodes
from bhtpr.kernels.cohort import timelines
from bhtpr.kernels.cohort.timelines import NONE, OUTCOME, PARTICIPANT, ROW
from bhtpr.study.durations import DAY
from bhtpr.study.linking import episode_outcomes, is_next_point, last_decisions
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING

_ROW_BYTES = np.dtype((np.void, ROW.itemsize))
SAMPLE_SIZE, FEWEST_SAMPLED = 1024, 20
# Multiples of the golden ratio spread evenly over a log, in step with no schedule.
_SPREAD = np.sort(np.arange(SAMPLE_SIZE) * (5**0.5 - 1) / 2 % 1)


class Decisions(NamedTuple):
    rows: np.ndarray  # of dtype ROW
    features: np.ndarray
    probabilities: np.ndarray


class GrowingLog:
    """Decisions and outcomes, each added with an `entry` above the last. One thread adds; any may read."""

    def __init__(self, study: Study, previous: Sequence[Log]) -> None:
        self.study, self._codes = study, MissingCodes(study, previous)
        self.n_rows = self.n_outcomes = 0
        self.lock = threading.RLock()
        # These have room to spare, which takes no memory until it is written to.
        self.rows, self.outcomes = np.zeros(256, ROW), np.zeros(256, OUTCOME)
        self.features = np.zeros((256, len(study.state)))
        self.probabilities = np.zeros((256, study.n_actions))
        self.participants = np.zeros(64, PARTICIPANT)
        self._paid_at_end = study.reward.at == "episode_end"
        self._episodes: dict[int, array] = defaultdict(lambda: array("q"))
        self._episodes_with_outcomes: set[int] = set()
        rules = study.time
        self._per_day = rules.per_day or 0
        # Half a slot's grace, so that a day with a decision point missing is too long.
        self._longest_day = DAY * (1 + 0.5 / (rules.per_day or 1))
        self._max_gap = np.inf if rules.per_day else rules.max_microseconds or rules.max_gap or 1

    @property
    def decisions(self) -> Decisions:
        """Views of all that were logged."""
        return Decisions(*(each[: self.n_rows] for each in (self.rows, self.features, self.probabilities)))

    def make_room(self, n_participants: int) -> None:
        if n_participants > len(self.participants):
            with self.lock:
                self.participants = _larger(self.participants, n_participants)

    def find(self, participants: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each participant and time: its row or NONE, and their last row up to that time or NONE."""
        return timelines.find_rows(self.rows, self.participants, participants, times)

    def row_at(self, participant: int, time: int) -> int:
        return int(self.find(np.array([participant], np.int32), np.array([time]))[0][0])

    def without_codes(self, features: np.ndarray) -> np.ndarray:
        """The same array, with NaN for each unlisted missing-value code."""
        self._codes.remove_from_features(features, self.features[: self.n_rows])
        return features

    def add_decisions(self, new: Decisions, link: Callable[..., None] = timelines.link_rows) -> None:
        """`link` puts them into their timelines, and may first complete each."""
        first, last = self.n_rows, self.n_rows + len(new.rows)
        with self.lock:
            if last > len(self.rows):
                self.rows, self.features, self.probabilities = (
                    _larger(each, last) for each in self.decisions
                )
            # As bytes, since NumPy copies records field by field.
            self.rows.view(_ROW_BYTES)[first:last] = new.rows.view(_ROW_BYTES)
            self.features[first:last], self.probabilities[first:last] = new.features, new.probabilities
            schedule = self._per_day, self._longest_day
            link(self.rows, self.participants, self.probabilities, first, last, *schedule)
            if self._paid_at_end:
                for row, episode in enumerate(new.rows["episode"].tolist(), first):
                    self._episodes[episode].append(row)
            self.n_rows = last

    def add_outcomes(self, entries: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
        """Each replaces any earlier outcome of its row. NaN takes one back."""
        first, last = self.n_outcomes, self.n_outcomes + len(rows)
        with self.lock:
            if last > len(self.outcomes):
                self.outcomes = _larger(self.outcomes, last)
            new = self.outcomes[first:last]
            new["entry"], new["row"], new["value"] = entries, rows, values
            self.rows["sent_outcome"][rows] = values
            self._codes.remove_from_outcomes(self.outcomes["value"][:last], first)
            timelines.link_outcomes(self.rows, self.outcomes, first, last)
            if self._paid_at_end:
                self._episodes_with_outcomes.update(self.rows["episode"][rows].tolist())
            self.n_outcomes = last

    def rows_of(self, episodes: np.ndarray) -> np.ndarray:
        """The rows of these episodes, in order of episode and time. For end-of-episode outcomes only."""
        rows = np.concatenate([np.zeros(0, np.int64), *(self._episodes[each] for each in episodes.tolist())])
        return rows[np.lexsort((self.rows["time"][rows], self.rows["episode"][rows]))]

    def count_rows(self, entry: int) -> int:
        return bisect(self.rows["entry"], entry, hi=self.n_rows)

    def changed_rows(self, since: int, entry: int) -> np.ndarray:
        """The rows logged by entry `since` whose outcome or next row may have changed by `entry`."""
        old = self.count_rows(since)
        new = np.arange(old, self.count_rows(entry))
        if not old:
            return new[:0]
        with self.lock:
            first, last = (
                bisect(self.outcomes["entry"], each, hi=self.n_outcomes) for each in (since, entry)
            )
            _, before, _ = timelines.as_of(self.rows, self.outcomes, new, np.full(len(new), entry))
            changed = np.concatenate([before[before != NONE], self.outcomes["row"][first:last]])
            if self._paid_at_end:
                changed = np.concatenate([changed, self._in_paid_episodes(np.concatenate([changed, new]))])
        return np.unique(changed[changed < old])

    def outcomes_at(self, chosen: np.ndarray, entry: int) -> tuple[np.ndarray, np.ndarray]:
        """What these rows were credited with at `entry`, and which of them ended an episode."""
        with self.lock:
            rows = self._in_paid_episodes(chosen) if self._paid_at_end else chosen
            rows = rows[self.rows["entry"][rows] <= entry]
            values = timelines.as_of(self.rows, self.outcomes, rows, np.full(len(rows), entry))[0]
            if not self._paid_at_end:
                return values, np.zeros(len(rows), bool)
            found = self.rows[rows]
        episode = np.cumsum(np.diff(found["episode"], prepend=found["episode"][:1]) != 0)
        totals, ends = np.append(episode_outcomes(values, episode), np.nan), np.zeros(len(rows) + 1, bool)
        ends[last_decisions(episode, found["available"] & (found["state"] != MISSING))] = True
        order = np.append(np.argsort(rows), -1)
        place = order[np.searchsorted(rows, chosen, sorter=order[:-1])]
        place[np.append(rows, NONE)[place] != chosen] = -1
        return totals[place], ends[place] & ~np.isnan(totals[place])

    def view(self, chosen: np.ndarray, entries: np.ndarray) -> Log:
        """These rows, each as it stood at its one of `entries`."""
        with self.lock:
            outcome, _, after = timelines.as_of(self.rows, self.outcomes, chosen, entries)
            rows, following = self.rows.take(chosen), self.rows.take(after)
        same_episode = (after != NONE) & (following["episode"] == rows["episode"]) & following["on_schedule"]
        copied = ("participant", "time", "state", "available", "action", "traces")
        log = Log(
            **{name: rows[name].copy() for name in copied},
            features=self.features.take(chosen, 0),
            probabilities=self.probabilities.take(chosen, 0),
            outcome=outcome,
            linked=is_next_point(following["time"] - rows["time"], same_episode, self._max_gap),
            next_features=self.features.take(after, 0),
            ends=np.zeros(len(chosen), bool),
        )
        if self.study.reward.table is not None:
            return replace(log, outcome=np.full(len(log), np.nan))
        for entry in np.unique(entries).tolist() if self._paid_at_end else ():
            part = entries == entry
            log.outcome[part], log.ends[part] = self.outcomes_at(chosen[part], entry)
        return log

    def _in_paid_episodes(self, rows: np.ndarray) -> np.ndarray:
        paid = self._episodes_with_outcomes.intersection(self.rows["episode"][rows].tolist())
        return self.rows_of(np.array(sorted(paid), np.int64))


class LogAt:
    """A growing log as it stood at `entry`: the `History` that a policy learns from."""

    def __init__(self, log: GrowingLog, entry: int) -> None:
        self._log, self.entry = log, entry
        self._size = log.count_rows(entry)
        # An upper bound will do, and spares a pass over the rows.
        self.n_participants = int(np.flatnonzero(log.participants["decisions"]).max(initial=-1)) + 1

    def __len__(self) -> int:
        return self._size

    def changes(self, since: int) -> Iterator[tuple[Log, np.ndarray]]:
        changed = self._log.changed_rows(since, self.entry)
        rows = np.concatenate([changed, changed, np.arange(self._log.count_rows(since), self._size)])
        for start in range(0, len(rows), ROWS_AT_ONCE):
            chosen = rows[start : start + ROWS_AT_ONCE]
            was = np.arange(start, start + len(chosen)) < len(changed)
            yield self._log.view(chosen, np.where(was, since, self.entry)), 1.0 - 2.0 * was

    def sample_features(self) -> np.ndarray:
        return self._log.features.take(self._sample, 0)

    def sample_outcomes(self) -> np.ndarray:
        if not self._log.n_outcomes or self._log.study.reward.table is not None:
            return np.zeros(0)
        outcomes = self._known(self._sample) if self._size > SAMPLE_SIZE else np.zeros(0)
        return outcomes if len(outcomes) >= FEWEST_SAMPLED else self._known(np.arange(self._size))

    def _known(self, rows: np.ndarray) -> np.ndarray:
        outcomes = self._log.outcomes_at(rows, self.entry)[0]
        return outcomes[~np.isnan(outcomes)]

    @cached_property
    def _sample(self) -> np.ndarray:
        """Rows among the first 2ᵏ. A learner starts again when they change, which is seldom enough."""
        settled = 1 << self._size.bit_length() >> 1
        return np.arange(settled) if settled <= SAMPLE_SIZE else (_SPREAD * settled).astype(np.int64)


def _larger(values: np.ndarray, needed: int) -> np.ndarray:
    room = np.zeros((2 * needed, *values.shape[1:]), values.dtype)
    room[: len(values)] = values
    return room
