"""A trial's analysis in plain words, for the terminal and the page alike."""

import math
from collections.abc import Sequence

import numpy as np

from bhtpr import __version__
from bhtpr.analysis.final.analysis import Analysis
from bhtpr.analysis.final.findings import BOOTSTRAP, Fit, MissingShares, TermEffect
from bhtpr.analysis.final.learning import RerunComparison
from bhtpr.report.wording import TextTable, counted, listed, with_range
from bhtpr.study.analysis_plan import AnalysisPlan
from bhtpr.study.sandwich import Effect
from bhtpr.study.wcls import SMALL_SAMPLE

SIGNIFICANCE = 0.05
ESTIMATORS = {
    "difference": "as differences, by weighted and centred least squares (Boruvka et al. 2018)",
    "ratio": "as risk ratios, by the estimator of marginal excursion effects (Qian et al. 2021)",
    "distal": "as distal excursion effects, with linear outcome models and no cross-fitting (Qian 2025)",
}
QUESTIONS = {
    "treatment": ("Did it learn how often to treat?", "mean probability of a dose", "with no effect at all"),
    "contexts": ("Did it tailor to the context?", "spread across contexts", "with one effect everywhere"),
    "people": ("Did it personalise?", "spread across people", "with effects that differ only by context"),
}


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}" if value < 0.1 else f"{value:.2f}"


def with_p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {p_value(value)}"


def interval(effect: TermEffect | Effect, ratio: bool = False, lead: str = "") -> str:
    if not ratio:
        return with_range(effect.estimate, effect.low, effect.high, lead)
    estimate, low, high = np.exp(np.clip([effect.estimate, effect.low, effect.high], -700, 700))
    decimals = max(2, 1 - math.floor(math.log10(max((high - low) / 2, 1e-6))))
    return f"{estimate:.{decimals}f} ({lead}{low:.{decimals}f} to {high:.{decimals}f})"


def described(plan: AnalysisPlan, kind: str) -> str:
    """The end of a sentence about the effects, for a protocol or a paper."""
    moderated = f", moderated by {listed(plan.moderators)}" if plan.moderators else ""
    controlled = f", controlling for {listed(plan.controls)}" if plan.controls else ""
    return f", against no treatment{moderated}, {ESTIMATORS[kind]}{controlled}"


