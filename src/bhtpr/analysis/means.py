"""Weighted means of groups of rows, with participants, not rows, as the independent units.

In a group, participant i has weights that add up to n_i and weighted values that add up to y_i. The mean is
Σ y_i / Σ n_i, and its variance comes from the residuals y_i - n_i · mean.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

FEWEST_PARTICIPANTS = 3


@dataclass(frozen=True)
class Estimate:
    """With its 95% interval, unless the data are too few to give one."""

    estimate: float
    standard_error: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def sign(self) -> int:
        """1 or -1 if the interval leaves out zero, and else 0."""
        return int((self.low or 0) > 0) - int((self.high or 0) < 0)


class Means(NamedTuple):
    """Arrays of one shape."""

    mean: np.ndarray  # NaN where there are no data
    error: np.ndarray  # the standard error; NaN where there are too few
    freedom: np.ndarray
    middle: np.ndarray  # of the intervals: the mean, unless they cover a second reading of the data too

    @classmethod
    def stacked(cls, columns: list[Means]) -> Means:
        return cls(*(np.stack(parts, axis=-1) for parts in zip(*columns, strict=True)))

    def rescaled(self, unit: float, centre: float = 0.0) -> Means:
        return Means(centre + unit * self.mean, unit * self.error, self.freedom, centre + unit * self.middle)

    def minus(self, other: Means) -> Means:
        """For independent samples, with Welch's degrees of freedom."""
        error = np.hypot(self.error, other.error)
        shares = (self.error / error) ** 4 / self.freedom + (other.error / error) ** 4 / other.freedom
        return Means(self.mean - other.mean, error, 1 / shares, self.middle - other.middle)

    def covering(self, other: Means) -> Means:
        """With 95% intervals just wide enough to hold the other's too."""
        low = np.minimum(self.middle - self.reach(), other.middle - other.reach())
        high = np.maximum(self.middle + self.reach(), other.middle + other.reach())
        return self._replace(error=self.error * (high - low) / (2 * self.reach()), middle=(low + high) / 2)

    def p_values(self) -> np.ndarray:
        return 2 * stdtr(self.freedom, -np.abs(self.middle) / self.error)

    def bounds(self, confidence: float) -> np.ndarray:
        """On each mean's size, as in two one-sided tests of equivalence."""
        return np.abs(self.middle) + stdtrit(self.freedom, confidence) * self.error

    def reach(self, *index: Any) -> np.ndarray:
        """Half the width of the 95% intervals."""
        return stdtrit(self.freedom[index], 0.975) * self.error[index]

    def at(self, *index: Any) -> Estimate | None:
        mean, error = float(self.mean[index]), float(self.error[index])
        if np.isnan(error):
            return None if np.isnan(mean) else Estimate(mean)
        middle, reach = float(self.middle[index]), float(self.reach(*index))
        return Estimate(mean, error, middle - reach, middle + reach)


def contrast_signs(action: np.ndarray, dose: np.ndarray | int) -> np.ndarray:
    """1 where the dose was given, -1 where no treatment was, and else 0."""
    return 1.0 * (action == dose) - (action == 0)


def group_means(group: np.ndarray, values: np.ndarray, used: np.ndarray | None = None) -> np.ndarray:
    """For each row, the plain mean over its group's `used` rows, or 0 if there are none."""
    totals = np.bincount(group, values if used is None else used * values)
    return (totals / np.bincount(group, used).clip(1))[group]


def ranks(values: np.ndarray) -> np.ndarray:
    """Each value's place in sorted order, from 0. Ties keep their order."""
    return np.argsort(np.argsort(values, kind="stable"))


class Groups:
    """Rows by group and participant."""

    def __init__(self, group: np.ndarray, size: int, participant: np.ndarray) -> None:
        self.size, self._group = size, group
        self._cell = participant.astype(np.int64) * size + group
        if (count := int(self._cell.max(initial=-1)) + 1) <= 2 * len(group):
            self._cell_group = np.arange(count) % size
        else:
            cells, self._cell = np.unique(self._cell, return_inverse=True)
            self._cell_group = cells % size

    def counts(self, chosen: np.ndarray) -> np.ndarray:
        return np.bincount(self._group[chosen], minlength=self.size)

    def means(self, values: np.ndarray, weights: np.ndarray, least_error: np.ndarray) -> Means:
        sizes, totals = (np.bincount(self._cell, each) for each in (weights, weights * values))
        group, size = self._cell_group, self._added(sizes)
        size[size == 0] = np.nan
        mean = self._added(totals) / size
        # Bell and McCaffrey's correction: a participant pulls the mean towards their own data.
        shares = sizes / size[group]
        influences = (totals - sizes * mean[group]) / size[group] / np.sqrt(np.maximum(1 - shares, 1e-12))
        # Participants count for fewer than their number when a few of them hold most of the data.
        participants = 1 / np.where(size > 0, self._added(shares**2), np.nan)
        enough = participants > FEWEST_PARTICIPANTS - 0.5
        error = np.maximum(np.sqrt(self._added(influences**2)), least_error)
        return Means(mean, np.where(enough, error, np.nan), np.where(enough, participants - 1, np.nan), mean)

    def _added(self, by_cell: np.ndarray) -> np.ndarray:
        return np.bincount(self._cell_group, by_cell, self.size).astype(np.float64)
