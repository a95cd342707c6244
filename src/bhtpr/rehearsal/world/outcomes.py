"""Outcomes of the previous study's own kind, with any mean: P(y) ∝ q(y) exp(η y), over its real values.

This is Rathouz and Gao's (2009) family. It is the logistic model for a binary outcome and a shift for a
normal one, and it keeps zeros, whole numbers and limits.
"""

import numpy as np
from scipy.special import softmax

MOST_VALUES, MEANS, FITTING_ROUNDS = 512, 256, 40
# Values of η for a standardized outcome: close together near 0, and wide enough to reach either limit.
TILTS = 0.5 * np.sinh(np.linspace(-8, 8, 321))


class OutcomeFamily:
    def __init__(self, outcomes: np.ndarray, fitted: np.ndarray) -> None:
        """q is chosen so that draws at the `fitted` means are distributed as the `outcomes` were."""
        self.values, counts = np.unique(outcomes, return_counts=True)
        if len(self.values) > MOST_VALUES:
            places = ((np.arange(MOST_VALUES) + 0.5) * len(outcomes) / MOST_VALUES).astype(int)
            self.values, counts = np.unique(np.sort(outcomes)[places], return_counts=True)
        self.low, self.high = self.values[[0, -1]].tolist()
        self._step = (self.high - self.low) / (MEANS - 1) or 1.0
        self._places, shares = (self.values - self.low) / self._step, counts / counts.sum()
        centred = self._places - shares @ self._places
        self._exponents = np.outer(TILTS, centred / (np.sqrt(shares @ centred**2) or 1.0))

        below, above = np.divmod((fitted.clip(self.low, self.high) - self.low) / self._step, 1)
        below = below.astype(int)
        weights = np.bincount(below, 1 - above, MEANS + 1) + np.bincount(below + 1, above, MEANS + 1)
        log_q = np.log(shares)
        for _ in range(FITTING_ROUNDS):  # Iterative proportional fitting.
            log_q += np.log(shares / (weights[:MEANS] @ self._chances(log_q) / len(fitted) + 1e-12))
        cumulative = self._chances(log_q).cumsum(axis=1).clip(max=1)
        cumulative[:, -1] = 1.0
        self._cumulative = (cumulative + np.arange(MEANS)[:, None]).ravel()

    def draw(self, means: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """`draws` are two uniform numbers for each. One rounds the mean to the grid without bias."""
        places = (
            ((self.within(means) - self.low) / self._step + draws[0]).astype(np.int64).clip(max=MEANS - 1)
        )
        found = self._cumulative.searchsorted(places + draws[1], "right") - places * len(self.values)
        return self.values.take(found, mode="clip")

    def within(self, means: np.ndarray) -> np.ndarray:
        return means.clip(self.low, self.high)

    def _chances(self, log_q: np.ndarray) -> np.ndarray:
        """(means, values): for each mean on the grid, the mixture of the two nearest tilts that has it."""
        tilted = softmax(log_q + self._exponents, axis=1)
        reached = np.maximum.accumulate(tilted @ self._places)
        below, above = np.divmod(np.interp(np.arange(MEANS), reached, np.arange(len(TILTS))), 1)
        lower, upper = (tilted.take(below.astype(int) + step, 0, mode="clip") for step in (0, 1))
        return lower + above[:, None] * (upper - lower)
