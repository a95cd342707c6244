"""Causal excursion effects of one dose against no treatment: differences, risk ratios and distal effects.

In all three, S is a constant and the moderators, and p is the logged probability of the action taken.
"""

from typing import Literal, NamedTuple

import numpy as np

from bhtpr.analysis.final.terms import Terms
from bhtpr.files.cells import quoted
from bhtpr.study.analysis_plan import AnalysisPlan
from bhtpr.study.sandwich import (
    Coefficients,
    NoEstimateError,
    clustered_covariance,
    degrees_of_freedom,
    first_rows,
    independent,
    standardized,
)
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING
from bhtpr.study.wcls import DoseRows, Regressors, differences

type Kind = Literal["difference", "ratio", "distal"]
NEWTON_STEPS, LONGEST_STEP, TOLERANCE = 60, 1.0, 1e-11


class Sample(NamedTuple):
    """Decision points, with each participant's together."""

    participant: np.ndarray
    action: np.ndarray  # MISSING if it or its probability is unknown
    probabilities: np.ndarray  # (rows, actions); no treatment is certain where they were unavailable
    outcome: np.ndarray  # NaN leaves a row out, as does NaN in a moderator
    moderators: Terms
    controls: Terms  # with no gaps
    weights: np.ndarray | None = None  # for outcomes that went missing

    @property
    def complete(self) -> np.ndarray:
        known = ~np.isnan(self.outcome) & (self.action != MISSING)
        for column in self.moderators.values.T:
            known &= ~np.isnan(column)
        return known

    def could_draw(self, dose: int) -> np.ndarray:
        """The rows at which both this dose and no treatment were possible."""
        return (self.probabilities[:, 0] > 0) & (self.probabilities[:, dose] > 0)

    def compared(self, dose: int) -> np.ndarray:
        return self.complete & self.could_draw(dose) & ((self.action == 0) | (self.action == dose))


def kind_of(study: Study, plan: AnalysisPlan) -> Kind:
    return "distal" if study.reward.at == "episode_end" else plan.scale


def estimate(sample: Sample, dose: int, kind: Kind, numerator: float | None = None) -> Coefficients:
    """By default the numerator is the dose's share of the two probabilities if that never varies, or ½."""
    rows = np.flatnonzero(sample.compared(dose))
    if not len(rows):
        raise NoEstimateError(
            "There is no estimate, as no randomized decision has an outcome and every term."
        )
    participant, moderators = sample.participant.take(rows), sample.moderators.of_rows(rows)
    _check_moderators(participant, moderators, sample.moderators.names)
    treated = sample.action.take(rows) == dose
    none, dosed = (sample.probabilities[:, at][rows] for at in (0, dose))
    if numerator is None:
        shares = dosed / (none + dosed)
        numerator = float(shares[0]) if np.ptp(shares) < 1e-9 else 0.5
    weights = treated * (numerator / dosed) + ~treated * ((1 - numerator) / none)
    if sample.weights is not None:
        weights *= sample.weights[rows]
    columns = sample.outcome.take(rows), moderators, sample.controls.of_rows(rows)
    comparison = DoseRows(participant, treated, numerator, weights, *columns)
    if kind == "distal":
        Regressors.of(comparison, comparison.controls[:, :0])  # Only for its refusals.
        return _distal_effects(sample, dose)
    return _log_ratios(comparison) if kind == "ratio" else differences(comparison)


