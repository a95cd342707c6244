"""Numbering participants and episodes, and putting rows in order of both and of time."""

from typing import Any

import numpy as np
import polars as pl

from bhtpr.files.cells import MISSING_TEXT, meaning, unguarded
from bhtpr.files.rows import PIECE, Rows
from bhtpr.study.variables import MISSING

_NOBODY = ("", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", ".")


class Participants:
    """Numbers ids in order of first appearance, a batch at a time.

    Cells are looked up by a 64-bit hash, which is several times faster than by their text.
    """

    def __init__(self, column: str, exact: bool) -> None:
        self._column, self._exact = column, exact  # exact: a trial has already accepted these ids
        self._numbers: dict[str, int] = {}
        self._known = pl.DataFrame(schema={"hash": pl.UInt64, "number": pl.Int32})

    def number(self, rows: Rows) -> np.ndarray:
        if not len(rows):
            return np.zeros(0, np.int32)
        hashes = rows.frame[self._column].hash().to_numpy()
        starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
        heads = pl.Series("hash", hashes[starts])
        known = self._known.filter(pl.col("hash").is_in(heads.implode()))
        is_new = heads.is_first_distinct() & ~heads.is_in(known["hash"].implode())
        at = starts[is_new.to_numpy()]
        cells = rows.frame[self._column].gather(at)
        numbers = [self._number_of(cell, rows, index) for cell, index in zip(cells, at.tolist(), strict=True)]
        new = pl.DataFrame({"hash": hashes[at], "number": numbers}, schema=known.schema)
        self._known, known = self._known.vstack(new), known.vstack(new)
        numbered = heads.replace_strict(known["hash"], known["number"]).to_numpy()
        return np.repeat(numbered, np.diff(starts, append=len(hashes)))

    def notes(self) -> list[str]:
        alike = len(self._numbers) - len({text.casefold() for text in self._numbers})
        note = f"{alike} participant id(s) differ from another only in letter case, and were kept apart."
        return [note] if alike else []

    def _number_of(self, cell: Any, rows: Rows, index: int) -> int:
        text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        if not self._exact:
            text = unguarded(text).strip()
            if "\ufffd" in text:
                rows.fail(index, self._column, 'has unreadable letters. Save the table as "CSV UTF-8".')
            if text in _NOBODY:
                return MISSING
        return self._numbers.setdefault(text, len(self._numbers))


def number_series(rows: Rows, column: str, participant: np.ndarray) -> np.ndarray:
    """One number for each episode of each participant: numbered episodes in order, named ones after them."""
    numbers: dict[Any, int] = {}

    def number_of(cell: Any) -> int:
        value = meaning(cell, rows.notation)
        return MISSING if value in MISSING_TEXT else numbers.setdefault(value, len(numbers))

    episode = rows.translate(column, number_of, np.int32)
    rank = np.full(len(numbers) + 1, MISSING, np.int64)
    in_order = sorted(numbers, key=lambda value: (isinstance(value, str), value))
    rank[[numbers[value] for value in in_order]] = np.arange(len(numbers))
    series = participant.astype(np.int64) * len(numbers) + rank[episode]
    series[(participant == MISSING) | (episode == MISSING)] = MISSING
    return series


def sort_order(series: np.ndarray, ticks: np.ndarray) -> np.ndarray | None:
    """The stable order by series and then time, or None if the rows have it already."""
    if ((series[1:] > series[:-1]) | ((series[1:] == series[:-1]) & (ticks[1:] >= ticks[:-1]))).all():
        return None
    low = int(ticks.min())
    span = int(ticks.max()) - low + 1
    if _fits((int(series.max()) + 1) * span, len(series)):
        keys = series.astype(np.int64)
        keys *= span
        keys += ticks
        keys -= low
        return _order_of(keys)
    by_time = np.argsort(ticks, kind="stable").astype(np.int32)
    series = series[by_time]
    if not _fits(int(series.max()) + 1, len(series)):
        return by_time[np.argsort(series, kind="stable")]
    return by_time[_order_of(series.astype(np.int64))]


def reordered(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    result = np.empty_like(values)
    for start in range(0, len(order), PIECE):
        values.take(order[start : start + PIECE], 0, out=result[start : start + PIECE], mode="wrap")
    return result


def _fits(n_keys: int, n_rows: int) -> bool:
    return n_keys.bit_length() + n_rows.bit_length() < 64


def _order_of(keys: np.ndarray) -> np.ndarray:
    """Sorting keys with the row number in their low bits is many times faster than an argsort."""
    bits = len(keys).bit_length()
    keys <<= bits
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    keys &= (1 << bits) - 1
    return keys.astype(np.int32)
