"""The action-centred mixed model (Boruvka et al. 2018; Greenewald et al. 2017; Ghosh et al. 2024).

For participant i, with terms f, dose indicators A, their probabilities π and the trace z of past draws,

    y = gᵀα + aᵢ + z (δ + dᵢ) + Σ_dose (A - π) fᵀ(β + bᵢ) + noise.

g is f without its products. θ = (α, δ, β) is shared and uᵢ = (aᵢ, dᵢ, bᵢ) is the participant's own, with
designs X and Z. Only XᵀX, Xᵀy and each participant's ZᵀX and Zᵀy are kept. Outcomes are standardized.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhtpr.engine.log import Log
from bhtpr.engine.model.basis import Basis
from bhtpr.engine.model.scale import OutcomeScale
from bhtpr.kernels.cohort.effects import KIND, LEVEL, add_own_products
from bhtpr.kernels.cohort.timelines import TRACE_DECAY
from bhtpr.study.spec import Study

NOISE, OWN_LEVEL, OWN_DELAYED, OWN_RESPONSE, OWN_SLOPE = range(5)
# Where the standard deviations start, and how many observations of each that guess is worth.
TYPICAL_SD = np.array([0.9, 0.5, 0.05, 0.1, 0.05])
TYPICAL_WORTH = 1.0
VARIANCE_STEPS = 3
BASELINE_SD = 1.0
MAX_OWN_TERMS = 32


class Design:
    """Which column holds what. The outcome is one more column, after the `size` coefficients."""

    def __init__(self, study: Study, basis: Basis) -> None:
        self.basis, self.n_doses = basis, study.n_actions - 1
        # An episode's outcome would be soaked up by a level of its own, and has no later outcomes to change.
        self.immediate = study.reward.is_immediate
        self.delayed = basis.n_additive * (1 if self.immediate else 2) + (not self.immediate)
        self.size = self.delayed + 1 + self.n_doses * basis.size
        slopes = basis.n_main if self.n_doses * basis.n_main <= MAX_OWN_TERMS else 1
        responses = self.delayed + 1 + basis.size * np.arange(self.n_doses)[:, None] + np.arange(slopes)
        groups = [OWN_LEVEL, OWN_DELAYED, *([OWN_RESPONSE] + [OWN_SLOPE] * (slopes - 1)) * self.n_doses]
        kept = slice(None if self.immediate else 0)
        self.own = np.concatenate([[0, self.delayed], responses.ravel()]).astype(np.int64)[kept]
        self.groups = np.array(groups)[kept]

    def rows(self, log: Log, scale: OutcomeScale) -> np.ndarray:
        """(n, size + 1): X and then y."""
        basis, terms = self.basis, self.basis.terms(log.features)
        rows = np.zeros((len(log), self.size + 1))
        rows[:, : basis.n_additive] = terms[:, : basis.n_additive]
        if self.immediate:
            rows[:, self.delayed] = log.trace
        else:
            # Holding the next state's categories fixed leaves out what the planner counts.
            goes_on, categories = log.linked & ~log.ends, basis.factors[:, KIND] <= LEVEL
            following = basis.terms(log.next_features)[:, : basis.n_additive] * categories * goes_on[:, None]
            rows[:, basis.n_additive : self.delayed] = np.column_stack([following, log.ends])
        centred = (log.action[:, None] == np.arange(1, self.n_doses + 1)) - log.probabilities[:, 1:]
        centred *= log.is_comparison[:, None]
        rows[:, self.delayed + 1 : -1] = (centred[:, :, None] * terms[:, None]).reshape(len(log), -1)
        rows[:, -1] = scale.standardized(log.outcome)
        return rows

    @cached_property
    def numbers(self) -> np.ndarray:
        """The baseline's columns that come from numbers."""
        return np.flatnonzero(self.basis.factors[:, KIND] > LEVEL)


class Products(NamedTuple):
    shared: np.ndarray  # [X y]ᵀ[X y]
    own: np.ndarray  # (participants, own terms, size + 1): Zᵀ[X y]

    @classmethod
    def empty(cls, design: Design) -> "Products":
        return cls(np.zeros((design.size + 1,) * 2), np.zeros((0, len(design.own), design.size + 1)))

    def copied(self, n_participants: int) -> "Products":
        own = np.zeros((max(n_participants, len(self.own)), *self.own.shape[1:]))
        own[: len(self.own)] = self.own
        return Products(self.shared.copy(), own)

    def add(self, design: Design, scale: OutcomeScale, log: Log, signs: np.ndarray) -> None:
        """In place. A row that is no comparison still tells of the baseline and of delayed effects."""
        used = ~np.isnan(log.outcome) & (log.state >= 0) & (log.action >= 0)
        # A dose that was certain has an effect that nothing was drawn to measure.
        used &= log.is_comparison | ((log.action == 0) & design.immediate)
        rows, signs = design.rows(log, scale)[used], signs[used]
        self.shared[:] += rows.T @ (rows * signs[:, None])
        add_own_products(self.own, rows, signs, log.participant[used], design.own)


