"""`rehearse`: compare the methods on a few runs, and spend the rest on the power of those that matter."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bhtpr.core.checks import whole_number
from bhtpr.engine.tables import FinishedStudy
from bhtpr.experiments.processes import Workers, one_thread
from bhtpr.experiments.threads import count_workers, progress_bar
from bhtpr.rehearsal import sizing
from bhtpr.rehearsal.design import TrialDesign, read_tables
from bhtpr.rehearsal.findings import PilotSummary
from bhtpr.rehearsal.primary import DoseResult
from bhtpr.rehearsal.results import Rehearsal
from bhtpr.rehearsal.trials import RunRequest, TrialResult, TrialSimulator, column_for, effective_size
from bhtpr.rehearsal.workload import workers_worth_starting
from bhtpr.rehearsal.world.cases import CASES, DRIFT
from bhtpr.study.spec import Study

MAX_RUNS = 100_000
# Paired gains need fewer runs than rates do. From 39 on, the extremes hold 95% of further trials.
RUNS_FOR_EACH_COMPARISON, FEWEST_COMPARISONS = 5, 40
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
    effect: float | str | Sequence[float | str] | None = None,
    all_updates: bool = False,
    seed: int = 0,
    workers: int | None = None,
    progress: bool = True,
) -> Rehearsal:
    """Simulate the planned trial `runs` times, each in a new world drawn from `previous`.

    `previous` is a table (a file or a frame) or a list of them. The learners get them all, and participants
    are modelled on the first. Each participant has `decisions` decision points (by default the study's
    horizon, or as many as before). They join evenly over `enrolment` decision points (by default, as long as
    one of them stays), and are available as often as before unless `availability` says otherwise. `effect`
    replaces the previous study's effects: a number in the outcome's unit, text such as "0.1sd", or one for
    each dose. `sizes` are other numbers of participants at which to find the power; by default it searches
    for the fewest with 80%. A fifth of the runs, and at least 40, hold every method in every case. Updates
    grow rarer as the log grows, unless `all_updates`. The result does not depend on `workers`.
    """
    study = Study.of(study)
    runs, workers = whole_number(runs, "runs", 2, MAX_RUNS), count_workers(workers)
    tables = read_tables(study, previous)
    design = TrialDesign.of(
        study, tables[0], participants, decisions, enrolment, availability, seed, all_updates
    )
    others, planned = [] if sizes is None else design.sizes(sizes), design.participants
    few = min(runs, max(runs // RUNS_FOR_EACH_COMPARISON, FEWEST_COMPARISONS))

    def for_power(methods: Iterable[str]) -> list[RunRequest]:
        arms = list(product(POWER_CASES, dict.fromkeys(methods)))
        at_other_sizes = (each for size in others for each in _requests(range(runs), size, arms))
        return [*_requests(range(few, runs), planned, arms), *at_other_sizes]

    with one_thread():
        simulator = TrialSimulator(study, tables, design, effect)
        comparisons = _requests(range(few), planned, product(CASES, simulator.methods))
        workers = workers_worth_starting(simulator, comparisons + for_power(["fixed", "mixture"]), workers)
        with Workers(simulator.run, workers) as pool:
            simulate = _Simulations(simulator, _summary(simulator, tables), pool, progress)
            learner = simulate("Comparing methods", comparisons).learner
            steps = product((case for case in DRIFT if case not in CASES), ("fixed", learner))
            requests = for_power(["fixed", learner, study.policy.method]) + _requests(
                range(few), planned, steps
            )
            found = simulate("Finding the power", requests)
            return _search_sizes(found, simulate) if sizes is None else found


def _requests(runs: range, size: int, arms: Iterable[tuple[str, str]]) -> list[RunRequest]:
    arms = list(arms)
    return [RunRequest(run, size, arms) for run in runs]


def _search_sizes(found: Rehearsal, simulate: Callable[[str, list[RunRequest]], Rehearsal]) -> Rehearsal:
    method, few, runs = found.recommended_method, found.comparison_runs, found.runs
    tried, largest = [found.plan.participants], sizing.largest_size(found.plan)
    for dose in range(1, found.study.n_actions):
        name = column_for("p_value", dose)
        for _ in range(sizing.MOST_STEPS):
            size = sizing.next_size(
                {each: found.column(name, "right", method, each) for each in tried}, largest
            )
            if size is None:
                break
            tried.append(size)
            label = f"Trying {size:,} participants"
            found = simulate(label, _requests(range(few), size, product(POWER_CASES, [method])))
            if not sizing.is_far_off(found.column(name, "right", method, size)):
                found = simulate(label, _requests(range(few, runs), size, [("right", method)]))
    return found


class _Simulations:
    """Call it with more runs to make, and it returns the rehearsal so far."""

    def __init__(
        self, simulator: TrialSimulator, summary: PilotSummary, pool: Workers, progress: bool
    ) -> None:
        self._simulator, self._summary, self._pool, self._progress = simulator, summary, pool, progress
        doses = range(1, simulator.study.n_actions)
        values = [
            *TrialResult._fields,
            *(column_for(name, dose) for dose in doses for name in DoseResult._fields),
        ]
        keys = {"run": pl.Int64, "participants": pl.Int64, "case": pl.String, "method": pl.String}
        self._schema = keys | dict.fromkeys(values, pl.Float64)
        self._rows: list[tuple] = []

    def __call__(self, label: str, requests: list[RunRequest]) -> Rehearsal:
        finished = []
        with progress_bar(label, len(requests), self._progress) as advance:
            for rows in self._pool.map(requests):
                finished.append(rows)
                advance(1)
        self._rows += [row for rows in sorted(finished, key=lambda rows: rows[0][:4]) for row in rows]
        trials = pl.DataFrame(self._rows, self._schema, orient="row").sort("run", maintain_order=True)
        simulator = self._simulator
        return Rehearsal(
            simulator.study, simulator.design, self._summary, trials, simulator.population.stated
        )


def _summary(simulator: TrialSimulator, tables: list[FinishedStudy]) -> PilotSummary:
    study, log, population = simulator.study, tables[0].log, simulator.population
    digest = hashlib.sha256(study.to_json().encode())
    for values in (values for table in tables for values in table.rows.values()):
        digest.update(np.nan_to_num(values.astype(np.float64), nan=-np.inf).tobytes())
    return PilotSummary(
        participants=log.n_participants,
        decisions=int(log.is_decision.sum()),
        states_seen=len(simulator.states_seen),
        untried_actions=[study.action_names[action] for action in population.pilot.untried],
        outcome_sd=population.pilot.sd,
        sd_with_extremes=population.pilot.sd_with_extremes,
        correlation=population.baseline.correlation,
        missing_rate=population.pilot.missing_rate,
        notes=[f"{each.name}: " * (len(tables) > 1) + note for each in tables for note in each.notes],
        name=tables[0].name,
        others=[each.name for each in tables[1:]] + [each.name for each in study.previous.published],
        published_actions=[study.action_names[action] for action in population.posterior.published],
        chance_of_no_effect=population.posterior.chance_of_none if study.reward.column else np.nan,
        steered=[study.state[column].title for column in sorted(population.contexts.steered)],
        effective_size=effective_size(simulator.first_policy("mixture")),
        fingerprint=digest.hexdigest()[:16],
    )