class AnalysisWords:
    def __init__(self, analysis: Analysis) -> None:
        self._found, self._study = analysis, analysis.study
        self.first, self._plan = analysis.leading, analysis.leading_plan
        self.outcome = self._study.reward.column or "the next state's reward"

    @property
    def title(self) -> str:
        return "Main result (exploratory)" if self.first.exploratory else "Primary result"

    def results(self, fit: Fit) -> list[str]:
        """A sentence for each dose."""
        found, ratio = [], fit.kind == "ratio"
        for action, p in fit.p_values.items():
            own = [each for each in fit.effects if each.action == action]
            what = f"{'risk ratio' if ratio else 'effect'} of {action} on {self.outcome}"
            if len(own) == 1:
                found.append(f"The {what} is {interval(own[0], ratio, '95% interval ')}, {with_p(p)}.")
            else:
                found.append(
                    f"The table has the {what}, term by term. The test that every term is nil gives "
                    f"{with_p(p)}."
                )
        return found

    def basis(self, fit: Fit, plan: AnalysisPlan | None = None) -> str:
        controls = (plan or self._plan).controls
        adjusted = f", controlling for {listed(controls)}" if controls else ", with no controls"
        text = f"From {fit.decisions:,} randomized decisions of {fit.participants:,} participants{adjusted}."
        if fit.kind == "distal" and (share := self._found.data.randomized.mean()) < 1:
            text += (
                " It is the effect of one dose if one can be given, averaged over all decision points. "
                f"At {1 - share:.0%} of them none could, and those count as no effect."
            )
        return text

    def status(self) -> str:
        if self.first.exploratory:
            return "None of this was fixed under [analysis] in the study file, so it is all exploratory."
        where = "was frozen with the trial" if self._found.is_frozen else "is the one in the study file"
        return f"This analysis {where}. Everything after it is exploratory."

    def table(self, fits: Sequence[tuple[str, Fit]], heading: str = "Term") -> TextTable:
        """A row for each coefficient, after its fit's label if it has one."""
        rows = [
            [
                f"{label}: " * bool(label) + self._term(each, fit),
                interval(each, fit.kind == "ratio"),
                p_value(each.p_value),
            ]
            for label, fit in fits
            for each in fit.effects
        ]
        size = "Risk ratio" if fits[0][1].kind == "ratio" else "Effect"
        return [heading, f"{size} (95% interval)", "p"], rows

    def how_to_read(self, fit: Fit) -> str:
        if len(fit.effects) == len(fit.p_values):
            return ""
        changes = "multiplies it" if fit.kind == "ratio" else "is added to it"
        return (
            "The intercept is the effect where every number is 0 and every category is at its first level. "
            f"Each other term {changes}, once for each unit of a number or at the level named."
        )

    def _term(self, effect: TermEffect, fit: Fit) -> str:
        if len(fit.effects) == len(fit.p_values):
            return effect.action
        return f"{effect.action}, {effect.name}" if len(fit.p_values) > 1 else effect.name

    def intervals(self) -> str:
        found, fit = self._found, self.first
        if fit.intervals == BOOTSTRAP:
            wider = max(each.standard_error / each.clustered_standard_error for each in fit.effects) - 1
            return (
                "Intervals are clustered by participant and allow for the shared learner, by a refitting "
                f"bootstrap, as the effect may depend on earlier doses. That made them at most {wider:.0%} "
                "wider."
            )
        usual = "Intervals are clustered by participant."
        if not found.data.is_adaptive:
            return f"{usual} The probabilities never varied, so there is no learner to allow for."
        if found.learner_matters:
            return (
                f"{usual} The effect may depend on earlier doses, and no learner could be run again to allow "
                "for that. If one set the probabilities, they hold for this trial's effect but may miss a "
                "repeat's."
            )
        if not found.dose_dependence:
            return f"{usual} They are for the effect under the policies that were in force."
        return (
            f"{usual} A shared learner would widen them only if the effect depended on earlier doses, "
            "and the data show no sign of that."
        )

    def exact_test(self) -> str:
        if (test := self._found.exact_test) is None:
            return f"No test by reruns was made. {self._found.why_no_reruns}"
        reached = round(test.p_value * (len(test.reruns) + 1)) - 1
        text = (
            f"Had treatment changed nothing, other draws would have given the same outcomes. In {reached:,} "
            f"of {counted(len(test.reruns), 'rerun')} on fresh draws, the average effect was as clear as in "
            f"the trial: {with_p(test.p_value)}{', the least that this many can give' * (reached == 0)}."
        )
        if test.is_exact:
            return f"{text} The test is exact."
        return (
            f"{text} The test is approximate, as the policy could be rebuilt only to within "
            f"{test.difference:.2g} of the logged probabilities, on average."
        )

    def comparisons(self) -> dict[str, RerunComparison]:
        learning = self._found.learning
        return {name: each for name, each in learning._asdict().items() if each} if learning else {}

    def learning(self) -> dict[str, str]:
        answers = {}
        for name, found in self.comparisons().items():
            question, measure, null = QUESTIONS[name]
            low, high = np.quantile(found.reruns, [0.025, 0.975])
            null = null if self._study.reward.is_immediate else QUESTIONS["treatment"][2]
            least = (1 + (name == "treatment")) / (1 + len(found.reruns))
            doubt = "Not beyond chance" if least <= SIGNIFICANCE else "Too few reruns to tell"
            answers[question] = (
                f"{'Yes' if found.p_value <= SIGNIFICANCE else doubt}. The {measure} was "
                f"{found.observed:.3f}. Reruns {null} gave {low:.3f} to {high:.3f} ({with_p(found.p_value)})."
            )
        return answers

    def value(self) -> list[str]:
        if (value := self._found.value) is None:
            return []
        doses = (
            f"{abs(100 * value.extra_doses):.1f} {'more' if value.extra_doses >= 0 else 'fewer'} doses in 100"
        )
        gain = (
            f"Against {self._other_policy()}, the trial's probabilities changed {self.outcome} by "
            f"{interval(value.gain, lead='95% interval ')} at each randomized decision, with {doses}."
        )
        if self._study.costs.any():
            gain += f" After the cost of doses, that is {interval(value.net_gain)}."
        later = ", and leaves out what a dose does to later outcomes" * (
            self._study.reward.at != "episode_end"
        )
        return [
            gain,
            "This asks, for one decision at a time, what the other policy would have got there, with "
            f"everything before it as it really happened{later}. It is not the outcome of a whole trial "
            "under that policy.",
        ]

    def _other_policy(self) -> str:
        assert self._found.value is not None
        against = self._found.value.against
        parts = against if isinstance(against, list | tuple) else [against]
        return "a probability of " + listed(
            [each if isinstance(each, str) else f"{each:.3g}" for each in parts]
        )

    def missing(self) -> list[str]:
        """A paragraph for each outcome that was analysed."""
        found = self._found.missing
        named = {self.outcome: found.outcome} | {
            f"{self.outcome} at lag {lag}": each for lag, each in found.delayed.items()
        }
        if found.distal:
            named[str(self._found.distal_column)] = found.distal
        return [self._missing(name, shares) for name, shares in named.items()]

    def _missing(self, name: str, found: MissingShares) -> str:
        if not any(each.missing for each in found.by_action):
            return f"No randomized decision lacks {name}."
        shares = [
            f"{each.missing / each.decisions:.1%} after {each.action}"
            for each in found.by_action
            if each.decisions
        ]
        text = f"Values of {name} are missing for {listed(shares)}."
        if changed := [each.action for each in found.effects if each.p_value <= SIGNIFICANCE]:
            return (
                f"{text} That share changes with the action ({listed(changed)}), so the effect may be biased."
            )
        return text + " There is no sign that treatment changes that share." * bool(found.effects)

    def missing_table(self) -> TextTable | None:
        weighted = self._found.missing.weighted
        return weighted and self.table([("Complete cases", self.first), ("Weighted", weighted)], "Analysis")

    def later_table(self) -> TextTable | None:
        fits = [(f"{lag:,} later", fit) for lag, fit in self._found.delayed.items()]
        return self.table(fits, "Decision points") if fits else None

    def left_out(self) -> list[str]:
        reasons = [f"{count:,} ({reason})" for reason, count in self._found.left_out.items()]
        return [f"Of {len(self._found.data.log):,} rows, these were left out: {listed(reasons)}."] * bool(
            reasons
        )

    def methods(self) -> str:
        found, fit, plan = self._found, self.first, self._plan
        corrected = fit.kind == "ratio" or (fit.kind == "difference" and fit.participants <= SMALL_SAMPLE)
        prespecified = "fixed before the trial began" if found.is_frozen else "that of the study file"
        status = "exploratory" if fit.exploratory else prespecified
        sentences = [
            f"We estimated the causal excursion effects of {listed(list(fit.p_values))} on "
            f"{self.outcome}{described(plan, fit.kind)}.",
            f"The analysis was {status}, and used the logged "
            f"randomization probabilities of {counted(fit.decisions, 'decision')} with an outcome, from "
            f"{fit.participants:,} participants.",
            "Standard errors were clustered by "
            f"participant{', with the correction of Mancl and DeRouen (2001)' * corrected}, and intervals "
            f"used Student's t with {fit.effects[0].degrees_of_freedom:,} degrees of freedom.",
        ]
        if fit.intervals == BOOTSTRAP:
            sentences.append(
                "As the effect appeared to depend on earlier treatment (p < 0.1), variances were increased "
                "for the shared learning algorithm by a bootstrap that refitted it."
            )
        if len(fit.p_values) > 1:
            sentences.append("No adjustment was made for testing several treatments.")
        if test := found.exact_test:
            sentences.append(
                "We tested the sharp null hypothesis of no effect by "
                f"{'an exact' if test.is_exact else 'an approximate'} randomization test, which repeated the "
                f"trial's own randomization {len(test.reruns):,} times."
            )
        if found.value:
            sentences.append(
                f"The one-step value of the trial's probabilities, against {self._other_policy()}, was "
                "estimated by augmented inverse probability weighting."
            )
        if found.missing.weighted:
            sentences.append(
                "A sensitivity analysis weighted each outcome by the inverse of its probability of being "
                "observed, from a logistic regression in each arm."
            )
        return " ".join([*sentences, f"We used bhtpr {__version__}, with seed {found.options.seed}."])
