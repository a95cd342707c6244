"""Standard errors for estimating equations Σ leftᵀ residual = 0, with participants as the clusters."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, stdtr, stdtrit

from bhtpr.errors import InputError

COLLINEAR, ROUNDING = 1e-10, 1e-13
PEOPLE_AT_ONCE = 512


class NoEstimateError(InputError):
    """The data cannot give this estimate. The message names the cause."""


class Effect(NamedTuple):
    """An estimate with its 95% interval and two-sided p-value."""

    estimate: float
    standard_error: float
    low: float
    high: float
    p_value: float

    @classmethod
    def of(cls, estimate: float, error: float, freedom: float) -> Effect:
        margin = float(stdtrit(freedom, 0.975)) * error
        p_value = float(2 * stdtr(freedom, -abs(estimate) / error)) if error else float(not estimate)
        return cls(*map(float, (estimate, error, estimate - margin, estimate + margin, p_value)))


class Coefficients(NamedTuple):
    """Of the effect's terms: the intercept, and then each moderator."""

    estimates: np.ndarray
    covariance: np.ndarray
    freedom: int

    @property
    def effects(self) -> list[Effect]:
        errors = np.sqrt(np.diagonal(self.covariance))
        return [Effect.of(*each, self.freedom) for each in zip(self.estimates, errors, strict=True)]

    @property
    def p_value(self) -> float:
        """Hotelling's test that all are zero (Liao et al. 2016). For one term it is the t test."""
        size, errors = len(self.estimates), np.sqrt(np.diagonal(self.covariance))
        scores = self.estimates / errors
        distance = scores @ np.linalg.lstsq(self.covariance / np.outer(errors, errors), scores)[0]
        return float(fdtrc(size, self.freedom, distance * self.freedom / (size * (self.freedom + size - 1))))

    def mapped(self, matrix: np.ndarray) -> Coefficients:
        return Coefficients(matrix @ self.estimates, matrix @ self.covariance @ matrix.T, self.freedom)


def first_rows(participant: np.ndarray) -> np.ndarray:
    """Where each participant's rows start, given that they are together."""
    return np.flatnonzero(np.append(True, participant[1:] != participant[:-1])[: len(participant)])


def standardized(*blocks: np.ndarray, spare: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A constant and the (n, k) blocks' columns at mean 0 and spread 1, then `spare` columns to fill in.

    Also what maps their coefficients back to those of the columns as given.
    """
    columns = [column for block in blocks for column in block.T]
    terms, back = np.empty((len(blocks[0]), 1 + len(columns) + spare), order="F"), np.eye(1 + len(columns))
    terms[:, 0] = 1.0
    for at, column in enumerate(columns, 1):
        centre = column.mean()
        centred = np.subtract(column, centre, out=terms[:, at])
        spread = np.sqrt(centred @ centred / len(centred))
        scale = 1 / spread if spread > ROUNDING * abs(centre) else 0.0
        centred *= scale
        back[0, at], back[at, at] = -centre * scale, scale
    return terms, back


def independent(products: np.ndarray) -> np.ndarray:
    """From XᵀX, which columns are no combination of those before them."""
    left, kept = products.copy(), np.zeros(len(products), bool)
    for at in range(len(left)):
        if left[at, at] > COLLINEAR * products[at, at]:
            kept[at] = True
            left -= np.outer(left[at], left[at] / left[at, at])
    return kept


def degrees_of_freedom(n_participants: int, n_coefficients: int) -> int:
    if n_participants <= n_coefficients:
        raise NoEstimateError(
            f"{n_participants} participant(s) are too few for a model of {n_coefficients} coefficients, "
            "which needs more participants than that. Use more people, or fewer terms if any."
        )
    return n_participants - n_coefficients


def clustered_covariance(
    starts: np.ndarray, left: np.ndarray, residuals: np.ndarray, slope: np.ndarray, right: np.ndarray | None
) -> np.ndarray:
    """`left` is (n, k), and `slope` is minus the (k, k) derivative of the equations.

    With `right`, minus the (n, k) derivative of the residuals, it has Mancl and DeRouen's (2001) correction.
    """
    scores = np.column_stack([np.add.reduceat(column * residuals, starts) for column in left.T])
    if right is None:
        influences = np.linalg.solve(slope, scores.T).T
        return influences.T @ influences
    # Inflating residuals by (I - H)⁻¹ is the same as taking their participant's rows out of the slope.
    # The ridge matters only for a control that one participant alone has.
    slope, ends = slope + np.diag(COLLINEAR / 100 * np.diagonal(slope)), np.append(starts, len(left)).tolist()
    for first in range(0, len(starts), PEOPLE_AT_ONCE):
        own = [left[a:b].T @ right[a:b] for a, b in pairwise(ends[first : first + PEOPLE_AT_ONCE + 1])]
        block = scores[first : first + PEOPLE_AT_ONCE]
        block[:] = np.linalg.solve(slope - np.array(own), block[..., None])[..., 0]
    return scores.T @ scores
