"""A decision point's time as one whole number: its index, or microseconds since 1970 in UTC."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from bhtpr.files.cells import is_numeral, meaning, quoted
from bhtpr.study.sections import TimeRules
from bhtpr.study.variables import Codes

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_INDEX = 2**53
YEAR_2200 = 7_258_118_400 * 10**6
_PARTS_OF_DAY = ["am", "morning", "noon", "midday", "lunch", "afternoon", "pm", "evening", "night"]


def natural_order(values: Iterable[Any]) -> tuple | None:
    """Numbers, or parts of the day, from earliest to latest. None for other values."""
    meanings: set[Any] = {meaning(value) for value in values}
    if all(isinstance(value, float) for value in meanings):
        return tuple(sorted(meanings))
    return tuple(sorted(meanings, key=_PARTS_OF_DAY.index)) if meanings <= set(_PARTS_OF_DAY) else None


def cycle_codes(cycle: Sequence[Any], missing: frozenset = frozenset()) -> Codes:
    return Codes({step: index for index, step in enumerate(cycle)}, missing, "values in time.cycles")


def within_cycle(index: Any, place: Any, cycle: Sequence[Any]) -> Any:
    """The index of a column that runs through `cycle` before `index` moves on. Numbers or arrays."""
    return index * len(cycle) + place


def time_of(value: Any, columns: Sequence[str], rules: TimeRules) -> int:
    if rules.is_timestamp:
        return _timestamp(value)
    if isinstance(value, Mapping):
        value = [value.get(column) for column in columns]
    is_list = isinstance(value, list | tuple)
    events = rules.cycles.get(columns[0], ()) if len(columns) == 1 else ()
    # A number is an index, unless the events themselves are numbers.
    if not is_list and (not events or (is_numeral(value) and not any(map(is_numeral, events)))):
        return _index(value)
    cells = value if is_list else [value]
    if len(cells) != len(columns):
        raise ValueError(f"should be one index, or the values of {', '.join(map(quoted, columns))}.")
    index = 0 if columns[0] in rules.cycles else _index(_day_or_index(cells[0]))
    for column, cell in zip(columns, cells, strict=True):
        if cycle := rules.cycles.get(column):
            try:
                index = within_cycle(index, cycle_codes(cycle).index_of(cell), cycle)
            except ValueError:
                raise ValueError(f"has a value that is not in the cycle of {quoted(column)}.") from None
        elif column != columns[0]:
            raise ValueError(
                f"should be one index, as the study file has no time.cycles for {quoted(column)}."
            )
    return _index(index)


def _day_or_index(value: Any) -> Any:
    """A date as days since 1970."""
    if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        value = moment_of(value)
    return value.toordinal() - EPOCH.toordinal() if isinstance(value, date) else value


def _index(value: Any) -> int:
    if type(value) is int and abs(value) < MAX_INDEX:
        return value
    index = None if isinstance(value, bool) else meaning(value)
    if not isinstance(index, float) or not index.is_integer() or abs(index) >= MAX_INDEX:
        raise ValueError(
            "should be a whole number: the decision point's index. For timestamps, the study file needs "
            'max_gap = "18h" or per_day = 2, say, under [time].'
        )
    return int(index)


def zone_named(name: Any) -> ZoneInfo | None:
    key = _zones().get(name.strip().casefold()) if isinstance(name, str) else None
    return ZoneInfo(key) if key else None


@cache
def _zones() -> dict[str, str]:
    return {name.casefold(): name for name in available_timezones() - {"localtime"}}


def moment_of(value: Any) -> datetime:
    """In UTC, unless it gives an offset."""
    try:
        moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value)
    except TypeError, ValueError:
        raise ValueError("should be a timestamp such as 2025-01-31T08:30:00Z.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _timestamp(value: Any) -> int:
    ticks = (moment_of(value) - EPOCH) // timedelta(microseconds=1)
    # An unset date in an app is often the year 1, and a logged time can never be corrected.
    if not 0 <= ticks < YEAR_2200:
        raise ValueError("should be in the years 1970 to 2199.")
    return ticks
