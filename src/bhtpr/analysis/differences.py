"""How far two studies' transitions from one state differ, with participants as the independent units.

For one action, participant i has n_i transitions, and counts y_i of each next state. A study's estimate is
Σ y_i / Σ n_i, and its variance comes from the residuals y_i - n_i · estimate.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from bhtpr.analysis.means import FEWEST_PARTICIPANTS, Means
from bhtpr.analysis.verdicts import CONFIDENCE, SIGNIFICANCE

# A test goes on to more permutations only while few of them are as extreme as the data.
FIRST_PERMUTATIONS, PERMUTATIONS, MOST_PERMUTATIONS, ENOUGH_AS_EXTREME = 200, 2000, 20_000, 20
TOTAL_CONFIDENCE = 0.985
# No variance is taken to be less than this intraclass correlation implies: a few people may agree by luck.
LEAST_CORRELATION = 0.02


class ActionCounts(NamedTuple):
    """One action's data, with a row for each participant. The first `n_previous` are the previous study's."""

    sizes: np.ndarray
    totals: np.ndarray
    n_previous: int

    @property
    def sides(self) -> tuple[slice, slice]:
        return slice(self.n_previous), slice(self.n_previous, None)

    @property
    def in_both(self) -> bool:
        return all(self.sizes[side].any() for side in self.sides)


class Gap(NamedTuple):
    """Each column's estimate in both studies, and a bound on the size of their true difference."""

    previous: np.ndarray
    new: np.ndarray
    bound: np.ndarray


def permutations_for(n_tests: int) -> int:
    """Enough to show a p-value that is significant among this many."""
    return min(max(math.ceil(n_tests / SIGNIFICANCE), PERMUTATIONS), MOST_PERMUTATIONS)


def permutation_p_value(samples: Sequence[ActionCounts], most: int = PERMUTATIONS) -> float:
    """The chance of as large a difference, in any action, if participants were assigned to studies at random.

    The statistic is studentised, so that it holds when one study is longer or treats more often.
    """
    samples = [sample for sample in samples if sample.in_both]
    if not samples:
        return 1.0
    residuals = [_pooled_residuals(sample) for sample in samples]
    for count in sorted({FIRST_PERMUTATIONS, PERMUTATIONS, most}):
        permutations = _permutations(samples[0].n_previous, len(samples[0].sizes), count)
        scores = np.max(
            [_scores(permutations, *pair) for pair in zip(samples, residuals, strict=True)], axis=0
        )
        p_value = float(np.mean(scores >= scores[0] - 1e-9))
        if p_value > ENOUGH_AS_EXTREME / count:
            break
    return p_value


def probability_gap(sample: ActionCounts) -> Gap:
    sides = [_shares(sample, side) for side in sample.sides]
    previous, new = (side.mean for side in sides)
    if min(side.participants for side in sides) < FEWEST_PARTICIPANTS:
        return Gap(previous, new, np.full(len(new), np.inf))
    before, after = map(_as_means, sides)
    return Gap(previous, new, after.minus(before).bounds(CONFIDENCE))


def total_variation_bound(sample: ActionCounts) -> float:
    """An upper bound on ½ Σ |difference|, which can be large though no single probability moves far.

    By Cauchy and Schwarz it is at most ½ √(Σ difference² / pooled). The estimate of that sum is a scaled
    noncentral chi-square (Rao and Scott's second-order correction), which is inverted for the bound.
    """
    if sample.totals.shape[1] == 1:
        return 0.0
    sides = [_shares(sample, side) for side in sample.sides]
    scale = np.sqrt((sides[0].mean + sides[1].mean) / 2)
    distance = np.sum(((sides[0].mean - sides[1].mean) / scale) ** 2)
    influence = np.concatenate([side.influence for side in sides]) / scale
    products = influence @ influence.T
    noise, most = np.trace(products), len(scale) - 1
    # Leaving out each participant's product with themselves makes the estimate of tr(V²) nearly unbiased.
    own = np.sum(np.diag(products) ** 2)
    freedom = np.clip((noise**2 - own) / max(np.sum(products**2) - own, 1e-300), 1, most)
    unit = max(noise / freedom, sum(1 / side.size for side in sides))
    if special.chdtr(freedom, distance / unit) <= 1 - TOTAL_CONFIDENCE:
        # Closer than chance allows: bound it as a barely plausible distance, not as exactly zero.
        return float(min(1, np.sqrt(unit) / 2 * special.ndtri(TOTAL_CONFIDENCE)))
    if distance / unit > 1e4:
        shift = (np.sqrt(distance / unit) + special.ndtri(TOTAL_CONFIDENCE)) ** 2
    else:
        shift = special.chndtrinc(distance / unit, freedom, 1 - TOTAL_CONFIDENCE)
    return float(min(1, np.sqrt(unit * max(shift, special.ndtri(TOTAL_CONFIDENCE) ** 2)) / 2))


