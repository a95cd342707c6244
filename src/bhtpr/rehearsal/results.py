"""What a rehearsal found. Each run has its own world, so spread over runs includes the old data's doubt."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from bhtpr.errors import InputError
from bhtpr.experiments.intervals import Interval, mean_interval
from bhtpr.files.json_values import as_plain
from bhtpr.rehearsal.design import TrialDesign
from bhtpr.rehearsal.findings import (
    SIGNIFICANCE,
    TARGET_POWER,
    CaseResult,
    Difference,
    DriftPoint,
    NeededSize,
    Performance,
    PilotSummary,
    Recommendation,
    Rejections,
    Risk,
    range_of_trials,
    share_interval,
)
from bhtpr.rehearsal.trials import column_for
from bhtpr.rehearsal.world.cases import ALL_CASES, CASES, DRIFT
from bhtpr.study.spec import Study

# A gain is too small to matter if a negligible effect would give it by acting on this share of decisions.
NEGLIGIBLE_SHARE = 0.2
FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class Rehearsal:
    """`trials` has a row for each simulated trial; `recommendation`, `cases`, `power` and `drift` sum up."""

    study: Study
    plan: TrialDesign
    previous: PilotSummary
    trials: pl.DataFrame
    effect: list[float] | None = None  # of each dose, if it was stated

    def __repr__(self) -> str:
        return f"<Rehearsal: {self.plan.participants} participants, {self.runs} runs; see .recommendation>"

    @property
    def runs(self) -> int:
        return self.trials["run"].n_unique()

    @property
    def comparison_runs(self) -> int:
        """How many of the runs hold every method in every case."""
        return len(self.column("outcome", "reversed", "fixed"))

    @property
    def methods(self) -> list[str]:
        planned = self.trials.filter(participants=self.plan.participants)
        return planned["method"].unique(maintain_order=True).to_list()

    @property
    def negligible_gain(self) -> float:
        return NEGLIGIBLE_SHARE * self.study.margins.effect * self.previous.outcome_sd

    @cached_property
    def _arms(self) -> dict[tuple, pl.DataFrame]:
        return self.trials.partition_by("participants", "case", "method", as_dict=True)

    def column(self, name: str, case: str, method: str, participants: int | None = None) -> np.ndarray:
        """One value for each run, at the planned sample size unless another is given."""
        if (arm := (participants or self.plan.participants, case, method)) not in self._arms:
            raise InputError(
                f"No trials of {arm[0]} participants have the case {case!r} and the method {method!r}. The "
                f"cases are {', '.join(CASES)}, and the methods {', '.join(self.methods)}."
            )
        return self._arms[arm][name].to_numpy()

    def _by_dose(self, name: str, case: str, method: str) -> list[np.ndarray]:
        """Each dose's known values."""
        doses = range(1, self.study.n_actions)
        columns = (self.column(column_for(name, dose), case, method) for dose in doses)
        return [values[~np.isnan(values)] for values in columns]

    @cached_property
    def true_effects(self) -> list[Interval | None]:
        """Each dose's average effect on the next outcome in `right`, and its range, where that is known."""
        by_dose = self._by_dose("true_effect", "right", "fixed")
        return [range_of_trials(values) if len(values) else None for values in by_dose]

    def _gaps(self, name: str, case: str, method: str, other: str) -> np.ndarray:
        """On the runs that both have."""
        own, others = (self.column(name, case, each) for each in (method, other))
        return own[: len(others)] - others[: len(own)]

    def gains(self, case: str, method: str, other: str = "fixed") -> np.ndarray:
        """In each run, one method's outcome minus another's, each less its cost."""
        gaps = self._gaps("outcome", case, method, other) - self._gaps("cost", case, method, other)
        return np.where(np.abs(gaps) > 1e-12 * self.previous.outcome_sd, gaps, 0.0)

    def difference(self, case: str, method: str, other: str) -> Difference:
        return Difference.of(self.gains(case, method, other), self.negligible_gain)

    @cached_property
    def cases(self) -> dict[str, CaseResult]:
        return {case: self._case(case) for case in CASES}

    def _case(self, case: str) -> CaseResult:
        shared = slice(self.comparison_runs)  # so that the methods' means differ only by method
        methods: dict[str, Performance] = {
            method: Performance(
                outcome=mean_interval(self.column("outcome", case, method)[shared]),
                prompts=mean_interval(self.column("prompts", case, method)[shared]),
                trust=float(self.column("trust", case, method).mean()),
                against_fixed=self.difference(case, method, "fixed"),
                against_no_transfer=self.difference(case, method, "no-transfer"),
                cost=mean_interval(self.column("cost", case, method)[shared]),
                dropout=float(self.column("dropout", case, method).mean()),
            )
            for method in self.methods
        }
        leader = max(methods, key=lambda method: self.gains(case, method)[shared].mean())
        close = [m for m in methods if m != leader and self.difference(case, leader, m).verdict != "better"]
        return CaseResult(methods, leader, close)

    @cached_property
    def learner(self) -> str:
        """The adaptive method with the most gain, counting `right` as much as the other cases together.

        The study file's own method, and then `mixture`, is kept if it is behind by too little to matter.
        """
        weights = [len(CASES) - 1 if case == "right" else 1 for case in CASES]
        scores = {
            method: np.average(
                [self.gains(case, method)[: self.comparison_runs].mean() for case in CASES], 0, weights
            )
            for method in self.methods
            if method != "fixed"
        }
        best, enough = max(scores, key=scores.__getitem__), max(scores.values()) - self.negligible_gain
        preferred = (self.study.policy.method, "mixture", best)
        return next(each for each in preferred if each in scores and scores[each] >= enough)

    @property
    def recommended_method(self) -> str:
        """The learner, if it gains enough to matter in most trials where the previous study is right."""
        return (
            self.learner if np.median(self.gains("right", self.learner)) > self.negligible_gain else "fixed"
        )

    @cached_property
    def recommendation(self) -> Recommendation:
        method, learner = self.recommended_method, self.learner
        wrong = [case for case in CASES if case != "right"]
        worst = min(wrong, key=lambda case: self.gains(case, learner).mean())
        extra = {case: float(self._gaps("prompts", case, learner, "fixed").mean()) for case in wrong}
        most = max(extra, key=extra.__getitem__)
        return Recommendation(
            method=method,
            learner=learner,
            gain=self.difference("right", learner, "fixed"),
            sizes=[self._needed(method, action) for action in self.study.action_names[1:]],
            risk=Risk(worst, self.difference(worst, learner, "fixed"), most, extra[most]),
        )

    def _needed(self, method: str, action: str) -> NeededSize:
        tried = [row for row in self.power if row.method == method and row.action == action]
        enough = [row for row in tried if row.power.mean >= TARGET_POWER]
        row = enough[0] if enough else tried[-1]
        return NeededSize(action, row.participants if enough else None, row.power, tried[-1].participants)

    @cached_property
    def power(self) -> list[Rejections]:
        """By sample size, then method, then action."""
        designs = [(size, method) for size, case, method in self._arms if case == "right"]
        designs.sort(key=lambda design: (design[0], self.methods.index(design[1])))
        return [self._rejections(*each, dose) for each in designs for dose in range(1, self.study.n_actions)]

    def _rejections(self, size: int, method: str, dose: int) -> Rejections:
        real, null = (
            self.column(column_for("p_value", dose), case, method, size) for case in ("right", "effect-gone")
        )
        estimates = self.column(column_for("estimate", dose), "effect-gone", method, size)[~np.isnan(null)]
        false_positives = share_interval(null < SIGNIFICANCE)
        return Rejections(
            participants=size,
            method=method,
            power=share_interval(real < SIGNIFICANCE),
            false_positives=false_positives,
            inflated=false_positives.low > SIGNIFICANCE,
            null_estimate=mean_interval(estimates if estimates.size else [np.nan]),
            failed=int(np.isnan(real).sum() + np.isnan(null).sum()),
            action=self.study.action_names[dose],
            runs=len(real),
        )

    @cached_property
    def drift(self) -> list[DriftPoint]:
        """By method, then from the reversed effect to the previous study's own."""
        arms = ((case, method) for method in self.methods for case in DRIFT)
        return [self._drift(*arm) for arm in arms if (self.plan.participants, *arm) in self._arms]

    def _drift(self, case: str, method: str) -> DriftPoint:
        def over_doses(name: str) -> np.ndarray:
            return np.concatenate(self._by_dose(name, case, method))

        wrong = over_doses("p_value") < SIGNIFICANCE if case == "effect-gone" else over_doses("missed") > 0
        return DriftPoint(
            strength=ALL_CASES[case].strength,
            method=method,
            gain=self.difference(case, method, "fixed"),
            false_positives=share_interval(wrong) if len(wrong) else None,
            effective_size=float(self.column("effective_size", case, method).mean()),
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything but the single trials, ready for `json.dumps`."""
        settings = {"study": self.study.name, "method": self.study.policy.method, "runs": self.runs}
        names = "comparison_runs", "effect", "negligible_gain", "recommendation", "previous", "cases", "power"
        findings = {name: getattr(self, name) for name in (*names, "drift", "true_effects")}
        return {"version": FORMAT_VERSION} | settings | as_plain(self.plan._asdict() | findings)
