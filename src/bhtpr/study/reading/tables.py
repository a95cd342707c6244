"""From a table with one row per participant and decision point to records of transitions."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bhtpr.errors import InputError
from bhtpr.files.cells import meaning, quoted
from bhtpr.files.rows import concatenate
from bhtpr.files.tables import Table
from bhtpr.study.linking import is_next_point
from bhtpr.study.reading.accounting import account
from bhtpr.study.reading.encoding import encode, label_columns
from bhtpr.study.reading.layout import (
    EXPORT_COLUMNS,
    EXPORT_MARK,
    EXPORT_VERSION,
    Layout,
    export_layout,
    own_layout,
    previous_layout,
)
from bhtpr.study.reading.ordering import Participants, number_series, reordered, sort_order
from bhtpr.study.reading.records import Records
from bhtpr.study.reading.schedule import consecutive
from bhtpr.study.reading.times import Times, read_times
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING

Arrays = dict[str, np.ndarray]


def read_records(study: Study, source: Any, *, previous: bool = False, features: bool = True) -> Records:
    """Read a file or a frame. With `previous`, the names and codes under [previous] are tried first.

    Without `features` only the states are kept, which saves 8 bytes for each variable and row.
    """
    notes: list[str] = []
    return records_of(study, *open_table(study, source, previous, notes), notes, features)


def records_of(
    study: Study, table: Table, layout: Layout, notes: list[str], features: bool = True
) -> Records:
    arrays, times, rows = _load(study, table, layout, features, notes)
    if not rows and table.is_file and layout.kind != "export":
        raise InputError(f"{table.name} has column names but no rows. Export it again with its data.")
    placed = times.known & (arrays.get("series", arrays["participant"]) != MISSING)
    arrays["ticks"], times.ticks = times.ticks, times.ticks[:0].copy()
    if not placed.all():
        _keep(arrays, placed)
    dropped = {"no participant or time": rows - len(arrays["row"])}
    _sort(arrays)
    dropped["duplicate"] = _remove_duplicates(arrays, table, layout)

    series, ticks = arrays.pop("series", arrays["participant"]), arrays["ticks"]
    same_series = series[1:] == series[:-1]
    if times.max_gap is None:
        place = f"{table.name}, column {quoted(layout.time[-1])}"
        linked = consecutive(ticks, same_series, layout.time_rules.per_day, place, notes)
    else:
        linked = is_next_point(np.diff(ticks), same_series, times.max_gap)
    if same_series.any() and not linked.any() and layout.kind != "export":
        notes.append(
            f"No two rows are consecutive decision points. If {quoted(layout.time[0])} goes up by more than "
            "1 from one decision to the next, set max_gap under [time] in the study file."
        )
    del series, ticks
    return account(study, table, layout, arrays, same_series, linked, dropped, notes)


def open_table(study: Study, source: Any, previous: bool, notes: list[str]) -> tuple[Table, Layout]:
    layouts = [own_layout(study)]
    if study.previous.describes_a_table or (previous and not study.policy.same_outcome_scale):
        layouts.insert(0 if previous else 1, previous_layout(study))
    wanted = {column for layout in layouts for column in layout.columns} | set(EXPORT_COLUMNS)
    table = Table(source, wanted, **layouts[0].table.model_dump())
    export = export_layout(study, table.has)
    if table.has(EXPORT_MARK) or all(map(table.has, [*EXPORT_COLUMNS, *export.columns])):
        return Table(source, wanted) if layouts[0].table.decimal_mark else table, export
    layout = min(layouts, key=lambda layout: sum(not table.has(column) for column in layout.columns))
    if layout.table != layouts[0].table:
        table = Table(source, wanted, **layout.table.model_dump())
    if study.previous.describes_a_table:
        names = (
            "under [previous]" if layout.kind == "previous" else "of this study, not those under [previous]"
        )
        notes.append(f"The table was read with the column names and codes {names}.")
    if table.notation.decimal_mark == "," and not layout.table.decimal_mark:
        notes.append("Commas in numbers were read as decimal marks, as some of them can be nothing else.")
    return table, layout


def _load(
    study: Study, table: Table, layout: Layout, features: bool, notes: list[str]
) -> tuple[Arrays, Times, int]:
    """Encode the values batch by batch. Only the columns that order the rows are ever held whole."""
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    participants = Participants(layout.participant, exact=layout.kind == "export")
    timing = [*filter(None, [layout.episode]), *layout.time]
    batches, count = [], 0
    version = [EXPORT_MARK] if table.has(EXPORT_MARK) else []
    for rows in table.batches([*layout.columns, *version], label_columns(layout)):
        count += len(rows)
        if any(rows.frame[key].has_nulls() for key in layout.keys):
            # Totals, units and footnotes have no participant or no time, and their other cells mean nothing.
            rows = rows.only(
                np.all([rows.frame[key].is_not_null().to_numpy() for key in layout.keys], axis=0)
            )
        if version:
            readable = ~(rows.numbers(EXPORT_MARK) > EXPORT_VERSION)
            rows.require(readable, EXPORT_MARK, "is a newer export format. Upgrade bhtpr.")
        for name, values in encode(study, rows, layout).items():
            parts[name].append(values if features or name != "features" else np.empty((len(rows), 0)))
        parts["participant"].append(participants.number(rows))
        batches.append(replace(rows, frame=pl.DataFrame({key: _compact(rows.frame[key]) for key in timing})))
    keys = concatenate(batches)
    del batches
    arrays = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    arrays["row"] = keys.positions
    notes += participants.notes()
    if layout.episode:
        arrays["series"] = number_series(keys, layout.episode, arrays["participant"])
    return arrays, read_times(keys, layout, notes), count


def _compact(cells: pl.Series) -> pl.Series:
    """Whole numbers in 32 bits, if their differences fit too."""
    low: Any = cells.min() if cells.dtype.is_integer() else None
    high: Any = cells.max() if low is not None else None
    return cells.cast(pl.Int32) if low is not None and max(-low, high) < 2**30 else cells


def _keep(arrays: Arrays, kept: np.ndarray) -> None:
    for name, values in arrays.items():
        arrays[name] = values[kept]


def _sort(arrays: Arrays) -> None:
    order = sort_order(arrays.get("series", arrays["participant"]), arrays["ticks"])
    if order is not None:
        names = list(arrays)
        with ThreadPoolExecutor(2) as pool:  # the time goes on waiting for memory
            arrays |= zip(
                names, pool.map(lambda name: reordered(arrays.pop(name), order), names), strict=True
            )


def _remove_duplicates(arrays: Arrays, table: Table, layout: Layout) -> int:
    series, ticks = arrays.get("series", arrays["participant"]), arrays["ticks"]
    repeats = np.flatnonzero((series[1:] == series[:-1]) & (ticks[1:] == ticks[:-1])) + 1
    if len(repeats):
        _check_duplicates(table, layout, arrays["row"][repeats - 1], arrays["row"][repeats])
        kept = np.ones(len(ticks), bool)
        kept[repeats] = False
        _keep(arrays, kept)
    return len(repeats)


def _check_duplicates(table: Table, layout: Layout, originals: np.ndarray, repeats: np.ndarray) -> None:
    """Read these rows again, as two different measurements may have been encoded as one state."""
    wanted = np.zeros(int(repeats.max()) + 2, bool)
    wanted[originals] = wanted[repeats] = True
    batches = table.batches(layout.columns, label_columns(layout))
    rows = concatenate([batch.only(wanted.take(batch.positions, mode="clip")) for batch in batches])
    first, second = np.searchsorted(rows.positions, originals), np.searchsorted(rows.positions, repeats)
    for column in layout.columns[len(layout.keys) :]:
        cells = rows.frame[column]
        for pair in cells.gather(first).ne_missing(cells.gather(second)).arg_true():
            one, other = int(first[pair]), int(second[pair])
            values = {meaning(cells[at], rows.notation) for at in (one, other)}
            if len(values) > 1 and not values <= layout.missing:
                rows.fail(
                    other,
                    column,
                    f"conflicts with {quoted(cells[one])} in row {rows.row_number(one)}, a duplicate with "
                    "the same participant and time. Delete one row, or name more time or episode columns.",
                )
