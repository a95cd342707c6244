"""Each participant, judged against their own schedule. Rows are in the order logged."""

import time
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bhtpr.engine.engine import REASONS, Reason
from bhtpr.engine.summary import wild_outcomes
from bhtpr.kernels.cohort.timelines import NONE
from bhtpr.trial.refusals import Refusals
from bhtpr.trial.replica import Replica

HOUR = 3600.0
# A schedule is read from a participant's last WINDOW decisions, and from everyone's until they have FEWEST.
WINDOW, FEWEST = 28, 4
SILENT_HOURS, SILENT_HOURS_AT_FIRST, WEEKEND_HOURS = 24, 48, 72
WEEK_HOURS = 7 * 24
# In hours since a Thursday began in UTC, as the clock's did: while it is Friday somewhere.
FRIDAY_HOURS = (10, 60)
# Decisions that come this many seconds apart are a dry run, in which the clock means nothing.
DRY_RUN_SECONDS, SILENT_ROUNDS, ROWS_FOR_ROUNDS = 60, 10, 50_000
OUTCOME_HOURS, OUTCOME_WINDOW = 24, 14
# A person's latest outcomes are compared with this many before them, in everyone's standard deviations.
EARLIER_OUTCOMES, FAR = 56, 4
WILD_HOURS, DOSE_HOURS, FEWEST_DOSES_TO_STAND_OUT = 14 * 24, 7 * 24, 10

SILENT, NO_OUTCOMES, REFUSED = "silent", "missing outcomes", "refused requests"
WILD, MANY_DOSES, NO_DOSES = "wild outcome", "many doses", "no doses"
CHANGED, NO_CONTEXT = "outcomes changed", "missing context"


