"""Running the paper's figures, and judging its claims under our reading and under the others."""

from collections.abc import Sequence
from dataclasses import dataclass

from bhtpr.core.checks import whole_number
from bhtpr.experiments.paper.arms import Arm
from bhtpr.experiments.paper.claims import CLAIMS
from bhtpr.experiments.paper.figures import FIGURES, figure_numbers
from bhtpr.experiments.paper.readings import ALTERNATIVES, CHOSEN, changed
from bhtpr.experiments.paper.running import Curves, Runner
from bhtpr.experiments.paper.verdicts import HOLDS, Claim, Judgement, judge
from bhtpr.experiments.threads import count_workers, progress_bar

MAX_RUNS = 10_000
SENSITIVITY_RUNS = 40


@dataclass(frozen=True)
class Outcome:
    claim: Claim
    judgement: Judgement
    alternatives: dict[str, Judgement]

    def readings_where(self, verdict: str) -> list[str]:
        return [name for name, judgement in self.alternatives.items() if judgement.verdict == verdict]

    @property
    def depends_on_reading(self) -> bool:
        """It holds under one reading, and under another its estimate is on the wrong side."""
        findings = [each.deciding for each in (self.judgement, *self.alternatives.values())]
        return any(each.verdict == HOLDS for each in findings) and any(each.depth <= 0 for each in findings)


@dataclass(frozen=True)
class Reproduction:
    figures: list[int]
    curves: dict[Arm, Curves]
    outcomes: list[Outcome]
    seed: int
    runs: int
    sensitivity_runs: int


@dataclass(frozen=True)
class Plan:
    """What to reproduce. Making one checks it, so that a mistake is refused before any work starts."""

    figures: Sequence[int] | None = None
    runs: int = 200
    sensitivity_runs: int | None = None  # By default, `runs` or SENSITIVITY_RUNS, whichever is fewer.
    seed: int = 0
    workers: int | None = None

    def __post_init__(self) -> None:
        figure_numbers(self.figures)
        whole_number(self.runs, "runs", 2, MAX_RUNS)
        if self.sensitivity_runs:
            whole_number(self.sensitivity_runs, "sensitivity runs", 2, self.runs)
        whole_number(self.seed, "seed", 0, 2**63 - 1)
        count_workers(self.workers)


def reproduce(plan: Plan, progress: bool = True) -> Reproduction:
    figures = figure_numbers(plan.figures)
    fewer = min(plan.runs, SENSITIVITY_RUNS) if plan.sensitivity_runs is None else plan.sensitivity_runs
    claims = [claim for claim in CLAIMS if claim.figure in figures]
    tested = [arm for claim in claims for arm in claim.arms]
    drawn = [arm for number in figures for panel in FIGURES[number].panels for arm in panel.series.values()]
    others = {name: changed(CHOSEN, changes) for name, changes in ALTERNATIVES.items() if fewer}
    jobs = {arm: arm.job(CHOSEN) for arm in drawn + tested}
    other_jobs = [arm.job(readings) for readings in others.values() for arm in dict.fromkeys(tested)]

    runner, distinct = Runner(plan.seed, plan.workers), set(jobs.values())
    total = plan.runs * len(distinct) + fewer * len(set(other_jobs) - distinct)
    with progress_bar("Simulating", total, progress) as advance:
        runner.run(jobs.values(), plan.runs, advance)
        runner.run(other_jobs, fewer, advance)
    outcomes = [
        Outcome(
            claim,
            judge(claim, runner.scores(CHOSEN, plan.runs)),
            {name: judge(claim, runner.scores(readings, fewer)) for name, readings in others.items()},
        )
        for claim in claims
    ]
    curves = {arm: runner.curves[job] for arm, job in jobs.items()}
    return Reproduction(figures, curves, outcomes, plan.seed, plan.runs, fewer)
