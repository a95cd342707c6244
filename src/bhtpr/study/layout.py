"""Where a table keeps what the study needs. There are three layouts: the study's own, the previous
study's, and the fixed one of a trial's export.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from bhtpr.files.cells import MISSING_TEXT, meaning, quoted
from bhtpr.files.headers import simplified
from bhtpr.files.settings import did_you_mean
from bhtpr.study.sections import PreviousVariable, TableFormat, TimeRules
from bhtpr.study.states import MISSING, Bins, Codes, StateVariable, missing_markers

if TYPE_CHECKING:
    from bhtpr.study.spec import Study

EXPORT_MARK = "bhtpr_export"
EXPORT_VERSION = 1
EXPORT_COLUMNS = ("participant", "time", "available", "action", "reward", "policy")
_PARTS_OF_DAY = ["am", "morning", "noon", "midday", "lunch", "afternoon", "pm", "evening", "night"]
_RESERVED = {*EXPORT_COLUMNS, EXPORT_MARK, "probability", "episode", "state", "fallback", "reason"}
_RESERVED |= {"unavailable_reason", "draw", "logged_at", "version", "other_context"}


class Constant(NamedTuple):
    """The level of a variable that a table has no column for."""

    level: int

    def index_of(self, cell: Any) -> int:
        return self.level


class Variable(NamedTuple):
    column: str  # empty for a constant
    rule: Codes | Bins | Constant
    size: int


@dataclass(frozen=True)
class Layout:
    kind: str
    participant: str
    time: tuple[str, ...]
    episode: str | None
    action: str | None
    available: str | None
    probability: str | None
    reward: str | None
    variables: tuple[Variable, ...]
    actions: Codes
    missing: frozenset
    missing_outcomes: frozenset
    time_rules: TimeRules
    table: TableFormat

    @property
    def keys(self) -> list[str]:
        """The columns that say which decision point a row is."""
        return list(dict.fromkeys(filter(None, [self.participant, self.episode, *self.time])))

    @property
    def columns(self) -> list[str]:
        context = [variable.column for variable in self.variables]
        names = [*self.keys, self.action, self.available, self.probability, self.reward, *context]
        return list(dict.fromkeys(filter(None, names)))


def export_name(column: str) -> str:
    """A context column's name in a trial's export."""
    name = re.sub(r"^(context_)+|(?<=probability)_[0-9]+$", "", simplified(column))
    return f"context_{column}" if name in _RESERVED else column


def natural_order(values: Iterable[Any]) -> tuple | None:
    """Numbers, or parts of the day, from earliest to latest. None for other values."""
    meanings: set[Any] = {meaning(value) for value in values}
    if all(isinstance(value, float) for value in meanings):
        return tuple(sorted(meanings))
    return tuple(sorted(meanings, key=_PARTS_OF_DAY.index)) if meanings <= set(_PARTS_OF_DAY) else None


def own_layout(study: "Study") -> Layout:
    missing = missing_markers(study.missing)
    orders = {
        each.column: natural_order(each.levels or ())
        for each in study.state
        if each.column in study.columns.time
    }
    cycles = {column: order for column, order in orders.items() if order}
    return Layout(
        kind="own",
        **study.columns.model_dump(),
        reward=study.reward.column,
        variables=tuple(Variable(each.column, each.rule(study.missing), each.size) for each in study.state),
        actions=Codes({action: index for index, action in enumerate(study.actions)}, missing, "actions"),
        missing=missing,
        missing_outcomes=missing_markers(study.missing, study.reward.missing),
        time_rules=study.time.model_copy(update={"cycles": cycles | study.time.cycles}),
        table=study.table,
    )


def previous_layout(study: "Study") -> Layout:
    previous, own = study.previous, study.layout
    for column in previous.state:
        if column not in study.context_columns:
            advice = did_you_mean(column, study.context_columns)
            raise ValueError(f"previous.state: no [[state]] has the column {quoted(column)}.{advice}")
    markers = study.missing if previous.missing is None else previous.missing
    missing = missing_markers(markers)
    actions = {action: index for index, action in enumerate(study.actions)}
    if previous.actions:
        actions = {
            code: _target(own.actions, act, "previous.actions") for code, act in previous.actions.items()
        }
    # Other time columns, or other codes in them, make this study's rules for time meaningless.
    recoded = any(column in previous.state for column in own.time)
    inherited = TimeRules() if previous.columns.time or recoded else own.time_rules
    renamed: dict[str, Any] = {role: name or None for role, name in previous.columns if name is not None}
    return replace(
        own,
        kind="previous",
        **renamed,
        variables=tuple(
            _previous_variable(variable, previous.state.get(variable.column, PreviousVariable()), markers)
            for variable in study.state
        ),
        actions=Codes(actions, missing, "actions"),
        missing=missing,
        missing_outcomes=missing_markers(markers, study.reward.missing),
        time_rules=previous.time or inherited,
        table=previous.table or own.table,
    )


def export_layout(study: "Study", has: Callable[[str], bool]) -> Layout:
    own = study.layout
    variables = tuple(variable._replace(column=export_name(variable.column)) for variable in own.variables)
    if has("state") and not any(has(variable.column) for variable in variables):
        states = Codes({state: state for state in range(study.n_states)}, MISSING_TEXT, "states")
        variables = (Variable("state", states, study.n_states),)
    return replace(
        own,
        kind="export",
        participant="participant",
        time=("time",),
        episode=own.episode and "episode",
        action="action",
        available="available",
        probability="probability" if has("probability") else None,
        reward=own.reward and "reward",
        variables=variables,
        actions=Codes({index: index for index in range(study.n_actions)}, MISSING_TEXT, "action numbers"),
        missing=MISSING_TEXT,
        time_rules=own.time_rules.model_copy(update={"format": None}),
    )


def _previous_variable(variable: StateVariable, change: PreviousVariable, markers: tuple) -> Variable:
    place, missing = f"previous.state.{variable.column}", missing_markers(markers, variable.missing)

    def level(value: Any) -> int:
        if variable.labels and value in variable.labels:
            return variable.labels.index(value)
        return _target(variable.rule(), value, place)

    rule: Codes | Bins
    if change.value is not None:
        return Variable("", Constant(level(change.value)), variable.size)
    if change.codes:
        if len({meaning(code) for code in change.codes}) < len(change.codes):
            raise ValueError(f"{place}: two of the codes mean the same. Keep one.")
        rule = Codes({code: level(value) for code, value in change.codes.items()}, missing, "codes")
    elif change.cuts:
        if len(change.cuts) != variable.size - 1:
            raise ValueError(
                f"{place}: give {variable.size - 1} cuts, to make as many ranges as this study has."
            )
        rule = Bins(change.cuts, missing)
    else:
        rule = variable.rule(markers)
    return Variable(change.column or variable.column, rule, variable.size)


def _target(rule: Codes | Bins, value: Any, place: str) -> int:
    try:
        index = rule.index_of(value)
    except ValueError:
        index = MISSING
    if index == MISSING:
        raise ValueError(
            f"{place}: this study has no value {quoted(value)}. Write old code = this study's value."
        )
    return index
