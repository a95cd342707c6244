"""The distributions of an outcome that a pilot leaves plausible, where a few outcomes decide its variance.

Most pilots miss the far end of a long tail. So the outcome at normal score z, beyond a threshold u at z₀, is

    y = u + s (exp(h (z - z₀)) - 1) / h

which is a normal tail as h nears 0, and a log-normal one with σ = h. Each world draws its own s and h.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, bdtrc, ndtr, ndtri, softmax

from bhtpr.rehearsal.world.pilot import CLEAR

# A distribution is its outcomes at these normal scores.
SCORES = np.linspace(-5, 5, 512)
# One side's share of the kurtosis, which is 1.5 for a normal outcome.
LONG = 4.5
# An extreme that this many outcomes equal is a ceiling or a floor.
AT_A_LIMIT = 3
TAIL_SHARE, MOST_IN_TAIL, FEWEST_VALUES = 0.2, 500, 10
SHAPES = np.linspace(0.05, 2.5, 50)


class Tail(NamedTuple):
    """The posterior of an upper tail, on a grid. It is flat beforehand in h and in log s."""

    threshold: float
    score: float
    shapes: np.ndarray
    scales: np.ndarray
    chances: np.ndarray

    @classmethod
    def of(cls, ordered: np.ndarray) -> Tail | None:
        """None if it does not fit, as with a second hump or a lone extreme, which it would smooth away."""
        top = _largest(ordered)
        threshold, score = (ordered[-len(top) - 1] + top[0]) / 2, -ndtri(len(top) / len(ordered))
        excess, shapes = top - threshold, SHAPES[:, None]
        # For each h, a range around the s that gives the right median, of over four standard errors.
        central = np.median(excess) * shapes / np.expm1(shapes * (-ndtri(ndtr(-score) / 2) - score))
        scales = central * np.exp(np.linspace(-8, 8, 41) / len(top) ** 0.5)
        shapes, scales = np.broadcast_to(shapes, scales.shape).ravel(), scales.ravel()
        growth = np.log1p(np.outer(shapes / scales, excess))
        log_densities = -((score + growth / shapes[:, None]) ** 2) / 2 - growth - np.log(scales)[:, None]
        tail = cls(threshold, score, shapes, scales, softmax(log_densities.sum(axis=1)))
        return tail if tail._fits(top) else None

    def _fits(self, top: np.ndarray) -> bool:
        """Whether the likeliest tail has about as many outcomes as the pilot beyond each of its gaps."""
        values, counts = np.unique(top, return_counts=True)
        shape, scale = (each[self.chances.argmax()] for each in (self.shapes, self.scales))
        excess, beyond = (values[1:] + values[:-1]) / 2 - self.threshold, len(top) - counts.cumsum()[:-1]
        shares = ndtr(-self.score - np.log1p(shape * excess / scale) / shape) / ndtr(-self.score)
        return bool(
            np.minimum(bdtr(beyond, len(top), shares), bdtrc(beyond - 1, len(top), shares)).min() > CLEAR
        )

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """The outcomes at those SCORES that are beyond the threshold."""
        at = rng.choice(len(self.chances), p=self.chances)
        shape, beyond = self.shapes[at], SCORES[self.score < SCORES] - self.score
        return self.threshold + self.scales[at] * np.expm1(shape * beyond) / shape


class Distributions:
    """Of one reading of the pilot's outcomes. Its own values stay, except in a long tail."""

    def __init__(self, outcomes: np.ndarray, as_read: np.ndarray, limits: tuple[float, float] | None) -> None:
        ordered = np.sort(outcomes)
        self.own = ordered[(ndtr(SCORES) * len(ordered)).astype(int)]
        sides = [side for side in (-1, 1) if _is_long(side * ordered[::side], side * as_read)]
        self.has_long_tail = bool(sides)
        self._tails = {side: tail for side in sides if (tail := Tail.of(side * ordered[::side]))}
        self._limits = limits or (0 if ordered[0] >= 0 else -np.inf, 0 if ordered[-1] <= 0 else np.inf)
        self._is_whole = not (ordered % 1).any()

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        values = self.own.copy()
        for side, tail in self._tails.items():
            drawn = tail.draw(rng)
            values[::side][-len(drawn) :] = side * drawn
        return (values.round() if self._is_whole else values).clip(*self._limits)


def _largest(ordered: np.ndarray) -> np.ndarray:
    return ordered[ordered > ordered[-min(int(TAIL_SHARE * len(ordered)), MOST_IN_TAIL) - 1]]


def _is_long(ordered: np.ndarray, as_read: np.ndarray) -> bool:
    """Whether the upper tail reaches far, through many values, and shows no ceiling."""
    distances = (ordered - ordered.mean()) / (np.ptp(ordered) or 1.0)
    return bool(
        np.mean(distances.clip(0) ** 4) > LONG * distances.var() ** 2
        and len(np.unique(_largest(ordered))) >= FEWEST_VALUES
        and np.count_nonzero(as_read == as_read.max()) < AT_A_LIMIT
    )
