"""Dates and timestamps, in the spellings that spreadsheets and databases write."""

from collections.abc import Sequence

import polars as pl

from bhtpr.files.cells import MISSING_TEXT
from bhtpr.files.rows import Rows

# Whole seconds come first, as Polars parses a fixed width several times faster.
_CLOCKS = ["%H:%M:%S", "%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
_ENDINGS = [
    "",
    *(f"{joint}{clock}" for clock in _CLOCKS for joint in (" ", "T", ", ")),
    *(f"{joint}{clock}{zone}" for clock in _CLOCKS[:3] for joint in " T" for zone in ("%#z", " %#z", " UTC")),
]
_CLEAR = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"]
_CLEAR += ["%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%d%B%Y", "%B %d, %Y", "%B %d %Y"]
_DAY_FIRST = ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"]
_YEAR_1000 = -30_610_224_000 * 10**6


def timestamps(rows: Rows, column: str, date_format: str | None, missing: frozenset) -> pl.Series:
    """Microseconds since 1970, null where missing. Times with a zone become UTC."""
    cells = rows.frame[column]
    if cells.dtype in (pl.Datetime, pl.Date):
        return cells.dt.epoch("us")
    text = cells.cast(pl.String)
    markers = [marker for marker in missing | MISSING_TEXT if isinstance(marker, str)]
    readings = [_read(text, [date_format] if date_format else _CLEAR, markers)]
    if not date_format and readings[0][2] is not None:
        readings += [_read(text, dates, markers) for dates in (_DAY_FIRST, _MONTH_FIRST)]
    complete = [(values, used) for values, used, failure in readings if failure is None]
    if not complete:
        furthest = max(failure or 0 for _, _, failure in readings)
        expected = f"the format {date_format!r}" if date_format else "a date, or not written like the others"
        rows.fail(
            furthest, column, f"is not {expected}. Write 2025-01-31 08:30, or set `format` under [time]."
        )
    values, used = complete[0]
    if any(not values.equals(other) for other, _ in complete[1:]):
        rows.fail(
            (values != complete[-1][0]).arg_true()[0],
            column,
            'could be day first or month first, and no date in the column settles it. Set format = "'
            f'{used[0]}" or "{complete[-1][1][0]}" under [time] in the study file.',
        )
    if len({"%#z" in spelling or "UTC" in spelling for spelling in used}) > 1:
        zoned = text.str.contains(r":[0-9.]+ ?(Z|UTC|[-+][0-9:]+) *$")
        rows.fail(
            (~zoned & values.is_not_null()).arg_true()[0], column, "has no time zone, but others do. Add it."
        )
    return values


def looks_like_date(cell: str) -> bool:
    return _spelling_of(cell.strip(), [*_CLEAR, *_DAY_FIRST, *_MONTH_FIRST]) is not None


def _read(
    text: pl.Series, dates: Sequence[str], markers: list[str]
) -> tuple[pl.Series, list[str], int | None]:
    """The values, the spellings that they used, and the first row that none of the spellings fits."""
    values = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    used: list[str] = []
    while (unread := values.is_null() & text.is_not_null()).any():
        first = int(unread.arg_max() or 0)
        cell = text[first]
        if cell != cell.strip() or cell.lower() in markers:
            text = text.str.strip_chars()
            text = text.set(text.str.to_lowercase().is_in(markers).fill_null(False), None)
            continue
        spelling = _spelling_of(cell, dates)
        if spelling is None or spelling in used:
            return values, used, first
        values = values.fill_null(_parse(text, spelling)) if used else _parse(text, spelling)
        used.append(spelling)
    return values, used, None


def _spelling_of(cell: str, dates: Sequence[str]) -> str | None:
    cells = pl.Series([cell])
    fitting = (
        date + ending for ending in _ENDINGS for date in dates if (":" in cell) == (":" in date + ending)
    )
    return next((spelling for spelling in fitting if _parse(cells, spelling)[0] is not None), None)


def _parse(text: pl.Series, spelling: str) -> pl.Series:
    moments = pl.first().str.to_datetime(spelling, time_unit="us", strict=False, cache=False).dt.epoch("us")
    try:
        parsed = text.to_frame().lazy().select(moments).collect(engine="streaming").to_series()
    except pl.exceptions.PolarsError:  # a user's own format may be malformed
        return pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    # %Y also takes the 25 of 31/01/25, as the year 25.
    return parsed.set((parsed < _YEAR_1000).fill_null(False), None)