class Monitor:
    """Make it while the replica is locked. It can then be read while the log grows."""

    def __init__(self, replica: Replica, refusals: Sequence[Refusals]) -> None:
        self.engine, self.trial_state, self.head = replica.engine, replica.trial_state, replica.head
        self.names, self.refusals, self.now = list(replica.names), refusals, time.time()
        self.study, self.rows = replica.trial_state.study, replica.engine.log.decisions.rows
        self.withdrawn = np.isin(replica.numbers, list(self.trial_state.withdrawn))
        self._refused = np.isin(replica.numbers, [each.participant for each in refusals])
        self._person = self.rows["participant"]

    def total(self, counted: np.ndarray | None = None) -> np.ndarray:
        """For each participant, how many of their rows these are."""
        return np.bincount(
            self._person if counted is None else self._person[counted], minlength=len(self.names)
        )

    def latest(self, chosen: np.ndarray | None, count: int) -> np.ndarray:
        """(participants, count): each one's last chosen rows, the newest first, and then NONE."""
        rows, sizes = self._order if chosen is None else self._order[chosen[self._order]], self.total(chosen)
        places = np.cumsum(sizes)[:, None] - 1 - np.arange(count)
        return np.append(rows, NONE)[np.where(np.arange(count) < sizes[:, None], places, -1)]

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self._person, kind="stable")

    @cached_property
    def _window(self) -> np.ndarray:
        return self.latest(None, WINDOW)

    def _in_window(self, values: np.ndarray) -> np.ndarray:
        return np.append(values, np.nan)[self._window]

    @cached_property
    def last_seen(self) -> np.ndarray:
        return self._in_window(self.rows["logged_at"])[:, 0]

    @cached_property
    def _is_dry_run(self) -> bool:
        gaps = -np.diff(self._in_window(self.rows["logged_at"]))
        return bool((gaps < DRY_RUN_SECONDS).sum() > (gaps >= DRY_RUN_SECONDS).sum())

    @cached_property
    def _weekend(self) -> np.ndarray:
        """Each one's longest gap that could be a weekend, in hours. In their first week, the others'."""
        longest, settled = self._gaps
        return np.where(
            settled, longest, np.maximum(longest, np.median(longest[settled]) if settled.any() else 0)
        )

    @cached_property
    def _gaps(self) -> tuple[np.ndarray, np.ndarray]:
        """Each one's longest gap of up to a weekend, and whether they have been seen over a whole week."""
        person, hours = self._person[self._order], self.rows["logged_at"][self._order] / HOUR
        gaps, own = np.diff(hours), person[1:] == person[:-1]
        longest = np.zeros(len(self.names))
        np.maximum.at(longest, person[1:], gaps * (own & (gaps <= WEEKEND_HOURS)))
        return longest, np.bincount(person[1:], gaps * own, len(longest)) >= WEEK_HOURS

    @cached_property
    def first_weekend(self) -> tuple[float, float]:
        """When the whole trial fell silent on a Friday, and for how long up to a weekend, in hours.

        Until someone has been seen over a week, nothing says whether it rests at weekends.
        """
        hours = self.rows["logged_at"] / HOUR
        gaps, in_week = np.diff(hours, append=self.now / HOUR), hours % WEEK_HOURS
        chosen = (in_week >= FRIDAY_HOURS[0]) & (in_week < FRIDAY_HOURS[1])
        chosen[:-1] &= gaps[:-1] > SILENT_HOURS
        if self._gaps[1].any() or not chosen.any():
            return 0.0, 0.0
        return hours[chosen][-1], min(gaps[chosen][-1], WEEKEND_HOURS)

    @cached_property
    def _outcomes_changed(self) -> np.ndarray:
        """As by a stuck sensor, or a change of unit."""
        rows = self.latest(
            self.expects_outcome & ~np.isnan(self.rows["outcome"]), OUTCOME_WINDOW + EARLIER_OUTCOMES
        )
        judged, changed = rows[:, 2 * OUTCOME_WINDOW - 1] != NONE, np.zeros(len(rows), bool)
        if judged.any():
            recent, earlier = np.hsplit(
                np.append(self.rows["outcome"], np.nan)[rows[judged]], [OUTCOME_WINDOW]
            )
            shift = np.abs(np.median(recent, axis=1) - np.nanmedian(earlier, axis=1))
            # Someone whose outcomes were mostly all different does not repeat one by chance.
            varied = 2 * (np.diff(np.sort(earlier)) > 0).sum(axis=1) > (~np.isnan(earlier)).sum(axis=1)
            spread = np.median(np.nanstd(earlier, axis=1))
            changed[judged] = (shift > FAR * (spread or np.inf)) | (varied & (np.ptp(recent, axis=1) == 0))
        return changed

    @cached_property
    def _silent(self) -> np.ndarray:
        hours, (began, length) = self._in_window(self.rows["logged_at"]) / HOUR, self.first_weekend
        now = self.now / HOUR - length * (hours[:, 0] <= began)
        silent = _overdue(hours, now, np.maximum(1.25 * self._weekend, SILENT_HOURS), SILENT_HOURS_AT_FIRST)
        if self._is_dry_run:
            rounds = _rounds(self._person)
            silent |= _overdue(self._in_window(rounds), rounds[-1], SILENT_ROUNDS, SILENT_ROUNDS)
        return silent

    @cached_property
    def finished(self) -> np.ndarray:
        """Those who went silent when their latest episode had ended."""
        if not len(self.rows):
            return np.zeros(len(self.names), bool)
        return self._silent & ~self.withdrawn & (self._reached_horizon() | self._has_final_outcome())

    @cached_property
    def _in_latest_episode(self) -> np.ndarray:
        return self.rows["episode"] == self._in_window(self.rows["episode"])[self._person, 0]

    def _reached_horizon(self) -> np.ndarray:
        """With timestamps, a tenth of the decision points may have been missed."""
        rows, horizon = self._in_latest_episode, self.study.horizon or np.inf
        points = self.total(rows)
        if step := self.engine.steps.size:
            first, last = np.full(len(points), np.inf), np.full(len(points), -np.inf)
            np.minimum.at(first, self._person[rows], times := self.rows["time"][rows].astype(np.float64))
            np.maximum.at(last, self._person[rows], times)
            points = np.round((last - first) / step) + 1
        return (points <= horizon) & (points >= horizon * (1 if step else 0.9))

    def _has_final_outcome(self) -> np.ndarray:
        """A 0 counts only if it stands alone, as an app may send one for each decision before the last."""
        known = self._in_latest_episode & ~np.isnan(self.rows["outcome"])
        alone = (self.total(known) == 1) & (self.total(self._in_latest_episode) > 1)
        ended = alone | (self.total(known & (self.rows["outcome"] != 0)) > 0)
        return ended & (self.study.reward.at == "episode_end")

    @cached_property
    def active(self) -> np.ndarray:
        return ~self.withdrawn & ~self.finished

    @cached_property
    def expects_outcome(self) -> np.ndarray:
        """The available decisions or, for end-of-episode outcomes, the latest row of each episode."""
        if self.study.reward.at != "episode_end":
            return self.rows["available"] & self.study.reward.is_immediate
        expects = np.zeros(len(self.rows), bool)
        kept = np.flatnonzero(~self._has_reason(Reason.WITHDRAWN))[::-1]
        expects[kept[np.unique(self.rows["episode"][kept], return_index=True)[1]]] = True
        return expects

    @cached_property
    def lacks_outcome(self) -> np.ndarray:
        has = ~np.isnan(self.rows["outcome"])
        if self.study.reward.at == "episode_end":
            has = np.isin(self.rows["episode"], self.rows["episode"][has])
        return self.expects_outcome & ~has

    @cached_property
    def outcome_is_due(self) -> np.ndarray:
        """All but each participant's newest, once they are old enough to have been uploaded."""
        due = self.expects_outcome & (self._is_dry_run | self._older_than(OUTCOME_HOURS))
        due[self._window[self._window[:, 0] != NONE, 0]] = False
        return due

    @cached_property
    def recently_wild(self) -> np.ndarray:
        return wild_outcomes(self.engine, self.rows) & ~self._older_than(WILD_HOURS)

    @cached_property
    def problems(self) -> dict[str, np.ndarray]:
        """For each problem, who has it."""
        due, dosed = self.latest(self.outcome_is_due, OUTCOME_WINDOW), self.rows["action"] > 0
        missing = np.append(self.lacks_outcome, False)[due].sum(axis=1)
        doses = self.total(dosed & ~self._older_than(DOSE_HOURS))
        usual = np.quantile(doses[doses > 0], 0.75, method="lower") if doses.any() else 0
        ruled_out = self._has_reason(Reason.DOSE_CAP) | self._has_reason(Reason.PAUSED)
        return {
            SILENT: self.active & self._silent,
            NO_OUTCOMES: self.active & (missing >= FEWEST) & (2 * missing > (due != NONE).sum(axis=1)),
            NO_CONTEXT: self.active
            & (self._in_window(self._has_reason(Reason.MISSING_CONTEXT)) == 1).any(axis=1),
            CHANGED: self.active & self._outcomes_changed,
            REFUSED: self._refused,
            WILD: self.total(self.recently_wild) > 0,
            MANY_DOSES: self.active & (doses >= FEWEST_DOSES_TO_STAND_OUT) & (doses > 2 * usual),
            NO_DOSES: self.active & (self._in_window(dosed | ruled_out) == 0).all(axis=1),
        }

    def _has_reason(self, reason: Reason) -> np.ndarray:
        return self.rows["reason"] == REASONS.index(reason)

    def _older_than(self, hours: float) -> np.ndarray:
        return self.rows["logged_at"] < self.now - hours * HOUR


