"""Dose caps and the spacing of decision points, as limits on how many rows fall in a window."""

from typing import Any, NamedTuple

import numpy as np

from bhtpr.kernels.cohort.deciding import CLOCK, DAYS, POINTS, WHOLE_TRIAL
from bhtpr.study.durations import DAY, microseconds
from bhtpr.study.protocol import DoseCap
from bhtpr.study.spec import Study

# An index beyond this many decision points is a clock or a date.
MOST_POINTS = 10**7
# A jump of more decision points than this counts as one, in case the index is a clock after all.
LONGEST_JUMP = 100.0
# Until two of a participant's rows are fewer steps apart than this, their index may be a clock.
SINGLE_STEP = 2.0
# An index with steps longer than this is a clock, such as Unix time, so its decision points need spacing too.
CLOCK_STEP = 1000
# By default decision points are at least this share of `max_gap`, or of a day over `per_day`, apart.
SHARE_OF_GAP, SHARE_OF_SLOT = 1 / 24, 1 / 12


class Steps(NamedTuple):
    """How many decision points lie between two rows: the whole `size`s in their gap, and at least 1.

    A gap counts as one if `size` is 0, if it is over `longest` steps, or if the participant has no gap
    of under `single` steps. Counting too few can only withhold a dose.
    """

    size: float
    longest: float = LONGEST_JUMP
    single: float = SINGLE_STEP

    @classmethod
    def of(cls, study: Study) -> Steps:
        return cls(0.0 if study.time.is_timestamp else max(float(study.time.max_gap or 1), 1.0))


def dose_windows(study: Study) -> np.ndarray:
    """Rows of (most doses, within, unit)."""
    found = [_window(cap) for cap in study.policy.cap]
    if spacing := study.policy.dose_spacing:
        found.append((1, microseconds(spacing), CLOCK))
    return np.array(found, np.int64).reshape(-1, 3)


def _window(cap: DoseCap) -> tuple[int, int, int]:
    if not isinstance(cap.within, str):
        return cap.doses, cap.within or WHOLE_TRIAL, POINTS
    length = microseconds(cap.within)
    return (cap.doses, length // DAY, DAYS) if cap.in_days else (cap.doses, length, CLOCK)


def point_windows(study: Study) -> np.ndarray:
    """Rows of (most decision points, within, unit). A plain index needs none."""
    rules, found = study.time, []
    if study.policy.point_spacing:
        found = [(1, microseconds(study.policy.point_spacing), CLOCK)]
    elif rules.per_day:
        found = [(1, int(SHARE_OF_SLOT * DAY / rules.per_day), CLOCK), (rules.per_day, DAY // 2, CLOCK)]
    elif (gap := rules.max_microseconds or rules.max_gap or 1) > CLOCK_STEP:
        found = [(1, int(SHARE_OF_GAP * gap), CLOCK)]
    return np.array(found, np.int64).reshape(-1, 3)


def is_no_index(times: Any, steps: Steps) -> Any:
    return abs(times) > MOST_POINTS * (steps.size or np.inf)


def what_is_wrong_with_time(study: Study, time: int) -> str:
    if is_no_index(time, Steps.of(study)):
        return (
            f"is too large for a decision point's index, whose limit is {MOST_POINTS:,}. Count from 0. To "
            'send times, start a trial with `per_day` or a `max_gap` such as "18h" under [time].'
        )
    (_, least, _), *daily = point_windows(study).tolist()
    retry = "For a retry, send the first request's time."
    if not study.time.is_timestamp:
        return f"is too close to their other decision points, which are {least:,} or more apart. {retry}"
    most = "".join(f", {count} in 12 hours at most" for count, *_ in daily)
    return (
        f"is too close to this participant's other decision points, which are at least {least / 60e6:.4g} "
        f"minutes apart{most}. {retry} If they really are closer, amend `point_spacing` under [policy]."
    )
