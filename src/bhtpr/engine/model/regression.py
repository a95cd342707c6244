"""The action-centred mixed model (Boruvka et al. 2018; Greenewald et al. 2017; Ghosh et al. 2024).

For participant i, with terms f, dose indicators A, their probabilities π and the trace z of past draws,

    y = gᵀα + aᵢ + z δ + Σ_dose (A - π) fᵀ(β + bᵢ) + noise.

g is f without its products. θ = (α, δ, β) is shared and uᵢ = (aᵢ, bᵢ) is the participant's own, with
designs X and Z. Only XᵀX, Xᵀy and each participant's ZᵀX and Zᵀy are kept. Outcomes are standardized.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhtpr.engine.log import Log
from bhtpr.engine.model.basis import Basis
from bhtpr.engine.model.scale import OutcomeScale
from bhtpr.engine.model.spreads import (
    GRID,
    NOISE,
    OWN_LEVEL,
    OWN_RESPONSE,
    OWN_SLOPE,
    TYPICAL_SD,
    SpreadPrior,
)
from bhtpr.kernels.cohort.effects import KIND, LEVEL, spread_likelihoods
from bhtpr.kernels.cohort.matrices import invert
from bhtpr.kernels.cohort.sums import add_own_products, fill_effects
from bhtpr.kernels.cohort.timelines import TRACE_DECAY
from bhtpr.study.spec import Study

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
        groups = [OWN_LEVEL, *([OWN_RESPONSE] + [OWN_SLOPE] * (slopes - 1)) * self.n_doses]
        kept = slice(None if self.immediate else 0)
        self.own = np.append(0, responses)[kept]
        self.groups = np.array(groups)[kept]
        self.numbers = np.flatnonzero(basis.factors[:, KIND] > LEVEL)  # the baseline's columns from numbers
        self.prior_precision = np.eye(self.size) / BASELINE_SD**2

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
        fill_effects(rows, terms, log.action, np.ascontiguousarray(log.probabilities), log.is_comparison)
        rows[:, -1] = scale.standardized(log.outcome)
        return rows

    def packed(self, covariance: np.ndarray) -> np.ndarray:
        """The upper triangle, which is all that is stored."""
        return covariance.take(self._triangle[0])

    def unpacked(self, triangle: np.ndarray) -> np.ndarray:
        return triangle.take(self._triangle[1])

    @cached_property
    def _triangle(self) -> tuple[np.ndarray, np.ndarray]:
        (rows, columns), places = np.triu_indices(self.size), np.empty((self.size, self.size), np.int64)
        places[rows, columns] = places[columns, rows] = np.arange(len(rows))
        return rows * self.size + columns, places


class Products(NamedTuple):
    shared: np.ndarray  # [X y]ᵀ[X y]
    own: np.ndarray  # (participants + 1, own terms, size + 1): Zᵀ[X y]. The last is any newcomer's.

    @classmethod
    def empty(cls, design: Design) -> "Products":
        return cls(np.zeros((design.size + 1,) * 2), np.zeros((1, len(design.own), design.size + 1)))

    def copied(self, n_participants: int) -> "Products":
        own = np.zeros((max(n_participants + 1, len(self.own)), *self.own.shape[1:]))
        own[: len(self.own)] = self.own
        return Products(self.shared.copy(), own)

    def add(self, design: Design, scale: OutcomeScale, log: Log, signs: np.ndarray) -> None:
        """In place. A row that is no comparison still tells of the baseline and of delayed effects."""
        used = ~np.isnan(log.outcome) & (log.state >= 0) & (log.action >= 0)
        # A dose that was certain has an effect that nothing was drawn to measure.
        used &= log.is_comparison | ((log.action == 0) & design.immediate)
        rows = design.rows(log, scale)
        rows[~used] = 0.0
        signed = rows * signs[:, None]
        self.shared[:] += rows.T @ signed
        add_own_products(self.own, rows, signed, log.participant, design.own)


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
        self, design: Design, products: Products, variances: np.ndarray, mediation: np.ndarray | None = None
    ) -> None:
        self.design, self.variances, self.mediation = design, variances, mediation
        (shared, cross), flat = products, (-1, design.size + 1)
        self._count, self._ridges = shared[0, 0], variances[NOISE] / variances[design.groups]
        self._inverses = cross.take(design.own, axis=2) + np.diag(self._ridges)
        invert(self._inverses)
        self._solved = self._inverses @ cross
        self._reduced = (shared - cross.reshape(flat).T @ self._solved.reshape(flat)) / variances[NOISE]
        if mediation is not None and mediation.any():
            # The baseline keeps only the part of each number that past draws do not explain.
            change = np.eye(design.size + 1)
            change[design.delayed, design.numbers] = -mediation
            self._reduced, self._solved = change.T @ self._reduced @ change, self._solved @ change

    @classmethod
    def of(cls, design: Design, products: Products, prior: SpreadPrior) -> tuple["Fit", np.ndarray]:
        """The fit at the posterior mean of each spread, and that posterior. A first fit gives its likelihood."""
        noise, log_likelihoods = cls(design, products, TYPICAL_SD**2)._noise_and_likelihoods()
        spreads = prior.posterior(log_likelihoods)
        variances = (spreads @ GRID) ** 2
        variances[NOISE] = noise
        return cls(design, products, variances, _mediation(design, products.shared)), spreads

    def _noise_and_likelihoods(self) -> tuple[float, np.ndarray]:
        guess, precision, ridges = self.variances[NOISE], self._reduced[:-1, :-1], self._ridges
        covariance = _inverse(precision + self.design.prior_precision)
        residual = np.concatenate([covariance @ self._reduced[:-1, -1], [-1.0]])
        own = self._solved.reshape(-1, len(residual)).dot(residual).reshape(self._solved.shape[:2])
        # MacKay's (1992) estimate: the residual squares over the observations that no coefficient used up.
        squares = guess * (residual @ self._reduced @ residual) - (own**2 @ ridges).sum()
        used = own.size - np.einsum("ijj,j->", self._inverses, ridges) + np.vdot(covariance, precision)
        noise = (max(squares, 0) + guess) / (max(self._count - used, 0) + 1)
        found = np.zeros((len(TYPICAL_SD), len(GRID)))
        spread_likelihoods(own, self._inverses, ridges, self.design.groups, noise, GRID, found)
        return noise, found

    @cached_property
    def _baseline(self) -> tuple[np.ndarray, np.ndarray]:
        """The covariance of α given the effects, and its regression on them and on y."""
        base = slice(self.design.delayed)
        covariance = _inverse(self._reduced[base, base] + self.design.prior_precision[base, base])
        return covariance, covariance @ self._reduced[base, self.design.delayed :]

    @property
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
        """Each participant's posterior mean, their covariance given θ, and their slope on (-θ, 1)."""
        solved = self._solved
        means = solved.reshape(-1, len(mean) + 1) @ np.concatenate([-mean, [1.0]])
        return means.reshape(solved.shape[:2]), self.variances[NOISE] * self._inverses, solved


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """In place."""
    invert(matrix[None])
    return matrix


def _mediation(design: Design, shared: np.ndarray) -> np.ndarray:
    """Each number's regression on the trace, shrunk to 0 unless it is clear.

    Otherwise a number that doses move, such as the dosage, would hide their delayed effect from δ.
    """
    numbers, delayed = design.numbers, design.delayed
    cross, traces = shared[delayed, numbers], shared[delayed, delayed]
    # Chance alone can make cross² this large, as the trace changes slowly.
    chance = traces * shared[numbers, numbers] / max(shared[0, 0], 1) * (1 + TRACE_DECAY) / (1 - TRACE_DECAY)
    return cross / (traces + 1e-9) * np.maximum(1 - 2 * chance / (cross**2 + 1e-9), 0)
