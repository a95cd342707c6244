"""Mixture's hypothesis test.

In state s, under hypothesis k, each row has the prior Dirichlet(α/S + δ_k N_prior(s,a,·)), where δ is 1
(same), min(1, m / n_prior(s,a)) (similar) or 0 (unrelated). Mean outcomes have a normal prior that
borrows the same fraction δ of the previous study's observations. The hypotheses' shares among the states
are unknown too, with a uniform prior over the rows of SHARES, so every posterior here is exact.
"""

import math

import numpy as np

from bhtpr.kernels.jit import kernel

SAME, SIMILAR, UNRELATED = 0, 1, 2
HYPOTHESES = 3
WRONG_EVERYWHERE = 2  # the row of SHARES in which the previous study is of no use
SHARES = np.array(
    [
        [0.98, 0.01, 0.01],
        [0.01, 0.98, 0.01],
        [0.01, 0.01, 0.98],
        [0.80, 0.05, 0.15],
        [0.50, 0.05, 0.45],
        [0.20, 0.05, 0.75],
        [0.45, 0.45, 0.10],
        [0.34, 0.33, 0.33],
    ]
)


@kernel
def borrowed_fraction(hypothesis: int, prior_total: float, similar_worth: float) -> float:
    """δ: the fraction of the previous study's observations of one pair that a hypothesis counts."""
    if hypothesis == UNRELATED:
        return 0.0
    return similar_worth / prior_total if hypothesis == SIMILAR and prior_total > similar_worth else 1.0


@kernel
def log_rising(mass: float, count: float) -> float:
    """log of mass × (mass + 1) × ... over `count` factors; `count` may be fractional."""
    return math.lgamma(mass + count) - math.lgamma(mass)


@kernel
def log_predictive(cell_mass: float, row_mass: float, count: float) -> float:
    """Log probability of `count` more arrivals in one cell of a Dirichlet row; `count` may be fractional.

    Summing over a row's cells, while adding each count to `row_mass`, gives the Dirichlet-multinomial
    marginal likelihood.
    """
    if count == 1.0:
        return math.log(cell_mass / row_mass)
    return log_rising(cell_mass, count) - log_rising(row_mass, count)


@kernel
def outcome_belief(
    mean: float, variance: float, observed_mean: float, observations: float, noise: float
) -> tuple[float, float]:
    """Mean and variance of a normal belief about a mean outcome, after data of variance `noise` each."""
    gain = observations * variance / (observations * variance + noise)
    return mean + gain * (observed_mean - mean), variance * (1.0 - gain)


@kernel
def outcome_log_evidence(
    mean: float, variance: float, observed_mean: float, observations: float, noise: float
) -> float:
    """Log likelihood of an observed mean under a normal belief, up to a term that no belief changes."""
    if observations == 0.0:
        return 0.0
    inflation = 1.0 + observations * variance / noise
    return -0.5 * (math.log(inflation) + observations * (observed_mean - mean) ** 2 / (noise * inflation))


@kernel
def _relative_likelihoods(log_evidence: np.ndarray) -> tuple[float, float, float]:
    same, similar, unrelated = log_evidence[SAME], log_evidence[SIMILAR], log_evidence[UNRELATED]
    best = max(same, similar, unrelated)
    return math.exp(same - best), math.exp(similar - best), math.exp(unrelated - best)


@kernel
def _likelihood_of_shares(option: int, likelihoods: tuple[float, float, float]) -> float:
    same, similar, unrelated = likelihoods
    shares = SHARES[option]
    return shares[SAME] * same + shares[SIMILAR] * similar + shares[UNRELATED] * unrelated


@kernel
def share_posterior(log_evidence: np.ndarray, posterior: np.ndarray) -> None:
    """Fill `posterior` (one entry per row of SHARES) from every state's log evidence, shape (S, 3)."""
    for option in range(len(SHARES)):
        posterior[option] = 0.0
    for state in range(len(log_evidence)):
        evidence = log_evidence[state]
        if evidence[SAME] != evidence[UNRELATED] or evidence[SIMILAR] != evidence[UNRELATED]:
            likelihoods = _relative_likelihoods(evidence)
            for option in range(len(SHARES)):
                posterior[option] += math.log(_likelihood_of_shares(option, likelihoods))
    best = -math.inf
    for option in range(len(SHARES)):
        best = max(best, posterior[option])
    total = 0.0
    for option in range(len(SHARES)):
        posterior[option] = math.exp(posterior[option] - best)
        total += posterior[option]
    for option in range(len(SHARES)):
        posterior[option] /= total


@kernel
def hypothesis_weights(log_evidence: np.ndarray, posterior: np.ndarray) -> tuple[float, float, float]:
    """One state's probabilities of same, similar and unrelated, given `share_posterior`'s result."""
    likelihoods = _relative_likelihoods(log_evidence)
    same = similar = unrelated = 0.0
    for option in range(len(SHARES)):
        scale = posterior[option] / _likelihood_of_shares(option, likelihoods)
        same += scale * SHARES[option, SAME]
        similar += scale * SHARES[option, SIMILAR]
        unrelated += scale * SHARES[option, UNRELATED]
    return same * likelihoods[SAME], similar * likelihoods[SIMILAR], unrelated * likelihoods[UNRELATED]
