"""Rows that have the same participant and time."""

from typing import Any, NoReturn

import numpy as np

from bhtpr.errors import InputError
from bhtpr.files.cells import meaning, quoted
from bhtpr.files.rows import Rows, concatenate
from bhtpr.files.tables import Table
from bhtpr.study.reading.layout import Layout
from bhtpr.study.variables import MISSING

CONFLICTS_LISTED = 20


def without_repeats(
    table: Table, layout: Layout, row: np.ndarray, is_repeat: np.ndarray, notes: list[str]
) -> np.ndarray:
    """Which rows to keep. Each that `is_repeat` has the participant and time of the one before it."""
    involved = np.flatnonzero(is_repeat | np.roll(is_repeat, -1))
    starts = ~is_repeat[involved]
    group = np.cumsum(starts) - 1
    rows = _read_again(table, layout, row[involved])
    at = np.searchsorted(rows.positions, row[involved])
    columns = [*layout.columns[len(layout.keys) :], *layout.further]
    values = np.empty((len(at), len(columns)), np.int32)
    for index, column in enumerate(columns):
        values[:, index] = _meanings(rows, column, layout.missing_in(column))[at]
    first = np.flatnonzero(starts)[group]
    differs = values != values[first]
    conflicts, rule = np.flatnonzero(differs.any(axis=1)), layout.table.repeats
    if len(conflicts) and rule is None:
        conflicts = conflicts[np.argsort(at[conflicts])]
        shown = [
            (at[first[each]], at[each], columns[differs[each].argmax()])
            for each in conflicts[:CONFLICTS_LISTED]
        ]
        _refuse(rows, shown, len(conflicts))
    if len(conflicts):
        notes.append(f"{len(conflicts):,} repeated row(s) conflicted, and the {rule} of each set was kept.")
    ranks = {"first": at, "last": -at, "fullest": (values == MISSING).sum(axis=1)}
    kept = np.ones(len(row), bool)
    kept[involved[np.lexsort((ranks[rule or "first"], group))]] = starts
    return kept


def _read_again(table: Table, layout: Layout, positions: np.ndarray) -> Rows:
    """Two different measurements may have been encoded as one state."""
    batches = table.batches([*layout.columns, *layout.further])
    return concatenate([batch.only(np.isin(batch.positions, positions)) for batch in batches])


def _meanings(rows: Rows, column: str, missing: frozenset) -> np.ndarray:
    """Equal for cells that mean the same."""
    numbers: dict[Any, int] = dict.fromkeys(missing, MISSING)
    return rows.translate(
        column, lambda cell: numbers.setdefault(meaning(cell, rows.notation), len(numbers)), np.int32
    )


def _refuse(rows: Rows, conflicts: list[tuple[int, int, str]], count: int) -> NoReturn:
    lines = [
        f"row {rows.row_number(other)}, column {quoted(rows.headers[column])}: "
        f"{quoted(rows.frame[column][int(other)])} conflicts with {quoted(rows.frame[column][int(one)])} "
        f"in row {rows.row_number(one)}"
        for one, other, column in conflicts
    ]
    if count > len(lines):
        lines.append(f"and {count - len(lines):,} more")
    heading = f"{rows.name} has {count:,} duplicate row(s), which repeat another's participant and time"
    raise InputError(
        "\n  ".join([f"{heading} but not its values:", *lines])
        + '\nIf they are the same decisions, delete them, or choose the one to keep: set repeats = "first", '
        '"last" or "fullest" under [table] in the study file. If not, name more time or episode columns.'
    )
