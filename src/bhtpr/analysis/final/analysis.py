"""The whole analysis of one trial. The effects are found at once, and the rest when first asked for."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bhtpr import __version__
from bhtpr.analysis.final import bootstrap, missing
from bhtpr.analysis.final.data import TrialData
from bhtpr.analysis.final.estimators import Sample, kind_of
from bhtpr.analysis.final.findings import Fit, GroupEffect, Missingness, MissingShares, TermEffect
from bhtpr.analysis.final.fitting import fit_doses, fit_if_possible
from bhtpr.analysis.final.learning import Learning, Variation, has_varied, learning
from bhtpr.analysis.final.outcome_model import OutcomeModel
from bhtpr.analysis.final.randomization import ExactTest, Score, exact_test
from bhtpr.analysis.final.recordings import NoRerunsError
from bhtpr.analysis.final.reruns import PolicyReruns, RerunOptions, Reruns, repeat_with_no_effect
from bhtpr.analysis.final.terms import Terms, Variable, of_state
from bhtpr.analysis.final.value import Value, other_probabilities, value_of_adapting
from bhtpr.errors import InputError
from bhtpr.files.json_values import as_plain
from bhtpr.study.analysis_plan import AnalysisPlan
from bhtpr.study.sandwich import Effect

RANGES, MOST_PLOTTED, MOST_GROUPS = 4, 6, 12
FEWEST_REPLICATES = 10
IN_JSON = [
    *("effects", "main", "primary", "delayed", "distal", "dose_dependence", "by_moderator", "over_time"),
    *("left_out", "missing", "value", "exact_test", "learning", "why_no_reruns", "notes"),
]


class Analysis:
    """`main` is the model that was asked for, and `primary` the one in the study file, if it has one."""

    def __init__(
        self,
        data: TrialData,
        plan: AnalysisPlan,
        find_reruns: Callable[[float], Reruns],
        options: RerunOptions,
        *,
        lags: Sequence[int],
        distal: str | None,
        against: Any,
        is_frozen: bool,
    ) -> None:
        study, fixed = data.study, data.study.analysis
        self.data, self.study, self.plan, self.fixed_plan = data, study, plan, fixed
        self.options, self._find_reruns, self._against = options, find_reruns, against
        self.is_frozen = is_frozen  # whether the study came from the trial's database
        self.notes, self.distal_column = data.notes, distal

        # Whatever can be refused comes before the main fit, which may take reruns.
        if against is not None:
            other_probabilities(data, against)
        self._sample = sample = data.sample(plan)
        if lags and kind_of(study, plan) == "distal":
            raise InputError(
                "lags needs an outcome for each decision, and this study has one for each episode."
            )
        self.delayed: dict[int, Fit] = {}
        for lag in lags:
            later = sample._replace(outcome=data.later_outcome(lag)[0])
            self.delayed[lag] = fit_doses(study, later, plan, place=f"At lag {lag}: ")
        self.distal = None
        if distal:
            self._final = data.final_outcome(distal)
            final = sample._replace(outcome=self._final)
            self.distal = fit_doses(study, final, plan, "distal", f"For {distal}: ")

        is_primary = fixed is not None and fixed.is_same(plan)
        self.main = self._allowing_for_learner(sample, plan)._replace(exploratory=not is_primary)
        self.primary = self.main if is_primary else None
        if fixed and not is_primary:
            try:
                primary = self._allowing_for_learner(data.sample(fixed), fixed)
                self.primary = primary._replace(exploratory=False)
            except InputError as error:  # A frozen plan must not stop every other analysis.
                self.notes.append(f"The primary analysis could not be made. {error}")

    @property
    def leading(self) -> Fit:
        """The result that a report opens with."""
        return self.primary or self.main

    @property
    def leading_plan(self) -> AnalysisPlan:
        return self.fixed_plan if self.fixed_plan and self.leading is not self.main else self.plan

    @property
    def effects(self) -> list[TermEffect]:
        return self.main.effects

    @cached_property
    def dose_dependence(self) -> list[Effect]:
        return bootstrap.dose_dependence(self.data, self._model) if self.study.reward.is_immediate else []

    @property
    def learner_matters(self) -> bool:
        """Whether the probabilities varied, and an effect clearly depends on earlier doses."""
        return self.data.is_adaptive and bootstrap.is_clear(self.dose_dependence)

    @cached_property
    def by_moderator(self) -> list[GroupEffect]:
        """With no moderator, by each state variable."""
        variables = [*map(self.data.variable, self.plan.moderators)] or [
            of_state(each, self.data.log.features[:, at])
            for at, each in enumerate(self.study.state[:MOST_PLOTTED])
        ]
        return [found for each in variables[:MOST_PLOTTED] for found in self._by_group(each, RANGES)]

    @cached_property
    def over_time(self) -> list[GroupEffect]:
        return self._by_group(self.data.decision_number, missing.PERIODS)

    @cached_property
    def missing(self) -> Missingness:
        data, weighted = self.data, None
        if np.isnan(data.outcome[data.awaited]).any():
            sample = self._leading_sample._replace(weights=self._weights)
            weighted = fit_if_possible(self.study, sample, self.leading_plan)
        return Missingness(
            self._missing_shares(data.outcome, data.awaited),
            {lag: self._missing_shares(*data.later_outcome(lag)) for lag in self.delayed},
            self._missing_shares(self._final, data.randomized) if self.distal else None,
            missing.missing_over_time(data),
            weighted,
        )

    @cached_property
    def value(self) -> Value | None:
        """None if the trial's probabilities were those that it is compared with."""
        if self._against is None and not self.data.is_adaptive:
            return None
        fallback = self.study.policy.fallback_probabilities(self.study.n_actions)[1:]
        against = fallback if self._against is None else self._against
        return value_of_adapting(self.data, self._model, self._weights, against)

    @cached_property
    def exact_test(self) -> ExactTest | None:
        """None if the policy cannot be run again. `why_no_reruns` then says why."""
        if isinstance(self._reruns, str):
            return None
        return exact_test(self._score, self._reruns, self._with_no_effect[0])

    @cached_property
    def learning(self) -> Learning | None:
        """Likewise, and if the policy never varied."""
        if not (isinstance(self._reruns, PolicyReruns) and has_varied(self._reruns.observed)):
            return None
        return learning(self.data, self._model, self._reruns, self.options, self._with_no_effect[1])

    @property
    def why_no_reruns(self) -> str | None:
        return self._reruns if isinstance(self._reruns, str) else None

    @cached_property
    def left_out(self) -> dict[str, int]:
        """How many rows the leading model leaves out, each under the first reason that applies."""
        # A distal effect counts every decision point, and those that were not randomized as no effect.
        data, sample, left = self.data, self._leading_sample, np.ones(len(self.data.log), bool)
        counts_all = self.leading.kind == "distal"
        found = {}
        for reason, kept in {
            "unavailable": data.log.available | counts_all,
            "no action or probability": data.action >= 0,
            "not randomized": data.randomized & (data.log.propensity > 0) | counts_all,
            "no outcome": ~np.isnan(data.outcome),
            "no value of a moderator": sample.complete,
        }.items():
            found[reason] = int(np.count_nonzero(left & ~kept))
            left &= kept
        return {reason: count for reason, count in found.items() if count}

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain values. This makes the reruns."""
        found: dict[str, Any] = {"version": __version__, "study": self.study.name, "seed": self.options.seed}
        plans = {"plan": self.plan, "primary_plan": self.fixed_plan}
        found |= {name: plan and plan.model_dump() for name, plan in plans.items()}
        return as_plain(found | {name: getattr(self, name) for name in IN_JSON})

    @cached_property
    def _model(self) -> OutcomeModel:
        return OutcomeModel.of(self.data)

    @cached_property
    def _weights(self) -> np.ndarray:
        return missing.observation_weights(self.data, self._leading_sample)

    @cached_property
    def _leading_sample(self) -> Sample:
        return self._sample if self.leading is self.main else self.data.sample(self.leading_plan)

    def _missing_shares(self, outcome: np.ndarray, rows: np.ndarray) -> MissingShares:
        rows, plan = rows & self.data.randomized, AnalysisPlan()
        sample = self.data.sample(plan)._replace(outcome=np.where(rows, np.isnan(outcome), np.nan))
        fit = fit_if_possible(self.study, sample, plan, "difference")
        return MissingShares(missing.missing_counts(self.data, outcome, rows), fit.effects if fit else [])

    @cached_property
    def _score(self) -> Score:
        return Score(self.data)

    @cached_property
    def _with_no_effect(self) -> list[tuple]:
        """Each rerun's score and, if there is learning to check, its variation."""
        assert not isinstance(self._reruns, str)
        varied = [Variation(self.data)] if has_varied(self._reruns.observed) else []
        return repeat_with_no_effect([self._score, *varied], self._reruns, self.options)

    @cached_property
    def _reruns(self) -> Reruns | str:
        return self._reruns_within(self.options.most_work)

    def _reruns_within(self, most_work: float) -> Reruns | str:
        try:
            return "No reruns were asked for." if self.options.reruns == 0 else self._find_reruns(most_work)
        except NoRerunsError as reason:
            return str(reason)

    def _allowing_for_learner(self, sample: Sample, plan: AnalysisPlan) -> Fit:
        usual = fit_doses(self.study, sample, plan)
        if self.data.layout.kind != "export" or self.options.reruns == 0 or not self.learner_matters:
            return usual
        # The interval would be wrong without them, so no trial is too large.
        reruns = self._reruns_within(np.inf) if isinstance(self._reruns, str) else self._reruns
        if not isinstance(reruns, PolicyReruns):
            return usual
        world = bootstrap.FittedWorld.of(self.data, self._model, self.dose_dependence)
        options = self.options._replace(reruns=max(self.options.count(reruns) // 2, FEWEST_REPLICATES))
        factors = bootstrap.variance_factors(self.study, world, reruns, sample, plan.numerator, options)
        return fit_doses(self.study, sample, plan, factors=factors)

    def _by_group(self, variable: Variable, parts: int) -> list[GroupEffect]:
        """Groups with too few data are left out."""
        sample, found = self._sample._replace(moderators=Terms.of([], self.data.randomized)), []
        # A distal effect counts the unavailable decision points too.
        groups = variable.groups(self.data.randomized | (self.main.kind == "distal"), parts)
        sizes = [np.count_nonzero(rows) for _, rows in groups]
        least = min(sorted(sizes)[-MOST_GROUPS:], default=0)
        largest = [group for group, size in zip(groups, sizes, strict=True) if size >= least]
        for label, rows in largest[:MOST_GROUPS]:
            within = sample._replace(outcome=np.where(rows, sample.outcome, np.nan))
            if fit := fit_if_possible(self.study, within, self.plan):
                found += [GroupEffect(variable.name, label, each) for each in fit.effects]
        return found
