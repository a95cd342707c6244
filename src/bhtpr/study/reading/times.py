"""A table's time columns as one whole number per row, and the rule that says which rows are consecutive."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from bhtpr.files.cells import meaning, number, quoted
from bhtpr.files.rows import Rows, factorize
from bhtpr.study.durations import DAY
from bhtpr.study.reading.dates import timestamps
from bhtpr.study.reading.layout import Layout
from bhtpr.study.times import MAX_INDEX, cycle_codes, natural_order, within_cycle
from bhtpr.study.variables import MISSING

FRACTION_SCALE = 10**6
_CLOCK = re.compile(r"(?:1899-12-3[01] )?([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:\.[0-9]*)?)? ?(am|pm)?")


@dataclass
class Times:
    ticks: np.ndarray
    known: np.ndarray
    is_timestamp: bool
    max_gap: float | None  # in ticks; None if it must come from the daily schedule


def read_times(rows: Rows, layout: Layout, notes: list[str]) -> Times:
    first, *later = layout.time
    rules = layout.time_rules
    is_date = _holds_dates(rows, first, layout)
    if is_date:
        moments = timestamps(rows, first, rules.format, layout.missing)
        times = Times(moments.fill_null(0).to_numpy(), moments.is_not_null().to_numpy(), True, None)
    else:
        times = _numbers(rows, first, layout)
    if is_date and later:
        times = Times(times.ticks // DAY, times.known, False, 1)
    for column in later:
        times = _with_cycle(times, rows, column, layout, notes)
    # A trial exports timestamps as their microseconds.
    times.is_timestamp |= layout.kind == "export" and rules.is_timestamp
    if times.known.any() and (rules.max_gap or rules.per_day) and rules.is_timestamp != times.is_timestamp:
        remedy = 'a duration, such as max_gap = "18h"' if times.is_timestamp else "a plain number for max_gap"
        kind = "a timestamp" if times.is_timestamp else "not a timestamp"
        rows.fail(int(times.known.argmax()), first, f"is {kind}, so [time] in the study file needs {remedy}.")
    if times.is_timestamp:
        times.max_gap = rules.max_microseconds
    elif rules.max_gap and not rules.is_timestamp:
        times.max_gap = rules.max_gap * (times.max_gap or 1)
    return times


def _holds_dates(rows: Rows, column: str, layout: Layout) -> bool:
    cells = rows.frame[column]
    if cells.dtype.is_temporal() or layout.time_rules.format:
        return True
    values = (meaning(cell, rows.notation) for cell in cells.drop_nulls().head(200))
    texts = [isinstance(value, str) and len(value) > 5 for value in values if value not in layout.missing]
    return 2 * sum(texts) > len(texts)


def _numbers(rows: Rows, column: str, layout: Layout) -> Times:
    cells = rows.frame[column]
    if cells.dtype.is_integer() and cells.dtype != pl.UInt64:
        ticks = cells.fill_null(0).to_numpy()
        rows.require(np.abs(ticks) < 2**61, column, "is too large for a time. Correct it.")
        return Times(ticks, cells.is_not_null().to_numpy(), False, 1)
    # A marker such as 999 is for measurements: decision point 999 is a real one.
    values = rows.numbers(column, frozenset(marker for marker in layout.missing if isinstance(marker, str)))
    known = ~np.isnan(values)
    values[~known] = 0
    whole, scale = values == np.floor(values), 1
    if layout.time_rules.max_gap and len(layout.time) == 1 and not whole.all():
        scale = FRACTION_SCALE
    else:
        rows.require(
            whole,
            column,
            "is not a whole number, as a decision point's index is. If it is a date, save it as "
            "2025-01-31 08:30; if it is elapsed time, set `max_gap` under [time] in the study file.",
        )
    rows.require(np.abs(values) < MAX_INDEX / scale, column, "is too large for a time. Correct it.")
    return Times(np.rint(values * scale).astype(np.int64), known, False, scale)


def _with_cycle(times: Times, rows: Rows, column: str, layout: Layout, notes: list[str]) -> Times:
    """Add a column that runs through its values before the columns to its left move on."""
    cycle = layout.time_rules.cycles.get(column)
    missing = frozenset(marker for marker in layout.missing if isinstance(marker, str))
    if not cycle:
        values = {
            meaning(cell, rows.notation) for cell in factorize(rows.frame[column])[1].values()
        } - missing
        if column == layout.time[-1] and any(_CLOCK.fullmatch(str(value)) for value in values):
            clock = rows.translate(column, lambda cell: _clock(cell, missing), np.int64)
            return Times(times.ticks.astype(np.int64) * DAY + clock, times.known & (clock >= 0), True, None)
        cycle = natural_order(values)
        if cycle is None:
            rows.translate(column, lambda cell: _ordered(cell, missing, rows), np.float64)
            cycle = ()
        shown = ", ".join(map(quoted, cycle[:24])) + (", ..." if len(cycle) > 24 else "")
        notes.append(f"The time column {quoted(column)} was taken to run through {shown}, then start again.")
    codes = cycle_codes(cycle, missing)
    place = rows.translate(column, lambda cell: codes.index_of(cell, rows.notation), np.int32)
    rows.require(
        np.abs(times.ticks) < MAX_INDEX / max(len(cycle), 1), layout.time[0], "is too large for a time."
    )
    ticks = within_cycle(times.ticks.astype(np.int64), place, cycle)
    return Times(ticks, times.known & (place != MISSING), False, 1)


def _ordered(cell: Any, missing: frozenset, rows: Rows) -> float:
    try:
        return number(cell, missing, rows.notation)
    except ValueError:
        raise ValueError(
            "has no known place in time. List the column's values in order under [time.cycles] in the "
            'study file, as in slot = ["breakfast", "dinner"].'
        ) from None


def _clock(cell: Any, missing: frozenset) -> int:
    """Microseconds since midnight."""
    value = meaning(cell)
    if value in missing:
        return MISSING
    found = _CLOCK.fullmatch(str(value))
    hour, minute, second = (int(part or 0) for part in found.groups()[:3]) if found else (math.inf, 0, 0)
    if not found or hour > 23 or max(minute, second) > 59:
        raise ValueError("is not a time of day. Write it as 08:30.")
    if found[4]:
        hour = hour % 12 + 12 * (found[4] == "pm")
    return (int(hour) * 3600 + minute * 60 + second) * 10**6
