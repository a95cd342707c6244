"""The trial to simulate: its size, the order of its decisions, and when it updates."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bhtpr.core.checks import whole_number
from bhtpr.engine.log import Log
from bhtpr.engine.tables import FinishedStudy, read_previous
from bhtpr.errors import InputError
from bhtpr.study.durations import DAY
from bhtpr.study.spec import Study

MOST_POINTS_IN_A_DAY, GAPS_SEARCHED = 100, 20_000
MAX_POINTS = 5_000_000  # in one trial, for memory's sake
MAX_SIZES = 20
FEWEST_TO_ANALYSE = 5
LONGEST_STRETCH = 4096  # rows, for memory's sake
# Updates are most of a rehearsal's work, and one that adds little to the log changes little.
GROWTH_BETWEEN_UPDATES = 0.4


def read_tables(study: Study, previous: Any) -> list[FinishedStudy]:
    """The previous studies, if the study can be rehearsed from them."""
    if study.n_actions < 2:
        raise InputError(
            "A rehearsal needs two or more actions. List them in the study file: actions = [0, 1]."
        )
    if not (tables := read_previous(study, previous)):
        raise InputError(
            "A rehearsal needs a previous study's table to model participants on. With a published "
            "estimate, one in which nobody was treated will do."
        )
    return tables


class TrialDesign(NamedTuple):
    """Participants join evenly over the first `enrolment` decision points."""

    participants: int
    decisions: int
    enrolment: int
    availability: float | None
    seed: int
    all_updates: bool

    @classmethod
    def of(
        cls,
        study: Study,
        pilot: FinishedStudy,
        participants: int,
        decisions: int | None,
        enrolment: int | None,
        availability: float | None,
        seed: int,
        all_updates: bool,
    ) -> TrialDesign:
        participants = whole_number(participants, "participants", 1, MAX_POINTS)
        if decisions is None:
            decisions = study.horizon or int(np.bincount(pilot.log.participant).max(initial=1))
        decisions = whole_number(decisions, "decisions", 1, MAX_POINTS)
        _check_points(participants, decisions)
        enrolment = decisions if enrolment is None else whole_number(enrolment, "enrolment", 0, 10**9)
        if availability is not None and not (isinstance(availability, int | float) and 0 < availability <= 1):
            raise InputError(
                f"availability is {availability!r}. Give a share above 0 and at most 1, such as 0.8."
            )
        seed = whole_number(seed, "seed", 0, 2**128 - 1)
        return cls(participants, decisions, enrolment, availability, seed, bool(all_updates))

    def sizes(self, others: Iterable[int]) -> list[int]:
        """The numbers of participants asked for, besides the planned one."""
        if isinstance(others, str) or not isinstance(others, Iterable):
            raise InputError(
                f"sizes is {others!r}. Give a list of numbers of participants, such as [40, 80]."
            )
        chosen = {whole_number(size, "each of sizes", FEWEST_TO_ANALYSE, MAX_POINTS) for size in others}
        if len(chosen) > MAX_SIZES:
            raise InputError(f"That is {len(chosen)} sample sizes. Give at most {MAX_SIZES}.")
        _check_points(max(chosen, default=0), self.decisions)
        return sorted(chosen - {self.participants})


class Timetable:
    """A trial's decision points as rows, in the order decided. A round is those that fall at one moment."""

    def __init__(self, study: Study, pilot: Log, design: TrialDesign, participants: int) -> None:
        self.n_participants, self.decisions = participants, design.decisions
        joined = np.arange(participants) * design.enrolment // participants
        moments = (joined[:, None] + np.arange(design.decisions)).ravel()
        order = np.argsort(moments, kind="stable")
        self.participant, self.index = np.divmod(order, design.decisions)  # index: which of theirs it is
        self.time = np.append(0, np.resize(_gaps(study, pilot), design.decisions).cumsum())[self.index]
        self.round_starts = np.append(np.flatnonzero(np.diff(moments[order], prepend=-1)), len(order))
        self.updates = _updates(study, design, len(order))  # how many rows come before each

    def __len__(self) -> int:
        return len(self.participant)

    def rounds(self) -> Iterable[slice]:
        return (slice(start, stop) for start, stop in pairwise(self.round_starts.tolist()))

    def stretches(self) -> Iterable[slice]:
        """Runs of whole rounds. One in which or after which an update falls is a stretch of its own."""
        starts = self.round_starts
        updated = np.searchsorted(starts, self.updates).astype(np.int64)
        long = np.searchsorted(starts, np.arange(0, len(self), LONGEST_STRETCH))
        cuts = starts[np.unique(np.concatenate([updated - 1, updated, long, [len(starts) - 1]]))]
        return (slice(start, stop) for start, stop in pairwise(cuts.tolist()))

    def rounds_in(self, rows: slice) -> Iterable[tuple[slice, slice]]:
        """Where each round lies among these rows, and who is in it: a range, as people join in order."""
        first, last = np.searchsorted(self.round_starts, (rows.start, rows.stop))
        for start, stop in pairwise(self.round_starts[first : last + 1].tolist()):
            who = int(self.participant[start])
            yield slice(start - rows.start, stop - rows.start), slice(who, who + stop - start)


def _updates(study: Study, design: TrialDesign, points: int) -> list[int]:
    growth = 0 if design.all_updates else GROWTH_BETWEEN_UPDATES
    found, rows = [], 0
    while (rows := rows + max(study.policy.update_every, math.ceil(growth * rows))) < points:
        found.append(rows)
    return found


def _gaps(study: Study, pilot: Log) -> np.ndarray:
    """The times between decision points, which repeat: the previous study's typical day, if it has one."""
    rules = study.time
    if not rules.is_timestamp:
        return np.ones(1, np.int64)
    is_timed = (study.previous.time or rules).is_timestamp
    gaps = np.where(pilot.linked[:-1] & is_timed, np.diff(pilot.time), np.nan)
    mean = np.nanmean(gaps) if np.isfinite(gaps).any() else DAY
    count, longest = rules.per_day or round(DAY / mean), rules.max_microseconds or DAY
    if 1 < count <= min(len(gaps), MOST_POINTS_IN_A_DAY):
        days = sliding_window_view(gaps[:GAPS_SEARCHED], count)
        days = days[(days.argmax(axis=1) == count - 1) & (np.abs(days.sum(axis=1) / DAY - 1) < 0.5 / count)]
        if len(days):
            by_day = np.median(days[:, :-1], axis=0).astype(np.int64)
            if 0 < (night := DAY - by_day.sum()) <= longest:
                return np.append(by_day, night)
    return np.array([DAY // rules.per_day if rules.per_day else max(min(int(mean), longest), 1)])


def _check_points(participants: int, decisions: int) -> None:
    if participants * decisions > MAX_POINTS:
        raise InputError(
            f"{participants:,} participants with {decisions:,} decisions each is past the limit of "
            f"{MAX_POINTS:,} decision points in one trial. Use fewer of either."
        )
