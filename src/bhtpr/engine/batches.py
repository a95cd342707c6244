"""The arguments of a `Cohort`, as arrays. Values mean what they mean in a table or a live request."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import cycle
from typing import Any

import numpy as np

from bhtpr.engine.clocks import Clock, clock_of
from bhtpr.errors import InputError
from bhtpr.files.cells import MISSING_TEXT, meaning, quoted
from bhtpr.files.rows import without_markers
from bhtpr.study.context import availability_names, check_spelling, is_available
from bhtpr.study.spec import Study
from bhtpr.study.variables import ContextError, FeatureSource, availability_of


def column_of(values: Any, count: int, name: str) -> np.ndarray:
    """One value for each participant. A single value is everyone's."""
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if isinstance(values, list | tuple) and len(set(map(type, values))) > 1:
        # NumPy would turn numbers among text into text.
        numbers = all(isinstance(value, float | int | np.number) for value in values)
        values = values if numbers else np.fromiter(values, object, len(values))
    column = np.array(values)
    if column.shape == (count,):
        return column
    if column.ndim:
        raise InputError(
            f"{name} has shape {column.shape}. Give one value, or one for each of {count} participants."
        )
    return np.full(count, column)


def names_of(participants: Any) -> list[str]:
    """Ids as text, so that 7 and "7" are one person, as in a live trial."""
    if isinstance(participants, str) or not hasattr(participants, "__len__"):
        participants = [participants]
    ids = participants.tolist() if isinstance(participants, np.ndarray) else list(participants)
    kinds = set(map(type, ids))
    names = ids if kinds == {str} else list(map(repr if kinds == {int} else _name, ids))
    if "" in names:
        raise InputError(
            f"participants: {quoted(ids[names.index('')])} is no id. Give text or whole numbers."
        )
    return names


def _name(value: Any) -> str:
    if type(value) is int or isinstance(value, str | np.integer):
        return str(value)
    return str(int(value)) if isinstance(value, float) and value.is_integer() else ""


def points_of(study: Study, time: Any, count: int) -> list[Any]:
    """`time` is one decision point as a live request gives it, or one for each participant."""
    names = study.columns.time
    if len(names) > 1 and not study.time.is_timestamp:
        if isinstance(time, Mapping) or hasattr(time, "columns"):
            if absent := [name for name in names if name not in getattr(time, "columns", time)]:
                raise InputError(f"time has no column {quoted(absent[0])}.")
            columns = (map(_plain, column_of(time[name], count, "time")) for name in names)
            return list(zip(*columns, strict=True))
        has_each_column = isinstance(time, list | tuple) and len(time) == len(names)
        if has_each_column and all(np.ndim(each) == 0 for each in time):
            if count == len(names) and all(isinstance(each, int | np.integer) for each in time):
                raise InputError(
                    f"time could be one decision point, or an index for each of {count} participants. Give a "
                    f"mapping from {', '.join(map(quoted, names))} to values, or a NumPy array of indexes."
                )
            return [time] if not any(isinstance(each, Mapping) for each in time) else list(time)
    if isinstance(time, str | Mapping) or not hasattr(time, "__len__"):
        return [_plain(time)]
    if len(time) != count:
        raise InputError(f"time has {len(time)} values. Give one, or one for each of {count} participants.")
    return list(map(_plain, time))


def times_of(study: Study, points: list[Any], count: int) -> np.ndarray:
    times = np.empty(count, np.int64)
    times[:] = study.time_of(points[0]) if len(points) == 1 else list(map(study.time_of, points))
    return times


def clocks_of(study: Study, points: list[Any], zones: np.ndarray | None) -> list[Clock]:
    if zones is None:
        return [clock_of(study, point) for point in points]
    return [clock_of(study, point, as_logged(zone)) for zone, point in zip(zones.tolist(), cycle(points))]


def _plain(time: Any) -> Any:
    return time.astype("datetime64[us]").item() if isinstance(time, np.datetime64) else time


