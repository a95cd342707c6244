"""The sections of a study file that describe its tables."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from bhtpr.files.settings import Settings
from bhtpr.study.states import ColumnName, Cuts, Label, Labels, Markers, Number

MICROSECONDS = {"s": 10**6, "m": 60 * 10**6, "h": 3600 * 10**6, "d": 86400 * 10**6, "w": 7 * 86400 * 10**6}
_DURATION = re.compile(
    r"([0-9]{1,6}(?:\.[0-9]+)?) ?(s|sec|second|m|min|minute|h|hour|d|day|w|week)s?", re.IGNORECASE
)


def _gap(value: Any) -> Any:
    found = _DURATION.fullmatch(value) if isinstance(value, str) else None
    size = float(found[1]) if found else value
    if isinstance(size, bool) or not isinstance(size, int | float) or not 0 < size < 1e15:
        raise ValueError('should be a positive number or, for timestamps, a duration such as "18h" or "2d".')
    return value


TimeColumns = Annotated[
    tuple[ColumnName, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(min_length=1, max_length=4),
]


class Columns(Settings):
    participant: ColumnName
    time: TimeColumns
    action: ColumnName | None = None
    probability: ColumnName | None = None
    available: ColumnName | None = None
    episode: ColumnName | None = None


class Reward(Settings):
    column: ColumnName | None = None
    at: Literal["decision", "episode_end"] = "decision"
    # For each state, one number, or a list with one number for each action.
    table: (
        tuple[
            Annotated[
                tuple[Number, ...],
                BeforeValidator(lambda row: row if isinstance(row, list | tuple) else [row]),
            ],
            ...,
        ]
        | None
    ) = None
    missing: Markers = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.column and self.table is not None:
            raise ValueError("give either `column` (an observed outcome) or `table` (known rewards).")
        if self.at == "episode_end" and not self.column:
            raise ValueError('at = "episode_end" needs the `column` that holds the outcome.')
        return self


class TimeRules(Settings):
    """When two rows are consecutive decision points."""

    max_gap: Annotated[Any, PlainValidator(lambda value: value if value is None else _gap(value))] = None
    per_day: Annotated[int, Field(ge=1, le=1440, strict=True)] | None = None
    format: str | None = None
    cycles: dict[str, Labels] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.max_gap is not None and self.per_day is not None:
            raise ValueError("give either `max_gap` or `per_day`.")
        return self

    @property
    def is_timestamp(self) -> bool:
        return isinstance(self.max_gap, str) or self.per_day is not None

    @property
    def max_microseconds(self) -> int | None:
        found = _DURATION.fullmatch(self.max_gap) if isinstance(self.max_gap, str) else None
        return round(float(found[1]) * MICROSECONDS[found[2][0].lower()]) if found else None


class TableFormat(Settings):
    decimal_mark: Literal[".", ","] | None = None
    sheet: str | None = None


class PreviousColumns(Settings):
    """Names that differ in the previous study's table. An empty name means that it has no such column."""

    participant: ColumnName | None = None
    time: TimeColumns | None = None
    action: str | None = None
    probability: str | None = None
    available: str | None = None
    episode: str | None = None
    reward: str | None = None


class PreviousVariable(Settings):
    column: ColumnName | None = None
    codes: dict[str, Label] | None = None  # the previous study's code = this study's value
    cuts: Cuts | None = None  # the same ranges, in the previous study's unit
    value: Label | None = None  # the one value that a study without this column had throughout

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = sum(choice is not None for choice in (self.codes, self.cuts, self.value))
        if given > 1 or (self.column and self.value is not None):
            raise ValueError("give `column` with either `codes` or `cuts`, or give `value` alone.")
        return self


class Previous(Settings):
    """How the previous study's table differs from this study's."""

    columns: PreviousColumns = PreviousColumns()
    actions: dict[str, Label] | None = None  # the previous study's code = this study's action
    state: dict[str, PreviousVariable] = Field(default_factory=dict)
    missing: Markers | None = None
    time: TimeRules | None = None
    table: TableFormat | None = None
