"""What each column of an unfamiliar table holds, for drafting a study file."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from bhtpr.files.cells import MISSING_TEXT, has_doubtful_mark, meaning
from bhtpr.files.headers import matches
from bhtpr.files.rows import Rows, concatenate, factorize, relabelled
from bhtpr.files.tables import Table
from bhtpr.study.drafting.names import TIMES, words_of
from bhtpr.study.reading.dates import looks_like_date, number_dates
from bhtpr.study.reading.labels import NO_ANSWER
from bhtpr.study.reading.sentinels import sentinels_among
from bhtpr.study.reading.times import CLOCK

ROWS_SAMPLED = 100_000
MAX_LEVELS, MAX_EVENTS = 8, 100
_WORDS_FOR_MISSING = NO_ANSWER | {"?", "-", "--"}


@dataclass(frozen=True)
class Profile:
    name: str
    description: str  # where the file has one
    words: frozenset[str]  # of the name
    codes: np.ndarray  # equal for equal cells; -1 where missing
    distinct: int
    values: tuple[Any, ...] | None  # that the codes stand for, unless there are many
    numbers: np.ndarray | None  # NaN where missing; None for text
    is_date: bool
    is_clock: bool
    has_doubtful_marks: bool
    markers: tuple[Any, ...]  # values that look like codes for "missing"

    @property
    def levels(self) -> tuple[Any, ...] | None:
        return self.values if self.distinct <= MAX_LEVELS else None

    @property
    def is_whole(self) -> bool:
        return self.numbers is not None and not (self.numbers % 1 > 0).any()

    def is_sorted_within(self, *groups: Profile) -> bool:
        """Whether its numbers rise, and next to never fall, down the rows of each group."""
        if self.numbers is None:
            return False
        order = np.lexsort([each.codes for each in groups])
        steps = np.diff(self.numbers[order])[
            np.all([np.diff(each.codes[order]) == 0 for each in groups], axis=0)
        ]
        return bool(np.sum(steps < 0) < 0.02 * np.sum(steps > 0))


def count_distinct(*columns: Profile) -> int:
    """Combinations of their values."""
    return pl.DataFrame([each.codes for each in columns]).n_unique()


def profile_table(table: Table) -> list[Profile]:
    """The most varied columns first, so that the order of the table's own settles no tie."""
    names = [name for name in table.header if name and len(matches(table.header, name)) == 1]
    batches: list[Rows] = []
    for batch in table.batches(names, only_plain=True):
        batches.append(batch.below_labels())
        if sum(map(len, batches)) >= ROWS_SAMPLED:
            break
    rows = concatenate(batches)
    if not len(rows):
        table.refuse_as_empty()
    profiles = (_profile(rows, name, table.description(name)) for name in rows.frame.columns)
    return sorted(profiles, key=lambda each: (-each.distinct, each.name))


def _profile(rows: Rows, name: str, description: str) -> Profile:
    labels, column = rows.labels.get(name, {}), rows.frame[name]
    unanswered = dict.fromkeys(code for code, label in labels.items() if meaning(label) in NO_ANSWER)
    codes, cells = factorize(relabelled(column, unanswered) if unanswered else column)
    meanings = {code: meaning(cell, rows.notation) for code, cell in cells.items()}
    values = set(meanings.values()) - MISSING_TEXT
    markers = _markers(values)
    values -= set(markers)
    order = {
        value: index for index, value in enumerate(sorted(values, key=lambda v: (isinstance(v, str), v)))
    }
    index = np.full(max(cells) + 1, -1)
    index[list(meanings)] = [order.get(value, -1) for value in meanings.values()]
    codes = index[codes]
    numbers = np.array([value if isinstance(value, float) else np.nan for value in order] + [np.nan])[codes]
    is_numeric = np.count_nonzero(~np.isnan(numbers)) > 0.9 * np.count_nonzero(codes >= 0)
    examples = {value: cells[code] for code, value in meanings.items()}
    middle, words = str(examples[list(order)[len(order) // 2]]) if order else "", words_of(name)
    if is_numeric:  # a phone number may look like a Unix time
        is_timely = not words.isdisjoint(
            TIMES | {"ts", "at", "when", "epoch", "unix", "ms", "utc", "created"}
        )
        is_date = is_timely and number_dates(numbers[~np.isnan(numbers)]) is not None
    else:
        is_date = column.dtype in (pl.Date, pl.Datetime) or looks_like_date(middle)
    is_clock = CLOCK.fullmatch(middle.lower()) is not None
    return Profile(
        name=name,
        description=description,
        words=words,
        codes=codes,
        distinct=len(order),
        values=_listed({value: examples[value] for value in order}, labels)
        if len(order) <= MAX_EVENTS
        else None,
        numbers=numbers if is_numeric else None,
        is_date=is_date and not is_clock,
        is_clock=is_clock,
        has_doubtful_marks=sum(map(has_doubtful_mark, values)) > 0.2 * len(values),
        markers=tuple(_as_written(marker, marker) for marker in markers),
    )


def _listed(examples: Mapping[Hashable, Any], labels: Mapping[Any, str]) -> tuple[Any, ...]:
    """Labels say more than codes, if each value has one of its own."""
    by_value = {meaning(code): label for code, label in labels.items()}
    named = [by_value.get(value, "") for value in examples]
    if len({*map(meaning, named)} - {""}) == len(named):
        return tuple(named)
    return tuple(_as_written(value, cell) for value, cell in examples.items())


def _markers(values: set[Hashable]) -> list[Hashable]:
    """Words for "unknown" among numbers, and round codes that lie far outside the other values."""
    numbers = {value for value in values if isinstance(value, float)}
    return [*sentinels_among(numbers), *(sorted(_WORDS_FOR_MISSING & values) if numbers else [])]


def _as_written(value: Any, cell: Any) -> Any:
    if isinstance(cell, bool) or str(cell).strip().isalpha() or not isinstance(value, float):
        return cell if isinstance(cell, bool) else str(cell).strip()
    return int(value) if value.is_integer() else value
