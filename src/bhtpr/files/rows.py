"""Rows of a table, turned into arrays column by column. Every error names the file, row, column and value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import polars as pl

from bhtpr.errors import InputError
from bhtpr.files.cells import MISSING_TEXT, Notation, number, quoted

PIECE = 2**18  # rows to work on at a time, so that no temporary is as long as the table


@dataclass(frozen=True)
class Rows:
    frame: pl.DataFrame
    name: str
    positions: np.ndarray  # of each row among the table's data rows, blank ones included
    first_row: int  # the number that the user's spreadsheet shows for position 0
    notation: Notation
    headers: Mapping[str, str]  # each column's name as the table spells it

    def __len__(self) -> int:
        return len(self.positions)

    def __contains__(self, column: str) -> bool:
        return column in self.frame.columns

    def only(self, kept: np.ndarray) -> "Rows":
        return replace(self, frame=self.frame.filter(kept), positions=self.positions[kept])

    def row_number(self, index: int) -> int:
        return int(self.positions[index]) + self.first_row

    def fail(self, index: int, column: str, problem: str) -> NoReturn:
        place = f"{self.name}, row {self.row_number(index)}, column {quoted(self.headers[column])}"
        cell = self.frame[column][int(index)]
        if self.positions[index] == 0 and isinstance(cell, str) and not any(map(str.isdigit, cell)):
            problem += " If this row holds units or labels, delete it."
        raise InputError(f"{place}: {quoted(cell)} {problem}")

    def require(self, acceptable: np.ndarray, column: str, problem: str) -> None:
        if not acceptable.all():
            self.fail(int(acceptable.argmin()), column, problem)

    def translate(self, column: str, rule: Callable[[Any], Any], dtype: type) -> np.ndarray:
        """Apply a rule once to each distinct cell. The rule's ValueError says what is wrong with a cell."""
        return self._translate(self.frame[column], None, column, rule, dtype)

    def numbers(self, column: str, missing: frozenset = MISSING_TEXT) -> np.ndarray:
        """The column as finite float64 values, with NaN where a value is missing."""
        cells = self.frame[column]
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            values = cells.cast(pl.Float64).to_numpy(writable=True)
            unusual = np.isinf(values)
        else:
            cells = cells.cast(pl.String)
            values = self._plain_numbers(cells).to_numpy(writable=True)
            unusual = ~np.isfinite(values)
        if unusual.any():
            at = np.flatnonzero(unusual)
            values[at] = self._translate(
                cells.gather(at), at, column, lambda cell: number(cell, missing, self.notation), np.float64
            )
        for marker in missing:
            if isinstance(marker, float):
                values[values == marker] = np.nan
        return values

    def _plain_numbers(self, text: pl.Series) -> pl.Series:
        """The fast path for numbers held as text: null wherever a cell needs a closer look."""
        text = text.str.strip_chars()
        if self.notation.decimal_mark != ".":
            text = text.str.replace(".", "?", literal=True)
        if self.notation.decimal_mark == ",":
            text = text.str.replace(",", ".", literal=True)
        return text.cast(pl.Float64, strict=False)

    def _translate(
        self, cells: pl.Series, at: np.ndarray | None, column: str, rule: Callable[[Any], Any], dtype: type
    ) -> np.ndarray:
        codes, distinct = factorize(cells)
        results: np.ndarray = np.zeros(max(distinct, default=0) + 1, dtype)
        problems = {}
        for code, cell in distinct.items():
            try:
                results[code] = rule(cell)
            except ValueError as error:
                problems[code] = str(error)
                if len(problems) > 1000:
                    break
        if problems:
            first = int(np.isin(codes, list(problems)).argmax())
            self.fail(first if at is None else at[first], column, problems[int(codes[first])])
        if all(results[code] == code for code in distinct):
            return codes.astype(dtype)
        return results[codes]


def factorize(cells: pl.Series) -> tuple[np.ndarray, dict[int, Any]]:
    """A small whole number for each cell, equal for equal cells, and the cell that each stands for."""
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    if cells.null_count() == len(cells):
        return np.zeros(len(cells), np.int8), {0: None} if len(cells) else {}
    if cells.dtype == pl.String:
        cells = cells.cast(pl.Categorical(pl.Categories.random()))
    keys = cells.to_physical()
    if keys.dtype == pl.Boolean:
        keys = keys.cast(pl.UInt8)
    low: Any = keys.min()
    high: Any = keys.max()
    in_small_range = keys.dtype.is_numeric() and high - low < 4 * len(cells) + 2**16 and abs(low) < 2**30
    if not in_small_range or (keys.dtype.is_float() and not (keys == keys.floor()).all()):
        keys, low, high = keys.rank("dense"), 1, len(cells)
    low, high = int(low), int(high)
    codes = keys.cast(pl.Int32).fill_null(high + 1).to_numpy()
    if low:
        codes = codes - low
    example = _examples(codes, high - low + 2)
    present = np.flatnonzero(example >= 0)
    return codes, dict(zip(present.tolist(), cells.gather(example[present]).to_list(), strict=True))


def _examples(codes: np.ndarray, n_codes: int) -> np.ndarray:
    """A position at which each code occurs, or -1."""
    if n_codes <= 8:
        found = np.array([(codes == code).argmax() for code in range(n_codes)])
        return np.where(codes[found] == np.arange(n_codes), found, -1)
    example = np.full(n_codes, -1, np.int32)
    for start in range(0, len(codes), PIECE):
        piece = codes[start : start + PIECE]
        changes = np.flatnonzero(np.append(True, piece[1:] != piece[:-1]))
        example[piece[changes]] = start + changes
    return example


def concatenate(batches: Sequence[Rows]) -> Rows:
    """Join batches of one table. A column that was text in any of them becomes text in all."""
    first, columns = batches[0], []
    for name in first.frame.columns:
        parts = [batch.frame[name] for batch in batches]
        if len({part.dtype for part in parts}) > 1:
            common = pl.Float64 if all(part.dtype.is_numeric() for part in parts) else pl.String
            parts = [part.cast(common) for part in parts]
        columns.append(pl.concat(parts, rechunk=False))
    positions = np.concatenate([batch.positions for batch in batches])
    return Rows(pl.DataFrame(columns), first.name, positions, first.first_row, first.notation, first.headers)
