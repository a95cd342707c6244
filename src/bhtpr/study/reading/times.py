"""A table's time columns as one whole number per row, and the rule that says which rows are consecutive."""

import math
import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from bhtpr.files.cells import has_doubtful_mark, meaning, number, quoted
from bhtpr.files.rows import Rows, factorize
from bhtpr.study.durations import DAY
from bhtpr.study.reading.dates import number_dates, timestamps
from bhtpr.study.reading.layout import Layout
from bhtpr.study.sections import TimeRules
from bhtpr.study.times import MAX_INDEX, cycle_codes, natural_order, within_cycle
from bhtpr.study.variables import MISSING

FRACTION_SCALE = 10**6
_DATE_LIKE = re.compile(r"[0-9][-/.][0-9]+[-/.][0-9]|[0-9]:[0-9]|[0-9]{4}|[0-9][- ]?[a-z]{3,9}[- ]?[0-9]{2}")
CLOCK = re.compile(r"(?:1899-12-3[01] )?([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:\.[0-9]*)?)? ?(am|pm)?")


@dataclass
class Times:
    ticks: np.ndarray
    known: np.ndarray
    is_timestamp: bool
    max_gap: float | None  # in ticks; None if it must come from the daily schedule


def read_times(rows: Rows, layout: Layout, participant: np.ndarray, notes: list[str]) -> Times:
    first, *later = layout.time
    rules = layout.time_rules
    kind = "events" if first in rules.cycles else _kind(rows, first, layout)
    if kind == "events":
        start = Times(np.zeros(len(rows), np.int64), np.ones(len(rows), bool), False, 1)
        times = _with_cycle(start, rows, first, layout, notes)
    elif kind == "dates":
        moments = timestamps(rows, first, rules.format, layout.missing, local=bool(later))
        times = Times(moments.fill_null(0).to_numpy(), moments.is_not_null().to_numpy(), True, None)
    else:
        times = _numbers(rows, first, layout, participant, notes)
    if times.is_timestamp and later:
        times = Times(times.ticks // DAY, times.known, False, 1)
    for column in later:
        times = _with_cycle(times, rows, column, layout, notes)
    # A trial exports timestamps as their microseconds.
    times.is_timestamp |= layout.kind == "export" and rules.is_timestamp
    if times.known.any() and (rules.max_gap or rules.per_day) and rules.is_timestamp != times.is_timestamp:
        remedy = 'a duration, such as max_gap = "18h"' if times.is_timestamp else "a plain number for max_gap"
        found = "a timestamp" if times.is_timestamp else "not a timestamp"
        rows.fail(
            int(times.known.argmax()), first, f"is {found}, so [time] in the study file needs {remedy}."
        )
    if times.is_timestamp:
        times.max_gap = rules.max_microseconds
    elif rules.max_gap and not rules.is_timestamp:
        times.max_gap = rules.max_gap * (times.max_gap or 1)
    return times


def _kind(rows: Rows, column: str, layout: Layout) -> Literal["dates", "events", "numbers"]:
    """By what most of the first cells hold, so that a message is about the odd one out."""
    cells = rows.frame[column]
    if cells.dtype.is_temporal() or layout.time_rules.format:
        return "dates"
    values = [meaning(cell, rows.notation) for cell in cells.drop_nulls().head(200)]
    values = [value for value in values if value not in layout.missing]
    texts = [value for value in values if isinstance(value, str)]
    if 2 * sum(len(text) > 5 and bool(_DATE_LIKE.search(text)) for text in texts) > len(values):
        return "dates"
    return "events" if 2 * sum(not has_doubtful_mark(text) for text in texts) > len(values) else "numbers"


def _numbers(rows: Rows, column: str, layout: Layout, participant: np.ndarray, notes: list[str]) -> Times:
    cells = rows.frame[column]
    if is_exact := cells.dtype.is_integer() and cells.dtype != pl.UInt64:
        values, known = cells.fill_null(0).to_numpy(), cells.is_not_null().to_numpy()
    else:
        values = rows.numbers(column, layout.missing_in(column))
        values[~(known := ~np.isnan(values))] = 0
    if layout.kind != "export" and (dates := _dates_in(values, known, participant, layout.time_rules)):
        example = int(known.argmax())
        moment = np.datetime64(int(dates.ticks[example]), "us" if dates.is_timestamp else "D")
        notes.append(
            f"The numbers in {quoted(column)} were read as dates: {quoted(cells[example])} is "
            f"{np.datetime_as_string(moment, 's' if dates.is_timestamp else 'D')}."
        )
        return dates
    if is_exact:
        rows.require(np.abs(values) < 2**61, column, "is too large for a time. Correct it.")
        return Times(values, known, False, 1)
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


def _dates_in(
    values: np.ndarray, known: np.ndarray, participant: np.ndarray, rules: TimeRules
) -> Times | None:
    """Unix times and dates such as 20250131, unless the study file or their steps make them an index."""
    if values.max(initial=0) < 10**7 or (moments := number_dates(values[known])) is None:
        return None
    ticks = np.zeros(len(values), np.int64)
    ticks[known] = moments
    if rules.is_timestamp:
        return Times(ticks, known, True, None)
    if values.max() < 10**8:  # 20250131 counts days, but for the turn of a month
        return Times(ticks // DAY, known, False, 1)
    if rules.max_gap:
        return None
    order = np.lexsort((values, participant))
    steps = np.diff(values[order])[np.diff(participant[order]) == 0]
    is_index = 2 * np.count_nonzero(steps == 1) >= np.count_nonzero(steps)
    return None if is_index else Times(ticks, known, True, None)


def _with_cycle(times: Times, rows: Rows, column: str, layout: Layout, notes: list[str]) -> Times:
    """Add a column that runs through its values before the columns to its left move on."""
    cycle = layout.time_rules.cycles.get(column)
    missing = layout.missing_in(column)
    if not cycle:
        values = {
            meaning(cell, rows.notation) for cell in factorize(rows.frame[column])[1].values()
        } - missing
        if column in layout.time[1:][-1:] and any(CLOCK.fullmatch(str(value)) for value in values):
            clock = rows.translate(column, lambda cell: _clock(cell, missing), np.int64)
            return Times(times.ticks.astype(np.int64) * DAY + clock, times.known & (clock >= 0), True, None)
        cycle = natural_order(values)
        if cycle is None:
            rows.translate(column, lambda cell: _ordered(cell, column, missing, rows), np.float64)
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


def _ordered(cell: Any, column: str, missing: frozenset, rows: Rows) -> float:
    try:
        return number(cell, missing, rows.notation)
    except ValueError:
        raise ValueError(
            "has no known place in time. List the column's values in order under [time.cycles] in the "
            f'study file, as in {quoted(column)} = ["first", "second"].'
        ) from None


def _clock(cell: Any, missing: frozenset) -> int:
    """Microseconds since midnight."""
    value = meaning(cell)
    if value in missing:
        return MISSING
    found = CLOCK.fullmatch(str(value))
    hour, minute, second = (int(part or 0) for part in found.groups()[:3]) if found else (math.inf, 0, 0)
    if not found or hour > 23 or max(minute, second) > 59:
        raise ValueError("is not a time of day. Write it as 08:30.")
    if found[4]:
        hour = hour % 12 + 12 * (found[4] == "pm")
    return (int(hour) * 3600 + minute * 60 + second) * 10**6
