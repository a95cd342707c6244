"""The paper's hypothesis test, in log odds.

With L0 the likelihood of an episode's transitions from s under the previous study, and L1 their
likelihood under the model learned online, Eq. 1 is

    w'(s) = L0 w(s) / (L0 w(s) + L1 (1 - w(s))),   that is,   logit w' = logit w + log L0 - log L1.
"""

import math

import numpy as np

from bhtpr.kernels.jit import kernel


@kernel
def log_likelihood_ratio(
    count: float,
    total: float,
    prior_count: float,
    prior_total: float,
    pseudocount: float,
    fading: bool,
    n_states: int,
) -> float:
    """log T_prior(s,a,s') - log T_hat(s,a,s') for one transition, which `count` and `total` include.

    The pseudo-count is a mass per row, spread over all states. If `fading`, its share of the previous
    study's row shrinks as new data arrive, as it does in T_hat, so that a correct study keeps its weight.
    """
    if prior_total == 0.0:
        return 0.0
    spread = pseudocount / (prior_total + pseudocount + (total if fading else 0.0))
    under_prior = (1.0 - spread) * prior_count / prior_total + spread / n_states
    if under_prior == 0.0:
        return -math.inf
    return math.log(under_prior * (total + pseudocount) / (count + pseudocount / n_states))


@kernel
def add_evidence(log_odds: float, log_ratio: float) -> float:
    """Eq. 1. A weight of exactly 0 or 1 is a certainty, which no evidence moves."""
    return log_odds if math.isinf(log_odds) else log_odds + log_ratio


@kernel
def weight_of(log_odds: float) -> float:
    return 1.0 / (1.0 + math.exp(-log_odds))


@kernel
def moving_average(average: float, log_odds: float, smoothing: float) -> float:
    """m = smoothing * m + (1 - smoothing) * w, with m, w and the result all as log odds."""
    if smoothing == 0.0 or average == log_odds:
        return log_odds
    # Both tails are kept apart, so that a weight near 0 or 1 is never rounded into a certainty.
    keep, take = math.log(smoothing), math.log1p(-smoothing)
    holds = np.logaddexp(keep - np.logaddexp(0.0, -average), take - np.logaddexp(0.0, -log_odds))
    fails = np.logaddexp(keep - np.logaddexp(0.0, average), take - np.logaddexp(0.0, log_odds))
    return holds - fails


@kernel
def smooth_along(path: np.ndarray, smoothing: float) -> None:
    """Replace the log odds of an episode's states by their moving average. NaN marks a state to pass over."""
    average = math.nan
    for position in range(len(path)):
        if not math.isnan(path[position]):
            start = path[position] if math.isnan(average) else average
            path[position] = average = moving_average(start, path[position], smoothing)
