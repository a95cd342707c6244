"""The parts of a rehearsal's result."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from bhtpr.experiments.intervals import Interval, mean_interval

SIGNIFICANCE, TARGET_POWER = 0.05, 0.8
RELIABLY = 0.95


class PilotSummary(NamedTuple):
    """The previous study on which participants were modelled."""

    participants: int
    decisions: int
    states_seen: int
    untried_actions: list[str]
    outcome_sd: float
    sd_with_extremes: float  # had none been taken for a fault
    correlation: float
    missing_rate: float
    notes: list[str]  # from reading the tables
    name: str
    others: list[str]  # the other tables and published estimates, which the learners got too
    published_actions: list[str]  # the untried actions whose effect is a published one
    chance_of_no_effect: float  # on anyone's outcome; NaN with a reward table
    steered: list[str]  # the variables whose next value answers to treatment
    effective_size: float  # how many new decisions all previous studies count for at the start, in `mixture`
    fingerprint: str  # of the study file's settings and of every table, as read


class Difference(NamedTuple):
    """One method's outcome minus another's, each less its cost, on the same people in the same worlds."""

    mean: float
    low: float  # with `high`, the 95% interval of the mean, which more runs would narrow
    high: float
    range_low: float  # with `range_high`, where 95% of single trials fall, which they would not
    range_high: float
    ahead: float  # the share of runs, a tie counting half
    verdict: str

    @classmethod
    def of(cls, gaps: np.ndarray, negligible: float) -> Difference:
        mean, ahead = mean_interval(gaps), float(np.mean(np.sign(gaps)) + 1) / 2
        has_sign = mean.low > 0 or mean.high < 0
        if (abs(mean.mean) if has_sign else max(-mean.low, mean.high)) <= negligible:
            verdict = "too small to matter"
        elif mean.low > 0:
            verdict = "better" if ahead >= RELIABLY else "better on average"
        elif mean.high < 0:
            verdict = "worse" if 1 - ahead >= RELIABLY else "worse on average"
        else:
            verdict = "cannot tell"
        return cls(mean.mean, mean.low, mean.high, *range_of_trials(gaps)[1:], ahead, verdict)


class Performance(NamedTuple):
    outcome: Interval
    prompts: Interval
    trust: float
    against_fixed: Difference
    against_no_transfer: Difference
    cost: Interval  # of its doses, in the outcome's unit
    dropout: float  # the share of participants


class CaseResult(NamedTuple):
    methods: dict[str, Performance]
    leader: str
    not_told_apart: list[str]  # the methods that the leader did not reliably beat


class Rejections(NamedTuple):
    """How often the primary analysis found an action's effect, with and without one there."""

    participants: int
    method: str
    power: Interval
    false_positives: Interval
    inflated: bool
    null_estimate: Interval  # the mean estimate when the truth is zero
    failed: int  # trials that gave no estimate, counted as finding nothing
    action: str
    runs: int  # behind the power


class DriftPoint(NamedTuple):
    strength: float  # the true effect, as a multiple of the previous study's
    method: str
    gain: Difference
    false_positives: Interval | None  # how often the test rejects the true effect, where that is known
    effective_size: float  # of the previous studies at the trial's end


class NeededSize(NamedTuple):
    action: str
    participants: int | None  # the fewest tried that reached the target power
    power: Interval  # there, or else at the largest size
    largest_tried: int


class Risk(NamedTuple):
    """The worst of the cases in which the previous study is wrong, against a fixed probability."""

    case: str
    gain: Difference
    dose_case: str
    extra_doses: float  # for each participant, in the case with most


class Recommendation(NamedTuple):
    """`sizes` are for `method`. `gain` and `risk` are the learner's, even if adapting is not worth it."""

    method: str
    learner: str
    gain: Difference  # over a fixed probability, if the previous study is right
    sizes: list[NeededSize]
    risk: Risk


def range_of_trials(values: np.ndarray) -> Interval:
    """The mean, and where 95% of further trials fall. That takes 39 values; fewer give their extremes."""
    # Weibull's positions, k / (n + 1), are the chances that one more trial falls below the kth.
    return Interval(float(values.mean()), *np.quantile(values, [0.025, 0.975], method="weibull").tolist())


def share_interval(happened: np.ndarray) -> Interval:
    """A proportion with Clopper and Pearson's exact 95% interval."""
    hits, misses = int(happened.sum()), int((~happened).sum())
    low = float(betaincinv(hits, misses + 1, 0.025)) if hits else 0.0
    high = float(betaincinv(hits + 1, misses, 0.975)) if misses else 1.0
    return Interval(hits / len(happened), low, high)
