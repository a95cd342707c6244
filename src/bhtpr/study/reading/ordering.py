"""Numbering participants and episodes, and putting rows in order of both and of time."""

from typing import Any

import numpy as np
import polars as pl

from bhtpr.files.cells import ERROR_CELLS, MISSING_TEXT, as_text, meaning, unguarded
from bhtpr.files.rows import Rows
from bhtpr.study.variables import MISSING

# Stricter than for other values, as "Na" or "Nat" may be someone's id.
_NOBODY = ("", "NA", "N/A", "NaN", "nan", "NULL", "null", ".")


def number_participants(rows: Rows, column: str, exact: bool, notes: list[str]) -> np.ndarray:
    """In order of first appearance. `exact` is for ids that a trial has already accepted."""
    numbers: dict[str, int] = {}

    def number_of(cell: Any) -> int:
        text = as_text(cell)
        if not exact:
            text = unguarded(text).strip()
            if "\ufffd" in text:
                raise ValueError('has unreadable letters. Save the table as "CSV UTF-8".')
            if cell is None or text in _NOBODY or text.casefold() in ERROR_CELLS:
                return MISSING
        return numbers.setdefault(text, len(numbers))

    participant = rows.translate(column, number_of, np.int32)
    if alike := len(numbers) - len({text.casefold() for text in numbers}):
        notes.append(
            f"{alike} participant id(s) differ from another only in letter case, and were kept apart."
        )
    return participant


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
    keys = pl.DataFrame({"series": series, "ticks": ticks})
    return keys.select(pl.arg_sort_by("series", "ticks", maintain_order=True)).to_series().to_numpy()
