"""The `[previous]` section of a study file: how an earlier table differs, and published estimates."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from bhtpr.files.cells import meaning, quoted
from bhtpr.files.settings import Settings
from bhtpr.study.sections import TableFormat, TimeColumns, TimeRules
from bhtpr.study.variables import (
    MISSING,
    Codes,
    ColumnName,
    Cuts,
    FeatureSource,
    Label,
    Markers,
    Number,
    StateVariable,
    missing_markers,
)

MAX_PREVIOUS_STUDIES = 5


def _positive(value: float) -> float:
    if not 1e-100 <= value <= 1e100:
        raise ValueError("should be a positive number, between 1e-100 and 1e100.")
    return value


def _sections(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("start each estimate with [[previous.published]], in double brackets.")
    if isinstance(value, list | tuple) and len(value) > MAX_PREVIOUS_STUDIES:
        raise ValueError(
            f"the limit is {MAX_PREVIOUS_STUDIES} previous studies. Leave out the least relevant."
        )
    return value


Positive = Annotated[Number, AfterValidator(_positive)]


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
    scale: Positive | None = None  # what turns the previous study's unit into this study's
    value: Label | None = None  # the one value that a study without this column had throughout

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = sum(choice is not None for choice in (self.codes, self.cuts, self.scale, self.value))
        if given > 1 or (self.column and self.value is not None):
            raise ValueError("give `column` with one of `codes`, `cuts` and `scale`, or give `value` alone.")
        return self

    def source(self, variable: StateVariable, markers: Markers) -> FeatureSource:
        place, missing = f"previous.state.{variable.column}", missing_markers(markers, variable.missing)
        column = self.column or variable.column or ""
        if self.value is not None:
            return FeatureSource("", constant=_feature(variable, self.value, place))
        if self.codes:
            if len({meaning(code) for code in self.codes}) < len(self.codes):
                raise ValueError(f"{place}: two of the codes mean the same. Keep one.")
            values = [_feature(variable, value, place) for value in self.codes.values()]
            codes = Codes({code: index for index, code in enumerate(self.codes)}, missing, "codes")
            return FeatureSource(column, missing, codes, np.append(values, np.nan))
        if self.cuts:
            if variable.is_number:
                raise ValueError(f"{place}: this study uses it without cuts, so give `scale` instead.")
            if len(self.cuts) != variable.size - 1:
                raise ValueError(
                    f"{place}: give {variable.size - 1} cuts, to make as many ranges as this study has."
                )
            return FeatureSource(column, missing, None, np.append(variable.level_values, np.nan), self.cuts)
        if self.scale and variable.levels:
            raise ValueError(f"{place}: `scale` is for numbers. Give `codes` for levels.")
        return variable.source(markers)._replace(column=column, scale=self.scale or 1.0)


class PublishedEstimate(Settings):
    """A study that is known only by its average effect on the outcome, in this study's unit."""

    name: str = "Published estimate"
    estimate: Annotated[Number, Field(ge=-1e100, le=1e100)]
    standard_error: Positive
    action: Label | None = None  # by default, every dose
    outcome_sd: Positive | None = None


class PreviousStudies(Settings):
    columns: PreviousColumns = PreviousColumns()
    actions: dict[str, Label] | None = None  # the previous study's code = this study's action
    state: dict[str, PreviousVariable] = Field(default_factory=dict)
    missing: Markers | None = None
    time: TimeRules | None = None
    table: TableFormat | None = None
    published: Annotated[tuple[PublishedEstimate, ...], BeforeValidator(_sections)] = ()

    @property
    def describes_a_table(self) -> bool:
        return self != PreviousStudies(published=self.published)


def position_of(actions: Codes, value: Any) -> int:
    """The position of one of this study's actions, which `previous.actions` names."""
    try:
        index = actions.index_of(value)
    except ValueError:
        index = MISSING
    if index == MISSING:
        raise ValueError(_no_such_value("previous.actions", value))
    return index


def _feature(variable: StateVariable, value: Any, place: str) -> float:
    if variable.labels and value in variable.labels:
        return float(variable.level_values[variable.labels.index(value)])
    try:
        feature = variable.source().of_cell(value)
    except ValueError:
        feature = np.nan
    if np.isnan(feature):
        raise ValueError(_no_such_value(place, value))
    return feature


def _no_such_value(place: str, value: Any) -> str:
    return f"{place}: this study has no value {quoted(value)}. Write old code = this study's value."