def _check_moderators(participant: np.ndarray, moderators: np.ndarray, names: list[str]) -> None:
    if not names:
        return
    terms = standardized(moderators)[0]
    products = terms.T @ terms
    for at in np.flatnonzero(~independent(products))[:1].tolist():
        if not products[at, at]:
            raise NoEstimateError(
                f"The moderator {quoted(names[at - 1])} is constant among the decisions analysed, so it is "
                "collinear with the intercept. Leave it out."
            )
        slopes = np.linalg.solve(products[:at, :at], products[:at, at])
        others = ", ".join(
            quoted(name) for name, slope in zip(names, slopes[1:], strict=False) if abs(slope) > 1e-6
        )
        raise NoEstimateError(
            f"The moderator {quoted(names[at - 1])} is collinear with {others}. Leave one out."
        )
    # A standard error that is clustered by participant cannot see the noise in one person's own effect.
    starts = first_rows(participant)
    degrees_of_freedom(len(starts), len(products))
    leverages = np.add.reduceat(np.einsum("kn,kn->n", np.linalg.inv(products) @ terms.T, terms.T), starts)
    for person in participant[starts[leverages > 0.999]]:
        rest = standardized(moderators[participant != person])[0]
        for at in np.flatnonzero(~independent(rest.T @ rest))[:1].tolist():
            raise NoEstimateError(
                f"The effect of the moderator {quoted(names[at - 1])} rests on one participant alone, which "
                "is too few people. Merge rare values, or leave it out."
            )


def _log_ratios(rows: DoseRows) -> Coefficients:
    """EMEE (Qian et al. 2021): Σ w (y exp(-A Sβ) - exp(gα)) (g, (A - p̃) S) = 0, for controls g."""
    starts, moderators, terms, weighted, _, back, freedom = Regressors.of(rows, rows.controls)
    size = terms.shape[1] - moderators.shape[1]
    both = np.hstack([terms[:, :size], rows.treated[:, None] * moderators])
    estimates = np.zeros(terms.shape[1])
    estimates[0] = np.log(rows.outcome.mean())

    def times(baseline: np.ndarray, effect: np.ndarray) -> np.ndarray:
        return np.hstack([both[:, :size] * baseline[:, None], both[:, size:] * effect[:, None]])

    for _ in range(NEWTON_STEPS):
        untreated = rows.outcome * np.exp(-both[:, size:] @ estimates[size:])
        expected = np.exp(both[:, :size] @ estimates[:size])
        slope = weighted.T @ times(expected, untreated)
        step, _, rank, _ = np.linalg.lstsq(slope, (untreated - expected) @ weighted)
        if rank < len(step):
            break
        if np.abs(step).max() < TOLERANCE:
            right = times(expected, expected)
            covariance = clustered_covariance(starts, weighted, untreated - expected, slope, right)
            return Coefficients(estimates, covariance, freedom).mapped(back)
        estimates += step / max(np.abs(step).max() / LONGEST_STEP, 1)
    raise NoEstimateError(
        "The risk ratio has no finite estimate: an arm, or a value of a moderator or control, has no outcome "
        'of 1. Use fewer terms, or the scale "difference".'
    )


def _distal_effects(sample: Sample, dose: int) -> Coefficients:
    """DCEE (Qian 2025) with linear outcome models and no cross-fitting: doubly robust contrasts on S.

    The contrast is 0 where the dose could not be drawn, so it is the effect of treating if available.
    """
    rows = np.flatnonzero(sample.complete)
    action, outcome, chances = sample.action[rows], sample.outcome[rows], sample.probabilities[rows]
    controls, possible = standardized(sample.controls.of_rows(rows))[0], sample.could_draw(dose)[rows]
    contrasts = np.zeros(len(rows))
    for sign, arm in ((1, dose), (-1, 0)):
        taken = action == arm
        expected = controls @ np.linalg.lstsq(controls[taken], outcome[taken])[0]
        error = np.divide(outcome - expected, chances[:, arm], out=0 * outcome, where=taken & possible)
        contrasts += sign * possible * (expected + error)
    moderators, back = standardized(sample.moderators.of_rows(rows))
    weighted = moderators if sample.weights is None else moderators * sample.weights[rows, None]
    slope, starts = weighted.T @ moderators, first_rows(sample.participant[rows])
    estimates = np.linalg.solve(slope, contrasts @ weighted)
    covariance = clustered_covariance(starts, weighted, contrasts - moderators @ estimates, slope, None)
    return Coefficients(estimates, covariance, degrees_of_freedom(len(starts), len(back))).mapped(back)