class _Shares(NamedTuple):
    mean: np.ndarray
    influence: np.ndarray  # each participant's; the variance is the sum of their squares
    size: float
    effective_size: float
    participants: float  # fewer than their number when a few of them hold most of the data


def _shares(sample: ActionCounts, side: slice) -> _Shares:
    sizes, totals = sample.sizes[side], sample.totals[side]
    size, squares = sizes.sum(), sizes @ sizes
    mean = totals.sum(axis=0) / size
    # Bell and McCaffrey's correction: a participant pulls the mean towards their own data.
    shrinkage = np.sqrt(np.maximum(1 - sizes / size, 1e-12))
    influence = (totals - np.outer(sizes, mean)) / (size * shrinkage)[:, None]
    design_effect = 1 + LEAST_CORRELATION * (squares / size - 1)
    return _Shares(mean, influence, size, size / design_effect, size**2 / squares)


def _as_means(side: _Shares) -> Means:
    size = side.effective_size
    adjusted = (side.mean * size + 2) / (size + 4)  # Agresti and Coull: a count of 0 is not a certainty
    variance = np.maximum((side.influence**2).sum(axis=0), adjusted * (1 - adjusted) / (size + 4))
    return Means(side.mean, np.sqrt(variance), np.full(len(variance), side.participants - 1), side.mean)


def _pooled_residuals(sample: ActionCounts) -> np.ndarray:
    pooled = sample.totals.sum(axis=0) / sample.sizes.sum()
    residuals = sample.totals - np.outer(sample.sizes, pooled)
    residuals[np.abs(residuals) < 1e-9 * sample.sizes[:, None]] = 0  # rounding error is no difference
    residuals /= np.sqrt(pooled)
    # Only inner products matter, so there need be no more columns than participants.
    if residuals.shape[1] > len(residuals):
        return np.asarray(np.linalg.qr(residuals.T, mode="r")).T
    return residuals


@lru_cache(maxsize=6)
def _permutations(n_previous: int, n_participants: int, count: int) -> np.ndarray:
    """Who is in the previous study: the truth in row 0, then the same random permutations every time."""
    permutations = np.tile(np.arange(n_participants) < n_previous, (count, 1)).astype(np.float64)
    permutations[1:] = np.random.default_rng(0).permuted(permutations[1:], axis=1)
    return permutations


def _scores(permutations: np.ndarray, sample: ActionCounts, residuals: np.ndarray) -> np.ndarray:
    """Each permutation's squared difference over its variance, on a scale that all actions share."""
    squares = (residuals**2).sum(axis=1)
    sums = permutations @ np.column_stack([sample.sizes, squares, residuals])
    size, square = sums[:, 0], sums[:, 1]
    other_size, other_square = sample.sizes.sum() - size, squares.sum() - square
    distance = (sums[:, 2:] ** 2).sum(axis=1) * sample.sizes.sum() ** 2
    variance = square * other_size**2 + other_square * size**2
    usable = (size > 0) & (other_size > 0) & (variance > 0)
    score = np.cbrt(np.divide(distance, variance, out=np.zeros(len(permutations)), where=usable))
    return (score - score.mean()) / max(score.std(), 1e-6)
