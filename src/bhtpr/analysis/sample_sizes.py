"""The participants that a micro-randomized trial needs, with no pilot and a fixed probability.

The effect on day d is zᵀβ, with z = (1), (1, d) or (1, d, d²). The test of β = 0 has p terms, and q more
model the baseline. With N participants it follows F(p, N - p - q) with noncentrality N βᵀ M Σ⁻¹ M β. For
standardized effects, M and Σ both sum availability × ρ (1 - ρ) z zᵀ over decision points (Liao et al. 2016).
For log risk ratios e (Cohn, Qian and Murphy 2023), each term has a further factor:

    μ exp(ρ e) in M, and μ exp(2ρ e) ((1 - ρ) exp(-e) + ρ - μ) in Σ.

ρ is the probability of treatment, and μ the rate of a binary outcome without it.
"""

import math
import re
from bisect import bisect_left
from typing import Any

import numpy as np
from scipy.special import fdtri, ncfdtr

from bhtpr.core.checks import real_number, whole_number
from bhtpr.errors import InputError

SHAPES = ("constant", "linear", "quadratic")
MOST_PARTICIPANTS, MOST_DECISIONS = 10**8, 10**6
# SciPy's noncentral F can fail far beyond where the power is 1.
LARGEST_NONCENTRALITY = 1e5


def sample_size(
    effect: float | str | None = None,
    decisions: int | None = None,
    probability: float = 0.5,
    availability: float = 1.0,
    power: float = 0.8,
    *,
    alpha: float = 0.05,
    shape: str = "constant",
    initial: float | str | None = None,
    peak_day: float | None = None,
    per_day: int = 1,
    baseline_terms: int | None = None,
    risk_ratio: float | None = None,
    baseline_rate: float | None = None,
) -> int:
    """The fewest participants with this `power`, at level `alpha`, when each has `decisions` decision points.

    `effect` is the average effect in standard deviations, as 0.1 or "0.1sd". For a binary outcome give its
    `baseline_rate` without treatment and the average `risk_ratio` instead. A linear or quadratic `shape`
    changes by day, with `per_day` decision points in each. It starts at `initial` (by default no effect), and
    a quadratic turns on `peak_day`, counted from 1. `baseline_terms` is by default as many as the shape has.
    """
    decisions = whole_number(decisions, "decisions", 1, MOST_DECISIONS)
    probability, alpha = _share(probability, "probability"), _share(alpha, "alpha")
    power, availability = _share(power, "power"), _share(availability, "availability", may_be_one=True)
    if power <= alpha:
        raise InputError(f"power is {power}, which any test at level {alpha} has. Give a share such as 0.8.")
    average, first = _average_and_first(effect, risk_ratio, baseline_rate, initial)
    days = np.arange(decisions) // whole_number(per_day, "per_day", 1, decisions)
    terms, effects = _effects_by_day(shape, days, average, first, peak_day)
    if shape == "constant" and initial is not None:
        raise InputError("`initial` is for a linear or quadratic shape. Give one, or leave it out.")

    slope = noise = np.ones(decisions)
    if baseline_rate is not None:
        rate = _share(baseline_rate, "baseline_rate")
        if effects.max() >= -math.log(rate):
            raise InputError("With treatment the rate would reach 1. Lower risk_ratio or baseline_rate.")
        slope = rate * np.exp(probability * effects)
        noise = slope**2 / rate * ((1 - probability) * np.exp(-effects) + probability - rate)
    signal = terms.T @ (slope * effects)
    variance = availability * probability * (1 - probability)
    each = variance * signal @ np.linalg.solve(terms.T * noise @ terms, signal)
    p = terms.shape[1]
    q = p if baseline_terms is None else whole_number(baseline_terms, "baseline_terms", 1, 1000)

    def is_enough(size: int) -> bool:
        freedom, noncentrality = size - p - q, min(size * each, LARGEST_NONCENTRALITY)
        # Far in the tail SciPy gives NaN for a chance of 0.
        return not ncfdtr(p, freedom, noncentrality, fdtri(p, freedom, 1 - alpha)) > 1 - power

    if not is_enough(MOST_PARTICIPANTS):
        raise InputError(
            f"No trial of up to {MOST_PARTICIPANTS:,} people finds this effect. Give a larger one."
        )
    return bisect_left(range(MOST_PARTICIPANTS), True, p + q + 1, key=is_enough)


def read_effect(text: str, sd: float) -> float:
    """Text such as "2.5" or "0.1sd", for an outcome with this standard deviation. Else a ValueError."""
    number, in_sds = re.subn(r"sd\s*$", "", text, flags=re.IGNORECASE)
    return float(number) * (sd if in_sds else 1)


def _in_sds(value: Any, name: str) -> float:
    try:
        size = read_effect(value, 1.0) if isinstance(value, str) else value
    except ValueError:
        raise InputError(f"{name} is {value!r}. Give standard deviations, such as 0.1 or 0.1sd.") from None
    return real_number(size, name, -100, 100)


def _share(value: Any, name: str, may_be_one: bool = False) -> float:
    share = real_number(value, name, 0, 1)
    if share == 0 or (share == 1 and not may_be_one):
        raise InputError(f"{name} cannot be {share:g}. Give a share between 0 and 1.")
    return share


def _average_and_first(effect: Any, risk_ratio: Any, baseline_rate: Any, initial: Any) -> tuple[float, float]:
    """The average effect and the first day's, with ratios on the log scale."""
    if (effect is None) == (risk_ratio is None) or (risk_ratio is None) != (baseline_rate is None):
        raise InputError(
            "Give either an effect in standard deviations, or for a binary outcome both a risk ratio and a "
            "baseline rate."
        )
    if effect is not None:
        return _in_sds(effect, "effect"), _in_sds(initial or 0, "initial")
    first = real_number(1 if initial is None else initial, "initial", 1e-6, 1e6)
    return math.log(real_number(risk_ratio, "risk_ratio", 1e-6, 1e6)), math.log(first)


def _effects_by_day(
    shape: str, days: np.ndarray, average: float, first: float, peak_day: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Each decision point's terms z and its effect."""
    if shape not in SHAPES:
        raise InputError(f"shape is {shape!r}. Choose from {', '.join(SHAPES)}.")
    degree, last = SHAPES.index(shape), int(days[-1])
    if (peak_day is None) == (shape == "quadratic"):
        raise InputError("A quadratic shape needs the day of its peak, and no other shape takes one.")
    if last < degree:
        raise InputError(f"A {shape} effect needs {degree + 1} days or more. Check decisions and per_day.")
    time = days / max(last, 1)
    terms = np.vander(time, degree + 1, increasing=True)
    if not degree:
        return terms, np.full(len(days), average)
    rise = time
    if degree == 2:
        rise = time * (2 * (real_number(peak_day, "peak_day", 1, last + 1) - 1) / last - time)
        if rise.mean() < 1e-9:
            raise InputError(
                "A quadratic that peaks so early ends far below its start, and so does its average. Give a "
                "peak_day after the first third of the trial."
            )
    return terms, first + (average - first) * rise / rise.mean()
