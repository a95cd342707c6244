"""Judging a claim on paired runs.

A check states a range for an effect. It holds if the effect's 95% interval lies inside that range, fails if
the interval lies outside it, and is otherwise unclear. So is one with too few runs, or runs that all tie:
their interval says nothing of the outcomes not yet seen. Effects are in score points (see `Curves.scores`).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bhtpr.experiments.intervals import Interval, mean_interval
from bhtpr.experiments.paper.arms import Arm

FAILS, UNCLEAR, HOLDS = VERDICTS = ("fails", "unclear", "holds")
FINAL_EPISODES = 10
MIN_RUNS = 10
# Effects within the margin are "similar", and "greatly" is beyond it. That is about five steps an episode in
# the gridworld, and reaching the goal in one more episode of twenty in the chainworld.
MARGINS = {"gridworld": 2.0, "chainworld": 5.0}

type ScoresOf = Callable[[Arm], np.ndarray]


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    def __str__(self) -> str:
        if math.isinf(self.high):
            return f"above {self.low:g}"
        return f"below {self.high:g}" if math.isinf(self.low) else f"between {self.low:g} and {self.high:g}"

    def depth(self, low: float, high: float) -> float:
        """How far inside the range an interval lies; negative if it reaches outside."""
        return min(low - self.low, self.high - high)


class Check(NamedTuple):
    """The effect is the scores of `plus` less those of `minus`, over all episodes or the `final` ones."""

    label: str
    plus: Sequence[Arm]
    minus: Sequence[Arm]
    needed: Range
    final: bool = False

    def __str__(self) -> str:
        when = f" in the last {FINAL_EPISODES} episodes" if self.final else ""
        return f"{self.label}{when} must be {self.needed}"


class Claim(NamedTuple):
    """It needs all its checks, or any one if it says that something can happen."""

    name: str
    figure: int
    section: str
    text: str
    checks: Sequence[Check]
    any_one: bool = False

    @property
    def arms(self) -> list[Arm]:
        return [arm for check in self.checks for arm in (*check.plus, *check.minus)]


class Finding(NamedTuple):
    check: Check
    effect: Interval
    verdict: str

    @property
    def depth(self) -> float:
        """Positive if the estimate, whatever its uncertainty, is on the paper's side."""
        return self.check.needed.depth(self.effect.mean, self.effect.mean)


class Judgement(NamedTuple):
    findings: list[Finding]
    deciding: Finding

    @property
    def verdict(self) -> str:
        return self.deciding.verdict


def judge(claim: Claim, scores_of: ScoresOf) -> Judgement:
    # Needing every check is no easier with more of them. Needing any one is, so they share the 5%.
    level = 1 - 0.05 / len(claim.checks) if claim.any_one else 0.95
    findings = [_finding(check, scores_of, level) for check in claim.checks]
    return Judgement(findings, (max if claim.any_one else min)(findings, key=_support))


def _finding(check: Check, scores_of: ScoresOf, level: float) -> Finding:
    first = -FINAL_EPISODES if check.final else 0
    plus, minus = (
        sum(scores_of(arm)[:, first:].mean(axis=1) for arm in arms) for arms in (check.plus, check.minus)
    )
    effect = mean_interval(plus - minus, level)
    if np.size(plus) < MIN_RUNS or np.ptp(plus - minus) < 1e-9:
        return Finding(check, effect, UNCLEAR)
    if check.needed.depth(effect.low, effect.high) > 0:
        return Finding(check, effect, HOLDS)
    outside = effect.high <= check.needed.low or effect.low >= check.needed.high
    return Finding(check, effect, FAILS if outside else UNCLEAR)


def _support(finding: Finding) -> tuple[int, float]:
    return VERDICTS.index(finding.verdict), finding.depth
