"""The expected outcome of each of the previous study's rows: its context's part and its person's."""

import numpy as np
from scipy.special import chdtrc

from bhtpr.engine.model.basis import Basis
from bhtpr.kernels.cohort.effects import COLUMN
from bhtpr.rehearsal.world.pilot import CLEAR, Pilot


class Baseline:
    """A ridge regression on the additive terms, and each participant's level."""

    def __init__(self, pilot: Pilot, basis: Basis) -> None:
        self._pilot, self._basis = pilot, Basis(basis.factors, basis.pairs[: basis.n_additive])
        self.terms = self._basis.terms(pilot.log.features)
        known, outcomes = self.terms[pilot.scored], pilot.outcome[pilot.scored]
        self.mean = float(np.median(outcomes) + (outcomes - np.median(outcomes)).mean())
        inverse = np.linalg.inv(known.T @ known + np.eye(basis.n_additive))
        self.slopes = inverse @ known.T @ (outcomes - self.mean)
        residuals = outcomes - self.mean - known @ self.slopes
        self._covariance = inverse * residuals.var()
        levels, self.correlation = _levels(pilot.participant[pilot.scored], residuals, pilot.n_participants)
        self.by_context = self.terms @ self.slopes
        self.by_row = self.mean + self.by_context + levels[pilot.participant]

    def clear_slopes(self, columns: list[int]) -> np.ndarray:
        """The slopes of those variables that clearly matter, by Wald's test, and zeros."""
        found = np.zeros(len(self.slopes))
        for column in columns:
            at = 1 + np.flatnonzero(self._basis.factors[1:, COLUMN] == column)
            statistic = self.slopes[at] @ np.linalg.pinv(self._covariance[np.ix_(at, at)]) @ self.slopes[at]
            if chdtrc(len(at), statistic) < CLEAR:
                found[at] = self.slopes[at]
        return found


def _levels(people: np.ndarray, residuals: np.ndarray, n_people: int) -> tuple[np.ndarray, float]:
    """Each one's mean residual, shrunk to leave the variance between people, and that variance's share.

    The variances are from a one-way analysis of variance.
    """
    counts = np.bincount(people, minlength=n_people)
    means = np.bincount(people, residuals - residuals.mean(), n_people) / np.maximum(counts, 1)
    seen, total = np.count_nonzero(counts), len(people)
    if total == seen or not residuals.var():
        return np.zeros(n_people), 0.0
    within = (residuals - means[people]).var() * total / (total - seen)
    between = max(counts @ means**2 - (seen - 1) * within, 0) / (total - counts @ counts / total)
    if not between:
        return np.zeros(n_people), 0.0
    reliability = between / (between + within / np.maximum(counts, 1))
    return means * np.sqrt(reliability), float(between / (between + within))
