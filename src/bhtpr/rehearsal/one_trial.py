"""One rehearsed trial as a table, which a `Cohort` or a live `Trial` can be made to repeat."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bhtpr.engine.batches import as_logged, draws_of
from bhtpr.engine.engine import REASONS, Engine, Reason
from bhtpr.engine.export import context_column, decision_columns
from bhtpr.engine.growing_log import Decisions
from bhtpr.errors import InputError
from bhtpr.rehearsal.design import Timetable, TrialDesign, read_tables
from bhtpr.rehearsal.driver import run_trials
from bhtpr.rehearsal.trials import TrialSimulator
from bhtpr.rehearsal.world.cases import CASES
from bhtpr.study.reading.layout import export_name
from bhtpr.study.spec import Study


def rehearse_once(
    study: Study | str | Path,
    previous: Any,
    *,
    participants: int = 100,
    decisions: int | None = None,
    enrolment: int | None = None,
    availability: float | None = None,
    effect: Any = None,
    all_updates: bool = False,
    seed: int = 0,
    case: str = "right",
    draws: Callable[[str, int], float] | None = None,
) -> pl.DataFrame:
    """The first trial of `rehearse` under the study's own method: a row for each decision, in order.

    The policy was updated after each row whose `update` is true, and a round's outcomes were recorded after
    its last row and any update there. `available` is before dose caps. `draws(participant, time)` may give
    each decision's uniform number; `time` is its index, or microseconds since 1970.
    """
    design = participants, decisions, enrolment, availability, seed, all_updates
    engine, timetable = _first_trial(Study.of(study), previous, design, effect, case, draws)
    study, names, count = engine.study, pl.Series(timetable.participant).cast(pl.String), len(timetable)
    rows, _, probabilities = logged = engine.log.decisions
    reason = pl.Series(REASONS, dtype=pl.String).gather(rows["reason"].copy())
    return pl.DataFrame(
        {
            "round": np.searchsorted(timetable.round_starts, np.arange(count), side="right") - 1,
            "participant": names,
            "time": pl.Series(timetable.time).cast(
                pl.Datetime("us", "UTC") if study.time.is_timestamp else pl.Int64
            ),
            "context": _contexts(study, logged),
            "available": reason.ne_missing(Reason.UNAVAILABLE.value),
            "draw": rows["draw"].copy(),
            "action": rows["action"].astype(np.int64),
            "probabilities": probabilities,
            "reason": reason,
            "outcome": pl.Series(rows["outcome"].copy(), nan_to_null=True),
            "update": np.isin(np.arange(1, count + 1), timetable.updates),
        }
    )


def mock_trial(
    study: Study | str | Path,
    previous: Any,
    *,
    participants: int = 100,
    decisions: int | None = None,
    effect: Any = None,
    seed: int = 0,
    case: str = "right",
) -> pl.DataFrame:
    """One simulated trial's export, on which to try an analysis before there are real data."""
    study = Study.of(study)
    engine, _ = _first_trial(study, previous, (participants, decisions, None, None, seed, True), effect, case)
    logged = engine.log.decisions
    names = [f"mock{number + 1:0{len(str(participants))}}" for number in range(participants)]
    frame = decision_columns(study, logged, names, [*map(str, range(logged.rows["episode"].max() + 1))])
    if study.context_columns:
        contexts = _contexts(study, logged).struct.unnest()
        frame = frame.hstack([contexts[name].alias(export_name(name)) for name in study.context_columns])
    return frame.sort("participant", "time")


def _first_trial(
    study: Study,
    previous: Any,
    design: tuple,
    effect: Any,
    case: str,
    draws: Callable[[str, int], float] | None = None,
) -> tuple[Engine, Timetable]:
    if case not in CASES:
        raise InputError(f"There is no case {case!r}. Choose from {', '.join(CASES)}.")
    tables = read_tables(study, previous)
    simulator = TrialSimulator(study, tables, TrialDesign.of(study, tables[0], *design), effect)
    size = simulator.design.participants
    timetable, engine = simulator.timetable(size), simulator.new_engine(study.policy.method)
    if draws is None:
        uniforms = simulator.draws(0, size)
    else:
        asked = map(draws, map(str, timetable.participant.tolist()), timetable.time.tolist(), strict=True)
        uniforms = draws_of(list(asked), len(timetable))
    people = simulator.participants(0, simulator.draw_world(0), size, [CASES[case]])
    run_trials([engine], people, timetable, uniforms)
    return engine, timetable


def _contexts(study: Study, logged: Decisions) -> pl.Series:
    """What an app would have sent, as a struct with a field for each column."""
    columns = []
    for variable, features in zip(study.state, logged.features.T.tolist(), strict=True):
        if variable.column:
            values, levels = [as_logged(each) for each in features], variable.all_levels
            if levels:
                values = [None if at is None else levels[at] for at in values]
            columns.append(context_column(variable.column, values))
    if study.columns.episode and study.columns.episode not in study.context_columns:
        columns.append(pl.Series(study.columns.episode, logged.rows["episode"].copy()))
    return pl.DataFrame(columns).to_struct() if columns else pl.Series([None] * len(logged.rows))
