"""A finished study's table, read for analysis."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bhtpr.analysis.final import terms
from bhtpr.analysis.final.estimators import Sample
from bhtpr.analysis.final.terms import Terms, Variable
from bhtpr.engine.log import Log
from bhtpr.engine.propensities import ESTIMATED, IF_OF_ACTION_TAKEN, fits_actions
from bhtpr.engine.tables import FinishedStudy
from bhtpr.errors import InputError
from bhtpr.files.cells import meaning, quoted
from bhtpr.files.rows import Rows, concatenate
from bhtpr.files.tables import FRAME_ROWS
from bhtpr.study.analysis_plan import AnalysisPlan
from bhtpr.study.linking import contradicts
from bhtpr.study.reading.accounting import IF_BLANK_IS_UNTREATED
from bhtpr.study.reading.final_outcomes import Episodes
from bhtpr.study.reading.labels import with_labels
from bhtpr.study.reading.layout import export_name
from bhtpr.study.reading.records import Records
from bhtpr.study.reading.sentinels import SENTINELS, sentinels_among
from bhtpr.study.reading.tables import open_table, records_of
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING

SPLIT = (
    "The table has only the probability of any dose, so each dose's share of it was estimated. If the shares "
    "varied, give each dose's probability or its column with `probability`."
)


def analysed_outcome(study: Study, log: Log) -> np.ndarray:
    """With a known reward table it is the next state's reward without treatment."""
    if study.known_rewards is None:
        return log.outcome
    return np.append(np.array(study.known_rewards)[:, 0], np.nan)[log.next_state(study)]


