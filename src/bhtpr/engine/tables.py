"""A finished study as a log, and the rows of it that a trial freezes."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bhtpr.engine.features import derive_features
from bhtpr.engine.log import Log
from bhtpr.engine.model.scale import SHARING_PARTICIPANTS, SHARING_ROWS
from bhtpr.engine.model.tails import Tails, counted_outcomes
from bhtpr.engine.model.wild import is_wild, may_be_real
from bhtpr.engine.propensities import PERIODS, grouped, probabilities_of
from bhtpr.errors import InputError
from bhtpr.files.tables import FRAME_ROWS
from bhtpr.kernels.cohort.timelines import DECAYS, NONE, ROW, fill_traces
from bhtpr.study.linking import episode_outcomes
from bhtpr.study.previous import MAX_PREVIOUS_STUDIES
from bhtpr.study.reading import read_records
from bhtpr.study.reading.records import Records
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING

WILD_ROWS_NAMED = 5
# As in a growing log, since any other type or layout would compile the kernels again.
_KINDS = {key: ROW[key] for key in ("participant", "episode", "action", "available", "outcome")}


class FinishedStudy(NamedTuple):
    name: str
    rows: Mapping[str, np.ndarray]  # as read: no id, no date, and nothing that a learner derived
    log: Log
    notes: tuple[str, ...]

    @classmethod
    def of(cls, study: Study, records: Records) -> FinishedStudy:
        probabilities = np.full((len(records.state), study.n_actions), np.nan)
        if records.probability is not None:
            probabilities[:, 0] = 1 - records.probability
            if study.n_actions == 2:
                probabilities[:, 1] = records.probability
        if records.dose_probabilities is not None:
            probabilities[:, 1:] = records.dose_probabilities
        names = ("participant", "episode", "features", "available", "action", "outcome", "linked", "ends")
        rows = {name: getattr(records, name) for name in names} | {"probabilities": probabilities}
        rows["time"] = records.time.astype(np.int64) - (records.time.min() if len(records.time) else 0)
        found = cls.from_rows(study, Path(records.source).name.removesuffix(FRAME_ROWS), rows)
        return found._replace(
            notes=(*records.notes, *found.notes, *_wild_outcomes(study, records, found.log))
        )

    @classmethod
    def from_rows(cls, study: Study, name: str, rows: Mapping[str, np.ndarray]) -> FinishedStudy:
        """`rows` are in order of participant, episode and time."""
        rows = {**rows, **{key: np.require(rows[key], kind, ["C", "W"]) for key, kind in _KINDS.items()}}
        episode, action, outcome = rows["episode"], rows["action"], rows["outcome"]
        before = np.arange(NONE, len(action) - 1)
        # One more row, so that the next row's features are a view.
        features = np.concatenate([rows["features"], np.full((1, len(study.state)), np.nan)])
        if study.has_derived:
            dose = np.where(action == MISSING, np.nan, action > 0)
            past = {"before": before, "episode": episode, "dose": dose, "outcome": outcome}
            derive_features(study, features[:-1], past, before, episode)
        state = study.states_of(features[:-1])
        probabilities, as_logged, note = _probabilities(study, rows, features[:-1], state)
        centred = np.where(as_logged, (action > 0) - (1 - probabilities[:, 0]), 0.0)
        fill_traces(traces := np.empty((len(action), len(DECAYS))), before, episode, centred)
        if study.reward.at == "episode_end":
            outcome = episode_outcomes(np.where(rows["ends"], outcome, np.nan), episode)
        same = {name: rows[name] for name in ("participant", "time", "available", "action", "linked", "ends")}
        log = Log(
            features=features[:-1],
            next_features=features[1:],
            state=state,
            probabilities=probabilities,
            outcome=outcome,
            traces=traces,
            **same,
        )
        return cls(name, rows, log, (note,) if note else ())


def read_previous(study: Study, previous: Any) -> list[FinishedStudy]:
    """`previous` is None, a table (a path or a frame), or a list of tables."""
    tables = previous if isinstance(previous, list | tuple) else [] if previous is None else [previous]
    if (count := len(tables) + len(study.previous.published)) > MAX_PREVIOUS_STUDIES:
        raise InputError(
            f"That is {count} previous studies, counting published estimates, and the limit is "
            f"{MAX_PREVIOUS_STUDIES}. Leave out the least relevant, or join similar ones in one table."
        )
    found = [FinishedStudy.of(study, read_records(study, table, previous=True)) for table in tables]
    names = [each.name for each in found]
    for index, each in enumerate(found):
        if any(_same_rows(each, other) for other in found[:index]):
            raise InputError(
                f"Previous study {index + 1} ({each.name}) repeats another. Give each only once."
            )
        if names.count(each.name) > 1:
            found[index] = each._replace(name=f"{each.name} ({index + 1})")
    return found


def log_notes(previous: Sequence[FinishedStudy]) -> None:
    for each in previous:
        for note in each.notes:
            logging.getLogger("bhtpr").warning("The previous study %s: %s", each.name, note)


def _same_rows(one: FinishedStudy, other: FinishedStudy) -> bool:
    return all(np.array_equal(one.rows[name], other.rows[name], equal_nan=True) for name in one.rows)


def _probabilities(
    study: Study, rows: Mapping[str, np.ndarray], features: np.ndarray, state: np.ndarray
) -> tuple[np.ndarray, np.ndarray, str | None]:
    """Every row's probabilities, whether they are as logged, and a note if some are not."""
    probabilities, as_logged = np.zeros(rows["probabilities"].shape), np.zeros(len(state), bool)
    probabilities[:, 0] = 1.0
    decided = np.flatnonzero(rows["available"] & (rows["action"] != MISSING))
    if study.n_actions == 1 or not len(decided):
        return probabilities, as_logged, None

    def groups() -> list[np.ndarray]:
        participant = rows["participant"]
        place = (
            np.arange(len(state)) - np.searchsorted(participant, np.arange(participant[-1] + 1))[participant]
        )
        numbers = (features[decided, at] for at, each in enumerate(study.state) if each.is_number)
        periods = grouped(place[decided].astype(np.float64), PERIODS)
        people, states = participant[decided].astype(np.intp), state[decided].astype(np.intp) - MISSING
        return [people, states, periods, *map(grouped, numbers)]

    logged, action = rows["probabilities"].take(decided, 0), rows["action"][decided]
    probabilities[decided], as_logged[decided], note = probabilities_of(logged, action, groups)
    return probabilities, as_logged, note


def _wild_outcomes(study: Study, records: Records, log: Log) -> list[str]:
    if not study.reward.column:
        return []
    tails = Tails.of(study, log)
    wild = np.flatnonzero(is_wild(tails, counted_outcomes(study, log)))
    if not len(wild):
        return []
    shown = [
        f"{log.outcome[row]:g} in row {records.row[row] + records.first_row}"
        for row in wild[:WILD_ROWS_NAMED]
    ]
    people = len(np.unique(log.participant[wild]))
    in_doubt = may_be_real(study, log, tails.scale)[wild].any()
    widened = " An inspection or a comparison widens its intervals, as they may be real." if in_doubt else ""
    return [
        f"{len(wild):,} wild outcome(s) of {people:,} participant(s), far from all the rest: "
        f"{', '.join(shown)}{', ...' if len(wild) > WILD_ROWS_NAMED else ''}. In learning, they count in "
        f"full only if {SHARING_ROWS} outcomes of {SHARING_PARTICIPANTS} participants are about as far out. "
        f"Correct any that is a fault or in another unit.{widened}"
    ]
