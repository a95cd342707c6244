"""From a table with one row per participant and decision point to records of transitions."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bhtpr.errors import InputError
from bhtpr.files.cells import MISSING_TEXT, meaning, quoted
from bhtpr.files.rows import Rows, concatenate
from bhtpr.files.tables import Table
from bhtpr.study.linking import is_next_point
from bhtpr.study.reading.accounting import account
from bhtpr.study.reading.encoding import encode
from bhtpr.study.reading.labels import with_labels
from bhtpr.study.reading.layout import (
    EXPORT_COLUMNS,
    EXPORT_MARK,
    EXPORT_VERSION,
    Layout,
    export_layout,
    own_layout,
    previous_layout,
)
from bhtpr.study.reading.ordering import number_participants, number_series, sort_order
from bhtpr.study.reading.probabilities import of_treatment
from bhtpr.study.reading.records import Records
from bhtpr.study.reading.repeats import without_repeats
from bhtpr.study.reading.schedule import consecutive
from bhtpr.study.reading.sentinels import SentinelSearch
from bhtpr.study.reading.times import Times, read_times
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING

type Arrays = dict[str, np.ndarray]


def read_records(study: Study, source: Any, *, previous: bool = False, features: bool = True) -> Records:
    """Read a file or a frame. With `previous`, the names and codes under [previous] are tried first.

    Without `features` only the states are kept, which saves 8 bytes for each variable and row.
    """
    notes: list[str] = []
    table, layout = open_table(study, source, previous, notes)
    try:
        return records_of(study, table, layout, notes, features)
    except InputError as error:
        for section in ("table", "time"):
            replaced = layout.kind == "previous" and getattr(study.previous, section)
            if replaced and f"[{section}]" in str(error):
                remedy = f"For this table, [previous.{section}] replaces [{section}]."
                raise InputError(f"{error}\n{remedy}") from None
        raise


def records_of(
    study: Study, table: Table, layout: Layout, notes: list[str], features: bool = True
) -> Records:
    arrays, times, rows = _load(study, table, layout, features, notes)
    if not rows and table.is_file and layout.kind != "export":
        table.refuse_as_empty()
    placed = times.known & (arrays.get("series", arrays["participant"]) != MISSING)
    arrays["ticks"], times.ticks = times.ticks, times.ticks[:0].copy()
    if not placed.all():
        _keep(arrays, placed)
    dropped = {"no participant or time": rows - len(arrays["row"])}
    if (order := sort_order(arrays.get("series", arrays["participant"]), arrays["ticks"])) is not None:
        _keep(arrays, order)
    dropped["duplicate"] = _remove_duplicates(arrays, table, layout, notes)
    if layout.probability and layout.action and study.n_actions == 2 and layout.kind != "export":
        arrays["probability"] = of_treatment(arrays, layout, notes)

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
    table = _table(source, wanted, layouts[0])
    export = export_layout(study, table.has)
    if table.has(EXPORT_MARK) or all(map(table.has, [*EXPORT_COLUMNS, *export.columns])):
        return Table(source, wanted) if layouts[0].table.decimal_mark else table, export
    layout = min(layouts, key=lambda layout: sum(not table.has(column) for column in layout.columns))
    if layout.table != layouts[0].table:
        table = _table(source, wanted, layout)
    if study.previous.describes_a_table:
        names = (
            "under [previous]" if layout.kind == "previous" else "of this study, not those under [previous]"
        )
        notes.append(f"The table was read with the column names and codes {names}.")
    notes += table.notes
    return table, layout


def _table(source: Any, wanted: set[str], layout: Layout) -> Table:
    return Table(source, wanted, decimal_mark=layout.table.decimal_mark, sheet=layout.table.sheet)


def _load(
    study: Study, table: Table, layout: Layout, features: bool, notes: list[str]
) -> tuple[Arrays, Times, int]:
    """Encode the values batch by batch. Only the columns that order the rows are ever held whole."""
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    ids, batches, count = pl.Categorical(pl.Categories.random()), [], 0
    unfilled, sentinels = set(layout.needed), SentinelSearch(study, layout)
    version = [EXPORT_MARK] if table.has(EXPORT_MARK) else []
    for rows in table.batches([*layout.columns, *version]):
        rows = with_labels(rows, layout)
        unfilled -= {column for column in unfilled if _has_values(rows, column, layout)}
        placed = _with_keys(rows, layout, ids)
        count += len(rows) - len(placed)
        rows = placed.below_labels()
        count += len(rows)
        if version:
            readable = ~(rows.numbers(EXPORT_MARK) > EXPORT_VERSION)
            rows.require(readable, EXPORT_MARK, "is a newer export format. Upgrade bhtpr.")
        encoded = encode(study, rows, layout)
        sentinels.add(rows, encoded)
        for name, values in encoded.items():
            parts[name].append(values if features or name != "features" else np.empty((len(rows), 0)))
        batches.append(replace(rows, frame=rows.frame.select(map(rows.frame.get_column, layout.keys))))
    if count and unfilled and layout.kind != "export":
        raise InputError(
            f"{table.name}, column {quoted(min(unfilled, key=layout.columns.index))}: every cell is empty or "
            "missing. Export the table again with it filled in, or name another column in the study file."
        )
    if amended := sentinels.amended(notes):
        del parts, batches
        return _load(study, table, amended, features, notes)
    keys = concatenate(batches)
    del batches
    arrays = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    arrays["row"] = keys.positions
    arrays["participant"] = number_participants(keys, layout.participant, layout.kind == "export", notes)
    if layout.episode:
        arrays["series"] = number_series(keys, layout.episode, arrays["participant"])
    return arrays, read_times(keys, layout, arrays["participant"], notes), count


def _has_values(rows: Rows, column: str, layout: Layout) -> bool:
    cells, listed = rows.frame[column], {*map(meaning, layout.listed_in(column))}
    missing = {""} if column == layout.participant else layout.missing_in(column) - listed

    def has_value(some: pl.Series) -> bool:
        return any(meaning(cell, rows.notation) not in missing for cell in some.to_list())

    return has_value(cells.slice(0, 20)) or has_value(cells.unique())


def _with_keys(rows: Rows, layout: Layout, ids: pl.DataType) -> Rows:
    """The rows that have a participant and a time, with those columns in types that are small to keep.

    The others are totals, units and footnotes, whose cells mean nothing.
    """
    keys = []
    for cells in map(rows.frame.get_column, layout.keys):
        if cells.name == layout.participant:
            cells = cells.cast(ids) if cells.dtype == pl.String else cells
        elif cells.dtype == pl.String and not layout.time_rules.format:
            whole = cells.cast(pl.Int64, strict=False)
            others = cells.filter(whole.is_null()).drop_nulls()
            if len(others) <= whole.count() and {*map(meaning, others.unique())} <= MISSING_TEXT:
                cells = whole
        low: Any = cells.min() if cells.dtype.is_integer() else None
        high: Any = cells.max() if low is not None else None
        # In 32 bits only if their differences fit too.
        keys.append(cells.cast(pl.Int32) if low is not None and max(-low, high) < 2**30 else cells)
    rows = replace(rows, frame=rows.frame.with_columns(keys))
    known = [cells.is_not_null().to_numpy() for cells in keys if cells.has_nulls()]
    return rows.only(np.all(known, axis=0)) if known else rows


def _keep(arrays: Arrays, kept: np.ndarray) -> None:
    for name, values in arrays.items():
        arrays[name] = values[kept] if kept.dtype == bool else values.take(kept, axis=0)


def _remove_duplicates(arrays: Arrays, table: Table, layout: Layout, notes: list[str]) -> int:
    series, ticks = arrays.get("series", arrays["participant"]), arrays["ticks"]
    is_repeat = np.append(False, (series[1:] == series[:-1]) & (ticks[1:] == ticks[:-1]))
    if is_repeat.any():
        _keep(arrays, without_repeats(table, layout, arrays["row"], is_repeat, notes))
    return int(is_repeat.sum())
