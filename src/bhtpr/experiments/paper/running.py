"""Running arms through `simulate`, each distinct job once."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bhtpr.core.methods import Method
from bhtpr.experiments.paper.arms import Arm, Job, Setting
from bhtpr.experiments.paper.readings import Readings
from bhtpr.experiments.simulation import simulate


class Curves(NamedTuple):
    returns: np.ndarray  # (runs, episodes)
    worst: float  # The lowest reward, paid at every step up to the limit.
    optimum: float

    @property
    def scores(self) -> np.ndarray:
        """Returns on a scale from the worst episode (0) to the optimum (100), alike in every scenario."""
        return 100 * (self.returns - self.worst) / (self.optimum - self.worst)


@dataclass
class Runner:
    """All jobs share one seed, so that run i of any two is a pair."""

    seed: int
    workers: int | None = None
    curves: dict[Job, Curves] = field(default_factory=dict)

    def run(self, jobs: Iterable[Job], runs: int, advance: Callable[[int], None] = lambda runs: None) -> None:
        """Run the jobs that do not yet have `runs` runs."""
        waiting: dict[Setting, list[Method]] = defaultdict(list)
        for job in dict.fromkeys(jobs):
            if job not in self.curves or len(self.curves[job].returns) < runs:
                waiting[job.setting].append(job.method)
        for setting, methods in waiting.items():
            world, named = setting.world(), {str(number): method for number, method in enumerate(methods)}
            size = setting.episodes, runs, self.seed, self.workers
            results = simulate(world, named, setting.draw_study, *size, progress=False)
            worst = dict(setting.world_options)["horizon"] * float(world.rewards.min())
            for name, method in named.items():
                self.curves[Job(setting, method)] = Curves(results.returns[name], worst, results.optimum)
            advance(runs * len(methods))

    def scores(self, readings: Readings, runs: int) -> Callable[[Arm], np.ndarray]:
        """Look up the first `runs` runs of arms that have been run under `readings`."""
        return lambda arm: self.curves[arm.job(readings)].scores[:runs]