class Evidence(NamedTuple):
    """A normal likelihood, exp(θᵀ shift - ½ θᵀ precision θ)."""

    precision: np.ndarray
    shift: np.ndarray

    def rescaled(self, ratio: float) -> "Evidence":
        """The same, about `ratio` times θ."""
        return Evidence(self.precision / ratio**2, self.shift / ratio)


class Fit:
    """The model at given variances, with everyone's own terms integrated out. Time is linear in people."""

    def __init__(
        self, design: Design, products: Products, variances: np.ndarray, mediation: np.ndarray
    ) -> None:
        self.design, self.variances, self.mediation = design, variances, mediation
        self._products, own, delayed = products, design.own, design.delayed
        shared, cross = products.shared, products.own
        if mediation.any():
            # The baseline keeps only the part of each number that past draws do not explain.
            change = np.eye(design.size + 1)
            change[delayed, design.numbers] = -mediation
            shared, cross = change.T @ shared @ change, cross @ change
        ridge = np.diag(variances[NOISE] / variances[design.groups])
        self._inverses = np.linalg.inv(products.own[:, :, own] + ridge)
        self._solved = self._inverses @ cross
        flat = (-1, design.size + 1)
        self._reduced = (shared - cross.reshape(flat).T @ self._solved.reshape(flat)) / variances[NOISE]

    @classmethod
    def of(cls, design: Design, products: Products) -> "Fit":
        """With variances from a few steps of MacKay's (1992) fixed point, always from the same start."""
        mediation = _mediation(design, products.shared)
        fit = cls(design, products, TYPICAL_SD**2, mediation)
        for _ in range(VARIANCE_STEPS):
            fit = cls(design, products, fit._next_variances(), mediation)
        return fit

    def _next_variances(self) -> np.ndarray:
        design, noise, precision = self.design, self.variances[NOISE], self._reduced[:-1, :-1]
        covariance = np.linalg.inv(precision + np.eye(design.size) / BASELINE_SD**2)
        residual = np.append(-covariance @ self._reduced[:-1, -1], 1.0)
        own_squares = ((self._solved @ residual) ** 2).sum(axis=0)
        spread = self.variances[design.groups]
        determined = len(self._inverses) - noise * np.einsum("ijj->j", self._inverses) / spread
        squares = np.bincount(design.groups, own_squares, len(TYPICAL_SD)).astype(np.float64)
        freedom = np.bincount(design.groups, determined, len(TYPICAL_SD)).astype(np.float64)
        squares[NOISE] = max(noise * (residual @ self._reduced @ residual - (own_squares / spread).sum()), 0)
        freedom[NOISE] = max(
            self._products.shared[0, 0] - determined.sum() - (covariance * precision).sum(), 0
        )
        return (squares + TYPICAL_WORTH * TYPICAL_SD**2) / (freedom + TYPICAL_WORTH)

    @cached_property
    def _baseline(self) -> tuple[np.ndarray, np.ndarray]:
        """The covariance of α given the effects, and its regression on them and on y."""
        delayed = self.design.delayed
        covariance = np.linalg.inv(self._reduced[:delayed, :delayed] + np.eye(delayed) / BASELINE_SD**2)
        return covariance, covariance @ self._reduced[:delayed, delayed:]

    @cached_property
    def evidence(self) -> Evidence:
        """About the effects (δ, β), with the baseline integrated out."""
        delayed = self.design.delayed
        rest = self._reduced[delayed:, delayed:] - self._reduced[delayed:, :delayed] @ self._baseline[1]
        return Evidence(rest[:-1, :-1], rest[:-1, -1])

    def with_baseline(self, mean: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior of all of θ, from that of the effects."""
        delayed, (spread, regression) = self.design.delayed, self._baseline
        lift = np.concatenate([-regression[:, :-1], np.eye(len(mean))])
        whole_mean, whole_covariance = lift @ mean, lift @ covariance @ lift.T
        whole_mean[:delayed] += regression[:, -1]
        whole_covariance[:delayed, :delayed] += spread
        return whole_mean, whole_covariance

    def own_terms(self, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each participant's posterior mean, covariance given θ, and slope on -θ. A newcomer's come last."""
        solved = np.concatenate([self._solved, np.zeros((1, *self._solved.shape[1:]))])
        prior = np.diag(self.variances[self.design.groups])[None]
        covariances = np.concatenate([self.variances[NOISE] * self._inverses, prior])
        return solved @ np.append(-mean, 1.0), covariances, np.ascontiguousarray(solved[:, :, :-1])


def _mediation(design: Design, shared: np.ndarray) -> np.ndarray:
    """Each number's regression on the trace, shrunk to 0 unless it is clear.

    Otherwise a number that doses move, such as the dosage, would hide their delayed effect from δ.
    """
    numbers, delayed = design.numbers, design.delayed
    cross, traces = shared[delayed, numbers], shared[delayed, delayed]
    # Chance alone can make cross² this large, as the trace changes slowly.
    chance = traces * shared[numbers, numbers] / max(shared[0, 0], 1) * (1 + TRACE_DECAY) / (1 - TRACE_DECAY)
    return cross / (traces + 1e-9) * np.maximum(1 - 2 * chance / (cross**2 + 1e-9), 0)
