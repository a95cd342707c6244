"""State variables: how one column's raw value becomes a level. Tables and live requests share these rules."""

import math
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from bhtpr.errors import InputError
from bhtpr.files.cells import MISSING_TEXT, PLAIN, Notation, meaning, number, quoted
from bhtpr.files.settings import Settings

MISSING = -1
# Numbers that studies often write for a missing value.
SENTINELS = (-99.0, -999.0, -1024.0, -9999.0, -99999.0, 999.0, 9999.0, 99999.0)
MAX_LEVELS = 100_000


def _marker(value: Any) -> Any:
    if not isinstance(value, str | int | float) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError('should be a finite number, true or false, or text in "quotes".')
    return value


def _label(value: Any) -> Any:
    if meaning(_marker(value)) == "":
        raise ValueError("cannot be empty, as an empty cell is a missing value.")
    return value


def distinct(labels: tuple) -> tuple:
    seen: dict[Hashable, Any] = {}
    for label in labels:
        if meaning(label) in seen:
            raise ValueError(f"{quoted(seen[meaning(label)])} and {quoted(label)} mean the same. Keep one.")
        seen[meaning(label)] = label
    return labels


def _increasing(cuts: tuple[float, ...]) -> tuple[float, ...]:
    if any(low >= high for low, high in pairwise(cuts)):
        raise ValueError("each cut must be greater than the one before it.")
    return cuts


Label = Annotated[Any, PlainValidator(_label)]
Labels = Annotated[tuple[Label, ...], Field(min_length=1, max_length=MAX_LEVELS), AfterValidator(distinct)]
Markers = tuple[Annotated[Any, PlainValidator(_marker)], ...]
Number = Annotated[float, Field(strict=True)]
Cuts = Annotated[tuple[Number, ...], Field(min_length=1, max_length=MAX_LEVELS), AfterValidator(_increasing)]
ColumnName = Annotated[str, Field(min_length=1)]


class ContextError(InputError):
    """A live value that the study cannot read. `problem` does not repeat the value."""

    def __init__(self, column: str, value: Any, problem: str) -> None:
        super().__init__(f"{quoted(column)}: {quoted(value)} {problem}")
        self.column, self.problem = column, problem


def missing_markers(*markers: Iterable[Any]) -> frozenset:
    return MISSING_TEXT | {meaning(marker) for group in markers for marker in group}


class Codes:
    """Looks up the index that a cell stands for. A listed code wins over a missing-value marker."""

    def __init__(self, indexes: Mapping[Any, int], missing: frozenset, kind: str) -> None:
        self._indexes = dict.fromkeys(missing, MISSING) | {meaning(code): at for code, at in indexes.items()}
        shown = ", ".join([*map(quoted, list(indexes)[:12]), *(["..."] if len(indexes) > 12 else [])])
        self._problem = (
            f"is not one of the {kind} ({shown}). Correct it, or in the study file add it to the {kind} "
            "or to `missing`."
        )
        self.has_text = any(isinstance(meaning(code), str) for code in indexes)

    def index_of(self, cell: Any, notation: Notation = PLAIN) -> int:
        index = self._indexes.get(meaning(cell, notation))
        if index is None:
            raise ValueError(self._problem)
        return index


class Bins:
    """Bin k holds the numbers from cut k - 1 up to, but not including, cut k."""

    def __init__(self, cuts: tuple[float, ...], missing: frozenset) -> None:
        self.cuts, self.missing = cuts, missing

    def index_of(self, cell: Any) -> int:
        value = number(cell, self.missing)
        return MISSING if math.isnan(value) else bisect_right(self.cuts, value)


class StateVariable(Settings):
    column: ColumnName
    levels: Labels | None = None
    cuts: Cuts | None = None
    name: str | None = None
    labels: tuple[str, ...] | None = None
    missing: Markers = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.levels is None) == (self.cuts is None):
            raise ValueError("give either `levels` (the column's values) or `cuts` (where to split numbers).")
        if self.labels is not None and not len(self.labels) == len(set(self.labels)) == self.size:
            raise ValueError(f"`labels` needs {self.size} different names, one for each level or range.")
        return self

    @property
    def size(self) -> int:
        return len(self.levels) if self.levels else len(self.cuts or ()) + 1

    @cached_property
    def level_names(self) -> tuple[str, ...]:
        name = self.name or self.column
        if self.labels:
            return tuple(f"{name}: {label}" for label in self.labels)
        if not self.cuts:
            return tuple(f"{name} = {level}" for level in self.levels or ())
        cuts = [f"{cut:.12g}" for cut in self.cuts]
        between = (f"{low} ≤ {name} < {high}" for low, high in pairwise(cuts))
        return (f"{name} < {cuts[0]}", *between, f"{name} ≥ {cuts[-1]}")

    def rule(self, missing: Iterable[Any] = ()) -> Codes | Bins:
        markers = missing_markers(missing, self.missing)
        if self.cuts:
            return Bins(self.cuts, markers)
        return Codes({level: index for index, level in enumerate(self.levels or ())}, markers, "levels")
