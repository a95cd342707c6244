"""What an analysis finds, as plain records."""

from typing import NamedTuple

from bhtpr.analysis.final.estimators import Kind
from bhtpr.analysis.final.missing import MissingCount

INTERCEPT = "intercept"
CLUSTERED, BOOTSTRAP = "clustered", "refitting bootstrap"


class TermEffect(NamedTuple):
    """One coefficient of one dose's effect against no treatment. A ratio is on the log scale."""

    name: str
    estimate: float
    standard_error: float
    low: float
    high: float
    p_value: float
    action: str
    degrees_of_freedom: int
    clustered_standard_error: float  # before any allowance for the learner


class Fit(NamedTuple):
    """One model, fitted for each dose in turn."""

    kind: Kind
    effects: list[TermEffect]  # dose by dose, the intercept first
    p_values: dict[str, float]  # for each dose, of the test that all of its coefficients are zero
    intervals: str
    participants: int
    decisions: int
    exploratory: bool = True


class GroupEffect(NamedTuple):
    """The average effect among some of the decisions."""

    variable: str
    group: str
    effect: TermEffect


class MissingShares(NamedTuple):
    by_action: list[MissingCount]
    effects: list[TermEffect]  # of each dose, on the share of outcomes that are missing


class Missingness(NamedTuple):
    outcome: MissingShares
    delayed: dict[int, MissingShares]
    distal: MissingShares | None
    over_time: list[MissingCount]
    weighted: Fit | None  # the leading model, weighted for them; None if no outcome is missing
