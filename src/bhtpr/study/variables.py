"""State variables: how a raw value becomes a feature. Tables and live requests share these rules.

A feature is a float: the position of a level, or the number itself. It is NaN where the value is missing.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, Field, PlainValidator, model_validator

from bhtpr.errors import InputError
from bhtpr.files.cells import MISSING_TEXT, PLAIN, Notation, meaning, number, quoted
from bhtpr.files.settings import Settings

MISSING = -1
MAX_LEVELS = 100_000
EDIT_THE_STUDY = "Correct it, or in the study file"
_FLAGS: dict[Hashable, int] = dict.fromkeys([1.0, "t", "y", "available"], 1)
_FLAGS |= dict.fromkeys([0.0, "f", "n", "unavailable"], 0)


def _marker(value: Any) -> Any:
    if not isinstance(value, str | int | float) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError('should be a finite number, true or false, or text in "quotes".')
    return value


def _label(value: Any) -> Any:
    if meaning(_marker(value)) == "":
        raise ValueError(
            "cannot be empty, as an empty cell is a missing value. Fill those cells with a word."
        )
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

    def __init__(
        self, indexes: Mapping[Any, int], missing: frozenset, kind: str, other: int | None = None
    ) -> None:
        self.listed, self._other = tuple(indexes), other
        self._indexes = dict.fromkeys(missing, MISSING) | {meaning(code): at for code, at in indexes.items()}
        shown = ", ".join([*map(quoted, list(indexes)[:12]), *(["..."] if len(indexes) > 12 else [])])
        self._problem = (
            f"is not one of the {kind} ({shown}). {EDIT_THE_STUDY} add it to the {kind} or to `missing`."
        )
        if kind == "levels":
            self._problem += ' Or gather every unlisted value in one level, with other = "other".'

    def index_of(self, cell: Any, notation: Notation = PLAIN) -> int:
        index = self._indexes.get(meaning(cell, notation), self._other)
        if index is None:
            raise ValueError(self._problem)
        return index


class FeatureSource(NamedTuple):
    """Where a feature comes from: a column of codes, a column of numbers, or with no column a constant."""

    column: str
    missing: frozenset = MISSING_TEXT
    codes: Codes | None = None
    # The feature for each code, or for each range between `cuts`, and then NaN.
    values: np.ndarray | None = None
    cuts: tuple[float, ...] | None = None
    scale: float = 1.0
    constant: float = math.nan

    def of_cell(self, cell: Any, notation: Notation = PLAIN) -> float:
        """The feature for one raw value. A ValueError says what is wrong with it."""
        if self.codes is None or self.values is None:
            return float(self.of_numbers(np.float64(number(cell, self.missing, notation))))
        return float(self.values[self.codes.index_of(cell, notation)])

    def of_numbers(self, numbers: Any) -> Any:
        if self.cuts is None or self.values is None:
            return numbers if self.scale == 1 else numbers * self.scale
        return self.values[np.where(np.isnan(numbers), MISSING, range_of(numbers, self.cuts))]


def availability_of(cell: Any, missing: frozenset = MISSING_TEXT, notation: Notation = PLAIN) -> int:
    """1, 0 or MISSING."""
    value = meaning(cell, notation)
    if value not in _FLAGS and value not in missing:
        raise ValueError(
            "does not say whether the participant was available. Write 1 or 0, or leave it empty."
        )
    return _FLAGS.get(value, MISSING)


def range_of(numbers: np.ndarray, cuts: Any) -> np.ndarray:
    """Range k holds the numbers from cut k - 1 up to, but not including, cut k."""
    if np.size(numbers) < 1000 or len(cuts) > 16:
        return np.asarray(cuts).searchsorted(numbers, "right")
    # Several times as fast as a search, and NaN likewise comes last.
    ranges = np.full(len(numbers), len(cuts), np.int8)
    for cut in cuts:
        ranges -= numbers < cut
    return ranges


class StateVariable(Settings):
    """A category (`levels` or `cuts`), a number, or a number that the engine derives (`recent`)."""

    column: ColumnName | None = None
    levels: Labels | None = None
    other: Label | None = None
    cuts: Cuts | None = None
    recent: Literal["treatment", "outcome"] | None = None
    half_life: Annotated[Number, Field(ge=0.1, le=1000)] | None = None
    name: str | None = None
    labels: tuple[str, ...] | None = None
    missing: Markers = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.levels and self.cuts:
            raise ValueError("give either `levels` (the column's values) or `cuts` (where to split numbers).")
        if self.recent and not (self.name and self.half_life and not self.column and self.is_number):
            raise ValueError(
                "`recent` needs a `name` and a `half_life`, and no `column`, `levels` or `cuts`."
            )
        if not self.recent and (self.half_life or not self.column):
            raise ValueError("give the `column` that holds it, or `recent` with a `name` and a `half_life`.")
        if self.other is not None and not self.levels:
            raise ValueError("`other` needs the `levels` that it adds to.")
        if self.labels is not None and self.is_number:
            raise ValueError("`labels` needs the `levels` or `cuts` that it names.")
        if self.labels is not None and not len(self.labels) == len(set(self.labels)) == self.size:
            raise ValueError(f"`labels` needs {self.size} different names, one for each level or range.")
        return self

    @property
    def key(self) -> str:
        """Its column's name in a context and in an export."""
        return self.column or self.name or ""

    @property
    def title(self) -> str:
        return self.name or self.key

    @property
    def is_number(self) -> bool:
        return self.levels is None and self.cuts is None

    @cached_property
    def all_levels(self) -> tuple[Any, ...]:
        levels = self.levels or ()
        listed = self.other is None or meaning(self.other) in map(meaning, levels)
        return levels if listed else (*levels, self.other)

    @property
    def size(self) -> int:
        """How many states it tells apart: 1 for a number."""
        return len(self.all_levels) or len(self.cuts or ()) + 1

    @property
    def edges(self) -> np.ndarray:
        """Where a category's feature passes from one level to the next."""
        return np.array(self.cuts or range(1, self.size), np.float64)

    @property
    def level_values(self) -> np.ndarray:
        """A feature that falls in each level: its lowest, or for the first level one that is below it."""
        edges = self.edges
        return np.append(edges[0] - max(1, abs(edges[0])) if self.cuts else 0.0, edges)

    @cached_property
    def level_names(self) -> tuple[str, ...]:
        name = self.title
        if self.labels:
            return tuple(f"{name}: {label}" for label in self.labels)
        if not self.cuts:
            return tuple(f"{name} = {level}" for level in self.all_levels)
        cuts = [f"{cut:.12g}" for cut in self.cuts]
        between = (f"{low} ≤ {name} < {high}" for low, high in pairwise(cuts))
        return (f"{name} < {cuts[0]}", *between, f"{name} ≥ {cuts[-1]}")

    def source(self, missing: Iterable[Any] = ()) -> FeatureSource:
        markers = missing_markers(missing, self.missing)
        if not self.levels:
            return FeatureSource(self.column or "", markers)
        indexes = {level: index for index, level in enumerate(self.all_levels)}
        other = None if self.other is None else [*map(meaning, indexes)].index(meaning(self.other))
        codes = Codes(indexes, markers, "levels", other)
        return FeatureSource(self.key, markers, codes, np.append(self.level_values, np.nan))
