"""Rows of a table, turned into arrays column by column. Every error names the file, row, column and value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import polars as pl

from bhtpr.errors import InputError
from bhtpr.files.cells import MISSING_TEXT, Notation, as_text, meaning, number, quoted

MAX_LABEL_ROWS = 3


@dataclass(frozen=True)
class Rows:
    frame: pl.DataFrame
    name: str
    positions: np.ndarray  # of each row among the table's data rows, blank ones included
    first_row: int  # the number that the user's spreadsheet shows for position 0
    notation: Notation
    headers: Mapping[str, str]  # each column's name as the table spells it
    labels: Mapping[str, Mapping[Any, str]]  # what the codes stand for, in the columns that say so

    def __len__(self) -> int:
        return len(self.positions)

    def __contains__(self, column: str) -> bool:
        return column in self.frame.columns

    def only(self, kept: np.ndarray) -> Rows:
        return replace(self, frame=self.frame.filter(kept), positions=self.positions[kept])

    def below_labels(self) -> Rows:
        """Without the rows of questions or units that survey tools put under the header."""
        top = [cells.cast(pl.String).to_list() for cells in self.frame.head(200)]
        count = 0
        while count < min(MAX_LABEL_ROWS, len(self)) and self.positions[count] < MAX_LABEL_ROWS:
            if not _is_label_row([cells[count:] for cells in top]):
                break
            count += 1
        return self.only(np.arange(len(self)) >= count) if count else self

    def row_number(self, index: int) -> int:
        return int(self.positions[index]) + self.first_row

    def fail(self, index: int, column: str, problem: str) -> NoReturn:
        place = f"{self.name}, row {self.row_number(index)}, column {quoted(self.headers[column])}"
        cell = self.frame[column][int(index)]
        if cell in self.labels.get(column, ()):
            problem = f"(labelled {quoted(self.labels[column][cell])}) {problem}"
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
            unusual = ~np.isfinite(values) & cells.is_not_null().to_numpy()
        if unusual.any():
            at = np.flatnonzero(unusual)
            values[at] = self._translate(
                cells.gather(at), at, column, lambda cell: number(cell, missing, self.notation), np.float64
            )
        return without_markers(values, missing)

    def probabilities(self, column: str, missing: frozenset) -> np.ndarray:
        values = self.numbers(column, missing)
        self.require(~((values < 0) | (values > 1)), column, "is not between 0 and 1. Correct it.")
        return values

    def _plain_numbers(self, text: pl.Series) -> pl.Series:
        """The fast path for numbers held as text: null wherever a cell needs a closer look."""
        if self.notation.decimal_mark != ".":
            text = text.str.replace(".", "?", literal=True)
        if self.notation.decimal_mark == ",":
            text = text.str.replace(",", ".", literal=True)
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.null_count() > text.null_count():
            numbers = text.str.strip_chars().cast(pl.Float64, strict=False)
        return numbers

    def _translate(
        self, cells: pl.Series, at: np.ndarray | None, column: str, rule: Callable[[Any], Any], dtype: type
    ) -> np.ndarray:
        codes, distinct = factorize(cells)
        results: np.ndarray = np.zeros(max(distinct, default=0) + 1, dtype)
        for code, cell in distinct.items():
            try:
                results[code] = rule(cell)
            except ValueError as error:
                first = int((codes == code).argmax())
                self.fail(first if at is None else at[first], column, str(error))
        return results[codes]


def without_markers(values: np.ndarray, missing: frozenset) -> np.ndarray:
    """Put NaN, in place, for the numbers that stand for a missing value."""
    for marker in missing:
        if isinstance(marker, float):
            values[values == marker] = np.nan
    return values


def factorize(cells: pl.Series) -> tuple[np.ndarray, dict[int, Any]]:
    """A small whole number for each cell, equal for equal cells, and their cells in order of appearance."""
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
    first = pl.Series(codes).arg_unique()
    return codes, dict(zip(codes[first].tolist(), cells.gather(first).to_list(), strict=True))


def relabelled(cells: pl.Series, labels: Mapping[Any, str | None]) -> pl.Series:
    """As text, with a label in place of each code that has one."""
    codes, distinct = factorize(cells)
    texts: list[str | None] = [None] * (max(distinct, default=0) + 1)
    for code, cell in distinct.items():
        texts[code] = None if cell is None else labels.get(cell, as_text(cell))
    return pl.Series(cells.name, texts, pl.String).gather(codes)


def _is_label_row(columns: Sequence[Sequence[str | None]]) -> bool:
    """Whether the first row holds only words that do not recur, some of them above numbers or dates."""

    def is_word(cell: str) -> bool:
        return sum(map(str.isalpha, cell)) > sum(map(str.isdigit, cell))

    above_numbers = False
    for first, *below in columns:
        if first is None or meaning(first) in MISSING_TEXT:
            continue
        values = [cell for cell in below[MAX_LABEL_ROWS:] or below[-1:] if meaning(cell) not in MISSING_TEXT]
        is_above = 2 * sum(not is_word(cell or "") for cell in values) > len(values)
        if (is_above and not is_word(first)) or first in below[MAX_LABEL_ROWS:]:
            return False
        above_numbers |= is_above
    return above_numbers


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
    return replace(first, frame=pl.DataFrame(columns), positions=positions)
