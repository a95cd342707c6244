"""A rehearsal in plain words, for the terminal and the page alike."""

import math
from collections.abc import Sequence

from bhtpr.experiments.intervals import Interval
from bhtpr.rehearsal.design import GROWTH_BETWEEN_UPDATES
from bhtpr.rehearsal.results import Difference, Rehearsal

METHOD_NAMES = {
    "fixed": "Fixed probability",
    "no-transfer": "No transfer",
    "pooled": "Full pooling",
    "bhtpr": "BHTPR",
    "mixture": "Mixture",
}
CASE_NAMES = {
    "right": "The previous study is right",
    "partly-wrong": "It is wrong in half of the states",
    "effect-gone": "The treatment effect is gone",
    "reversed": "The treatment effect is reversed",
}
FEW_PARTICIPANTS = 20
FEW_RUNS = 100


def method_name(method: str) -> str:
    return METHOD_NAMES.get(method, method)


class Words:
    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal
        # Enough decimals for a thousandth of the outcome's standard deviation, roughly.
        self._decimals = 3 - round(math.log10(rehearsal.previous.outcome_sd or 1.0))
        per = "episode" if rehearsal.study.reward.at == "episode_end" else "decision point"
        self.outcome_name = f"{rehearsal.study.reward.column or 'reward'} per {per}"
        self.has_cost = bool(rehearsal.study.costs.any())

    def amount(self, value: float, sign: str = "") -> str:
        if math.isnan(value):
            return "none"
        if not -6 < self._decimals < 9:
            return f"{value:{sign}z.4g}"
        return f"{value:{sign}z,.{max(self._decimals, 0)}f}"

    def outcome(self, interval: Interval | Difference, sign: str = "") -> str:
        mean, low, high = (self.amount(value, sign) for value in interval[:3])
        return f"{mean} ({low} to {high})"

    @staticmethod
    def count(interval: Interval) -> str:
        return f"{interval.mean:.1f} ({interval.low:.1f} to {interval.high:.1f})"

    @staticmethod
    def share(interval: Interval) -> str:
        return f"{interval.mean:.1%} ({100 * interval.low:.0f} to {100 * interval.high:.0f})"

    def finding(self, case: str) -> str:
        result = self._rehearsal.cases[case]
        leader, close = result.leader, [method_name(method) for method in result.not_told_apart]
        gaps = {
            method_name(method): self._rehearsal.difference(case, leader, method).mean
            for method in result.methods
            if method != leader and method not in result.not_told_apart
        }
        beaten = [f"{name} (by {self.amount(gap)})" for name, gap in gaps.items()]
        if not beaten:
            return "The data cannot tell the methods apart on outcome: none is reliably the best."
        text = f"{method_name(leader)} did best on average, and reliably beat {_listed(beaten, 'and')}."
        if close:
            text += f" The data cannot tell it apart from {_listed(close, 'or')}:"
            text += " whichever leads on average, a single trial could go either way."
        return text

    def analysis_finding(self) -> str:
        rehearsal, size = self._rehearsal, self._rehearsal.plan.participants
        planned = {row.method: row for row in rehearsal.power if row.participants == size}
        method = rehearsal.study.policy.method
        if planned[method].failed == 2 * rehearsal.runs:
            return "No simulated trial could be analysed: too few participants, or outcomes that never vary."
        own, fixed = planned[method], planned["fixed"]
        text = (
            f"With {size:,} participants and {method_name(method)}, the primary analysis has "
            f"{own.power.mean:.0%} power and {own.false_positives.mean:.1%} false positives"
        )
        if method != "fixed":
            text += f", against {fixed.power.mean:.0%} and {fixed.false_positives.mean:.1%}"
            text += " with a fixed probability"
        inflated = [f"{method_name(r.method)} at {r.participants:,}" for r in rehearsal.power if r.inflated]
        if inflated:
            return (
                f"{text}. False positives are above 5% beyond simulation error for {', '.join(inflated)} "
                "participants. Confirm with more runs before relying on that design."
            )
        return f"{text}. No false-positive rate is above 5% by more than simulation error."

    def cost_note(self) -> list[str]:
        study = self._rehearsal.study
        doses = zip(study.action_names[1:], study.costs[1:], strict=True)
        costs = ", ".join(f"{cost:g} for {name}" for name, cost in doses)
        note = f"Gains and verdicts count the cost of each dose ({costs}). Outcomes and the power do not."
        return [note] * self.has_cost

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
        study, previous, found = self._rehearsal.study, self._rehearsal.previous, []
        if previous.others:
            found.append(
                f"Participants are modelled on {previous.name}, and the cases say how far it is right. "
                f"The learners also got {_listed(previous.others, 'and')}."
            )
        if any(variable.is_number and variable.column for variable in study.state):
            found.append("The learners got numbers uncut, as real values from the previous study.")
            if cuts := [f"{name} at {cut:.12g}" for name, cut in previous.cuts.items()]:
                found[-1] += (
                    f" The simulated worlds see only their side of a cut: {', '.join(cuts)}. That favours "
                    "BHTPR, which makes the same cuts."
                )
        if derived := [variable.title for variable in study.state if variable.recent]:
            found.append(
                f"The learners got {_listed(derived, 'and')} as in a live trial, but recent treatment and "
                "outcomes change nothing in the simulated worlds."
            )
        return [*found, self.updates()]

    def cautions(self) -> list[str]:
        rehearsal, previous = self._rehearsal, self._rehearsal.previous
        cautions = [f"Previous study: {note}" for note in previous.notes]
        if previous.participants < FEW_PARTICIPANTS:
            cautions.append(
                f"The previous study has only {previous.participants} participants. The simulated worlds "
                "differ widely, and their noise counts as real effects, which flatters power and learning."
            )
        if previous.states_seen < rehearsal.study.n_states:
            cautions.append(
                f"The previous study saw {previous.states_seen:,} of {rehearsal.study.n_states:,} states. "
                "Simulated participants never enter the others."
            )
        if previous.published_actions:
            cautions.append(
                f"The previous study never tried {', '.join(previous.published_actions)}. Its effect is "
                "drawn from the published estimate, and is the same in every state."
            )
        if unknown := [name for name in previous.untried_actions if name not in previous.published_actions]:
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
            cautions.append(f"{rehearsal.runs} runs give rough figures. Use 200 or more before deciding.")
        return cautions


def _listed(names: Sequence[str], conjunction: str) -> str:
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last
