"""Each episode's one outcome, from a column whose earlier rows may be filled with 0."""

from dataclasses import dataclass

import numpy as np

from bhtpr.errors import InputError
from bhtpr.files.cells import quoted
from bhtpr.files.tables import Table
from bhtpr.study.linking import episode_outcomes, last_decisions
from bhtpr.study.sections import TableFormat

# A full length is one that this share of the episodes have, and that fewer than this share exceed.
SHARE_AT_FULL_LENGTH = 0.1
# 0 is unlike outcomes that take this many values, if the nearest is this many standard deviations from it.
FEWEST_VALUES, FAR = 5, 2.0
ROWS_NAMED = 5


@dataclass(frozen=True)
class Episodes:
    """Of a table. Each array has an entry for each row, and an episode's rows are together, in time order."""

    table: Table
    settings: TableFormat
    episode: np.ndarray  # counts up from 0
    time: np.ndarray
    linked: np.ndarray  # the next row is the next decision point
    is_decision: np.ndarray
    row: np.ndarray

    def outcomes(
        self, values: np.ndarray, column: str, notes: list[str], has_range: bool = False, logged: bool = False
    ) -> np.ndarray:
        """For each row, its episode's outcome or NaN.

        `has_range` is whether the study lists the possible outcomes, which then include any 0 in `values`.
        `logged` values are a trial's, which takes whatever it is sent for an outcome.
        """
        episode, totals = self.episode, episode_outcomes(values, self.episode)
        paid = np.nan_to_num(totals) != 0
        if not (paid & (values == 0)).any():
            return totals
        # Zeros are placeholders. If every other outcome is in one place, a blank there is no outcome.
        ends = last_decisions(episode, np.ones(len(episode), bool))
        for last in (ends, last_decisions(episode, self.is_decision)):
            blank = last[np.isnan(values[last])]
            if not paid[blank].any():
                totals[np.isin(episode, episode[blank])] = np.nan
                break
        # A 0 that follows only blanks was put there on purpose.
        stands_alone = (np.bincount(episode, values == 0) == 1) & (np.bincount(episode) > 1)
        early = self._are_short() & ~self._end_on_time(ends, paid[ends]) | self._trail_off(ends, paid[ends])
        doubtful = (totals[ends] == 0) & early & ~(stands_alone & (values[ends] == 0))
        if not doubtful.any() or self.settings.early_zero == "outcome":
            return totals
        if not self.settings.early_zero:
            found = f"{np.count_nonzero(doubtful):,} episode(s) stop early at a 0"
            if not has_range and _is_unlike_zero(totals[ends][~doubtful]):
                notes.append(
                    f"In {quoted(column)}, {found}, which is unlike every other outcome. It was taken for a "
                    'dropout, with no outcome. If it is real, set early_zero = "outcome" under [table].'
                )
            elif logged:
                notes.append(
                    f"In {quoted(column)}, {found}, which was logged as their outcome. If the app sent it "
                    'as a placeholder, read the export with early_zero = "missing" under [table].'
                )
                return totals
            else:
                raise self._ambiguity(column, found, ends[doubtful])
        return np.where(doubtful[episode], np.nan, totals)

    def _are_short(self) -> np.ndarray:
        """For each episode, whether it is short of the full length. Without such a length, all are."""
        gaps, linked = np.diff(self.time.astype(np.float64)), self.linked[:-1]
        same = self.episode[1:] == self.episode[:-1]
        step = gaps[linked].mean() if linked.any() else np.inf
        points = np.where(linked, 1, np.maximum(np.rint(gaps / step), 1))
        lengths = np.bincount(self.episode[1:], points * same)
        return ~_are_full(lengths)

    def _end_on_time(self, ends: np.ndarray, paid: np.ndarray) -> np.ndarray:
        """Which episodes reach the last time, if most outcomes are there. They may have begun late."""
        on_time = _are_full(self.time[ends])
        return on_time & (on_time[paid].mean() > 0.5)

    def _trail_off(self, ends: np.ndarray, paid: np.ndarray) -> np.ndarray:
        """Which episodes end in more rows without a decision than any that was paid, as in a padded table."""
        idle, last = np.bincount(self.episode), last_decisions(self.episode, self.is_decision)
        idle[self.episode[last]] = ends[self.episode[last]] - last
        return idle > idle[paid].max()

    def _ambiguity(self, column: str, found: str, last: np.ndarray) -> InputError:
        rows = np.sort(self.row[last]) + self.table.first_row
        listed = ", ".join([*map(str, rows[:ROWS_NAMED]), *["..."] * (len(rows) > ROWS_NAMED)])
        return InputError(
            f"{self.table.name}, column {quoted(column)}: {found}, in row(s) {listed}. Other episodes have 0 "
            "as a placeholder before their outcome, so this may be one too.\n"
            'If they have no outcome, as after dropping out, set early_zero = "missing" under [table] in the '
            'study file. If the 0 is real, as after a relapse, set early_zero = "outcome". If there are both '
            "kinds, empty every cell that is not a real outcome."
        )


def _are_full(extents: np.ndarray) -> np.ndarray:
    full = np.quantile(extents, 1 - SHARE_AT_FULL_LENGTH, method="higher")
    return (extents >= full) & (np.mean(extents == full) >= SHARE_AT_FULL_LENGTH)


def _is_unlike_zero(outcomes: np.ndarray) -> bool:
    """Never so for a yes or no, or a few grades, where a failure may well end its episode."""
    known = outcomes[~np.isnan(outcomes)]
    return len(np.unique(known)) >= FEWEST_VALUES and bool(np.abs(known).min() > FAR * known.std(ddof=1))
