"""The study file: which columns mean what, how states are built, and how the trial chooses."""

import json
import math
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from bhtpr.errors import InputError
from bhtpr.files.cells import MISSING_TEXT, meaning, number, quoted
from bhtpr.files.headers import simplified
from bhtpr.files.settings import Settings, did_you_mean, load_settings, parse_settings, validate_settings
from bhtpr.study.analysis_plan import AnalysisPlan
from bhtpr.study.previous import PreviousStudies, PreviousVariable, position_of
from bhtpr.study.protocol import Protocol
from bhtpr.study.sections import ColumnNames, Margins, Reward, TableFormat, TimeRules
from bhtpr.study.times import natural_order, time_of
from bhtpr.study.variables import (
    MISSING,
    Codes,
    ContextError,
    FeatureSource,
    Label,
    Markers,
    StateVariable,
    distinct,
    missing_markers,
    range_of,
)

VERSION = 1
MAX_STATES = 100_000
MAX_ACTIONS = 100


class Study(Settings):
    """A validated study file. A state is a combination of the categories, the first one slowest."""

    version: Annotated[int, Field(ge=1, strict=True)] = VERSION
    name: str = "Study"
    actions: Annotated[tuple[Label, ...], Field(max_length=MAX_ACTIONS), AfterValidator(distinct)] = ()
    horizon: Annotated[int, Field(ge=1, le=10**9, strict=True)] | None = None
    missing: Markers = ()
    columns: ColumnNames
    state: tuple[StateVariable, ...] = Field((), max_length=100)
    reward: Reward = Reward()
    time: TimeRules = TimeRules()
    table: TableFormat = TableFormat()
    previous: PreviousStudies = PreviousStudies()
    margins: Margins = Margins()
    policy: Protocol = Protocol()
    analysis: AnalysisPlan | None = None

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
    def of(cls, study: Study | str | Path) -> Study:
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
        return tuple(variable.column for variable in self.state if variable.column)

    @property
    def has_numbers(self) -> bool:
        return any(variable.is_number for variable in self.state)

    @property
    def has_derived(self) -> bool:
        return any(variable.recent for variable in self.state)

    @property
    def has_recent_outcome(self) -> bool:
        return any(variable.recent == "outcome" for variable in self.state)

    @property
    def known_rewards(self) -> list[list[float]] | None:
        if self.reward.table is None:
            return None
        return [list(row * (self.n_actions // len(row))) for row in self.reward.table]

    @property
    def costs(self) -> np.ndarray:
        """Of each action, above that of no treatment."""
        cost = self.reward.cost
        costs = np.array(cost if isinstance(cost, tuple) else [0.0] + [cost] * (self.n_actions - 1))
        return costs - costs[0]

    @cached_property
    def sources(self) -> tuple[FeatureSource, ...]:
        """One for each state variable. That of a derived variable gives NaN, for the engine to fill in."""
        return tuple(variable.source(self.missing) for variable in self.state)

    def previous_sources(self) -> tuple[FeatureSource, ...]:
        markers = self.missing if self.previous.missing is None else self.previous.missing
        changes = (self.previous.state.get(variable.key, PreviousVariable()) for variable in self.state)
        return tuple(change.source(each, markers) for change, each in zip(changes, self.state, strict=True))

    @cached_property
    def action_codes(self) -> Codes:
        positions = {action: index for index, action in enumerate(self.actions)}
        return Codes(positions, missing_markers(self.missing), "actions")

    def previous_actions(self) -> dict[Any, int]:
        """The position of each of the previous study's codes."""
        actions = self.previous.actions or {action: action for action in self.actions}
        return {code: position_of(self.action_codes, act) for code, act in actions.items()}

    @cached_property
    def missing_outcomes(self) -> frozenset:
        return missing_markers(self.missing, self.reward.missing)

    @cached_property
    def time_rules(self) -> TimeRules:
        """[time], with the cycles that the levels of a state variable imply."""
        timing = (each for each in self.state if each.column in self.columns.time[1:])
        orders = {each.key: natural_order(each.levels or ()) for each in timing}
        cycles = {column: order for column, order in orders.items() if order}
        return self.time.model_copy(update={"cycles": cycles | self.time.cycles})

    def state_name(self, state: int) -> str:
        parts: list[str] = []
        for variable in reversed(self.state):
            state, level = divmod(state, variable.size)
            parts += variable.level_names[level : level + 1]
        return ", ".join(reversed(parts)) or "every decision point"

    def features_of(self, context: Mapping[str, Any]) -> list[float]:
        """For raw values by column name. NaN where one is absent, missing or derived."""
        features = []
        for source in self.sources:
            try:
                features.append(source.of_cell(context.get(source.column)))
            except ValueError as error:
                raise ContextError(source.column, context[source.column], str(error)) from None
        return features

    def states_of(self, features: np.ndarray) -> np.ndarray:
        """(n, variables) to (n,): each row's state, or MISSING if it lacks a value that is not derived."""
        sent, categories = self._encoding
        states = np.zeros(len(features), np.int64)
        for column, size, edges in categories:
            states = states * size + range_of(features[:, column], edges)
        # One look at the whole spares a small batch a look at each column.
        for column in sent if np.count_nonzero(np.isnan(features)) else ():
            states[np.isnan(features[:, column])] = MISSING
        return states.astype(np.int32)

    def state_of(self, context: Mapping[str, Any]) -> int | None:
        """The state for raw values by column name, or None if one of them is absent or missing."""
        state = int(self.states_of(np.array([self.features_of(context)]))[0])
        return None if state == MISSING else state

    def features_in(self, states: np.ndarray) -> np.ndarray:
        """Features that fall in these states, with NaN for every number."""
        features = np.full((len(states), len(self.state)), np.nan)
        for column, size, _ in reversed(self._encoding[1]):
            states, levels = np.divmod(states, size)
            features[:, column] = self.state[column].level_values[levels]
        return features

    @cached_property
    def _encoding(self) -> tuple[list[int], list[tuple[int, int, np.ndarray]]]:
        numbered = list(enumerate(self.state))
        sent = [column for column, each in numbered if each.column]
        return sent, [(column, each.size, each.edges) for column, each in numbered if not each.is_number]

    def outcome_of(self, value: Any) -> float | None:
        """A raw outcome as a number, or None if it is a missing-value marker."""
        try:
            outcome = number(value, self.missing_outcomes)
        except ValueError as error:
            raise ContextError("reward", value, str(error)) from None
        if self.reward.is_placeholder(outcome):
            return None
        if self.reward.is_outside(outcome):
            raise ContextError("reward", value, self.reward.out_of_range)
        return None if math.isnan(outcome) else outcome

    def time_of(self, value: Any) -> int:
        """The number that orders a decision point: its index, or microseconds since 1970 in UTC."""
        try:
            return time_of(value, self.columns.time, self.time_rules)
        except ValueError as error:
            raise ContextError("time", value, str(error)) from None

    def episode_of(self, value: Any) -> str:
        """An episode's name, which is the same for 3, 3.0 and "3"."""
        episode = meaning(value)
        if episode in MISSING_TEXT:
            problem = "should say which episode this is, as this study has episodes."
            raise ContextError(self.columns.episode or "episode", value, problem)
        return str(episode + 0.0).removesuffix(".0") if isinstance(episode, float) else str(episode)

    def changed(self, name: str, **sections: Any) -> Study:
        """A validated copy with other values for whole sections. `name` starts any error's message."""
        return validate_settings(Study, self.model_dump() | sections, name)

    def __eq__(self, other: object) -> bool:
        # Pydantic's own would compare the cached arrays too.
        return isinstance(other, Study) and self.model_dump() == other.model_dump()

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
        self._check_reward()
        self.policy.check(self.n_actions, self.time.is_timestamp)
        self._check_previous()
        if self.analysis:
            self.analysis.check(self.reward)
        return self

    def _check_state_columns(self) -> None:
        keys = [variable.key for variable in self.state]
        if self.has_recent_outcome and not self.reward.is_immediate:
            raise ValueError('recent = "outcome" needs a reward column with an outcome for each decision.')
        for name in (variable.key for variable in self.state if variable.recent):
            if [*map(simplified, keys)].count(simplified(name)) > 1:
                raise ValueError(f"two [[state]] sections are called {quoted(name)}. Change the `name`.")
        for column in keys:
            if keys.count(column) > 1:
                raise ValueError(f"two [[state]] sections use the column {quoted(column)}. Keep one.")
            if simplified(column) == simplified(self.columns.participant):
                raise ValueError(
                    f"{quoted(column)} identifies participants, so it cannot be part of the state."
                )
        for column in self.time.cycles:
            if column not in self.columns.time:
                hint = did_you_mean(column, self.columns.time)
                raise ValueError(f"time.cycles: {quoted(column)} is not a column of columns.time.{hint}")

    def _check_previous(self) -> None:
        for column in self.previous.state:
            if column not in self.context_columns:
                hint = did_you_mean(column, self.context_columns)
                raise ValueError(f"previous.state: no [[state]] has the column {quoted(column)}.{hint}")
        tables = filter(None, [self.table, self.previous.table])
        if self.n_actions != 2 and any(table.probability_of == "action_taken" for table in tables):
            raise ValueError(
                'probability_of = "action_taken" needs exactly two `actions`. With more, give a column with '
                "the probability of any dose."
            )
        self.previous_sources()
        self.previous_actions()
        doses = [meaning(action) for action in self.actions[1:]]
        for count, published in enumerate(self.previous.published, start=1):
            place = f"previous.published (number {count})"
            if not (doses and self.reward.column):
                raise ValueError(f"{place}: an estimate needs two `actions` and a `column` under [reward].")
            if published.action is not None and meaning(published.action) not in doses:
                raise ValueError(f"{place}: `action` must be a dose: one of the `actions` after the first.")
            if not (published.outcome_sd or self.policy.same_outcome_scale):
                raise ValueError(f"{place}: with same_outcome_scale = false, give `outcome_sd`.")

    def _check_reward(self) -> None:
        if isinstance(self.reward.cost, tuple) and len(self.reward.cost) != self.n_actions:
            raise ValueError(
                f"reward.cost needs one number for any dose, or a list of {self.n_actions}: one for each "
                "action, starting with no treatment."
            )
        table = self.reward.table
        if table is not None and (
            len(table) != self.n_states or any(len(row) not in (1, self.n_actions) for row in table)
        ):
            raise ValueError(
                f"reward.table needs {self.n_states} entries, one for each state, and each must be a number "
                f"or a list of {self.n_actions}, one for each action."
            )