class TrialData:
    """Every array is in order of participant and time."""

    def __init__(
        self, study: Study, source: Any, probability: Any = None, names: Sequence[str] = (), title: str = ""
    ) -> None:
        """`names` are those that may be asked for as variables. `title` names a frame in messages."""
        if study.n_actions < 2 or not (study.reward.column or study.known_rewards):
            raise InputError("An analysis needs at least two `actions` and a `[reward]` in the study file.")
        notes: list[str] = []
        self.study = study
        self.table, self.layout = open_table(study, source, False, notes)
        self.table.name = title + FRAME_ROWS if title else self.table.name
        self.layout = replace(self.layout, further=tuple(filter(self.table.has, map(self._column, names))))
        self._records = records = records_of(study, self.table, self.layout, notes)
        if not len(records.row):
            raise InputError(f"{self.table.name} has no decisions yet, so there is nothing to analyse.")
        if probability is not None:
            doses = self.dose_probabilities(probability, "probability")
            records = replace(records, probability=doses.sum(axis=1), dose_probabilities=doses)
        known = self._known_probabilities(records)
        finished = FinishedStudy.of(study, records)
        self.log = log = finished.log
        self.times, self.episodes = records.time.astype(np.int64), records.episode
        self.notes = [note for note in finished.notes if ESTIMATED not in note]
        self.notes += [SPLIT] * (study.n_actions > 2 and records.dose_probabilities is None)
        self.action = np.where(log.available, np.where(known, log.action, MISSING), 0)
        self.outcome = analysed_outcome(study, log)
        # Whatever was drawn there can be compared with no treatment.
        self.randomized = (
            (self.action != MISSING) & (log.probabilities[:, 0] > 0) & (log.probabilities[:, 0] < 1)
        )
        if not self.randomized.any():
            raise InputError(
                f"{self.table.name} has no randomized decision: one that was available, with a probability "
                "of treatment between 0 and 1. Check `available` and `probability` in the study file."
            )
        if np.isnan(self.outcome[self.randomized]).all():
            raise InputError(
                f"{self.table.name} has no outcome of a randomized decision yet. Record them first."
            )
        self._variables: dict[str, Variable] = {}

    def sample(self, plan: AnalysisPlan) -> Sample:
        if plan.scale == "ratio":
            self._check_binary()
        moderators, controls = (
            Terms.of([*map(self.variable, each)], self.randomized)
            for each in (plan.moderators, plan.controls)
        )
        return Sample(
            self.log.participant,
            self.action,
            self.log.probabilities,
            self.outcome,
            moderators,
            controls.filled(),
        )

    def variable(self, name: str) -> Variable:
        if name not in self._variables:
            log, found = self.log, terms.state_column(self.study, name, self.log.features)
            if found is None and not self.table.has(name):
                found = terms.derived(self.study, name, log.features, log.participant)
            if found is None:
                self._check_is_earlier(column := self._column(name))
                rows = self.columns([column])
                found = terms.of_column(rows, column, self.layout.missing)._replace(name=name)
                self._drop_sentinels(name, found.values)
            self._variables[name] = found
        return self._variables[name]

    def columns(self, names: Sequence[str]) -> Rows:
        """Further columns of the table, with a row for each of the log's."""
        batches = self.table.batches([self.layout.participant, *names])
        rows = concatenate([with_labels(batch, self.layout) for batch in batches])
        places = np.searchsorted(rows.positions, self._records.row)
        return replace(rows, frame=rows.frame[places], positions=self._records.row)

    @cached_property
    def is_adaptive(self) -> bool:
        """Whether the probabilities varied, for whatever reason."""
        return any(np.ptp(each[self.randomized]) > 1e-9 for each in self.log.probabilities.T)

    @cached_property
    def names(self) -> np.ndarray:
        """Each participant's id."""
        column, starts = self.layout.participant, np.unique(self.log.participant, return_index=True)[1]
        return np.array([str(cell) for cell in self.columns([]).frame[column].gather(starts)])

    @cached_property
    def decision_number(self) -> Variable:
        return terms.decision_numbers(self.log.participant)

    @cached_property
    def awaited(self) -> np.ndarray:
        """The randomized decisions that should have an outcome. A reward table gives a last one none."""
        return self.randomized & (self.log.linked | (self.study.known_rewards is None))

    def later_outcome(self, lag: int) -> tuple[np.ndarray, np.ndarray]:
        """That of the decision point `lag` after each, and whether the table has every row up to that one."""
        later, reached = np.full(len(self.log), np.nan), np.zeros(len(self.log), bool)
        runs = np.cumsum(np.append(0, ~self.log.linked[:-1]))
        reached[:-lag], later[:-lag] = runs[lag:] == runs[:-lag], self.outcome[lag:]
        return np.where(reached, later, np.nan), reached

    def final_outcome(self, column: str) -> np.ndarray:
        """Each participant's one value, on all of their rows."""
        rows = self.columns([column])
        values = rows.numbers(column, self.layout.missing)
        self._drop_sentinels(column, values)
        log, row = self.log, self._records.row
        people = Episodes(
            self.table, self.layout.table, log.participant, self.times, log.linked, log.is_decision, row
        )
        final = people.outcomes(values, column, self.notes)
        problem = "is not this participant's last value. An end-of-study outcome needs one value for each."
        rows.require(~contradicts(values, final), column, problem)
        return final

    def dose_probabilities(self, stated: Any, option: str) -> np.ndarray:
        """(rows, doses), from a number or a column for each dose. One number is shared out equally."""
        n_doses, parts = self.study.n_actions - 1, [*stated] if isinstance(stated, list | tuple) else [stated]
        numbers = [meaning(part) for part in parts]
        if len(parts) == 1 and isinstance(numbers[0], float):
            numbers = [numbers[0] / n_doses] * n_doses
            parts *= n_doses
        if len(parts) != n_doses:
            raise InputError(
                f"{option} needs one number, or a number or a column for each of {n_doses} dose(s)."
            )
        doses = np.empty((len(self._records.row), n_doses))
        for dose, (part, number) in enumerate(zip(parts, numbers, strict=True)):
            if isinstance(number, float):
                doses[:, dose] = number
            else:
                doses[:, dose] = self.columns([str(part)]).probabilities(str(part), self.layout.missing)
        if (doses < 0).any() or (doses.sum(axis=1) > 1 + 1e-9).any():
            raise InputError(f"{option} is {stated!r}. Give probabilities, which add up to at most 1.")
        return doses

    def _column(self, name: str) -> str:
        """In an export, what the app sent under a name goes before the log's column of that name."""
        return (
            export_name(name) if self.layout.kind == "export" and self.table.has(export_name(name)) else name
        )

    def _drop_sentinels(self, column: str, values: np.ndarray) -> None:
        """In place, by the rule for the study's own columns."""
        suspect = np.isin(values, SENTINELS).any()
        for code in sentinels_among(np.unique(values[~np.isnan(values)]).tolist()) if suspect else ():
            values[values == code] = np.nan
            self.notes.append(
                f"In {quoted(column)}, {code:.0f} is unlike every other value, and was taken for a missing "
                "one."
            )

    def _known_probabilities(self, records: Records) -> np.ndarray:
        """An analysis never estimates the probability of treatment: that would not be a randomized one."""
        if records.probability is None:
            raise InputError(
                f"{self.table.name}: an analysis needs the probability of treatment. Name its column as "
                "`probability` under [columns], or if it was always the same, state it: --probability 0.5."
            )
        known = ~np.isnan(records.probability)
        if records.dose_probabilities is not None:
            known &= ~np.isnan(records.dose_probabilities).any(axis=1)
        drawn = known & records.available & (records.action != MISSING)
        if drawn.any() and records.action[drawn].all() and (records.action == MISSING).any():
            raise InputError(f"{self.table.name} has no untreated decision. {IF_BLANK_IS_UNTREATED}")
        if drawn.any() and not fits_actions(records.action[drawn] > 0, records.probability[drawn]):
            raise InputError(
                f"{self.table.name}: the probabilities do not fit the actions. They must be those of "
                "treatment, whichever action was drawn, and rows where none was possible must be marked "
                f"unavailable. {IF_OF_ACTION_TAKEN}"
            )
        return known

    def _check_is_earlier(self, name: str) -> None:
        position = self.table.position(name)
        draw = "draw" if self.layout.kind == "export" and self.table.has("draw") else None
        later = {"outcome": self.layout.reward, "action": self.layout.action, "random draw": draw}
        for role, column in later.items():
            if column and self.table.position(column) == position:
                raise InputError(
                    f"{quoted(name)} is the {role}. A moderator or a control must be known before the "
                    "decision."
                )

    def _check_binary(self) -> None:
        outcome = self.outcome
        for at in np.flatnonzero(self.randomized & (outcome != 0) & (outcome != 1) & ~np.isnan(outcome))[:1]:
            raise InputError(
                f"{self.table.name}, row {self._records.row[at] + self._records.first_row}, column "
                f"{quoted(self.layout.reward)}: {quoted(outcome[at])} is not 0 or 1, and a risk ratio needs "
                'a binary outcome. Use the scale "difference".'
            )
