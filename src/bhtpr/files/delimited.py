"""CSV and other delimited text. Every cell is read as text."""

import csv
import mmap
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched, islice
from pathlib import Path
from typing import Any

import polars as pl

from bhtpr.errors import InputError
from bhtpr.files.cells import PLAIN, THOUSANDS_OR_DECIMALS, Notation
from bhtpr.files.headers import find_header, matches
from bhtpr.files.source import BATCH_ROWS, Source

SAMPLE_LINES = 500
MAX_LINE_CHARACTERS = 2**20
_HAS_MARK = re.compile(r"-?[0-9]+([.,])[0-9]+([eE][-+]?[0-9]+)?")


class DelimitedFile(Source):
    def __init__(self, path: Path, wanted: Collection[str], decimal_mark: str | None) -> None:
        self.path = path
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = list(islice(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), SAMPLE_LINES))
            self._has_usual_line_ends = file.newlines in (None, "\n", "\r\n")
        if "\0" in "".join(lines[:1]):
            raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8", .xlsx or Parquet.')
        if any(len(line) == MAX_LINE_CHARACTERS for line in lines):
            raise InputError(f"{path} has a line over the limit of 1 MiB. Is it a table?")
        found = {mark: find_header(_sample(lines, mark), wanted) for mark in ",\t;|"}
        if max(found.values())[0][1] <= 1:  # spaces separate cells only where nothing else does
            found[" "] = find_header(_sample(lines, " "), wanted)
        self.separator = max(found, key=lambda mark: found[mark][0])
        position, rows = found[self.separator][1], _sample(lines, self.separator)
        header, sample = rows[position] if rows else [], [row for row in rows[position + 1 :] if any(row)]
        self.header = [""] * _has_row_names(header, sample[:-1] or sample) + [cell.strip() for cell in header]
        self.first_row = position + 2
        above = _split(lines, self.separator)
        self._lines_above = above.line_num if rows and list(islice(above, position + 1)) else 0
        used = {at for name in wanted for at in matches(self.header, name)}
        self.notation = Notation(decimal_mark, stated=True) if decimal_mark else self._notation(sample, used)

    def batches(self, positions: Sequence[int]) -> Iterator[Sequence[pl.Series]]:
        # One column more than the header has catches a row that an unquoted separator has shifted.
        names, done = [*map(str, range(len(self.header) + 1))], 0
        scan = pl.scan_csv(
            self.path.resolve(),
            glob=False,
            has_header=False,
            skip_lines=self._lines_above,
            separator=self.separator,
            schema=dict.fromkeys(names, pl.String),
            missing_columns="insert",
            encoding="utf8-lossy",
        ).select(names[at] for at in (*positions, -1))
        if self._has_usual_line_ends and not self._is_padded():
            with suppress(pl.exceptions.PolarsError):
                for frame in scan.collect_batches(chunk_size=BATCH_ROWS):
                    *columns, spare = frame
                    if (spare != "").any():
                        break
                    done += len(frame)
                    yield columns
                else:
                    return
        # Polars takes only strict CSV, and names no row. The standard library does the rest.
        rows = islice(self._loose_rows(positions), done, None)
        for batch in batched(rows, BATCH_ROWS, strict=False):
            yield [pl.Series(cells, dtype=pl.String) for cells in zip(*batch, strict=True)]

    def _is_padded(self) -> bool:
        """With spaces that Polars would take for part of a quoted cell, or for an empty one."""
        padding = "  " if self.separator == " " else f'{self.separator} "'
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            return text.find(padding[-1].encode()) >= 0 and text.find(padding.encode()) >= 0

    def _loose_rows(self, positions: Sequence[int]) -> Iterator[list[str | None]]:
        row = self.first_row
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            try:
                for cells in _split(islice(file, self._lines_above, None), self.separator, strict=True):
                    if any(cell.strip() for cell in cells[len(self.header) :]):
                        raise InputError(
                            f"{self.path}, row {row}: {len(cells)} cells under a header of "
                            f"{len(self.header)}. Put quotes around any value that holds {self.separator!r}."
                        )
                    yield [cells[at] or None if at < len(cells) else None for at in positions]
                    row += 1
            except csv.Error as error:
                raise InputError(
                    f"{self.path}, row {row}: a quote is not closed, or text follows it ({error}). "
                    "Correct the row, or export the table again."
                ) from error

    def _notation(self, sample: Sequence[Sequence[str]], used: Collection[int]) -> Notation:
        """The decimal mark that the first rows prove. Other columns count only if the used ones agree."""
        if self.separator == ",":
            return PLAIN
        marks, proven = _marks(cell for row in sample for at, cell in enumerate(row) if at in used)
        all_marks, all_proven = _marks(cell for row in sample for cell in row)
        proven = proven or all_proven & (marks or all_marks)
        if proven == {","}:
            note = "Commas in numbers were read as decimal marks, as some of them can be nothing else."
            self.notes = (note,) * ("," in marks)
            return Notation(",")
        # Semicolons come from the countries that write a thousand as 1.000.
        return Notation(None) if self.separator == ";" and all_marks and not proven else PLAIN


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _sample(lines: Sequence[str], separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # reading the data reports the row
        rows.extend(_split(lines, separator))
    return rows


def _has_row_names(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """R's write.table starts each row with a name of its own, and leaves that out of the header."""
    is_longer = all(len(row) == len(header) + 1 for row in rows) and any(row[-1].strip() for row in rows)
    return is_longer and len({row[0] for row in rows}) == len(rows) > 1


def _marks(cells: Iterable[str]) -> tuple[set[str], set[str]]:
    """The marks in these cells' numbers, and those that must be decimal marks. 1,234 proves nothing."""
    marked = [found for cell in cells if (found := _HAS_MARK.fullmatch(cell.strip()))]
    proven = {found[1] for found in marked if not THOUSANDS_OR_DECIMALS.fullmatch(found[0])}
    return {found[1] for found in marked}, proven
