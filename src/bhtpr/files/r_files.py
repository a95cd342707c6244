"""Data frames in R's .rds and .RData files."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from bhtpr.errors import InputError, require
from bhtpr.files.cells import quoted
from bhtpr.files.source import DAY_SECONDS, Source, choose_sheet, moments, times_of_day

if TYPE_CHECKING:
    from bhtpr.files.r_objects import RValue


class RFile(Source):
    """The data frame that holds the wanted columns. A file with several names them as sheets."""

    def __init__(self, path: Path, wanted: Collection[str], sheet: str | None) -> None:
        objects = require("bhtpr.files.r_objects", "stats")
        try:
            frames = dict(_data_frames(objects.load(path), ""))
        except InputError:
            raise
        # The parser and three decompressors each fail in many ways of their own.
        except Exception as error:
            raise InputError(
                f"{path} is damaged, is not an R file, or holds an object that cannot be read "
                f"({quoted(error)}). In R, save the needed columns alone, with saveRDS or write.csv."
            ) from error
        if not frames:
            raise InputError(f"{path} holds no data frame. In R, save as.data.frame(x) with saveRDS.")
        tops = {name: [frame.names] for name, frame in frames.items()}
        # A study's `sheet` may be meant for its other tables.
        self._frame = frames[choose_sheet(path, tops, wanted, sheet if len(frames) > 1 else None)[0]]
        self.header, self._columns = self._frame.names, self._frame.items

    def batches(self, positions: Sequence[int]) -> Iterator[Sequence[pl.Series]]:
        numbers = self._frame.attributes["row.names"].vector()
        # Automatic row names are stored as a missing value and their count.
        size = abs(numbers[1]) if len(numbers) == 2 and numbers[0] is None else len(numbers)
        nested = pl.repeat(None, size, dtype=pl.List(pl.Null), eager=True)
        columns = (_column(self._columns[at]) for at in positions)
        yield [cells if cells is not None and len(cells) == size else nested for cells in columns]

    def value_labels(self, position: int) -> Mapping[Any, str]:
        """As the haven package keeps those of SPSS, Stata and SAS."""
        labels = self._columns[position].attributes.get("labels")
        return dict(zip(labels.vector(), labels.names, strict=False)) if labels and labels.is_vector else {}

    def description(self, position: int) -> str:
        return " ".join(self._columns[position].texts("label"))


def _data_frames(value: RValue, name: str) -> Iterator[tuple[str, RValue]]:
    classes = value.texts("class")
    if "data.frame" in classes and "row.names" in value.attributes:
        yield name, value
    elif not classes:  # a fitted model, say, holds a copy of its data
        for key, member in value.members.items():
            yield from _data_frames(member, f"{name}${key}" if name else key)


def _column(value: RValue) -> pl.Series | None:
    """None if it does not hold plain values."""
    classes, attributes = value.texts("class"), value.attributes
    if "POSIXlt" in classes:
        second, minute, hour, day, month, year = (pl.lit(part.vector()) for part in value.items[:6])
        clock = pl.duration(hours=hour, minutes=minute, milliseconds=(1000 * second).cast(pl.Int64))
        return pl.select(pl.datetime(year + 1900, month + 1, day) + clock).to_series()
    if not value.is_vector:
        return None
    cells = value.vector()
    if "factor" in classes:
        return attributes["levels"].vector().gather(cells - 1)
    if "na_values" in attributes:
        cells = cells.set(cells.is_in(attributes["na_values"].vector().cast(cells.dtype).implode()), None)
    if "na_range" in attributes and cells.dtype.is_numeric():
        cells = cells.set(cells.is_between(*attributes["na_range"].vector()).fill_null(False), None)
    if "Date" in classes:
        return moments(cells.cast(pl.Float64).floor() * DAY_SECONDS).dt.date()
    if "POSIXct" in classes:
        return moments(cells.cast(pl.Float64), next(iter(value.texts("tzone")), None))
    return times_of_day(cells.cast(pl.Float64)) if {"hms", "ITime"} & {*classes} else cells
