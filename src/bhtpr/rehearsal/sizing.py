"""Which number of participants to try next, in search of the fewest with the target power."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import ndtri

from bhtpr.rehearsal.design import FEWEST_TO_ANALYSE, MAX_POINTS, TrialDesign
from bhtpr.rehearsal.findings import SIGNIFICANCE, TARGET_POWER, share_interval

# The search aims a little high, as only a size that reaches the target can end it.
AIM, NEAR_ENOUGH = 0.825, 0.85
CLOSE_SIZES = 1.1
MOST_STEPS = 4  # for each dose
LARGEST_MULTIPLE, LARGEST_ANYWAY = 4, 400


def largest_size(design: TrialDesign) -> int:
    return min(max(LARGEST_MULTIPLE * design.participants, LARGEST_ANYWAY), MAX_POINTS // design.decisions)


def is_far_off(p_values: np.ndarray) -> bool:
    """Whether these few trials already show that their size is not the answer."""
    power = share_interval(p_values < SIGNIFICANCE)
    return power.high < TARGET_POWER or power.low > NEAR_ENOUGH


def next_size(p_values: Mapping[int, np.ndarray], largest: int) -> int | None:
    """From the trials' p-values at each size so far. None if the search is over."""
    power = {size: np.mean(each < SIGNIFICANCE) for size, each in p_values.items()}
    enough = min((size for size in power if power[size] >= TARGET_POWER), default=None)
    too_few = max((size for size in power if enough is None or size < enough), default=FEWEST_TO_ANALYSE - 1)
    if enough and (power[enough] <= NEAR_ENOUGH or enough <= CLOSE_SIZES * too_few):
        return None
    low, high = too_few + 1, enough - 1 if enough else largest
    return min(max(_secant(p_values, largest), low), high) if low <= high else None


def _secant(p_values: Mapping[int, np.ndarray], largest: int) -> int:
    """The z-score that a share AIM of trials exceed grows about as the root of the size, from -z(AIM)."""
    critical, points = -ndtri(SIGNIFICANCE / 2), []
    for size, each in p_values.items():
        p_value = np.quantile(np.nan_to_num(each, nan=1.0), AIM)
        points.append((math.sqrt(size), float(-ndtri(max(p_value, 1e-300) / 2))))
    root, score = min(points, key=lambda point: abs(point[1] - critical))
    # Sizes close together would give a slope of noise.
    apart = [point for point in points if not 1 / CLOSE_SIZES < point[0] / root < CLOSE_SIZES]
    other_root, other = min(apart, key=lambda point: abs(point[1] - critical), default=(0.0, -ndtri(AIM)))
    if (slope := (score - other) / (root - other_root)) <= 0:
        return largest if score < critical else round(root**2 / 2)
    return math.ceil(min(max(root + (critical - score) / slope, 0) ** 2, largest))
