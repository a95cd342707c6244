"""Which timestamped rows are consecutive decision points, when the study file gives no largest gap.

Decisions come either evenly around the clock, or a few times a day with a pause at night. In the second
case no single gap separates the night from a missed decision, so each row is matched to a daily slot.
"""

import numpy as np

HOUR = 3600 * 10**6
DAY = 24 * HOUR
ROWS_SAMPLED = 200_000


def consecutive(
    ticks: np.ndarray, same_series: np.ndarray, per_day: int | None, notes: list[str]
) -> np.ndarray:
    """For sorted timestamps: whether each row but the last is followed by the next decision point."""
    gaps = np.diff(ticks)
    stride = max(1, len(gaps) // ROWS_SAMPLED) | 1
    sample = gaps[same_series][:ROWS_SAMPLED]
    if not len(sample):
        return same_series
    usual = _usual_gap(sample)
    silence, day_start = _longest_silence(ticks[::stride])
    is_even = silence < 1.5 * usual and np.mean(np.abs(sample / usual - np.rint(sample / usual)) < 0.1) > 0.9
    if per_day is None and (usual > 0.8 * DAY or is_even):
        notes.append(
            f"Decision points are usually {usual / HOUR:.3g} hours apart, so rows more than "
            f"{1.5 * usual / HOUR:.3g} hours apart were not linked. Set max_gap under [time] to change this."
        )
        return same_series & (gaps < 1.5 * usual)
    del gaps
    slots, found = _daily_slots(ticks - day_start, same_series, per_day)
    if per_day is None:
        notes.append(
            f"A full day was taken to have {found} decision points, and rows were linked only where none is "
            "missing between them. Set per_day or max_gap under [time] to change this."
        )
    return same_series & (np.diff(slots) <= 1)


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


def _daily_slots(ticks: np.ndarray, same_series: np.ndarray, per_day: int | None) -> tuple[np.ndarray, int]:
    """Number the rows by slot: in order on a full day, and otherwise by the nearest usual time of day."""
    day = (ticks // DAY).astype(np.int32)
    starts = np.flatnonzero(np.concatenate([[True], ~same_series | (np.diff(day) != 0)])).astype(np.int32)
    sizes = np.diff(starts, append=np.int32(len(ticks)))
    if per_day is None:
        frequency = np.bincount(sizes)
        per_day = int(np.flatnonzero(frequency >= 0.1 * frequency.max())[-1])
    slot = np.arange(len(ticks), dtype=np.int32) - np.repeat(starts, sizes)
    full = np.repeat(sizes == per_day, sizes)
    if full.any() and not full.all():
        series = np.cumsum(np.concatenate([[False], ~same_series]), dtype=np.int32)
        full_starts = starts[sizes == per_day]
        owners, n_series = series[full_starts], int(series[-1]) + 1
        full_days = np.bincount(owners, minlength=n_series)
        partial = np.flatnonzero(~full)
        clock, owner = ticks[partial] % DAY, series[partial]
        nearest, distance = np.zeros(len(partial), np.int32), np.full(len(partial), np.inf)
        for candidate in range(per_day):
            # People choose their own times, so each has their own slots if they ever had a full day.
            times = ticks[full_starts + candidate] % DAY
            own = np.bincount(owners, times, n_series) / np.maximum(full_days, 1)
            away = np.abs(clock - np.where(full_days > 0, own, times.mean())[owner])
            nearest[away < distance] = candidate
            distance = np.minimum(distance, away)
        slot[partial] = nearest
    elif not full.any():
        # No day shows where the slots are, so no link can be vouched for.
        return 2 * np.arange(len(ticks)), per_day
    return day.astype(np.int64) * per_day + slot, per_day
