"""The action-centred mixed model (Boruvka et al. 2018; Greenewald et al. 2017; Ghosh et al. 2024).

For participant i, with terms f, dose indicators A, their probabilities π and the traces z of past draws,

    y = gᵀα + aᵢ + zᵀδ + z_slowest dᵢ + Σ_dose (A - π) fᵀ(β + bᵢ) + noise.

g is f without its products. θ = (α, δ, β) is shared and uᵢ = (aᵢ, dᵢ, bᵢ) is the participant's own, with
designs X and Z. Only XᵀX, Xᵀy and each participant's ZᵀX and Zᵀy are kept. Outcomes are standardized.

Each trace fades at its own rate and has weights that add up to 1, so the sum of δ is a dose's whole delayed
effect. A baseline that drifts can mimic the slowest in one participant. dᵢ takes that up, and keeps δ's doubt
honest. It is not part of anyone's advantage.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhtpr.engine.log import Log
from bhtpr.engine.model.basis import Basis
from bhtpr.engine.model.matrices import invert, sweep
from bhtpr.engine.model.scale import OutcomeScale
from bhtpr.engine.model.spreads import (
    GRID,
    NOISE,
    OWN_LEVEL,
    OWN_RESPONSE,
    OWN_SLOPE,
    OWN_TRACE,
    TYPICAL_SD,
    SpreadPrior,
)
from bhtpr.kernels.cohort.effects import BETA, KIND, LEVEL
from bhtpr.kernels.cohort.fitting import spread_likelihoods
from bhtpr.kernels.cohort.sums import add_own_products, fill_terms
from bhtpr.kernels.cohort.timelines import DECAYS
from bhtpr.study.spec import Study

BASELINE_SD = 1.0
MAX_OWN_TERMS = 32
# How many rows of each trace are worth one independent row.
SPANS = (1 + np.array(DECAYS)) / (1 - np.array(DECAYS))


class Design:
    """Which column holds what. The outcome is one more column, after the `size` coefficients."""

    def __init__(self, study: Study, basis: Basis) -> None:
        self.basis, self.n_doses = basis, study.n_actions - 1
        # An episode's outcome would be soaked up by a level of its own, and has no later outcomes to change.
        self.immediate = study.reward.is_immediate
        self.delayed = basis.n_additive * (1 if self.immediate else 3) + (not self.immediate)
        self.traces = slice(self.delayed, self.delayed + BETA)
        self.size = self.traces.stop + self.n_doses * basis.size
        slopes = basis.n_main if self.n_doses * basis.n_main <= MAX_OWN_TERMS else 1
        responses = self.traces.stop + basis.size * np.arange(self.n_doses)[:, None] + np.arange(slopes)
        groups = [OWN_LEVEL, OWN_TRACE, *([OWN_RESPONSE] + [OWN_SLOPE] * (slopes - 1)) * self.n_doses]
        kept = slice(None if self.immediate else 0)
        self.own = np.append([0, self.traces.stop - 1], responses)[kept]
        self.groups, self.own_identity = np.array(groups)[kept], np.eye(len(self.own))
        self.numbers = np.flatnonzero(basis.factors[:, KIND] > LEVEL)  # the baseline's columns from numbers

    def rows(self, log: Log, terms: np.ndarray, scale: OutcomeScale) -> np.ndarray:
        """(n, size + 1): X and then y, given the rows' terms."""
        basis, rows = self.basis, np.zeros((len(log), self.size + 1))
        if self.immediate:
            rows[:, self.traces] = log.traces
        else:
            # Holding the next state's categories fixed leaves out what the planner counts.
            goes_on, categories = log.linked & ~log.ends, basis.factors[:, KIND] <= LEVEL
            following = basis.terms(log.next_features, basis.n_additive) * categories * goes_on[:, None]
            # The next state may all but give A away, and then π is held fixed too, or it would confound.
            chances = (0.5 - log.probabilities[:, :1]) * terms[:, : basis.n_additive]
            rows[:, basis.n_additive : self.delayed] = np.column_stack([following, chances, log.ends])
        probabilities = np.ascontiguousarray(log.probabilities)
        fill_terms(rows, terms, basis.n_additive, log.action, probabilities, log.is_comparison)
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
    def empty(cls, design: Design) -> Products:
        return cls(np.zeros((design.size + 1,) * 2), np.zeros((1, len(design.own), design.size + 1)))

    def copied(self, n_participants: int) -> Products:
        own = np.zeros((max(n_participants + 1, len(self.own)), *self.own.shape[1:]))
        own[: len(self.own)] = self.own
        return Products(self.shared.copy(), own)

    def add(self, design: Design, scale: OutcomeScale, log: Log, signs: np.ndarray) -> None:
        """In place. A row that is no comparison still tells of the baseline and of delayed effects."""
        # A dose that was certain has an effect that nothing was drawn to measure.
        used = log.is_comparison
        if design.immediate:
            used = used | ((log.action == 0) & (log.state >= 0))
        rows = design.rows(log, design.basis.terms(log.features), scale)
        add_own_products(self.own, rows, signs, used, log.participant, design.own)
        # A matrix times itself takes half the work of any other product.
        self.shared[:] += rows.T @ (rows * signs[:, None] if np.count_nonzero(signs < 0) else rows)


