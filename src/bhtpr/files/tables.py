"""The one reader and writer of tables: CSV, TSV, Excel, Parquet, and pandas or Polars frames."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bhtpr.errors import InputError
from bhtpr.files.archive import replacing
from bhtpr.files.cells import FORMULA, PLAIN, Notation, quoted
from bhtpr.files.delimited import DelimitedFile
from bhtpr.files.headers import matches
from bhtpr.files.rows import Rows, concatenate
from bhtpr.files.settings import did_you_mean
from bhtpr.files.typed_tables import Frame, ParquetFile, Workbook

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
MAX_ROWS = 2**31 - 1
# After a frame's name in a message that gives a row.
FRAME_ROWS = " (first row 0)"
_TEXT = (pl.String, pl.Categorical, pl.Enum)


def read_table(source: Any, columns: Sequence[str], optional: Sequence[str] = ()) -> Rows:
    """Read some columns of a file or a frame, under the names asked for. Blank rows are left out."""
    table = Table(source, [*columns, *optional])
    return concatenate(list(table.batches([*columns, *filter(table.has, optional)])))


class Table:
    """An opened table. `wanted` names help to find the header row, the separator and the sheet."""

    def __init__(
        self,
        source: Any,
        wanted: Collection[str] = (),
        *,
        decimal_mark: str | None = None,
        sheet: str | None = None,
    ) -> None:
        self._source: DelimitedFile | Workbook | ParquetFile | Frame
        # Among text, a workbook's true number 1.234 arrives as "1.234", so there a point never groups digits.
        self.notation = Notation(decimal_mark, stated=decimal_mark == ".") if decimal_mark else PLAIN
        self.is_file = isinstance(source, str | os.PathLike)
        self.name = str(source) if self.is_file else f"data frame{FRAME_ROWS}"
        if not self.is_file:
            if not isinstance(source, pl.DataFrame | pl.LazyFrame) and not hasattr(source, "itertuples"):
                raise InputError(f"Give a path or a pandas or Polars frame, not a {type(source).__name__}.")
            self._source = Frame(source)
        elif not (path := Path(source)).is_file():
            raise InputError(f"{path} is not a file. Check the path.")
        elif path.suffix.lower() in WORKBOOK_SUFFIXES:
            self._source = Workbook(path, wanted, sheet)
        elif path.suffix.lower() in PARQUET_SUFFIXES:
            with self._reporting_damage():
                self._source = ParquetFile(path)
        else:
            self._source = DelimitedFile(path, wanted, decimal_mark)
            self.notation = self._source.notation
        self.header: list[str] = self._source.header
        self.first_row: int = self._source.first_row
        if not any(self.header):
            raise InputError(f"{self.name} is empty. It needs a row of column names, with the data below.")

    def has(self, column: str) -> bool:
        return bool(matches(self.header, column))

    def batches(self, columns: Iterable[str], labels: Collection[str] = ()) -> Iterator[Rows]:
        """One or more batches of rows, in order. In the `labels` columns, "007" and "NA" stay text."""
        positions = {column: self.position(column) for column in columns}
        headers = {column: self.header[position] for column, position in positions.items()}
        frames = self._source.frames(sorted(set(positions.values())), {positions[name] for name in labels})
        start, first_row = 0, self.first_row
        with self._reporting_damage():
            for frame in frames:
                frame = pl.DataFrame({column: frame[str(at)] for column, at in positions.items()})
                self._check(frame, start)
                if pl.Float32 in frame.dtypes:  # widened directly, 0.7 would fall just below a cut at 0.7
                    frame = frame.with_columns(pl.col(pl.Float32).cast(pl.String).cast(pl.Float64))
                numbers = np.arange(start, start + len(frame), dtype=np.int32)
                start += len(frame)
                if (blank := _blank_rows(frame)) is not None:
                    frame, numbers = frame.filter(~blank), numbers[~blank.to_numpy()]
                yield Rows(frame, self.name, numbers, first_row, self.notation, headers)
        if not start:
            empty = pl.DataFrame(schema=dict.fromkeys(positions, pl.Float64))
            yield Rows(empty, self.name, np.zeros(0, np.int32), first_row, self.notation, headers)

    def position(self, column: str) -> int:
        found = matches(self.header, column)
        if len(found) > 1:
            raise InputError(
                f"{self.name} has {len(found)} columns named {quoted(column)}. Rename all but one."
            )
        if not found:
            shown = ", ".join(quoted(name) for name in self.header[:30] if name)
            advice = did_you_mean(column, self.header) or " Check the name."
            raise InputError(f"{self.name} has no column {quoted(column)}.{advice} Its columns are {shown}.")
        return found[0]

    def _check(self, frame: pl.DataFrame, start: int) -> None:
        if start + len(frame) > MAX_ROWS:
            raise InputError(f"{self.name} has more than the limit of {MAX_ROWS:,} rows.")
        for column, dtype in frame.schema.items():
            if dtype.is_nested() or dtype in (pl.Object, pl.Binary, pl.Duration):
                raise InputError(f"{self.name}, column {quoted(column)}: convert {dtype} to numbers or text.")

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except pl.exceptions.PolarsError as error:
            cause = quoted(str(error).splitlines()[0])
            raise InputError(f"{self.name} is damaged or cut short ({cause}). Export it again.") from error


def _blank_rows(frame: pl.DataFrame) -> pl.Series | None:
    if any(cells.dtype.is_integer() and not cells.null_count() for cells in frame):
        return None
    blank = pl.repeat(True, len(frame), eager=True)
    for cells in sorted(frame, key=lambda cells: not cells.dtype.is_numeric()):
        if cells.dtype.is_float():
            cells = cells.fill_nan(None)
        elif cells.dtype.base_type() in _TEXT:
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
