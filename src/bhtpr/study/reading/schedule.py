"""Which timestamped rows are consecutive decision points, when the study file gives no largest gap.

Decisions come either evenly around the clock, or a few times a day with a pause at night. In the second
case no single gap separates the night from a missed decision, so each row is matched to a daily slot.
A schedule that was inferred links no row that fits it badly, and is refused if many do.
"""

import numpy as np

from bhtpr.errors import InputError
from bhtpr.study.durations import DAY

HOUR = DAY // 24
ROWS_SAMPLED = 200_000
# How near the midpoint of two decision points, as a share of their spacing, is too near to call.
HALFWAY = 0.1
MOST_IN_DOUBT = 0.01


def consecutive(
    ticks: np.ndarray, same_series: np.ndarray, per_day: int | None, place: str, notes: list[str]
) -> np.ndarray:
    """For sorted timestamps: whether each row but the last is followed by the next decision point."""
    if not same_series.any():
        return same_series
    silence, day_start = _longest_silence(ticks[:: max(1, len(ticks) // ROWS_SAMPLED) | 1])
    if per_day is not None:
        slots, _, _ = _daily_slots(ticks - day_start, same_series, per_day)
        return same_series & (np.diff(slots) <= 1)
    gaps = np.diff(ticks)
    sample = gaps[same_series][:ROWS_SAMPLED]
    usual = _usual_gap(sample)
    is_even = silence < 1.5 * usual and np.mean(np.abs(sample / usual - np.rint(sample / usual)) < 0.1) > 0.9
    if usual > 0.8 * DAY or is_even:
        linked = gaps < (1.5 - HALFWAY) * usual
        doubtful = same_series & ~linked & (gaps < (1.5 + HALFWAY) * usual)
        share = np.count_nonzero(doubtful) / len(ticks)
        found = (
            f"Decision points are usually {usual / HOUR:.3g} hours apart, so rows more than "
            f"{(1.5 - HALFWAY) * usual / HOUR:.3g} hours apart were not linked."
        )
    else:
        del gaps
        slots, doubtful, per_day = _daily_slots(ticks - day_start, same_series, None)
        linked = (np.diff(slots) == 1) & ~doubtful[1:] & ~doubtful[:-1]
        share = max(np.mean(doubtful), np.mean(same_series & (np.diff(slots) == 0)))
        found = (
            f"A full day was taken to have {per_day} decision points, and rows were linked only where none "
            "can be missing between them."
        )
    if share > MOST_IN_DOUBT:
        raise InputError(
            f"{place}: the times are too irregular to show where a decision point is missing ({share:.0%} of "
            "rows fit no schedule). In the study file, name a column that numbers the decision points as "
            '`time`, or under [time] set max_gap (such as "18h") to link all rows up to that far apart, or '
            "per_day if each decision has its own part of the day."
        )
    notes.append(f"{found} Set per_day or max_gap under [time] to change this.")
    return same_series & linked


def _usual_gap(gaps: np.ndarray) -> float:
    """The middle of the shortest common gaps. The median of all would drift up with missed decisions."""
    short = np.quantile(gaps, 0.3, method="lower")
    return float(np.median(gaps[gaps <= 1.4 * short]))


def _longest_silence(ticks: np.ndarray) -> tuple[int, int]:
    """The length and the middle of the longest stretch of the clock with next to no decisions."""
    quarter = HOUR // 4
    counts = np.bincount(ticks % DAY // quarter, minlength=DAY // quarter)
    busy = np.flatnonzero(counts > 0.05 * counts.mean())
    lengths = np.diff(busy, append=busy[0] + len(counts))
    longest = int(lengths.argmax())
    if lengths[longest] == 1:
        return 0, int(counts.argmin()) * quarter
    return int(lengths[longest]) * quarter, int(2 * busy[longest] + lengths[longest] + 1) * quarter // 2


def _daily_slots(
    ticks: np.ndarray, same_series: np.ndarray, per_day: int | None
) -> tuple[np.ndarray, np.ndarray, int]:
    """Number the rows by slot: in order on a full day, and otherwise by the nearest usual time of day.

    Also gives the rows whose slot is in doubt, and the number of slots in a day.
    """
    day = (ticks // DAY).astype(np.int32)
    starts = np.flatnonzero(np.concatenate([[True], ~same_series | (np.diff(day) != 0)])).astype(np.int32)
    sizes = np.diff(starts, append=np.int32(len(ticks)))
    if per_day is None:
        frequency = np.bincount(sizes)
        per_day = int(np.flatnonzero(frequency >= 0.1 * frequency.max())[-1])
    slot = np.arange(len(ticks), dtype=np.int32) - np.repeat(starts, sizes)
    full = np.repeat(sizes == per_day, sizes)
    doubtful = np.zeros(len(ticks), bool)
    if not full.any():
        # No day shows where the slots are, so no link can be vouched for.
        return 2 * np.arange(len(ticks)), doubtful, per_day
    if not full.all():
        series = np.cumsum(np.concatenate([[False], ~same_series]), dtype=np.int32)
        full_starts = starts[sizes == per_day]
        owners, n_series = series[full_starts], int(series[-1]) + 1
        full_days = np.bincount(owners, minlength=n_series)
        partial = np.flatnonzero(~full)
        clock, owner = ticks[partial] % DAY, series[partial]
        nearest = np.zeros(len(partial), np.int32)
        distance, runner_up = np.full((2, len(partial)), np.inf)
        for candidate in range(per_day):
            # People choose their own times, so each has their own slots if they ever had a full day.
            times = ticks[full_starts + candidate] % DAY
            own = np.bincount(owners, times, n_series) / np.maximum(full_days, 1)
            away = np.abs(clock - np.where(full_days > 0, own, times.mean())[owner])
            nearest[away < distance] = candidate
            runner_up = np.minimum(runner_up, np.maximum(distance, away))
            distance = np.minimum(distance, away)
        slot[partial] = nearest
        doubtful[partial] = distance > (0.5 - HALFWAY) * (distance + runner_up)
    return day.astype(np.int64) * per_day + slot, doubtful, per_day
