"""What the reader of each file format gives to `Table`, and what several of them share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from bhtpr.errors import InputError
from bhtpr.files.cells import Notation, quoted
from bhtpr.files.headers import find_header
from bhtpr.files.settings import did_you_mean

BATCH_ROWS = 2**18
MAX_WHOLE_BYTES = 2 * 2**30  # of a file that has to be held in memory whole
DAY_SECONDS = 86_400


class Source(ABC):
    """Columns are known by their position in `header`. One that is not asked for is never converted."""

    header: list[str]
    first_row = 1  # the number that the user's own program shows for the first row of data
    notation: Notation | None = None  # if the file itself shows how it writes numbers
    notes: tuple[str, ...] = ()

    @abstractmethod
    def batches(self, positions: Sequence[int]) -> Iterator[Sequence[pl.Series]]:
        """These columns, some rows at a time."""

    def value_labels(self, position: int) -> Mapping[Any, str]:
        """What a column's codes stand for."""
        return {}

    def description(self, position: int) -> str:
        return ""


def choose_sheet(
    path: Path, tops: Mapping[str, Sequence[Sequence[str]]], wanted: Collection[str], sheet: str | None
) -> tuple[str, int]:
    """Of several tables in one file, by their top rows: the one with the wanted columns, and its header."""
    if sheet is not None and sheet not in tops:
        raise InputError(f"{path} has no sheet {quoted(sheet)}.{did_you_mean(sheet, tops)}")
    found = {name: find_header(rows, wanted) for name, rows in tops.items() if sheet in (None, name)}
    best = max(found, key=lambda name: found[name][0])
    (named, _), position = found[best]
    rivals = [name for name, ((count, _), _) in found.items() if count == named]
    if named and len(rivals) > 1:
        raise InputError(
            f"{path} has the columns on several sheets: {', '.join(map(quoted, rivals[:20]))}. "
            'Choose one with sheet = "..." under [table] in the study file, or save it on its own.'
        )
    return best, position


def decoded(text: bytes, declared: str = "cp1252") -> str:
    """Statistics programs copy UTF-8 into files that declare another encoding, and the reverse."""
    with suppress(UnicodeDecodeError):
        return text.decode()
    with suppress(UnicodeDecodeError, LookupError):
        return text.decode(declared)
    return text.decode("cp1252", "replace")


def moments(seconds: pl.Series, zone: str | None = None) -> pl.Series:
    """From seconds since 1970 in UTC. A time that no calendar holds is missing."""
    seconds = seconds.set((seconds.abs() > 2e11).fill_null(False), None)
    return in_zone((seconds * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Datetime("us")), zone)


def in_zone(utc: pl.Series, zone: str | None) -> pl.Series:
    with suppress(pl.exceptions.PolarsError):  # a zone that is unknown changes no moment
        return utc.dt.replace_time_zone("UTC").dt.convert_time_zone(zone) if zone else utc
    return utc


def times_of_day(seconds: pl.Series) -> pl.Series:
    """From seconds since midnight. Longer spans are durations, and stay seconds."""
    return moments(seconds).dt.time() if seconds.is_between(0, DAY_SECONDS, "left").all() else seconds
