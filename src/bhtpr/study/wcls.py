"""Weighted and centred least squares, the usual primary analysis of a micro-randomized trial.

Regress the outcome on controls and on (A - p̃), among available decision points, with weight p̃ / p for
treated rows and (1 - p̃) / (1 - p) for the others. The coefficient of (A - p̃) is the average effect.
Standard errors are clustered by participant, with Mancl and DeRouen's correction for up to 50 of them, and
tests use Student's t on participants minus coefficients degrees of freedom, all as in R's MRTAnalysis.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from bhtpr.errors import InputError
from bhtpr.kernels.cohort.regression import weighted_products

SMALL_SAMPLE = 50
COLLINEAR = 1e-10


class Effect(NamedTuple):
    """The average effect of treatment, with its 95% interval and two-sided p-value."""

    estimate: float
    standard_error: float
    low: float
    high: float
    p_value: float


NO_ESTIMATE = Effect(*[float("nan")] * 5)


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
    """Estimate the effect from one row per decision point. `probability` is that of treatment.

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
    taken = np.where(used, np.where(action == 1, probability, 1 - probability), np.nan)
    n_people = int(people.max(initial=-1)) + 1
    effect = fit(
        weighted_products(people.astype(np.int32), action == 1, taken, outcome, controls, numerator, n_people)
    )
    if effect is NO_ESTIMATE:
        raise InputError(
            "These data give no estimate. It needs treated and untreated rows, outcomes that vary, and "
            f"more than {controls.shape[1] + 2} participants."
        )
    return effect


def fit(products: np.ndarray) -> Effect:
    """The estimate from `weighted_products`, or NO_ESTIMATE."""
    products = products[products[:, 1, 1] > 0]
    norms = np.sqrt(np.diagonal(products.sum(axis=0)))
    if not norms[-1]:
        return NO_ESTIMATE
    norms = np.where(norms > 0, norms, 1.0)
    products = products / np.outer(norms, norms)
    designs, responses = products[:, :-1, :-1], products[:, :-1, -1]
    design = designs.sum(axis=0)
    inverse = np.linalg.pinv(design, COLLINEAR, hermitian=True)
    projection = inverse @ design
    freedom = len(products) - round(np.trace(projection))
    if freedom < 1 or not np.isclose(projection[0, 0], 1):
        return NO_ESTIMATE
    coefficients = inverse @ responses.sum(axis=0)
    scores = responses - designs @ coefficients
    if len(products) <= SMALL_SAMPLE:
        # Inflating residuals by (I - H)^-1 is the same as inverting the design without their participant.
        inverse = np.linalg.pinv(design - designs, COLLINEAR, hermitian=True)
    error = float(np.linalg.norm((inverse[..., 0, :] * scores).sum(axis=1)))
    if error < COLLINEAR:
        return NO_ESTIMATE
    estimate, error = (float(value * norms[-1] / norms[0]) for value in (coefficients[0], error))
    margin = float(stdtrit(freedom, 0.975)) * error
    p_value = float(2 * stdtr(freedom, -abs(estimate) / error))
    return Effect(estimate, error, estimate - margin, estimate + margin, p_value)
