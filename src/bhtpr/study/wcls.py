"""Weighted and centred least squares (Boruvka et al. 2018), the usual analysis of a micro-randomized trial.

Among available decision points, regress the outcome on controls, on moderators S and on (A - p̃) S. A treated
row weighs p̃ / p and any other (1 - p̃) / (1 - p). The coefficients of (A - p̃) S are the effects. Standard
errors are corrected for up to 50 participants, and tests have participants minus coefficients degrees of
freedom, both as in R's MRTAnalysis.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bhtpr.errors import InputError
from bhtpr.study.sandwich import (
    COLLINEAR,
    Coefficients,
    Effect,
    NoEstimateError,
    clustered_covariance,
    degrees_of_freedom,
    first_rows,
    independent,
    standardized,
)

SMALL_SAMPLE = 50


class DoseRows(NamedTuple):
    """One dose against no treatment, with a row for each draw of either. A participant's are together."""

    participant: np.ndarray
    treated: np.ndarray
    numerator: float  # p̃
    weights: np.ndarray
    outcome: np.ndarray
    moderators: np.ndarray  # (n, p), with no constant
    controls: np.ndarray  # (n, q), likewise


class Regressors(NamedTuple):
    """The standardized terms of those rows, with redundant controls left out."""

    starts: np.ndarray
    moderators: np.ndarray  # S, with its constant
    terms: np.ndarray  # the controls, and then (A - p̃) S
    weighted: np.ndarray
    products: np.ndarray  # of those two
    back: np.ndarray  # from all coefficients to the effects of the moderators as they were given
    freedom: int

    @classmethod
    def of(cls, rows: DoseRows, *controls: np.ndarray) -> Regressors:
        if rows.treated.all() or not rows.treated.any():
            raise NoEstimateError("There is no estimate without both treated and untreated rows.")
        if rows.outcome.min() == rows.outcome.max():
            raise NoEstimateError("There is no estimate, as the outcome never varies.")
        moderators, back = standardized(rows.moderators)
        terms, size = standardized(*controls, spare=len(back))[0], len(back)
        np.multiply(moderators, (rows.treated - rows.numerator)[:, None], out=terms[:, -size:])
        weighted = terms * rows.weights[:, None]
        products, starts = weighted.T @ terms, first_rows(rows.participant)
        kept = independent(products)
        if not kept[-size:].all():
            raise NoEstimateError(
                "There is no estimate: a control gives the treatment away, or a value of a moderator lacks "
                "treated or untreated rows. Use only what was known before the decision, or merge rare "
                "values."
            )
        if not kept.all():
            terms, weighted, products = terms[:, kept], weighted[:, kept], products[np.ix_(kept, kept)]
        back = np.hstack([np.zeros((size, len(products) - size)), back])
        freedom = degrees_of_freedom(len(starts), len(products))
        return cls(starts, moderators, terms, weighted, products, back, freedom)


def differences(rows: DoseRows) -> Coefficients:
    starts, _, terms, weighted, slope, back, freedom = Regressors.of(rows, rows.controls, rows.moderators)
    outcome = rows.outcome - rows.outcome.mean()
    estimates = np.linalg.solve(slope, outcome @ weighted)
    residuals = outcome - terms @ estimates
    if residuals @ residuals < COLLINEAR**2 * (outcome @ outcome):
        raise NoEstimateError(
            "There is no estimate, as the terms give the outcome exactly. Check the controls."
        )
    right = terms if len(starts) <= SMALL_SAMPLE else None
    covariance = clustered_covariance(starts, weighted, residuals, slope, right)
    return Coefficients(estimates, covariance, freedom).mapped(back)


def wcls(
    participant: ArrayLike,
    action: ArrayLike,
    probability: ArrayLike,
    outcome: ArrayLike,
    *,
    available: ArrayLike = True,
    controls: ArrayLike | None = None,
    numerator: float = 0.5,
) -> Effect:
    """Estimate the average effect from one row per decision point. `probability` is that of treatment.

    Unavailable rows and rows whose outcome is NaN are left out. `controls` is one column or several.
    """
    try:
        outcome = np.array(outcome, np.float64, ndmin=1)
        people = np.unique(np.broadcast_to(np.asarray(participant), len(outcome)), return_inverse=True)[1]
        action, probability, available = (
            np.broadcast_to(np.asarray(column, np.float64), len(outcome))
            for column in (action, probability, available)
        )
        controls = (
            np.empty((len(outcome), 0)) if controls is None else np.array(controls, np.float64, order="C")
        )
        controls = controls[:, None] if controls.ndim == 1 else controls
        if outcome.ndim != 1 or controls.ndim != 2 or len(controls) != len(outcome):
            raise ValueError(f"the outcome has shape {outcome.shape} and the controls {controls.shape}")
    except (TypeError, ValueError) as error:
        raise InputError(f"Give numeric columns with one entry for each decision point: {error}") from error
    if not 0 < numerator < 1:
        raise InputError(f"numerator is {numerator}. Give a probability strictly between 0 and 1.")
    used = (available != 0) & ~np.isnan(outcome)
    for requirement, valid in {
        "available must be 0 or 1": available == 1,
        "action must be 0 or 1": (action == 0) | (action == 1),
        "probability must be strictly between 0 and 1": (probability > 0) & (probability < 1),
        "outcome and controls must be finite": np.isfinite(outcome) & np.isfinite(controls).all(axis=1),
    }.items():
        if (wrong := np.flatnonzero(used & ~valid)).size:
            raise InputError(f"At index {wrong[0]}, {requirement}. Correct the row, or mark it unavailable.")
    rows = np.flatnonzero(used)
    rows = rows[np.argsort(people[rows], kind="stable")]
    treated, probability = action[rows] == 1, probability[rows]
    weights = np.where(treated, numerator / probability, (1 - numerator) / (1 - probability))
    columns = outcome[rows], controls[rows, :0], controls[rows]
    return differences(DoseRows(people[rows], treated, numerator, weights, *columns)).effects[0]
