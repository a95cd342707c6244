"""`rehearse`: every method in every case, on the same simulated participants."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bhtpr.core.checks import whole_number
from bhtpr.errors import InputError
from bhtpr.experiments.threads import count_workers, progress_bar, run_on_threads
from bhtpr.rehearsal.results import TRIAL_COLUMNS, Previous, Rehearsal
from bhtpr.rehearsal.stage import CASES, Plan, Stage
from bhtpr.study.observations import Observations
from bhtpr.study.policy import METHODS
from bhtpr.study.reading import read_records
from bhtpr.study.spec import Study
from bhtpr.study.wcls import NO_ESTIMATE

MAX_POINTS = 5_000_000  # In one simulated trial.
MAX_RUNS = 100_000
MAX_SIZES = 20
FEWEST_TO_ANALYSE = 5
POWER_CASES = ("right", "effect-gone")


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
    seed: int = 0,
    workers: int | None = None,
    progress: bool = True,
) -> Rehearsal:
    """Simulate the planned trial `runs` times, each in a new world drawn from `previous` (a file or frame).

    Each participant has `decisions` decision points (by default the study's horizon, or as many as before).
    They join evenly over `enrolment` decision points (by default, as long as one of them stays), and are
    available as often as before unless `availability` says otherwise. `sizes` are other numbers of
    participants at which to find the power: by default a quarter, half and double. The result does not
    depend on `workers`.
    """
    study = Study.of(study)
    runs, workers = whole_number(runs, "runs", 2, MAX_RUNS), count_workers(workers)
    records = read_records(study, previous, previous=True)
    observations = Observations.from_records(study, records)
    plan = _plan(study, observations, participants, decisions, enrolment, availability, seed)
    sizes = _sizes(plan, sizes) if study.n_actions == 2 else [plan.participants]
    stage = Stage(study, observations, plan)
    stage.check_size(max(sizes))
    schedules = {size: stage.schedule(size) for size in sizes}
    learner = study.policy.method if study.policy.method != "fixed" else "mixture"

    def play_run(number: int, stop: np.ndarray) -> list[tuple]:
        run, rows = stage.draw_run(number), list[tuple]()
        for size, schedule in schedules.items():
            cohort, planned = stage.draw_cohort(run, *schedule), size == plan.participants
            for case in CASES if planned else POWER_CASES:
                for method in METHODS if planned else ("fixed", learner):
                    log, weights = stage.play(method, run.worlds[case], cohort, stop)
                    if stop[0]:
                        return rows
                    effect = stage.analyse(log, cohort) if study.n_actions == 2 else NO_ESTIMATE
                    outcome, prompts = np.nanmean(log.outcome), np.count_nonzero(log.action) / size
                    trust = weights[stage.dynamics.states].mean()
                    tested = (effect.estimate, effect.standard_error, effect.p_value)
                    rows.append((number, size, case, method, outcome, prompts, trust, *tested))
        return rows

    finished: list[tuple] = []
    with progress_bar("Rehearsing", runs, progress) as advance:

        def collect(rows: list[tuple]) -> None:
            finished.extend(rows)
            advance(1)

        run_on_threads((partial(play_run, number) for number in range(runs)), min(workers, runs), collect)
    trials = pl.DataFrame(finished, TRIAL_COLUMNS, orient="row").sort("run", maintain_order=True)
    source = Previous(
        participants=records.n_participants,
        decisions=int(records.is_decision.sum()),
        states_seen=len(stage.dynamics.states),
        untried_actions=[
            name for index, name in enumerate(study.action_names) if not (observations.action == index).any()
        ],
        outcome_sd=stage.outcomes.sd,
        correlation=stage.outcomes.correlation,
        missing_rate=float(stage.outcomes.missing_rate),
        notes=list(records.notes),
    )
    return Rehearsal(study, plan, source, trials)


def rehearse_once(
    study: Study,
    previous: Observations,
    *,
    participants: int,
    decisions: int,
    seed: int = 0,
    case: str = "right",
) -> pl.DataFrame:
    """The log of a rehearsal's first trial under the study's own method, in the order decided.

    A row's outcome and next state reach the learner just before that participant's next decision, and the
    policy is updated after each decision that makes an update due. `available` is before dose caps, and
    `probability` is that of the action taken.
    """
    if case not in CASES:
        raise InputError(f"There is no case {case!r}. Choose from {', '.join(CASES)}.")
    previous = previous.checked(study)
    stage = Stage(study, previous, _plan(study, previous, participants, decisions, None, None, seed))
    stage.check_size(participants)
    run = stage.draw_run(0)
    cohort = stage.draw_cohort(run, *stage.schedule(participants))
    log, _ = stage.play(study.policy.method, run.worlds[case], cohort, np.zeros(1, np.bool_))
    return pl.DataFrame(
        {
            "participant": cohort.participant,
            "time": cohort.time,
            "state": log.state,
            "available": log.available,
            "draw": cohort.draws[:, 1],
            "action": log.action,
            "probability": np.nan_to_num(log.probability, nan=1.0),
            "policy": log.policy,
            "outcome": np.where(cohort.missing, np.nan, log.outcome),
        }
    )


def _plan(
    study: Study,
    previous: Observations,
    participants: int,
    decisions: int | None,
    enrolment: int | None,
    availability: float | None,
    seed: int,
) -> Plan:
    participants = whole_number(participants, "participants", 1, MAX_POINTS)
    if decisions is None:
        decisions = study.horizon or int(np.bincount(previous.participant).max(initial=1))
    decisions = whole_number(decisions, "decisions", 1, MAX_POINTS)
    _check_points(participants, decisions)
    enrolment = decisions if enrolment is None else whole_number(enrolment, "enrolment", 0, 10**9)
    if availability is not None and not (isinstance(availability, int | float) and 0 < availability <= 1):
        raise InputError(
            f"availability is {availability!r}. Give a share above 0 and at most 1, such as 0.8."
        )
    return Plan(participants, decisions, enrolment, availability, whole_number(seed, "seed", 0, 2**128 - 1))


def _sizes(plan: Plan, sizes: Iterable[int] | None) -> list[int]:
    if sizes is None:
        usual = (plan.participants // 4, plan.participants // 2, 2 * plan.participants)
        sizes = [size for size in usual if FEWEST_TO_ANALYSE <= size <= MAX_POINTS // plan.decisions]
    if isinstance(sizes, str) or not isinstance(sizes, Iterable):
        raise InputError(f"sizes is {sizes!r}. Give a list of numbers of participants, such as [40, 80].")
    chosen = {whole_number(size, "each of sizes", FEWEST_TO_ANALYSE, MAX_POINTS) for size in sizes}
    if len(chosen) > MAX_SIZES:
        raise InputError(f"That is {len(chosen)} sample sizes. Give at most {MAX_SIZES}.")
    _check_points(max(chosen, default=0), plan.decisions)
    return sorted(chosen | {plan.participants})


def _check_points(participants: int, decisions: int) -> None:
    if participants * decisions > MAX_POINTS:
        raise InputError(
            f"{participants:,} participants with {decisions:,} decisions each is past the limit of "
            f"{MAX_POINTS:,} decision points in one trial. Use fewer of either."
        )
