"""A rehearsal in plain words, for the terminal and the page alike."""

import math

from bhtpr import __version__
from bhtpr.analysis.final.estimators import kind_of
from bhtpr.experiments.intervals import Interval
from bhtpr.rehearsal.design import GROWTH_BETWEEN_UPDATES
from bhtpr.rehearsal.findings import TARGET_POWER, Difference, NeededSize, Rejections
from bhtpr.rehearsal.primary import not_simulated
from bhtpr.rehearsal.results import Rehearsal
from bhtpr.report.analysis_words import described
from bhtpr.report.wording import listed
from bhtpr.study.analysis_plan import AnalysisPlan

METHOD_NAMES = {
    "fixed": "Fixed probability",
    "no-transfer": "No transfer",
    "pooled": "Full pooling",
    "bhtpr": "BHTPR",
    "mixture": "Mixture",
}
CASE_NAMES = {
    "right": "The previous study is right",
    "partly-wrong": "The effect is reversed in half of the situations",
    "effect-gone": "The effect is gone",
    "reversed": "The effect is reversed",
    "new-baseline": "The baseline is new",
    "habituation": "People get used to doses",
    "dropout": "Doses drive people to drop out",
}
# A standard deviation this many times as large needs a tenth more people.
WIDER = 1.05
FEW_PARTICIPANTS = 20
FEW_RUNS = 100
LIKELY = 0.5
RANGE_HOLDS = 0.95


def method_name(method: str) -> str:
    return METHOD_NAMES.get(method, method)


