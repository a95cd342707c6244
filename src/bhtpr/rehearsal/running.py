"""`rehearse`: every method in every case, on the same simulated participants."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bhtpr.core.checks import whole_number
from bhtpr.engine.tables import FinishedStudy
from bhtpr.experiments.threads import count_workers, progress_bar
from bhtpr.rehearsal.design import TrialDesign, read_tables
from bhtpr.rehearsal.results import TRIAL_COLUMNS, PilotSummary, Rehearsal
from bhtpr.rehearsal.trials import TrialSimulator
from bhtpr.rehearsal.workers import map_on_processes, one_thread
from bhtpr.rehearsal.workload import workers_worth_starting
from bhtpr.study.spec import Study

MAX_RUNS = 100_000


def rehearse(
    study: Study | str | Path,
    previous: Any,
    *,
    participants: int = 100,
    decisions: int | None = None,
    runs: int = 200,
    sizes: Iterable[int] | None = None,
    enrolment: int | None = None,
    availability: float | None = None,
    all_updates: bool = False,
    seed: int = 0,
    workers: int | None = None,
    progress: bool = True,
) -> Rehearsal:
    """Simulate the planned trial `runs` times, each in a new world drawn from `previous`.

    `previous` is a table (a file or a frame) or a list of them. The learners get them all, and participants
    are modelled on the first. Each participant has `decisions` decision points (by default the study's
    horizon, or as many as before). They join evenly over `enrolment` decision points (by default, as long as
    one of them stays), and are available as often as before unless `availability` says otherwise. `sizes`
    are other numbers of participants at which to find the power: by default a quarter, half and double.
    Updates grow rarer as the log grows, unless `all_updates`. The result does not depend on `workers`.
    """
    study = Study.of(study)
    runs, workers = whole_number(runs, "runs", 2, MAX_RUNS), count_workers(workers)
    tables = read_tables(study, previous)
    design = TrialDesign.of(
        study, tables[0], participants, decisions, enrolment, availability, seed, all_updates
    )
    all_sizes = design.sizes(sizes if study.n_actions == 2 else [])
    rows: list[tuple] = []
    with one_thread(), progress_bar("Rehearsing", runs, progress) as advance:
        simulator = TrialSimulator(study, tables, design, all_sizes)
        workers = workers_worth_starting(simulator, runs, workers)
        with closing(map_on_processes(simulator.run, runs, workers)) as finished:
            for found in finished:
                rows += found
                advance(1)
    trials = pl.DataFrame(rows, TRIAL_COLUMNS, orient="row").sort("run", maintain_order=True)
    return Rehearsal(study, design, _summary(simulator, tables), trials)


def _summary(simulator: TrialSimulator, tables: list[FinishedStudy]) -> PilotSummary:
    study, log = simulator.study, tables[0].log
    pilot, outcomes = simulator.population.pilot, simulator.population.outcomes
    untried = np.setdiff1d(np.arange(study.n_actions), log.action[log.is_decision]).tolist()
    return PilotSummary(
        participants=log.n_participants,
        decisions=int(log.is_decision.sum()),
        states_seen=len(simulator.states_seen),
        untried_actions=[study.action_names[action] for action in untried],
        outcome_sd=outcomes.sd,
        correlation=outcomes.correlation,
        missing_rate=pilot.missing_rate,
        notes=[f"{each.name}: " * (len(tables) > 1) + note for each in tables for note in each.notes],
        name=tables[0].name,
        others=[each.name for each in tables[1:]] + [each.name for each in study.previous.published],
        cuts={
            each.title: cut
            for each, cut in zip(study.state, pilot.cuts.tolist(), strict=True)
            if cut < np.inf
        },
        published_actions=[study.action_names[action] for action in outcomes.published],
    )
