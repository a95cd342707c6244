"""One live request's time, as the same number that a table's time columns give."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

from bhtpr.files.cells import meaning, quoted
from bhtpr.study.sections import TimeRules

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_INDEX = 2**53


def time_of(value: Any, columns: Sequence[str], rules: TimeRules) -> int:
    if rules.is_timestamp:
        return _timestamp(value)
    if isinstance(value, Mapping):
        value = [value.get(column) for column in columns]
    if not isinstance(value, list | tuple):
        return _index(value)
    if len(value) != len(columns):
        raise ValueError(f"should be one index, or the values of {', '.join(map(quoted, columns))}.")
    index = _index(value[0])
    for column, cell in zip(columns[1:], value[1:], strict=True):
        cycle = [meaning(step) for step in rules.cycles.get(column, ())]
        if not cycle:
            raise ValueError(
                f"should be one index, as the study file has no time.cycles for {quoted(column)}."
            )
        if meaning(cell) not in cycle:
            raise ValueError(f"has a value that is not in the cycle of {quoted(column)}.")
        index = index * len(cycle) + cycle.index(meaning(cell))
    return _index(index)


def _index(value: Any) -> int:
    index = None if isinstance(value, bool) else meaning(value)
    if not isinstance(index, float) or not index.is_integer() or abs(index) >= MAX_INDEX:
        raise ValueError(
            "should be a whole number: the decision point's index. For timestamps, the study file needs "
            'max_gap = "18h" or per_day = 2, say, under [time].'
        )
    return int(index)


def _timestamp(value: Any) -> int:
    try:
        moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value)
    except (TypeError, ValueError):
        raise ValueError("should be a timestamp such as 2025-01-31T08:30:00Z.") from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)
