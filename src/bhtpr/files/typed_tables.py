"""Tables whose cells already have types: Excel workbooks, Parquet files, and pandas or Polars frames."""

import logging
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from bhtpr.errors import InputError
from bhtpr.files.cells import quoted
from bhtpr.files.headers import ROWS_SEARCHED, find_header
from bhtpr.files.settings import did_you_mean

BATCH_ROWS = 2**18
MAX_UNPACKED_BYTES = 2 * 2**30


class Workbook:
    """The sheet that holds the wanted columns."""

    def __init__(self, path: Path, wanted: Collection[str], sheet: str | None) -> None:
        import fastexcel

        logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)  # it warns of every empty column
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise InputError(f"{path} unpacks to more than the limit of 2 GiB. Save it as CSV.")
        try:
            self._book = fastexcel.read_excel(path.read_bytes())
            names = self._book.sheet_names
            if sheet is not None and sheet not in names:
                raise InputError(f"{path} has no sheet {quoted(sheet)}.{did_you_mean(sheet, names)}")
            tops = {name: self._top_rows(name) for name in ([sheet] if sheet else names)}
        except fastexcel.FastExcelError as error:
            raise InputError(
                f"{path} is damaged, locked with a password, or not a workbook. Save it again as .xlsx."
            ) from error
        found = {name: find_header(rows, wanted) for name, rows in tops.items()}
        self.sheet = max(found, key=lambda name: found[name][0])
        (named, _), position = found[self.sheet]
        rivals = [name for name, ((count, _), _) in found.items() if count == named]
        if named and len(rivals) > 1:
            raise InputError(
                f"{path} has the columns on several sheets: {', '.join(map(quoted, rivals))}. "
                'Choose one with sheet = "..." under [table] in the study file, or save it on its own.'
            )
        self.header = [cell.strip() for cell in tops[self.sheet][position]] if tops[self.sheet] else []
        self.first_row = position + 2

    def _top_rows(self, sheet: str) -> list[list[str]]:
        top = self._book.load_sheet(
            sheet, header_row=None, skip_rows=0, n_rows=ROWS_SEARCHED, dtypes="string"
        )
        return [[cell or "" for cell in row] for row in top.to_polars().rows()]

    def frames(self, positions: Sequence[int], labels: Collection[int]) -> Iterator[pl.DataFrame]:
        sheet = self._book.load_sheet(
            self.sheet, header_row=None, skip_rows=self.first_row - 1, schema_sample_rows=None
        )
        yield _by_position(sheet.to_polars(), positions)


class ParquetFile:
    first_row = 1

    def __init__(self, path: Path) -> None:
        self._scan = pl.scan_parquet(path.resolve(), glob=False)
        self.header = self._scan.collect_schema().names()

    def frames(self, positions: Sequence[int], labels: Collection[int]) -> Iterator[pl.DataFrame]:
        yield from _by_position(self._scan, positions).collect().iter_slices(BATCH_ROWS)


class Frame:
    first_row = 0

    def __init__(self, frame: Any) -> None:
        if isinstance(frame, pl.LazyFrame):
            frame = frame.collect()
        elif not isinstance(frame, pl.DataFrame):
            indexed = [name for name in frame.index.names if name is not None and name not in frame.columns]
            frame = frame.reset_index(level=indexed) if indexed else frame
        self._frame = frame
        self.header = [str(name) for name in frame.columns]

    def frames(self, positions: Sequence[int], labels: Collection[int]) -> Iterator[pl.DataFrame]:
        if isinstance(self._frame, pl.DataFrame):
            frame = _by_position(self._frame, positions)
        else:
            frame = pl.DataFrame({str(at): _from_pandas(self._frame.iloc[:, at]) for at in positions})
        yield from frame.iter_slices(BATCH_ROWS)


def _by_position(frame: Any, positions: Sequence[int]) -> Any:
    return frame.select(pl.nth(position).alias(str(position)) for position in positions)


def _from_pandas(column: Any) -> pl.Series:
    """Convert without PyArrow, which Polars would need for pandas' text and nullable columns."""
    if column.dtype.kind == "M":
        naive = column if column.dt.tz is None else column.dt.tz_convert(None)
        return pl.Series(naive.to_numpy().astype("datetime64[us]"))
    if column.dtype.kind in "biuf" and not column.hasnans:
        return pl.Series(column.to_numpy())
    if column.dtype.kind == "f":
        return pl.Series(column.to_numpy(dtype=float, na_value=float("nan")))
    codes, distinct = column.factorize()
    return pl.Series([*map(str, distinct), None], dtype=pl.String).gather(codes)
