"""What each column of an unfamiliar table holds, for drafting a study file."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from bhtpr.errors import InputError
from bhtpr.files.cells import MISSING_TEXT, has_doubtful_mark, meaning
from bhtpr.files.headers import matches
from bhtpr.files.rows import Rows, concatenate, factorize
from bhtpr.files.tables import Table
from bhtpr.study.reading.dates import looks_like_date
from bhtpr.study.variables import SENTINELS

ROWS_SAMPLED = 100_000
MAX_LEVELS = 8
_WORDS_FOR_MISSING = {"unknown", "missing", "refused", "?", "-", "--"}


@dataclass(frozen=True)
class Profile:
    name: str
    words: frozenset[str]  # of the name
    codes: np.ndarray  # equal for equal cells; -1 where missing
    distinct: int
    levels: tuple[Any, ...] | None  # if there are few
    numbers: np.ndarray | None  # NaN where missing; None for text
    is_date: bool
    has_doubtful_marks: bool
    markers: tuple[Any, ...]  # values that look like codes for "missing"

    @property
    def is_whole(self) -> bool:
        return self.numbers is not None and not (self.numbers % 1 > 0).any()


def profile_table(table: Table) -> list[Profile]:
    """The most varied columns first, so that the order of the table's own settles no tie."""
    names = [name for name in table.header if name and len(matches(table.header, name)) == 1]
    batches: list[Rows] = []
    for batch in table.batches(names):
        batches.append(batch)
        if sum(map(len, batches)) >= ROWS_SAMPLED:
            break
    rows = concatenate(batches)
    if not len(rows):
        raise InputError(f"{table.name} has column names but no rows. Export it again with its data.")
    return sorted((_profile(rows, name) for name in names), key=lambda each: (-each.distinct, each.name))


def _profile(rows: Rows, name: str) -> Profile:
    codes, cells = factorize(rows.frame[name])
    meanings = {code: meaning(cell, rows.notation) for code, cell in cells.items()}
    values = set(meanings.values()) - MISSING_TEXT
    markers = _markers(values)
    values -= set(markers)
    order = {
        value: index for index, value in enumerate(sorted(values, key=lambda v: (isinstance(v, str), v)))
    }
    index = np.full(max(cells) + 1, -1)
    index[list(meanings)] = [order.get(value, -1) for value in meanings.values()]
    as_numbers = np.array([value if isinstance(value, float) else np.nan for value in order] + [np.nan])
    codes = index[codes]
    is_numeric = np.count_nonzero(~np.isnan(as_numbers[codes])) > 0.9 * np.count_nonzero(codes >= 0)
    examples = {value: cells[code] for code, value in meanings.items()}
    is_date = not is_numeric and any(looks_like_date(str(examples[value])) for value in list(order)[:1])
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return Profile(
        name=name,
        words=frozenset(word.lower() for word in words),
        codes=codes,
        distinct=len(order),
        levels=tuple(_as_written(value, examples[value]) for value in order)
        if len(order) <= MAX_LEVELS
        else None,
        numbers=as_numbers[codes] if is_numeric else None,
        is_date=is_date or rows.frame[name].dtype in (pl.Date, pl.Datetime),
        has_doubtful_marks=sum(map(has_doubtful_mark, values)) > 0.2 * len(values),
        markers=tuple(_as_written(marker, marker) for marker in markers),
    )


def _markers(values: set[Hashable]) -> list[Hashable]:
    """Words for "unknown" among numbers, and round codes that lie far outside the other values."""
    numbers = {value for value in values if isinstance(value, float)}
    usual = max((abs(value) for value in numbers.difference(SENTINELS)), default=np.inf)
    lowest = min(numbers.difference(SENTINELS), default=-np.inf)
    codes = [code for code in SENTINELS if code in numbers and (abs(code) > 5 * usual or code < 0 <= lowest)]
    return [*codes, *(sorted(_WORDS_FOR_MISSING & values) if numbers else [])]


def _as_written(value: Any, cell: Any) -> Any:
    if isinstance(cell, bool) or str(cell).strip().isalpha() or not isinstance(value, float):
        return cell if isinstance(cell, bool) else str(cell).strip()
    return int(value) if value.is_integer() else value
