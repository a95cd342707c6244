"""Excel and OpenDocument workbooks."""

import logging
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from bhtpr.errors import InputError
from bhtpr.files.cells import MISSING_TEXT, meaning
from bhtpr.files.headers import ROWS_SEARCHED
from bhtpr.files.source import MAX_WHOLE_BYTES, Source, choose_sheet


class Workbook(Source):
    """The sheet that holds the wanted columns."""

    def __init__(self, path: Path, wanted: Collection[str], sheet: str | None) -> None:
        import fastexcel

        logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)  # it warns of every empty column
        try:
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    if sum(member.file_size for member in archive.infolist()) > MAX_WHOLE_BYTES:
                        raise InputError(f"{path} unpacks to more than the limit of 2 GiB. Save it as CSV.")
            self._book = fastexcel.read_excel(path.read_bytes())
            names = self._book.sheet_names
            tops = {name: self._top_rows(name) if sheet in (None, name) else [] for name in names}
        except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} is damaged, locked with a password, or not a workbook. Save it again as .xlsx."
            ) from error
        self._sheet, position = choose_sheet(path, tops, wanted, sheet)
        self.header = [cell.strip() for cell in tops[self._sheet][position]] if tops[self._sheet] else []
        self.first_row = position + 2

    def batches(self, positions: Sequence[int]) -> Iterator[Sequence[pl.Series]]:
        import fastexcel

        try:
            columns = self._columns(positions)
        except fastexcel.FastExcelError:  # a column mixes cells that have no type in common
            columns = self._columns(positions, dtypes="string")
        # Among numbers, fastexcel takes words such as "None" for empty cells, though one may be a level.
        gappy = [at for at, cells in columns.items() if cells.dtype != pl.String and cells.has_nulls()]
        for at, text in self._columns(gappy, dtypes="string").items() if gappy else ():
            if {*map(meaning, text.filter(columns[at].is_null()).unique())} - MISSING_TEXT:
                columns[at] = text
        # In a column that also holds text, fastexcel rounds numbers to nine decimals.
        mixed = [at for at, cells in columns.items() if cells.dtype == pl.String and _numbers(cells).count()]
        for at, exact in self._columns(mixed, dtypes="float").items() if mixed else ():
            is_rounded = (_numbers(columns[at]) != exact).fill_null(False)
            columns[at] = exact.cast(pl.String).zip_with(is_rounded, columns[at])
        yield list(columns.values())

    def _top_rows(self, sheet: str) -> list[list[str]]:
        top = self._book.load_sheet(
            sheet, header_row=None, skip_rows=0, n_rows=ROWS_SEARCHED, dtypes="string"
        )
        return [[cell or "" for cell in row] for row in top.to_polars().rows()]

    def _columns(self, positions: Sequence[int], dtypes: Any = None) -> dict[int, pl.Series]:
        sheet = self._book.load_sheet(
            self._sheet,
            header_row=None,
            skip_rows=self.first_row - 1,
            schema_sample_rows=None,
            use_columns=lambda column: column.index in positions,
            dtypes=dtypes,
        )
        return dict(zip(positions, sheet.to_polars(), strict=True))


def _numbers(text: pl.Series) -> pl.Series:
    return text.cast(pl.Float64, strict=False)
