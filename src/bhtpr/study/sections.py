"""The sections of a study file that describe its tables."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from bhtpr.files.settings import Settings
from bhtpr.study.durations import microseconds
from bhtpr.study.variables import ColumnName, Labels, Markers, Number

LARGEST_OUTCOME = 1e100


def _gap(value: Any) -> Any:
    size = microseconds(value) / 1e6 or value
    if isinstance(size, bool) or not isinstance(size, int | float) or not 0 < size < 1e15:
        raise ValueError('should be a positive number or, for timestamps, a duration such as "18h" or "2d".')
    return value


def _is_amount(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= LARGEST_OUTCOME


def _cost(value: Any) -> Any:
    if not all(map(_is_amount, value if isinstance(value, list | tuple) else [value])):
        raise ValueError("should be a number, without quotes, or a list with one number for each action.")
    return value


def _range(value: Any) -> Any:
    is_pair = isinstance(value, list | tuple) and len(value) == 2 and all(map(_is_amount, value))
    if not (is_pair and value[0] < value[1]):
        raise ValueError("should be two finite numbers, the lowest outcome and a higher one, as in [0, 720].")
    return value


OneOrSeveral = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
TimeColumns = Annotated[tuple[ColumnName, ...], OneOrSeveral, Field(min_length=1, max_length=4)]
RewardRow = Annotated[
    tuple[Number, ...], BeforeValidator(lambda row: row if isinstance(row, list | tuple) else [row])
]


class ColumnNames(Settings):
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
    table: tuple[RewardRow, ...] | None = None
    missing: Markers = ()
    # Of a dose, or of each action, in the outcome's unit. Policies count it; no logged outcome does.
    cost: Annotated[float | tuple[float, ...], BeforeValidator(_cost)] = 0.0
    range: Annotated[tuple[float, float], BeforeValidator(_range)] | None = None

    @property
    def is_immediate(self) -> bool:
        """Whether each decision has an observed outcome of its own."""
        return bool(self.column) and self.at == "decision"

    @property
    def limits(self) -> tuple[float, float]:
        return self.range or (-LARGEST_OUTCOME, LARGEST_OUTCOME)

    def is_outside(self, outcomes: Any) -> Any:
        return (outcomes < self.limits[0]) | (outcomes > self.limits[1])

    def is_placeholder(self, outcomes: Any) -> Any:
        """A 0 that cannot be an outcome, and so stands in until its episode has one."""
        return (outcomes == 0) & (self.at == "episode_end" and self.is_outside(0))

    @property
    def out_of_range(self) -> str:
        """What is wrong with an outcome beyond the limits."""
        if self.range is None:
            return "is too large for an outcome. Correct it."
        return (
            f"is outside the study's range of {self.range[0]:g} to {self.range[1]:g}. Correct it, or in the "
            "study file widen `range` or add it to `missing`."
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.range and not self.column:
            raise ValueError("`range` needs the `column` that holds the outcome.")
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
        return microseconds(self.max_gap) or None


class TableFormat(Settings):
    decimal_mark: Literal[".", ","] | None = None
    sheet: str | None = None
    repeats: Literal["first", "last", "fullest"] | None = None
    early_zero: Literal["missing", "outcome"] | None = None
    probability_of: Literal["treatment", "action_taken"] | None = None


class Margins(Settings):
    """The largest differences between two studies that still count as the same."""

    effect: Annotated[Number, Field(gt=0)] = 0.05  # in standard deviations of the outcome
    outcome: Annotated[Number, Field(gt=0)] = 0.4  # of the baseline, in standard deviations
    probability: Annotated[Number, Field(gt=0, lt=1)] = 0.2  # of any one next state
    total_variation: Annotated[Number, Field(gt=0, le=1)] = 0.3  # over all next states together
