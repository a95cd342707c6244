"""CSV and TSV files, read a block at a time so that memory follows the columns used."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import polars as pl

from bhtpr.errors import InputError
from bhtpr.files.cells import MISSING_TEXT, PLAIN, Notation
from bhtpr.files.headers import find_header

SEPARATORS = ",\t;|"
SAMPLE_ROWS = 500
FEW_VALUES = 20
BLOCK_CHARACTERS = 4 * 2**20
MAX_LINE_CHARACTERS = 2**20
MAX_CELL_LINES = 1000

_SHAPES = (
    (re.compile(r"-?[0-9]{1,18}"), pl.Int64),
    (re.compile(r"-?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?"), pl.Float64),
)
_COULD_BE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")
_HAS_MARK = re.compile(r"-?[0-9]+([.,])[0-9]+([eE][-+]?[0-9]+)?")


class DelimitedFile:
    def __init__(self, path: Path, wanted: Collection[str], decimal_mark: str | None) -> None:
        self.path = path
        with self._open() as file:
            lines = list(islice(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), SAMPLE_ROWS))
        if any("\0" in line for line in lines):
            raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8", .xlsx or Parquet.')
        if any(len(line) == MAX_LINE_CHARACTERS for line in lines):
            raise InputError(f"{path} has a line over the limit of 1 MiB. Is it a table?")
        splits = {separator: _split_sample(lines, separator) for separator in SEPARATORS}
        found = {separator: find_header(rows, wanted) for separator, rows in splits.items()}
        self.separator = max(found, key=lambda separator: found[separator][0])
        rows, position = splits[self.separator], found[self.separator][1]
        self.header = [cell.strip() for cell in rows[position]] if rows else []
        self.first_row = position + 2
        self._sample = rows[position + 1 :]
        self.notation = Notation(decimal_mark, stated=True) if decimal_mark else self._notation()

    def frames(self, positions: Sequence[int], labels: Collection[int]) -> Iterator[pl.DataFrame]:
        """The columns at `positions`, named by position. Those in `labels` are never read as numbers."""
        # One column more than the header has catches a row that an unquoted separator has shifted.
        text: dict[str, Any] = dict.fromkeys(map(str, range(len(self.header) + 1)), pl.String)
        typed = dict(text)
        markers: dict[str, str] = {}
        for position in positions:
            name, cells = str(position), {row[position] for row in self._sample if position < len(row)} - {""}
            dtype, marker = (None, None) if position in labels else self._number_type(cells)
            if dtype:
                typed[name] = dtype
                markers |= {name: marker} if marker else {}
            elif len(cells) <= FEW_VALUES:
                typed[name] = text[name] = pl.Categorical(pl.Categories.random())
        widened = {name: pl.Float64 if dtype == pl.Int64 else dtype for name, dtype in typed.items()}
        attempts = [(typed, markers), (widened, markers), (text, {})]
        with self._open() as file, ThreadPoolExecutor(1) as pool:
            list(islice(self._split(file), self.first_row - 1))

            def parse_next(row: int) -> pl.DataFrame | None:
                block = _next_block(file)
                return self._parse(block, row, positions, attempts) if block else None

            row = self.first_row
            coming = pool.submit(parse_next, row)
            while (frame := coming.result()) is not None:
                row += len(frame)
                coming = pool.submit(parse_next, row)
                yield frame

    def _open(self) -> TextIO:
        return self.path.open(encoding="utf-8-sig", errors="replace")

    def _split(self, lines: TextIO, strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=strict)

    def _notation(self) -> Notation:
        """The decimal mark that the first rows prove. Numbers such as 1,234 prove neither."""
        if self.separator == ",":
            return PLAIN
        marked = [
            found for row in self._sample for cell in row if (found := _HAS_MARK.fullmatch(cell.strip()))
        ]
        proven = {found[1] for found in marked if not _COULD_BE_THOUSANDS.fullmatch(found[0])}
        if proven == {","}:
            return Notation(",")
        # Semicolons come from the countries that write a thousand as 1.000.
        return Notation(None) if self.separator == ";" and marked and not proven else PLAIN

    def _number_type(self, cells: set[str]) -> tuple[Any, str | None]:
        """The fastest numeric type, if any, that these cells fit, and their word for a missing value."""
        markers = {cell for cell in cells if cell.casefold() in MISSING_TEXT}
        for shape, dtype in _SHAPES:
            if (
                len(markers) < 2
                and self.notation.decimal_mark == "."
                and all(map(shape.fullmatch, cells - markers))
            ):
                return dtype, min(markers, default=None)
        return None, None

    def _parse(
        self, block: str, row: int, positions: Sequence[int], attempts: Sequence[tuple[dict, dict]]
    ) -> pl.DataFrame:
        names, spare, data = [str(position) for position in positions], str(len(self.header)), block.encode()
        # Polars takes a quote after a space as part of the cell.
        padded = b'"' in data and f'{self.separator} "'.encode() in data
        for schema, markers in () if padded else attempts:
            try:
                frame = pl.scan_csv(
                    data,
                    has_header=False,
                    separator=self.separator,
                    schema=schema,
                    null_values=markers or None,
                    missing_columns="insert",
                ).select(*names, spare).collect()  # fmt: skip
            except pl.exceptions.PolarsError:
                continue
            if frame[spare].null_count() == len(frame):
                return frame.drop(spare)
            break
        text = attempts[-1][0]
        cells = self._parse_slowly(block, row, positions)
        return pl.DataFrame(cells, schema=dict.fromkeys(names, pl.String), orient="row").cast(
            {name: text[name] for name in names}
        )

    def _parse_slowly(self, block: str, row: int, positions: Sequence[int]) -> list[list[str | None]]:
        """Read loose quoting, or find the row that is really broken."""
        rows: list[list[str | None]] = []
        try:
            for cells in self._split(io.StringIO(block), strict=True):
                if any(cell.strip() for cell in cells[len(self.header) :]):
                    raise InputError(
                        f"{self.path}, row {row + len(rows)}: {len(cells)} cells under a header of "
                        f"{len(self.header)}. Put quotes around any value that holds {self.separator!r}."
                    )
                rows.append([cells[at] or None if at < len(cells) else None for at in positions])
        except csv.Error as error:
            raise InputError(
                f"{self.path}, row {row + len(rows)}: a quote is not closed, or text follows it ({error}). "
                "Correct the row, or export the table again."
            ) from error
        return rows


def _split_sample(lines: Sequence[str], separator: str) -> list[list[str]]:
    rows = []
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            rows.append(row)
    except csv.Error:
        pass  # Reading the data reports the row.
    return rows


def _next_block(file: TextIO) -> str:
    """Whole lines, not ending inside a quoted cell."""
    parts = [file.read(BLOCK_CHARACTERS), file.readline()]
    quotes = sum(part.count('"') for part in parts if '"' in part)
    while quotes % 2 and parts[-1] and len(parts) < MAX_CELL_LINES:
        parts.append(file.readline())
        quotes += parts[-1].count('"')
    return "".join(parts)
