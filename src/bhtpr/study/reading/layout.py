"""Where a table keeps what the study needs. There are three layouts: the study's own, the previous
study's, and the fixed one of a trial's export.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from bhtpr.files.cells import MISSING_TEXT
from bhtpr.files.headers import simplified
from bhtpr.study.sections import TableFormat, TimeRules
from bhtpr.study.spec import Study
from bhtpr.study.variables import Codes, FeatureSource, missing_markers

EXPORT_MARK = "bhtpr_export"
EXPORT_VERSION = 1
EXPORT_COLUMNS = ("participant", "time", "available", "action", "reward", "policy")
_RESERVED = {*EXPORT_COLUMNS, EXPORT_MARK, "probability", "episode", "state", "fallback", "reason"}
_RESERVED |= {"unavailable_reason", "draw", "logged_at", "version", "other_context"}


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
    sources: tuple[FeatureSource, ...]
    actions: Codes
    missing: frozenset
    missing_outcomes: frozenset
    time_rules: TimeRules
    table: TableFormat
    dose_probabilities: tuple[str, ...] = ()  # of each action but the first, where there are several
    same_unit: bool = True  # as the study's outcome, so that its `range` applies
    further: tuple[str, ...] = ()  # columns that an analysis reads, in which repeated rows must agree too

    @property
    def keys(self) -> list[str]:
        """The columns that say which decision point a row is."""
        return list(dict.fromkeys(filter(None, [self.participant, self.episode, *self.time])))

    @property
    def columns(self) -> list[str]:
        context = [source.column for source in self.sources]
        names = [*self.keys, self.action, self.available, self.probability, self.reward, *context]
        return list(dict.fromkeys(filter(None, [*names, *self.dose_probabilities])))

    @property
    def needed(self) -> list[str]:
        """The columns without which no row is a decision."""
        context = [source.column for source in self.sources]
        return list(filter(None, [*self.keys, self.action, self.available, *context]))

    def listed_in(self, column: str) -> tuple[Any, ...]:
        """The values that the study file expects there, as it writes them."""
        if column == self.available:
            return ("no", "yes", "unavailable", "available")
        coded = {source.column: source.codes for source in self.sources} | {self.action: self.actions}
        return codes.listed if (codes := coded.get(column)) else self.time_rules.cycles.get(column, ())

    def missing_in(self, column: str) -> frozenset:
        if column in self.keys:  # a marker such as 999 is for measurements: decision point 999 is a real one
            return frozenset(marker for marker in self.missing if isinstance(marker, str))
        markers = {source.column: source.missing for source in self.sources}
        return self.missing_outcomes if column == self.reward else markers.get(column, self.missing)


def export_name(column: str) -> str:
    """A context column's name in a trial's export."""
    name = re.sub(r"^(context_)+|(?<=probability)_[0-9]+$", "", simplified(column))
    return f"context_{column}" if name in _RESERVED else column


def own_layout(study: Study) -> Layout:
    return Layout(
        kind="own",
        **study.columns.model_dump(),
        reward=study.reward.column,
        sources=study.sources,
        actions=study.action_codes,
        missing=missing_markers(study.missing),
        missing_outcomes=study.missing_outcomes,
        time_rules=study.time_rules,
        table=study.table,
    )


def previous_layout(study: Study) -> Layout:
    previous, own = study.previous, own_layout(study)
    markers = study.missing if previous.missing is None else previous.missing
    missing = missing_markers(markers)
    # Other time columns, or other codes in them, make this study's rules for time meaningless.
    recoded = any(column in previous.state for column in own.time)
    inherited = TimeRules() if previous.columns.time or recoded else own.time_rules
    renamed: dict[str, Any] = {role: name or None for role, name in previous.columns if name is not None}
    return replace(
        own,
        kind="previous",
        **renamed,
        sources=study.previous_sources(),
        actions=Codes(study.previous_actions(), missing, "actions"),
        missing=missing,
        missing_outcomes=missing_markers(markers, study.reward.missing),
        time_rules=previous.time or inherited,
        table=previous.table or own.table,
        same_unit=study.policy.same_outcome_scale,
    )


def export_layout(study: Study, has: Callable[[str], bool]) -> Layout:
    own = own_layout(study)
    doses = tuple(f"probability_{action}" for action in range(1, study.n_actions))
    return replace(
        own,
        kind="export",
        participant="participant",
        time=("time",),
        episode=own.episode and "episode",
        action="action",
        available="available",
        probability="probability" if has("probability") else None,
        dose_probabilities=doses if len(doses) > 1 and all(map(has, doses)) else (),
        reward=own.reward and "reward",
        sources=tuple(source._replace(column=export_name(source.column)) for source in own.sources),
        actions=Codes({index: index for index in range(study.n_actions)}, MISSING_TEXT, "action numbers"),
        missing=MISSING_TEXT,
        time_rules=own.time_rules.model_copy(update={"format": None, "cycles": {}}),
    )
