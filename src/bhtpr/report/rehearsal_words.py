"""A rehearsal in plain words, for the terminal and the page alike."""

import math
from collections.abc import Sequence

from bhtpr.experiments.intervals import Interval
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


class Words:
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
        leader, close = result.leader, [METHOD_NAMES[method] for method in result.not_told_apart]
        gaps = {
            METHOD_NAMES[method]: self._rehearsal.difference(case, leader, method).mean
            for method in result.methods
            if method != leader and method not in result.not_told_apart
        }
        beaten = [f"{name} (by {self.amount(gap)})" for name, gap in gaps.items()]
        if not beaten:
            return "The data cannot tell the methods apart on outcome: none is reliably the best."
        text = f"{METHOD_NAMES[leader]} did best on average, and reliably beat {_listed(beaten, 'and')}."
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
            f"With {size:,} participants and {METHOD_NAMES[method]}, the primary analysis has "
            f"{own.power.mean:.0%} power and {own.false_positives.mean:.1%} false positives"
        )
        if method != "fixed":
            text += f", against {fixed.power.mean:.0%} and {fixed.false_positives.mean:.1%}"
            text += " with a fixed probability"
        inflated = [f"{METHOD_NAMES[r.method]} at {r.participants:,}" for r in rehearsal.power if r.inflated]
        if inflated:
            return (
                f"{text}. False positives are above 5% beyond simulation error for {', '.join(inflated)} "
                "participants. Confirm with more runs before relying on that design."
            )
        return f"{text}. No false-positive rate is above 5% by more than simulation error."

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
        if previous.untried_actions:
            cautions.append(
                f"The previous study never tried {', '.join(previous.untried_actions)}. Its effects are "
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
