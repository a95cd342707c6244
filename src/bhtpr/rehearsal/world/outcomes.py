"""Outcomes of the previous study's own kind, with any mean: P(y) ∝ q(y) exp(η y), over its real values.

This is Rathouz and Gao's (2009) family. It is the logistic model for a binary outcome and a shift for a
normal one, and it keeps zeros, whole numbers and limits. With a long tail, each world has its own values.
"""

from copy import copy

import numpy as np
from scipy.special import softmax

from bhtpr.rehearsal.world.pilot import Pilot
from bhtpr.rehearsal.world.tails import SCORES, Distributions

MOST_VALUES, MEANS, FITTING_ROUNDS = 512, 256, 40
# Values of η for a standardized outcome: close together near 0, and wide enough to reach either limit.
TILTS = 0.5 * np.sinh(np.linspace(-8, 8, 321))


class OutcomeFamily:
    def __init__(
        self, values: np.ndarray, counts: np.ndarray, fitted: np.ndarray, scores: np.ndarray | None = None
    ) -> None:
        """q is chosen so that draws at the `fitted` means give the `values` in proportion to their `counts`.

        η multiplies the `scores`, which are by default the standardized values.
        """
        self.values = values
        self.low, self.high = self.values[[0, -1]].tolist()
        self._width, shares = self.high - self.low or 1.0, counts / counts.sum()
        self._places = self._place(self.values)
        centre = shares @ self._places
        spread = np.sqrt(shares @ (self._places - centre) ** 2) or 1.0
        self._exponents = np.outer(TILTS, (self._places - centre) / spread if scores is None else scores)
        # Means lie closest near the centre, or a long tail would leave few where the outcomes are.
        first, last = np.arcsinh((np.array([0, 1]) - centre) / spread)
        self._means = centre + spread * np.sinh(np.linspace(first, last, MEANS))

        below, above = np.divmod(self._on_grid(fitted), 1)
        below = below.astype(int)
        weights = np.bincount(below, 1 - above, MEANS + 1) + np.bincount(below + 1, above, MEANS + 1)
        log_q = np.log(shares)
        for _ in range(FITTING_ROUNDS):  # Iterative proportional fitting.
            log_q += np.log(shares / (weights[:MEANS] @ self._chances(log_q) / len(fitted) + 1e-12))
        self._table = self._chances(log_q)
        cumulative = self._table.cumsum(axis=1).clip(max=1)
        cumulative[:, -1] = 1.0
        self._cumulative = (cumulative + np.arange(MEANS)[:, None]).ravel()

    def over(self, values: np.ndarray) -> OutcomeFamily:
        """The same chances, for other values in the same order."""
        other = copy(self)
        other.values, other._means = values, np.maximum.accumulate(self._table @ self._place(values))
        return other

    def draw(self, means: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """`draws` are two uniform numbers for each. One rounds the mean to the grid without bias."""
        places = (self._on_grid(means) + draws[0]).astype(np.int64).clip(max=MEANS - 1)
        found = self._cumulative.searchsorted(places + draws[1], "right") - places * len(self.values)
        return self.values.take(found, mode="clip")

    def within(self, means: np.ndarray) -> np.ndarray:
        return means.clip(self.low, self.high)

    def _place(self, values: np.ndarray) -> np.ndarray:
        return (values - self.low) / self._width

    def _on_grid(self, means: np.ndarray) -> np.ndarray:
        return np.interp(self._place(means), self._means, np.arange(MEANS))

    def _chances(self, log_q: np.ndarray) -> np.ndarray:
        """(means, values): for each mean on the grid, the mixture of the two nearest tilts that has it."""
        tilted = softmax(log_q + self._exponents, axis=1)
        reached = np.maximum.accumulate(tilted @ self._places)
        below, above = np.divmod(np.interp(self._means, reached, np.arange(len(TILTS))), 1)
        lower, upper = (tilted.take(below.astype(int) + step, 0, mode="clip") for step in (0, 1))
        return lower + above[:, None] * (upper - lower)


class PlausibleOutcomes:
    """Each world's family. They differ only with a long tail, or with extremes that may be real."""

    def __init__(self, pilot: Pilot, fitted: np.ndarray) -> None:
        outcomes, with_extremes, as_read, fitted = (
            each[pilot.scored] for each in (pilot.outcome, pilot.with_extremes, pilot.as_read, fitted)
        )
        readings = [outcomes] + [with_extremes] * (not np.array_equal(outcomes, with_extremes))
        limits = pilot.study.reward.range if pilot.study.policy.same_outcome_scale else None
        self._readings = [Distributions(each, as_read, limits) for each in readings]
        self._vary = bool(pilot.study.reward.column) and (
            len(readings) > 1 or self._readings[0].has_long_tail
        )
        if self._vary:
            # Tilting by size would move a mean through the few farthest values alone.
            self.typical = OutcomeFamily(self._readings[0].own, np.exp(-(SCORES**2) / 2), fitted, SCORES)
        else:
            self.typical = OutcomeFamily(*_support(outcomes), fitted)

    def draw(self, rng: np.random.Generator) -> OutcomeFamily:
        if not self._vary:
            return self.typical
        return self.typical.over(self._readings[rng.integers(len(self._readings))].draw(rng))


def _support(outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At most MOST_VALUES of the outcomes, and how many are nearest to each.

    Half are even in rank, and half even in size, which keeps a long tail and so the variance.
    """
    values, counts = np.unique(outcomes, return_counts=True)
    if len(values) <= MOST_VALUES:
        return values, counts
    by_rank = counts.cumsum().searchsorted(np.linspace(1, len(outcomes), MOST_VALUES // 2))
    by_size = values.searchsorted(np.linspace(values[0], values[-1], MOST_VALUES // 2))
    kept = values[np.union1d(by_rank, by_size)]
    return kept, np.bincount(np.searchsorted((kept[1:] + kept[:-1]) / 2, values), counts)
