"""How far people differ: a posterior, on a grid, for the standard deviation of each kind of own term."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

NOISE, OWN_LEVEL, OWN_TRACE, OWN_RESPONSE, OWN_SLOPE = range(5)
# The first guess at each standard deviation. All but the noise have a log-normal prior around it.
TYPICAL_SD, LOG_SD = np.array([0.9, 0.5, 0.4, 0.1, 0.05]), 1.0
GRID = 0.0125 * 2 ** (np.arange(19) / 2)

_DENSITIES = np.exp(-((np.log(GRID / TYPICAL_SD[:, None]) / LOG_SD) ** 2) / 2)
_DEFAULT = _DENSITIES / _DENSITIES.sum(axis=1, keepdims=True)


class SpreadPrior(NamedTuple):
    """A mixture of the default prior and of previous studies' posteriors."""

    shares: np.ndarray = np.ones(1)
    chances: np.ndarray = _DEFAULT[None]  # (components, kinds, grid)

    @classmethod
    def after(cls, studies: Sequence[np.ndarray], trust: float) -> SpreadPrior:
        """With probability `trust`, people's responses differ as much as in one of the studies."""
        if not studies:
            return cls()
        chances = np.array([_DEFAULT, *studies])
        chances[:, :OWN_RESPONSE] = _DEFAULT[:OWN_RESPONSE]
        return cls(np.array([1 - trust, *[trust / len(studies)] * len(studies)]), chances)

    def posterior(self, log_likelihoods: np.ndarray) -> np.ndarray:
        """(kinds, grid), from log likelihoods of that shape."""
        joint = self.chances * np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True)) + 1e-50
        evidence = joint.sum(axis=2, keepdims=True)
        weights = self.shares[:, None, None] * evidence.prod(axis=1, keepdims=True)
        return (joint * (weights / evidence)).sum(axis=0) / weights.sum()