class RehearsalWords:
    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal
        # Enough decimals for a thousandth of the outcome's standard deviation, roughly.
        self._decimals = 3 - round(math.log10(rehearsal.previous.outcome_sd or 1.0))
        per = "episode" if rehearsal.study.reward.at == "episode_end" else "decision point"
        self.outcome_name = f"{rehearsal.study.reward.column or 'reward'} per {per}"

    def amount(self, value: float, sign: str = "") -> str:
        if math.isnan(value):
            return "none"
        if not -6 < self._decimals < 9:
            return f"{value:{sign}z.4g}"
        return f"{value:{sign}z,.{max(self._decimals, 0)}f}"

    def gain(self, difference: Difference) -> str:
        """The mean, and where 95% of single trials fall."""
        values = difference.mean, difference.range_low, difference.range_high
        return "{} ({} to {})".format(*(self.amount(value, "+") for value in values))

    @staticmethod
    def share(interval: Interval) -> str:
        return f"{interval.mean:.0%} ({100 * interval.low:.0f} to {100 * interval.high:.0f})"

    def answers(self) -> dict[str, str]:
        return {"Method": self._method(), "Participants": self._participants(), "Risk": self._risk()}

    def _method(self) -> str:
        rehearsal, found = self._rehearsal, self._rehearsal.recommendation
        learner, own = method_name(found.learner), rehearsal.study.policy.method
        if found.method == "fixed":
            text = (
                f"Use a fixed probability. Even if {self._premise}, adapting gains too little to matter in "
                f"most trials: under {self.amount(rehearsal.negligible_gain)} {self.outcome_name}. "
                f"{learner}'s mean gain is {self.amount(found.gain.mean, '+')}."
            )
        else:
            doses = {name: each.prompts.mean for name, each in rehearsal.cases["right"].methods.items()}
            text = (
                f"Use {learner}. If {self._premise}, it adds {self.amount(found.gain.mean)} "
                f"{self.outcome_name} over a fixed probability, and is ahead in {found.gain.ahead:.0%} of "
                f"trials. It gives each person {doses[found.learner]:.1f} doses instead of "
                f"{doses['fixed']:.1f}. Over all the cases, no other method gains more by enough to matter."
            )
        return text + f' Set method = "{found.method}" in the study file.' * (found.method != own)

    @property
    def _premise(self) -> str:
        return "the previous study is right" if self._rehearsal.effect is None else "the effect is as stated"

    def _participants(self) -> str:
        rehearsal, found = self._rehearsal, self._rehearsal.recommendation
        planned = [self._power(each.action, rehearsal.plan.participants) for each in found.sizes]
        if all(row.failed == 2 * row.runs for row in rehearsal.power):
            return "No simulated trial could be analysed: too few participants, or outcomes that never vary."
        powers = listed([f"{row.power.mean:.0%}{self._for(row.action)}" for row in planned])
        text = " ".join(map(self._needed, found.sizes))
        if any(
            (each.participants or each.largest_tried) != rehearsal.plan.participants for each in found.sizes
        ):
            text += f" The planned {rehearsal.plan.participants:,} give {powers}."
        can_state = rehearsal.effect is None and rehearsal.study.reward.column
        if can_state and any(each.participants is None for each in found.sizes):
            text += " To plan for an effect of your own choice, give --effect."
        return text

    def _power(self, action: str, participants: int) -> Rejections:
        """Under the recommended method."""
        wanted = participants, self._rehearsal.recommendation.method, action
        rows = self._rehearsal.power
        return next(row for row in rows if (row.participants, row.method, row.action) == wanted)

    def _needed(self, size: NeededSize) -> str:
        target = f"{TARGET_POWER:.0%} power{self._for(size.action)}"
        if size.participants is None:
            largest = f"With {size.largest_tried:,} people it is {self.share(size.power)}."
            return f"No size tried reaches {target}. {largest}"
        return f"Enrol {size.participants:,} for {target}: the simulated power is {self.share(size.power)}."

    def _for(self, action: str) -> str:
        return f" for {action}" * (self._rehearsal.study.n_actions > 2)

    def _risk(self) -> str:
        rehearsal, found = self._rehearsal, self._rehearsal.recommendation
        risk, learner, least = found.risk, method_name(found.learner), -rehearsal.negligible_gain
        gains = {case: each.methods[found.learner].against_fixed for case, each in rehearsal.cases.items()}
        doubtful = min(gains, key=lambda case: gains[case].low)
        text = ""
        if found.method == "fixed":
            text = "A fixed probability does not rely on the previous study. Adapting would. "
        if risk.gain.mean < least:
            loss = f"{self.amount(-risk.gain.mean)} {self.outcome_name}"
            text += f"At worst, {_if(risk.case)}, {learner} loses {loss}."
        elif gains[doubtful].low < least:
            loss = f"{self.amount(-gains[doubtful].low)} {self.outcome_name}"
            text += f"These runs cannot rule out that {learner} loses {loss} on average, {_if(doubtful)}."
        else:
            text += f"In no case does {learner} lose enough to matter on average."
        if (unlucky := min(each.range_low for each in gains.values())) < least:
            text += f" One unlucky trial can lose {self.amount(-unlucky)} {self.outcome_name}."
        if round(risk.extra_doses, 1) <= 0:
            return f"{text} Where the previous study misleads, {learner} gives no extra doses."
        return (
            f"{text} Where the previous study misleads, {learner} gives each person up to "
            f"{risk.extra_doses:.1f} extra doses ({_if(risk.dose_case)})."
        )

    def effect_source(self) -> str:
        rehearsal, names = self._rehearsal, self._rehearsal.study.action_names[1:]
        if rehearsal.effect is not None:
            doses = zip(rehearsal.effect, names, strict=True)
            sizes = [f"{size:.3g} ({self._in_sds(size)}){self._for(name)}" for size, name in doses]
            return f"stated as {listed(sizes)}, for everyone"
        text = "drawn for each trial from their posterior given the previous study, shrunk towards none"
        sizes = [
            f"{self.amount(each.mean, '+')}{self._for(name)} ({self._in_sds(each.mean)}; "
            f"{self.amount(each.low, '+')} to {self.amount(each.high, '+')} in 95% of trials)"
            for each, name in zip(rehearsal.true_effects, names, strict=True)
            if each
        ]
        if not sizes:
            return text
        return f"{text}. On average a dose changed {rehearsal.study.reward.column} by {listed(sizes)}"

    def _in_sds(self, size: float) -> str:
        return f"{size / (self._rehearsal.previous.outcome_sd or 1):z.2g} standard deviations"

    def protocol(self) -> str:
        rehearsal, found = self._rehearsal, self._rehearsal.recommendation
        study, plan, previous = rehearsal.study, rehearsal.plan, rehearsal.previous
        floors, ceilings = study.policy.limits(study.n_actions)
        if found.method == "fixed":
            chances = zip(
                study.policy.fallback_probabilities(study.n_actions), study.action_names, strict=True
            )
            rule = "fixed probabilities of " + listed([f"{p:.3g} for {name}" for p, name in chances])
        else:
            rule = (
                f"the adaptive method “{found.method}”, which keeps each dose's probability between "
                f"{floors[1]:.3g} and {ceilings[1]:.3g}"
            )
        text = (
            f"Each participant has {plan.decisions:,} decision points, at which treatment is randomized with "
            f"{rule}. {self._primary_analysis()} We simulated up to {rehearsal.runs:,} trials for "
            f"each design (bhtpr {__version__}, seed {plan.seed}), modelling participants on a previous "
            f"study of {previous.participants:,} people. Effects were {self.effect_source()}. Nobody "
            f"dropped out. {' '.join(map(self._size_for_protocol, found.sizes))}"
        )
        if found.method == "fixed":
            return text
        return text + (
            f" With {plan.participants:,} participants, the mean gain over a fixed probability was "
            f"{self.amount(found.gain.mean, '+')} {self.outcome_name}. It was "
            f"{self.amount(found.risk.gain.mean, '+')} in the worst of {len(rehearsal.cases) - 1} cases in "
            "which the previous study misleads."
        )

    def _primary_analysis(self) -> str:
        study = self._rehearsal.study
        plan = study.analysis or AnalysisPlan()
        return (
            f"The primary analysis estimates each dose's effect{described(plan, kind_of(study, plan))}. "
            f"Its test{' that all terms are zero' * bool(plan.moderators)} is two-sided at 5%."
        )

    def _size_for_protocol(self, size: NeededSize) -> str:
        """Both rates at the size that is advised, or at the planned one if none is."""
        row = self._power(size.action, size.participants or self._rehearsal.plan.participants)
        power, errors = (
            f"{each.mean:.0%} (95% interval {each.low:.0%} to {each.high:.0%})"
            for each in (row.power, row.false_positives)
        )
        return (
            f"With {row.participants:,} participants, the power{self._for(size.action)} was {power}, and "
            f"with no effect the false-positive rate was {errors}."
        )

    def cost_note(self) -> list[str]:
        study = self._rehearsal.study
        doses = zip(study.action_names[1:], study.costs[1:], strict=True)
        costs = ", ".join(f"{cost:g} for {name}" for name, cost in doses)
        note = f"Gains and verdicts count the cost of each dose ({costs}). Outcomes and the power do not."
        return [note] * bool(study.costs.any())

    def updates(self) -> str:
        every = f"{self._rehearsal.study.policy.update_every:,} decision points"
        if self._rehearsal.plan.all_updates:
            return f"The policy was updated after every {every}, counted over all participants."
        return (
            f"To save time, each update waited for {every} and for the log to grow by "
            f"{GROWTH_BETWEEN_UPDATES:.0%}. Use --all-updates for the exact schedule, "
            "which learns a little sooner."
        )

    def assumptions(self) -> list[str]:
        """What this study file made the rehearsal assume."""
        previous, found = self._rehearsal.previous, []
        if previous.others:
            found.append(
                f"Participants are modelled on {previous.name}, and the cases say how far it is right. "
                f"The learners also got {listed(previous.others)}."
            )
        if previous.steered:
            found.append(f"Treatment steers the next value of {listed(previous.steered)}, as it did before.")
        if not self._rehearsal.study.analysis:
            found.append(
                "The analysis has no controls. Naming some under [analysis] can give much more power."
            )
        return [*found, self.updates()]

    def cautions(self) -> list[str]:
        rehearsal, previous = self._rehearsal, self._rehearsal.previous
        cautions = [f"Previous study: {note}" for note in previous.notes]
        if rehearsal.effect is None and previous.chance_of_no_effect > LIKELY:
            cautions.append(
                "The previous study shows no clear effect, so treatment changes nobody's outcome in about "
                f"{previous.chance_of_no_effect:.0%} of the simulated worlds. That does not show that there "
                "is none."
            )
        if previous.sd_with_extremes > WIDER * previous.outcome_sd:
            cautions.append(
                f"A few extreme outcomes raise the standard deviation from {previous.outcome_sd:.3g} to "
                f"{previous.sd_with_extremes:.3g}. Unless they are plainly faults, half of the simulated "
                "worlds take them for real. Correct any that is a fault."
            )
        if inflated := [
            f"{method_name(r.method)} at {r.participants:,}" for r in rehearsal.power if r.inflated
        ]:
            cautions.append(
                f"False positives are above 5% beyond simulation error for {listed(inflated)} "
                "participants. Confirm with more runs before relying on that design."
            )
        if unknown := not_simulated(rehearsal.study):
            cautions.append(
                f"Only the state can be simulated, so the power is for [analysis] without {listed(unknown)}."
            )
        if previous.participants < FEW_PARTICIPANTS:
            cautions.append(
                f"The previous study has only {previous.participants} participants, and every simulated "
                "person resembles one of them."
            )
        if previous.states_seen < rehearsal.study.n_states:
            cautions.append(
                f"The previous study saw {previous.states_seen:,} of {rehearsal.study.n_states:,} states. "
                "The rehearsal says nothing of the others."
            )
        if previous.published_actions and rehearsal.effect is None:
            cautions.append(
                f"The previous study never tried {', '.join(previous.published_actions)}. Its effect is "
                "drawn around the published estimate, shrunk towards none."
            )
        unknown = [name for name in previous.untried_actions if name not in previous.published_actions]
        if unknown and rehearsal.effect is None:
            cautions.append(
                f"The previous study never tried {', '.join(unknown)}. Its effects are "
                "drawn at random, and the power describes those draws, not evidence."
            )
        if not rehearsal.study.policy.update_automatically:
            cautions.append(
                "The live trial updates only on request. This rehearsal assumes a request every "
                f"{rehearsal.study.policy.update_every:,} decision points."
            )
        if rehearsal.runs < FEW_RUNS:
            held = (rehearsal.runs - 1) / (rehearsal.runs + 1)  # by the extremes of that many
            narrow = f", and ranges that hold {held:.0%} of trials rather than 95%" * (held < RANGE_HOLDS)
            cautions.append(
                f"{rehearsal.runs} runs give rough figures{narrow}. Use 200 or more before deciding."
            )
        return cautions


def _if(case: str) -> str:
    return f"if {CASE_NAMES[case].lower()}"
