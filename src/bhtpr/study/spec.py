"""The study file: which columns mean what, how states are built, and how the trial chooses."""

import json
import math
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from bhtpr.errors import InputError
from bhtpr.files.cells import number, quoted
from bhtpr.files.headers import simplified
from bhtpr.files.settings import Settings, did_you_mean, load_settings, parse_settings, validate_settings
from bhtpr.study.layout import Layout, own_layout, previous_layout
from bhtpr.study.live_time import time_of
from bhtpr.study.protocol import Protocol
from bhtpr.study.sections import Columns, Previous, Reward, TableFormat, TimeRules
from bhtpr.study.states import MISSING, ContextError, Label, Markers, Number, StateVariable, distinct

VERSION = 1
MAX_STATES = 100_000
MAX_ACTIONS = 100


class Margins(Settings):
    """The largest differences between two studies that still count as the same."""

    probability: Annotated[Number, Field(gt=0, lt=1)] = 0.2  # of any one next state
    total_variation: Annotated[Number, Field(gt=0, le=1)] = 0.3  # over all next states together
    outcome: Annotated[Number, Field(gt=0)] = 0.4  # in standard deviations


class Study(Settings):
    """A validated study file. A state is a combination of the state variables, the first one slowest."""

    version: Annotated[int, Field(ge=1, strict=True)] = VERSION
    name: str = "Study"
    actions: Annotated[tuple[Label, ...], Field(max_length=MAX_ACTIONS), AfterValidator(distinct)] = ()
    horizon: Annotated[int, Field(ge=1, le=10**9, strict=True)] | None = None
    missing: Markers = ()
    columns: Columns
    state: tuple[StateVariable, ...] = Field((), max_length=100)
    reward: Reward = Reward()
    time: TimeRules = TimeRules()
    table: TableFormat = TableFormat()
    previous: Previous = Previous()
    margins: Margins = Margins()
    policy: Protocol = Protocol()

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return load_settings(cls, path)

    @classmethod
    def from_text(cls, text: str, name: str = "study file") -> Self:
        return parse_settings(cls, text, name)

    @classmethod
    def from_json(cls, text: str) -> Self:
        return validate_settings(cls, json.loads(text), "stored study")

    @classmethod
    def of(cls, study: "Study | str | Path") -> "Study":
        if isinstance(study, Study):
            return study
        if not isinstance(study, str | os.PathLike):
            raise InputError(f"Give a Study or the path of a study file, not a {type(study).__name__}.")
        return cls.load(study)

    def to_json(self) -> str:
        """Every setting, defaults included, so that a stored study outlives a change of defaults."""
        return json.dumps(self.model_dump())

    @cached_property
    def n_states(self) -> int:
        return math.prod(variable.size for variable in self.state)

    @property
    def n_actions(self) -> int:
        return max(len(self.actions), 1)

    @property
    def action_names(self) -> tuple[str, ...]:
        """Readable names: text as it is, and a bare code with its column."""
        names = (act if isinstance(act, str) else f"{self.columns.action} = {act}" for act in self.actions)
        return tuple(names) or ("no action",)

    @property
    def context_columns(self) -> tuple[str, ...]:
        return tuple(variable.column for variable in self.state)

    @property
    def known_rewards(self) -> list[list[float]] | None:
        if self.reward.table is None:
            return None
        return [list(row * (self.n_actions // len(row))) for row in self.reward.table]

    @cached_property
    def layout(self) -> Layout:
        return own_layout(self)

    def state_name(self, state: int) -> str:
        parts = []
        for variable in reversed(self.state):
            state, level = divmod(state, variable.size)
            parts.append(variable.level_names[level])
        return ", ".join(reversed(parts)) or "every decision point"

    def state_of(self, context: Mapping[str, Any]) -> int | None:
        """The state for raw values by column name, or None if one of them is absent or missing."""
        state, complete = 0, True
        for column, rule, size in self.layout.variables:
            try:
                level = rule.index_of(context.get(column))
            except ValueError as error:
                raise ContextError(column, context[column], str(error)) from None
            state, complete = state * size + level, complete and level != MISSING
        return state if complete else None

    def outcome_of(self, value: Any) -> float | None:
        """A raw outcome as a number, or None if it is a missing-value marker."""
        try:
            outcome = number(value, self.layout.missing_outcomes)
        except ValueError as error:
            raise ContextError("reward", value, str(error)) from None
        return None if math.isnan(outcome) else outcome

    def time_of(self, value: Any) -> int:
        """The number that orders a decision point: its index, or microseconds since 1970 in UTC."""
        try:
            return time_of(value, self.layout.time, self.layout.time_rules)
        except ValueError as error:
            raise ContextError("time", value, str(error)) from None

    @model_validator(mode="before")
    @classmethod
    def _check_version(cls, values: Any) -> Any:
        version = values.get("version") if isinstance(values, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise ValueError(
                f"this file has version {version}, and bhtpr reads up to {VERSION}. Upgrade bhtpr."
            )
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.n_states > MAX_STATES:
            sizes = " × ".join(str(variable.size) for variable in self.state)
            raise ValueError(
                f"the state variables make {sizes} = {self.n_states:,} states, over the limit of "
                f"{MAX_STATES:,}. Use fewer variables, levels or cuts."
            )
        if bool(self.actions) != bool(self.columns.action):
            raise ValueError("give both `actions` (the codes) and `action` under [columns], or neither.")
        self._check_state_columns()
        self._check_reward_table()
        self.policy.check(self.n_actions)
        previous_layout(self)
        return self

    def _check_state_columns(self) -> None:
        for column in self.context_columns:
            if self.context_columns.count(column) > 1:
                raise ValueError(f"two [[state]] sections use the column {quoted(column)}. Keep one.")
            if simplified(column) == simplified(self.columns.participant):
                raise ValueError(
                    f"{quoted(column)} identifies participants, so it cannot be part of the state."
                )
        for column in self.time.cycles:
            if column not in self.columns.time[1:]:
                advice = did_you_mean(column, self.columns.time[1:])
                raise ValueError(
                    f"time.cycles: {quoted(column)} is not a later column of columns.time.{advice}"
                )

    def _check_reward_table(self) -> None:
        table = self.reward.table
        if table is not None and (
            len(table) != self.n_states or any(len(row) not in (1, self.n_actions) for row in table)
        ):
            raise ValueError(
                f"reward.table needs {self.n_states} entries, one for each state, and each must be a number "
                f"or a list of {self.n_actions}, one for each action."
            )