def _overdue(
    moments: np.ndarray, now: np.ndarray | float, least: np.ndarray | float, at_first: float
) -> np.ndarray:
    """Whether each silence exceeds 3 times that person's median gap, and 1.5 times their long ones.

    `moments` is (participants, window), the newest first.
    """
    gaps = np.sort(-np.diff(moments))
    known = (~np.isnan(gaps)).sum(axis=1)
    usual, long = (gaps[np.arange(len(gaps)), (share * known).astype(int)] for share in (0.5, 0.9))
    allowed, settled = np.maximum(3 * usual, 1.5 * long), known >= FEWEST
    others = np.median(allowed[settled]) if settled.any() else 0.0
    allowed = np.maximum(np.where(settled, allowed, np.fmax(allowed, max(others, at_first))), least)
    return now - moments[:, 0] > allowed


def _rounds(participants: np.ndarray) -> np.ndarray:
    """A clock for the latest rows, which ticks whenever someone is decided for a second time."""
    rounds, seen, count = np.zeros(len(participants)), set[int](), 0
    for row, participant in enumerate(
        participants[-ROWS_FOR_ROUNDS:].tolist(), -min(len(rounds), ROWS_FOR_ROUNDS)
    ):
        if participant in seen:
            seen, count = set(), count + 1
        seen.add(participant)
        rounds[row] = count
    return rounds