class Evidence(NamedTuple):
    """A normal likelihood, exp(θᵀ shift - ½ θᵀ precision θ)."""

    precision: np.ndarray
    shift: np.ndarray

    def rescaled(self, ratio: float) -> Evidence:
        """The same, about `ratio` times θ."""
        return Evidence(self.precision / ratio**2, self.shift / ratio)


class MixedModelFit:
    """The model at given variances, with everyone's own terms integrated out. Time is linear in people."""

    def __init__(
        self, design: Design, products: Products, variances: np.ndarray, mediation: np.ndarray | None = None
    ) -> None:
        self.design, self.variances, self.mediation = design, variances, mediation
        (shared, cross), flat = products, (-1, design.size + 1)
        self._ridges = variances[NOISE] / variances[design.groups]
        # For each participant, (ZᵀZ + ridges)⁻¹ and that times Zᵀ[X y].
        self._inverses = cross.take(design.own, axis=2)
        self._inverses += design.own_identity * self._ridges
        invert(self._inverses)
        self._solved = self._inverses @ cross
        self._reduced = (shared - cross.reshape(flat).T @ self._solved.reshape(flat)) / variances[NOISE]
        if mediation is not None and mediation.any():
            # The baseline keeps only the part of each number that past draws do not explain.
            change = np.eye(design.size + 1)
            change[design.traces, design.numbers] = -mediation
            self._reduced, self._solved = change.T @ self._reduced @ change, self._solved @ change

    @classmethod
    def of(cls, design: Design, products: Products, prior: SpreadPrior) -> tuple[MixedModelFit, np.ndarray]:
        """The fit at each spread's posterior mean, and that posterior, for which a first fit is made."""
        first, count = cls(design, products, TYPICAL_SD**2), products.shared[0, 0]
        noise, log_likelihoods = first._likelihoods(count)
        spreads = prior.posterior(log_likelihoods)
        variances = (spreads @ GRID) ** 2
        variances[NOISE] = noise
        return cls(design, products, variances, first._mediation(count)), spreads

    def _mediation(self, count: float) -> np.ndarray:
        """(traces, numbers): each number's regression on the traces, shrunk to 0 unless it is clear.

        Otherwise a number that doses move, such as the dosage, would hide their delayed effect from δ.
        """
        traces, numbers = self.design.traces, self.design.numbers
        # Each row gives what a trace adds to the faster ones, with length 1.
        steps = np.linalg.inv(np.linalg.cholesky(self._reduced[traces, traces] + 1e-6 * np.eye(BETA)))
        slopes = steps @ self._reduced[traces, numbers]
        # Chance alone can make the score this large, if the number changes slowly.
        scores, chance = 1 / SPANS @ slopes**2, BETA * self._reduced[numbers, numbers] / max(count, 1.0)
        return steps.T @ slopes * (1 - 2 * chance / (scores + 1e-9)).clip(0, 1)

    def _likelihoods(self, count: float) -> tuple[float, np.ndarray]:
        """From a fit to `count` rows: the noise's variance, and each spread's log likelihood on the grid.

        The variance is MacKay's (1992): the squared residuals over the rows that no coefficient used up.
        """
        size, ridges, guess, ridge = self.design.size, self._ridges, self.variances[NOISE], BASELINE_SD**-2
        swept = sweep(self._reduced, size, ridge)
        mean = swept[:size, size]
        own = self._own_means(mean)
        squares = guess * (swept[size, size] - ridge * mean.dot(mean)) - np.vdot(own * ridges, own)
        count -= size - ridge * swept[:size, :size].trace()
        count -= own.size - self._inverses.sum(axis=0).diagonal().dot(ridges)
        noise = (max(squares, 0.0) + guess) / (max(count, 0.0) + 1.0)
        found = np.zeros((len(TYPICAL_SD), len(GRID)))
        spread_likelihoods(own, self._inverses, ridges, self.design.groups, noise, GRID, found)
        return noise, found

    @cached_property
    def _swept(self) -> np.ndarray:
        return sweep(self._reduced, self.design.delayed, BASELINE_SD**-2)

    @property
    def evidence(self) -> Evidence:
        """About the effects (δ, β), with the baseline integrated out."""
        effects = slice(self.design.delayed, -1)
        return Evidence(self._swept[effects, effects], self._swept[effects, -1])

    def with_baseline(self, mean: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior of all of θ, from that of the effects."""
        delayed, swept = self.design.delayed, self._swept
        lift = np.concatenate([-swept[:delayed, delayed:-1], np.eye(len(mean))])
        whole_mean, whole_covariance = lift @ mean, lift @ covariance @ lift.T
        whole_mean[:delayed] += swept[:delayed, -1]
        whole_covariance[:delayed, :delayed] += swept[:delayed, :delayed]
        return whole_mean, whole_covariance

    def own_terms(self, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each participant's posterior mean, their covariance given θ, and their slope on (-θ, 1)."""
        return self._own_means(mean), self.variances[NOISE] * self._inverses, self._solved

    def _own_means(self, mean: np.ndarray) -> np.ndarray:
        means = self._solved.reshape(-1, len(mean) + 1).dot(np.concatenate([-mean, [1.0]]))
        return means.reshape(self._solved.shape[:2])
