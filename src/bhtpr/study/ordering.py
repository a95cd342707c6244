"""Numbering participants and episodes, and putting rows in order of both and of time."""

from typing import Any

import numpy as np
import polars as pl

from bhtpr.files.cells import MISSING_TEXT, meaning, unguarded
from bhtpr.files.rows import Rows
from bhtpr.study.states import MISSING


def number_participants(rows: Rows, column: str, exact: bool, notes: list[str]) -> np.ndarray:
    """Number ids in order of first appearance. `exact` is for ids that a trial has already accepted."""
    numbers: dict[str, int] = {}

    def number_of(cell: Any) -> int:
        text = (
            "" if cell is None else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        )
        if not exact:
            text = unguarded(text).strip()
            if "\ufffd" in text:
                raise ValueError('has letters that could not be read. Save the table as "CSV UTF-8".')
            if text in ("NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "."):
                return MISSING
        return numbers.setdefault(text, len(numbers)) if text else MISSING

    codes = rows.translate(column, number_of, np.int32)
    if alike := len(numbers) - len({text.casefold() for text in numbers}):
        notes.append(
            f"{alike} participant id(s) differ from another only in letter case, and were kept apart."
        )
    return _renumbered(codes)


def _renumbered(codes: np.ndarray) -> np.ndarray:
    """Codes from 0 in order of first appearance. Missing ones stay missing."""
    if not len(codes):
        return codes
    heads = codes[np.concatenate([[True], codes[1:] != codes[:-1]])]
    seen = pl.Series(heads).unique(maintain_order=True).to_numpy()
    seen = seen[seen != MISSING]
    if np.array_equal(seen, np.arange(len(seen))):
        return codes
    numbers = np.full(int(seen.max()) + 2, MISSING, np.int32)
    numbers[seen] = np.arange(len(seen))
    return numbers[codes]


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
