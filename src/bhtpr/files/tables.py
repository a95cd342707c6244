"""The one reader and writer of tables, whatever their format."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import polars as pl

from bhtpr.errors import InputError
from bhtpr.files.archive import replacing
from bhtpr.files.cells import FORMULA, PLAIN, Notation, is_numeral, quoted
from bhtpr.files.delimited import DelimitedFile
from bhtpr.files.frames import PandasFrame, PolarsFrame
from bhtpr.files.headers import matches
from bhtpr.files.r_files import RFile
from bhtpr.files.readstat_files import READERS, ReadStatFile
from bhtpr.files.rows import Rows, relabelled
from bhtpr.files.settings import did_you_mean
from bhtpr.files.source import Source
from bhtpr.files.workbooks import Workbook

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
R_SUFFIXES = (".rds", ".rda", ".rdata")
MAX_ROWS = 2**31 - 1
# After a frame's name in a message that gives a row.
FRAME_ROWS = " (rows counted from 0)"
_TEXT = (pl.String, pl.Categorical, pl.Enum)


class Table:
    """An opened file or frame. `wanted` names help to find the header row, the separator and the sheet."""

    def __init__(
        self,
        source: Any,
        wanted: Collection[str] = (),
        *,
        decimal_mark: str | None = None,
        sheet: str | None = None,
    ) -> None:
        self.is_file = isinstance(source, str | os.PathLike)
        self.name = str(source) if self.is_file else f"data frame{FRAME_ROWS}"
        with self._reporting_damage():
            opened = _file(Path(source), wanted, decimal_mark, sheet) if self.is_file else _frame(source)
        self._source, self.header, self.first_row = opened, opened.header, opened.first_row
        self.notes = opened.notes
        # Among text, a workbook's true number 1.234 arrives as "1.234", so there a point never groups digits.
        stated = Notation(decimal_mark, stated=decimal_mark == ".") if decimal_mark else PLAIN
        self.notation = opened.notation or stated
        if not any(self.header):
            raise InputError(f"{self.name} is empty. It needs a row of column names, with the data below.")

    @property
    def listing(self) -> str:
        """Its columns, for a message."""
        return ", ".join(quoted(name) for name in self.header[:30] if name)

    def has(self, column: str) -> bool:
        return bool(matches(self.header, column))

    def refuse_as_empty(self) -> NoReturn:
        raise InputError(f"{self.name} has column names but no rows. Export it again with its data.")

    def description(self, column: str) -> str:
        return self._source.description(self.position(column))

    def batches(self, columns: Iterable[str], *, only_plain: bool = False) -> Iterator[Rows]:
        """One or more batches of rows, in order, under the names asked for. Blank rows are left out.

        A column that holds lists or the like is an error, or with `only_plain` is left out.
        """
        positions = {column: self.position(column) for column in columns}
        headers = {column: self.header[at] for column, at in positions.items()}
        labels = {
            column: found for column, at in positions.items() if (found := self._source.value_labels(at))
        }
        # R's factor(c(0, 1)) reaches Stata as the codes 1 and 2, labelled "0" and "1".
        numerals = {
            key: labels.pop(key) for key in list(labels) if all(map(is_numeral, labels[key].values()))
        }
        distinct, start = sorted(set(positions.values())), 0
        with self._reporting_damage():
            for batch in self._source.batches(distinct):
                read = {column: batch[distinct.index(at)] for column, at in positions.items()}
                frame = self._plain(read, only_plain)
                frame = frame.with_columns(relabelled(frame[key], found) for key, found in numerals.items())
                if start + len(frame) > MAX_ROWS:
                    raise InputError(f"{self.name} has more than the limit of {MAX_ROWS:,} rows.")
                numbers = np.arange(start, start + len(frame), dtype=np.int32)
                start += len(frame)
                rows = Rows(frame, self.name, numbers, self.first_row, self.notation, headers, labels)
                yield rows if (blank := _blank_rows(frame)) is None else rows.only(~blank.to_numpy())
        if not start:
            empty = pl.DataFrame(schema=dict.fromkeys(positions, pl.Float64))
            yield Rows(empty, self.name, np.zeros(0, np.int32), self.first_row, self.notation, headers, {})

    def position(self, column: str) -> int:
        found = matches(self.header, column)
        if len(found) > 1:
            raise InputError(
                f"{self.name} has {len(found)} columns named {quoted(column)}. Rename all but one."
            )
        if not found:
            hint = did_you_mean(column, self.header) or " Check the name."
            raise InputError(
                f"{self.name} has no column {quoted(column)}.{hint} Its columns are {self.listing}."
            )
        return found[0]

    def _plain(self, columns: Mapping[str, pl.Series], leave_out: bool) -> pl.DataFrame:
        plain = {}
        for column, cells in columns.items():
            if cells.dtype.is_float() and cells.dtype != pl.Float64:
                # Widened directly, a single-precision 0.7 would fall just below a cut at 0.7.
                plain[column] = cells.cast(pl.String).cast(pl.Float64)
            elif not cells.dtype.is_nested() and cells.dtype not in (pl.Object, pl.Binary, pl.Duration):
                plain[column] = cells
            elif not leave_out:
                raise InputError(
                    f"{self.name}, column {quoted(column)}: its cells are not plain values (they are of "
                    f"type {cells.dtype.base_type()}). Convert them to numbers or text."
                )
        return pl.DataFrame(plain)

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except pl.exceptions.PolarsError as error:
            cause = quoted(str(error).splitlines()[0])
            raise InputError(f"{self.name} is damaged or cut short ({cause}). Export it again.") from error


def _file(path: Path, wanted: Collection[str], decimal_mark: str | None, sheet: str | None) -> Source:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if suffix in WORKBOOK_SUFFIXES:
        return Workbook(path, wanted, sheet)
    if suffix in PARQUET_SUFFIXES:
        return PolarsFrame(pl.scan_parquet(path.resolve(), glob=False), first_row=1)
    if suffix in R_SUFFIXES:
        return RFile(path, wanted, sheet)
    return ReadStatFile(path) if suffix in READERS else DelimitedFile(path, wanted, decimal_mark)


def _frame(frame: Any) -> Source:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return PolarsFrame(frame.lazy(), first_row=0)
    if not hasattr(frame, "itertuples"):
        raise InputError(f"Give a path or a pandas or Polars frame, not a {type(frame).__name__}.")
    return PandasFrame(frame)


def _blank_rows(frame: pl.DataFrame) -> pl.Series | None:
    blank = pl.repeat(True, len(frame), eager=True)
    for cells in sorted(frame, key=lambda cells: not cells.dtype.is_numeric()):
        if cells.dtype.is_float():
            cells = cells.fill_nan(None)
        elif cells.dtype.base_type() in _TEXT and (cells.cast(pl.String) < "!").any():  # spaces sort first
            cells = cells.cast(pl.String).str.strip_chars().replace("", None)
        blank &= cells.is_null()
        if not blank.any():
            return None
    return blank


def write_table(table: pl.DataFrame | pl.LazyFrame | Iterable[pl.DataFrame], path: str | Path) -> None:
    """Write CSV, TSV or Parquet, by the file's ending, from a frame or from batches of one.

    In CSV and TSV, text that a spreadsheet would run as a formula gets an apostrophe in front.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".tsv", *PARQUET_SUFFIXES):
        raise InputError(f"Cannot write {path}: the name must end in .csv, .tsv or .parquet.")
    frames = (
        frame.lazy() for frame in ([table] if isinstance(table, pl.DataFrame | pl.LazyFrame) else table)
    )
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix in PARQUET_SUFFIXES:
            pl.concat(frames).sink_parquet(file)
            return
        for number, frame in enumerate(frames):
            schema = frame.collect_schema()
            titles = pl.select(_guarded(pl.lit(pl.Series(schema.names())))).to_series()
            columns = [
                (_guarded(pl.nth(at)) if dtype.base_type() in _TEXT else pl.nth(at)).alias(title)
                for at, (dtype, title) in enumerate(zip(schema.dtypes(), titles, strict=True))
            ]
            frame.select(columns).sink_csv(
                file, separator="\t" if suffix == ".tsv" else ",", include_header=not number
            )


def _guarded(cells: pl.Expr) -> pl.Expr:
    text = cells.cast(pl.String)
    # A negative number is no formula, and other programs must still read it as a number.
    is_formula = text.str.contains(f"^{FORMULA}") & ~text.str.contains(
        r"^-[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?$"
    )
    return pl.when(is_formula).then("'" + text).otherwise(text)
