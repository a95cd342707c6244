"""What a rehearsal found. Each run has its own world, so spread over runs includes the old data's doubt."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import betaincinv

from bhtpr.errors import InputError
from bhtpr.experiments.intervals import Interval, mean_interval
from bhtpr.rehearsal.design import TrialDesign
from bhtpr.rehearsal.trials import TrialResult
from bhtpr.rehearsal.world.population import CASES
from bhtpr.study.spec import Study

TRIAL_COLUMNS = {
    "run": pl.Int64,
    "participants": pl.Int64,
    "case": pl.String,
    "method": pl.String,
} | dict.fromkeys(TrialResult._fields, pl.Float64)
SIGNIFICANCE = 0.05
RELIABLY = 0.95
FORMAT_VERSION = 1


class PilotSummary(NamedTuple):
    """The previous study on which participants were modelled."""

    participants: int
    decisions: int
    states_seen: int
    untried_actions: list[str]
    outcome_sd: float
    correlation: float
    missing_rate: float
    notes: list[str]  # from reading the tables
    name: str
    others: list[str]  # the other tables and published estimates, which the learners got too
    cuts: dict[str, float]  # where the worlds cut each number in two
    published_actions: list[str]  # the untried actions whose effect is a published one


class Difference(NamedTuple):
    """One method's outcome minus another's, each less its cost, on the same people in the same worlds."""

    mean: float
    low: float  # with `high`, the 95% interval of the mean, which more runs would narrow
    high: float
    range_low: float  # with `range_high`, where 95% of single trials fell, which they would not
    range_high: float
    ahead: float  # the share of runs, a tie counting half
    verdict: str


class Performance(NamedTuple):
    outcome: Interval
    prompts: Interval
    trust: float
    against_fixed: Difference
    against_no_transfer: Difference
    cost: Interval  # of its doses, in the outcome's unit


class CaseResult(NamedTuple):
    methods: dict[str, Performance]
    leader: str
    not_told_apart: list[str]  # the methods that the leader did not reliably beat


class Rejections(NamedTuple):
    """How often the primary analysis found an effect, with and without one there."""

    participants: int
    method: str
    power: Interval
    false_positives: Interval
    inflated: bool
    null_estimate: Interval  # the mean estimate when the truth is zero
    failed: int  # trials that gave no estimate, counted as finding nothing


@dataclass(frozen=True, eq=False, repr=False)
class Rehearsal:
    """`trials` has a row for each simulated trial; `cases` and `power` sum them up."""

    study: Study
    plan: TrialDesign
    previous: PilotSummary
    trials: pl.DataFrame

    def __repr__(self) -> str:
        return f"<Rehearsal: {self.plan.participants} participants, {self.runs} runs; see .cases and .power>"

    @property
    def runs(self) -> int:
        return self.trials["run"].n_unique()

    @property
    def methods(self) -> list[str]:
        planned = self.trials.filter(participants=self.plan.participants)
        return planned["method"].unique(maintain_order=True).to_list()

    def column(self, name: str, case: str, method: str, participants: int | None = None) -> np.ndarray:
        """One value for each run, at the planned sample size unless another is given."""
        chosen = self.trials.filter(
            case=case, method=method, participants=participants or self.plan.participants
        )
        return chosen[name].to_numpy()

    def difference(self, case: str, method: str, other: str) -> Difference:
        gaps = self._net_outcomes(case, method) - self._net_outcomes(case, other)
        gaps = np.where(np.abs(gaps) > 1e-12 * self.previous.outcome_sd, gaps, 0.0)
        mean, ahead = mean_interval(gaps), float(np.mean(np.sign(gaps)) + 1) / 2
        if mean.low > 0:
            verdict = "better" if ahead >= RELIABLY else "better on average"
        elif mean.high < 0:
            verdict = "worse" if 1 - ahead >= RELIABLY else "worse on average"
        else:
            verdict = "cannot tell"
        low, high = np.quantile(gaps, [0.025, 0.975]).tolist()
        return Difference(mean.mean, mean.low, mean.high, low, high, ahead, verdict)

    def _net_outcomes(self, case: str, method: str) -> np.ndarray:
        outcomes = self.column("outcome", case, method)
        if not len(outcomes):
            raise InputError(
                f"No trials have the case {case!r} and the method {method!r}. The cases are "
                f"{', '.join(CASES)}, and the methods {', '.join(self.methods)}."
            )
        return outcomes - self.column("cost", case, method)

    @cached_property
    def cases(self) -> dict[str, CaseResult]:
        return {case: self._case(case) for case in CASES}

    def _case(self, case: str) -> CaseResult:
        methods: dict[str, Performance] = {
            method: Performance(
                outcome=mean_interval(self.column("outcome", case, method)),
                prompts=mean_interval(self.column("prompts", case, method)),
                trust=float(self.column("trust", case, method).mean()),
                against_fixed=self.difference(case, method, "fixed"),
                against_no_transfer=self.difference(case, method, "no-transfer"),
                cost=mean_interval(self.column("cost", case, method)),
            )
            for method in self.methods
        }
        leader = max(methods, key=lambda method: methods[method].against_fixed.mean)
        close = [m for m in methods if m != leader and self.difference(case, leader, m).verdict != "better"]
        return CaseResult(methods, leader, close)

    @cached_property
    def power(self) -> list[Rejections]:
        """By sample size, then method. Empty with more than two actions."""
        if self.study.n_actions != 2:
            return []
        designs = self.trials.select("participants", "method").unique(maintain_order=True)
        return [self._rejections(size, method) for size, method in designs.iter_rows()]

    def _rejections(self, size: int, method: str) -> Rejections:
        real, null = (self.column("p_value", case, method, size) for case in ("right", "effect-gone"))
        estimates = self.column("estimate", "effect-gone", method, size)[~np.isnan(null)]
        false_positives = share_interval(null < SIGNIFICANCE)
        return Rejections(
            participants=size,
            method=method,
            power=share_interval(real < SIGNIFICANCE),
            false_positives=false_positives,
            inflated=false_positives.low > SIGNIFICANCE,
            null_estimate=mean_interval(estimates if estimates.size else [np.nan]),
            failed=int(np.isnan(real).sum() + np.isnan(null).sum()),
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything but the single trials, ready for `json.dumps`."""
        settings = {"study": self.study.name, "method": self.study.policy.method, "runs": self.runs}
        findings = {"previous": self.previous, "cases": self.cases, "power": self.power}
        return {"version": FORMAT_VERSION} | settings | _plain(self.plan._asdict() | findings)


def share_interval(happened: np.ndarray) -> Interval:
    """A proportion with Clopper and Pearson's exact 95% interval."""
    hits, misses = int(happened.sum()), int((~happened).sum())
    low = float(betaincinv(hits, misses + 1, 0.025)) if hits else 0.0
    high = float(betaincinv(hits + 1, misses, 0.975)) if misses else 1.0
    return Interval(hits / len(happened), low, high)


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_plain(entry) for entry in value]
    return None if isinstance(value, float) and np.isnan(value) else value
