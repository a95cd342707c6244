"""Dates and timestamps, in the spellings that spreadsheets, databases and statistics programs write."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from bhtpr.files.cells import MISSING_TEXT
from bhtpr.files.rows import Rows
from bhtpr.study.reading.zones import in_utc, is_zone

_CLEAR = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%Y-%B-%d", "%d/%B/%Y"]
_CLEAR += ["%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%d%B%Y", "%d%B%y", "%B %d, %Y", "%B %d %Y"]
_CLEAR += ["%A, %B %d, %Y", "%A %B %d %Y", "%A, %d %B %Y", "%A %d %B %Y", "%A %B %d", "%Y%m%d"]
_DAY_FIRST = ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"]
_PARTS = re.compile(
    r"[^%]*?\d(?P<joint>[T:_, -]+|,? at )\d{1,2}:\d\d(?P<seconds>:\d\d)?(?P<fraction>\.\d+)?"
    r"(?P<half>\s?[AaPp][Mm]\b)?(?P<zone>[^%]*?)(?P<year> \d{4})?"
)
MAX_CHARACTERS, MAX_SPELLINGS = 100, 200
_YEAR_1000 = -30_610_224_000 * 10**6
_UNIX_SECONDS = 631_152_000, 4_102_444_800  # from 1990 to 2100
_DIGITS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


class _Spelling(NamedTuple):
    format: str  # with the zone as literal text
    zone: str


class _Reading(NamedTuple):
    clock: pl.Series  # microseconds since 1970, as written
    rows: dict[_Spelling, pl.Series]  # which rows have each spelling
    failure: int | None  # the first row that no spelling fits


def timestamps(
    rows: Rows, column: str, date_format: str | None, missing: frozenset, local: bool
) -> pl.Series:
    """Microseconds since 1970, null where missing. Times with a zone become UTC, unless `local`."""
    cells = rows.frame[column]
    if cells.dtype in (pl.Datetime, pl.Date):
        return (cells.dt.date() if local else cells).dt.epoch("us")
    if cells.dtype.is_float() and (cells == cells.floor()).all():
        cells = cells.cast(pl.Int64, strict=False)
    text = cells.cast(pl.String)
    markers = [marker for marker in missing | MISSING_TEXT if isinstance(marker, str)]
    readings = [_read(text, _CLEAR, date_format, markers)]
    if not date_format and readings[0].failure is not None:
        readings += [_read(text, dates, None, markers) for dates in (_DAY_FIRST, _MONTH_FIRST)]
    complete = [reading for reading in readings if reading.failure is None]
    if not complete:
        furthest = max(reading.failure or 0 for reading in readings)
        expected = f"the format {date_format!r}" if date_format else "a date, or not written like the others"
        rows.fail(
            furthest, column, f"is not {expected}. Write 2025-01-31 08:30, or set `format` under [time]."
        )
    reading, other = complete[0], complete[-1]
    if other is not reading and not reading.clock.equals(other.clock):
        one, two = (_as_setting(next(iter(each.rows))) for each in (reading, other))
        rows.fail(
            (reading.clock != other.clock).arg_true()[0],
            column,
            "could be day first or month first, and no date in the column settles it. "
            f'Set format = "{one}" or "{two}" under [time] in the study file.',
        )
    return reading.clock if local else _zoned(reading, rows, column)


def looks_like_date(cell: str) -> bool:
    return _spelling_of(cell.strip(), [*_CLEAR, *_DAY_FIRST, *_MONTH_FIRST], None) is not None


def number_dates(numbers: np.ndarray) -> np.ndarray | None:
    """Microseconds, if all of these known numbers are Unix times, or dates such as 20250131."""
    low, high = (numbers.min(), numbers.max()) if len(numbers) else (0, 0)
    for digits, spelling in _DIGITS.items():
        if 1900 <= low / 10 ** (digits - 4) <= high / 10 ** (digits - 4) < 2100 and not (numbers % 1).any():
            parsed = _parse(pl.Series(numbers).cast(pl.Int64).cast(pl.String), spelling)
            return None if parsed.has_nulls() else parsed.to_numpy()
    for per_second in (1, 10**3, 10**6, 10**9):
        if _UNIX_SECONDS[0] <= low / per_second <= high / per_second < _UNIX_SECONDS[1]:
            return np.rint(numbers * (1e6 / per_second)).astype(np.int64)
    return None


def _zoned(reading: _Reading, rows: Rows, column: str) -> pl.Series:
    names, values = {spelling.zone for spelling in reading.rows}, reading.clock
    for spelling, at in reading.rows.items() if any(names) else ():
        if not spelling.zone:
            rows.fail(at[0], column, "has no time zone, but others do. Add it.")
        utc = in_utc(values.gather(at), spelling.zone, names)
        if utc.has_nulls():
            problem = "could be more than one moment. Give its time zone as an offset, such as +01:00."
            rows.fail(at.filter(utc.is_null())[0], column, problem)
        values.scatter(at, utc)
    return values


def _read(text: pl.Series, dates: Sequence[str], date_format: str | None, markers: list[str]) -> _Reading:
    """Take the spelling of the first row that is still unread, and read every row that has it."""
    clock = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    rows: dict[_Spelling, pl.Series] = {}
    at, text = text.is_not_null().arg_true(), text.drop_nulls()
    while len(text):
        cell = text[0]
        if cell != cell.strip() or cell.lower() in markers:
            text = text.str.strip_chars()
            left = ~text.str.to_lowercase().is_in(markers)
            if cell == text[0] and left[0]:  # padding that only Python takes for padding
                return _Reading(clock, rows, at[0])
        elif len(rows) < MAX_SPELLINGS and (spelling := _spelling_of(cell, dates, date_format)):
            parsed = _parse(text, spelling.format)
            left = parsed.is_null()
            clock.scatter(at.filter(~left), parsed.drop_nulls())
            rows[spelling] = rows.get(spelling, at.clear()).append(at.filter(~left))
        else:
            return _Reading(clock, rows, at[0])
        at, text = at.filter(left), text.filter(left)
    return _Reading(clock, rows, None)


def _spelling_of(cell: str, dates: Sequence[str], date_format: str | None) -> _Spelling | None:
    parts = _PARTS.fullmatch(cell) if len(cell) < MAX_CHARACTERS else None
    written = parts["zone"] if parts else ""
    zone = written.strip()
    if date_format and ("%Z" not in date_format or re.search("%[:#]*z", date_format)):
        formats, zone = [date_format], ""
    elif not is_zone(zone) and (zone or date_format):
        return None
    elif date_format:  # Polars would pass over the zone's name in silence
        formats = [date_format.replace("%Z", zone)]
    elif parts:
        clock = ("%I" if parts["half"] else "%H") + ":%M" + ":%S" * bool(parts["seconds"])
        clock += "%.f" * bool(parts["fraction"]) + " %p" * bool(parts["half"])
        formats = [f"{date}{parts['joint']}{clock}{written}{' %Y' * bool(parts['year'])}" for date in dates]
    else:
        formats = [*dates, *(f"%Y%m%dT%H%M%S{end}" for end in ("", "Z"))] if re.search(r"\d\d", cell) else []
    fitting = (each for each in formats if _parse(pl.Series([cell]), each)[0] is not None)
    return next((_Spelling(each, zone) for each in fitting), None)


def _as_setting(spelling: _Spelling) -> str:
    return "%Z".join(spelling.format.rsplit(spelling.zone, 1)) if spelling.zone else spelling.format


def _parse(text: pl.Series, spelling: str) -> pl.Series:
    moments = pl.first().str.to_datetime(spelling, time_unit="us", strict=False, cache=False).dt.epoch("us")
    try:
        parsed = text.to_frame().lazy().select(moments).collect(engine="streaming").to_series()
    except pl.exceptions.PolarsError:  # a user's own format may be malformed
        return pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    # %Y also takes the 25 of 31/01/25, as the year 25.
    return parsed.set((parsed < _YEAR_1000).fill_null(False), None)