def as_logged(value: Any) -> Any:
    """A context value as a live trial logs it: 3.0 as 3, NaN as None, and any other object as its text."""
    if isinstance(value, float):
        return None if value != value else int(value) if value.is_integer() and abs(value) <= 1e18 else value
    if isinstance(value, np.generic):
        return as_logged(value.item())
    if value is None or isinstance(value, str | int):
        return value
    return None if meaning(value) in MISSING_TEXT else str(value)


def flags_of(available: Any, count: int) -> np.ndarray:
    column = column_of(available, count, "available")
    return column if column.dtype == bool else _each(column, "available", availability_of) == 1


def draws_of(draws: Any, count: int) -> np.ndarray:
    column = column_of(draws, count, "draws")
    if column.dtype.kind not in "fiu" or np.count_nonzero((column >= 0) & (column < 1)) < count:
        raise InputError("draws must be numbers from 0 up to, but not including, 1.")
    return column


def rewards_of(study: Study, rewards: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The outcomes, with NaN for a missing-value marker, and which of them were given at all."""
    column, (low, high) = column_of(rewards, count, "rewards"), study.reward.limits
    if column.dtype.kind in "fiub" and not np.count_nonzero((column < low) | (column > high)):
        values = without_markers(column.astype(np.float64), study.missing_outcomes)
    else:
        values = np.array([study.outcome_of(each) for each in column.tolist()], np.float64)
    if column.dtype == object:
        return values, np.array(
            [isinstance(each, str | int | float) and each == each for each in column], bool
        )
    return values, column == column


class ContextReader:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._readers = [lru_cache(2**16)(source.of_cell) for source in study.sources]
        self._required = [*study.context_columns, *filter(None, [study.columns.episode])]

    def columns(self, context: Any, count: int) -> dict[str, np.ndarray]:
        """A copy of a frame or a mapping, which must have every state column."""
        if context is not None and not (
            isinstance(context, Mapping) or (hasattr(context, "shape") and hasattr(context, "columns"))
        ):
            raise InputError("context must be a pandas or Polars frame, or a mapping from column to values.")
        names = () if context is None else getattr(context, "columns", context)
        columns = {str(name): column_of(context[name], count, f"context {quoted(name)}") for name in names}
        for name in self._required:
            if name not in columns:
                raise InputError(
                    f"context has no column {quoted(name)}. Check its spelling. "
                    "Give None where a value is missing."
                )
        check_spelling(self._study, columns)
        return columns

    def available(self, columns: Mapping[str, np.ndarray], flags: np.ndarray) -> np.ndarray:
        """`flags`, unless an availability column says otherwise."""
        for name in columns.keys() & availability_names(self._study):
            cells = map(as_logged, columns[name].tolist())
            flags = flags & np.array([is_available(self._study, {name: cell}) for cell in cells], bool)
        return flags

    def features(self, columns: Mapping[str, np.ndarray], count: int) -> np.ndarray:
        features = np.full((count, len(self._readers)), np.nan)
        for index, (source, read) in enumerate(zip(self._study.sources, self._readers, strict=True)):
            if source.column:
                features[:, index] = _feature(columns[source.column], source, read)
        return features


def _feature(column: np.ndarray, source: FeatureSource, read: Callable[[Any], float]) -> np.ndarray:
    if not source.codes and column.dtype.kind in "fiub" and not np.count_nonzero(np.isinf(column)):
        return without_markers(column.astype(np.float64), source.missing)
    return _each(column, source.column, read)


def _each(column: np.ndarray, name: str, read: Callable[[Any], float]) -> np.ndarray:
    values: list[float] = []
    cells = column.tolist()
    try:
        values.extend(map(read, cells))
    except (ValueError, TypeError) as error:
        problem = str(error) if isinstance(error, ValueError) else "is not one value."
        raise ContextError(name, cells[len(values)], problem) from None
    return np.array(values, np.float64)
