"""Cutting a sweep's unfinished runs into batches, each of which any worker can play."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bhtpr.core.methods import Method
from bhtpr.experiments.runs import PairedRun, weight_units
from bhtpr.experiments.simulation import optimal_return
from bhtpr.experiments.sweeps.plan import SweepPlan, SweepScenario, study_fingerprint

# Long enough to hide the cost of sending and storing a batch, and short enough to lose without regret.
BATCH_SECONDS = 0.5
MAX_BATCH_RUNS = 500


class FinishedRun(NamedTuple):
    method: str
    run: int
    returns: np.ndarray
    steps: np.ndarray
    mean_weights: np.ndarray | None


class BatchResult(NamedTuple):
    world_name: str
    prior_name: str
    runs: list[FinishedRun]
    weight_totals: dict[str, np.ndarray]
    study_fingerprints: dict[int, str]
    optimum: float | None
    seconds: float


@dataclass(frozen=True)
class RunBatch:
    """It does not hold its scenario, so that a cluster is sent that only once."""

    runs: list[tuple[int, str]]
    methods: dict[str, Method]
    episodes: int
    seed: int
    needs_optimum: bool

    def play(self, scenario: SweepScenario, stop: np.ndarray) -> BatchResult:
        optimum = optimal_return(scenario.world) if self.needs_optimum else None
        began = time.perf_counter()
        finished = []
        totals: dict[str, np.ndarray] = {}
        studies, paired = {}, None
        for number, name in self.runs:
            if stop[0]:
                break
            if paired is None or paired.number != number:
                paired = PairedRun(scenario.world, scenario.source, self.episodes, self.seed, number)
                if scenario.from_function:
                    studies[number] = study_fingerprint(paired.prior())
            run = paired.play(name, self.methods[name], stop, record_weights=False)
            finished.append(FinishedRun(name, number, run.returns, run.steps, run.mean_weights))
            if run.weights is not None:
                totals[name] = totals.get(name, 0) + weight_units(run.weights)
        seconds = time.perf_counter() - began
        return BatchResult(
            scenario.world_name, scenario.prior_name, finished, totals, studies, optimum, seconds
        )


class Batcher:
    """Sizes each batch by how long the scenario's last one took. Results never depend on the sizes."""

    def __init__(
        self, plan: SweepPlan, unfinished: Callable[[SweepScenario], Iterable[tuple[int, str]]]
    ) -> None:
        self._plan, self._unfinished = plan, unfinished
        self._current, self._size = ("", ""), 1

    def __iter__(self) -> Iterator[tuple[SweepScenario, RunBatch]]:
        plan = self._plan
        for scenario in plan.scenarios():
            self._current, self._size = (scenario.world_name, scenario.prior_name), 1
            waiting = iter(self._unfinished(scenario))
            while runs := list(itertools.islice(waiting, self._size)):
                methods = {name: plan.methods[name] for _, name in runs}
                needs_optimum = runs[0][0] == 0
                yield scenario, RunBatch(runs, methods, plan.episodes, plan.seed, needs_optimum)

    def resize(self, result: BatchResult) -> None:
        if (result.world_name, result.prior_name) == self._current:
            affordable = int(len(result.runs) * BATCH_SECONDS / max(result.seconds, 1e-6))
            # Growth is gradual, because the next method may be far slower than the last.
            self._size = max(1, min(affordable, 4 * len(result.runs), MAX_BATCH_RUNS))
