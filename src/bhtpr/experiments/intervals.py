"""Student-t intervals over independent runs, as pure functions of arrays whose first axis is the run."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from bhtpr.errors import InputError


class Interval(NamedTuple):
    """Floats, or arrays of one shape. One run says nothing about spread, so its bounds are NaN."""

    mean: Any
    low: Any
    high: Any


def mean_interval(samples: ArrayLike, level: float = 0.95) -> Interval:
    """The mean over the first axis, with its confidence interval."""
    values = np.atleast_1d(np.asarray(samples, dtype=np.float64))
    runs = len(values)
    if runs == 0:
        raise InputError("An interval needs at least one run.")
    if not 0 < level < 1:
        raise InputError(f"level is {level}. Give a number between 0 and 1, such as 0.95.")
    mean = values.mean(axis=0)
    half_width = np.nan
    if runs > 1:
        half_width = stdtrit(runs - 1, (1 + level) / 2) * values.std(axis=0, ddof=1) / np.sqrt(runs)
    bounds = (mean, mean - half_width, mean + half_width)
    return Interval(*map(float, bounds)) if values.ndim == 1 else Interval(*bounds)


def paired_interval(first: ArrayLike, second: ArrayLike, level: float = 0.95) -> Interval:
    """The mean of `first` minus `second`, where run i of both shared its random draws."""
    if np.shape(first) != np.shape(second):
        raise InputError(f"Paired samples need one shape, not {np.shape(first)} and {np.shape(second)}.")
    return mean_interval(np.subtract(first, second, dtype=np.float64), level)
