"""Mixture's hypothesis test.

In state s, under hypothesis k, each row has the prior Dirichlet(α/S + δ_k N_prior(s,a,·)), where δ is 1
(same), min(1, m / n_prior(s,a)) (similar) or 0 (unrelated). Mean rewards have a normal prior that
borrows the same fraction δ of the previous study's observations. The hypotheses' shares among the states
are unknown too: one state is of each kind, and the rest are split equally among one, two or all three of
the hypotheses. Those seven splits are equally likely at first. α is the most probable of six candidates,
and given that, every posterior here is exact.
This builds on robust mixture priors (Schmidli et al. 2014) and power priors (Ibrahim and Chen 2000).
"""

import math

import numpy as np

from bhtpr.kernels.online.calls import subroutine

SAME, SIMILAR, UNRELATED = 0, 1, 2
HYPOTHESES = 3
_SUBSETS = (np.arange(1, 2**HYPOTHESES)[:, None] >> np.arange(HYPOTHESES)) & 1
SPLITS = _SUBSETS / _SUBSETS.sum(axis=1, keepdims=True)
# The candidates for α, as multiples of the least. Each one's prior probability is inverse to its size.
MULTIPLES = 4.0 ** np.arange(6)


@subroutine
def borrowed_fraction(hypothesis: int, prior_total: float, similar_worth: float) -> float:
    """δ: the fraction of the previous study's observations of one pair that a hypothesis counts."""
    if hypothesis == UNRELATED:
        return 0.0
    return similar_worth / prior_total if hypothesis == SIMILAR and prior_total > similar_worth else 1.0


@subroutine
def normal_posterior(
    mean: float, variance: float, observed_mean: float, observations: float, noise: float
) -> tuple[float, float]:
    """Mean and variance of a normal mean's posterior, after data of variance `noise` each."""
    gain = observations * variance / (observations * variance + noise)
    return mean + gain * (observed_mean - mean), variance * (1.0 - gain)


@subroutine
def normal_log_evidence(
    mean: float, variance: float, observed_mean: float, observations: float, noise: float
) -> float:
    """Log likelihood of an observed mean under a normal prior, up to a term that no prior changes."""
    if observations == 0.0:
        return 0.0
    inflation = 1.0 + observations * variance / noise
    return -0.5 * (math.log(inflation) + observations * (observed_mean - mean) ** 2 / (noise * inflation))


@subroutine
def fill_likelihoods(log_evidence: np.ndarray, likelihoods: np.ndarray) -> float:
    """A state's (3,) likelihoods, as shares of the largest, whose log is returned."""
    best = max(log_evidence[SAME], log_evidence[SIMILAR], log_evidence[UNRELATED])
    for hypothesis in range(HYPOTHESES):
        gap = log_evidence[hypothesis] - best
        likelihoods[hypothesis] = math.exp(gap) if gap < 0.0 else 1.0
    return best


@subroutine
def _joint(split: int, n_states: int, likelihoods: np.ndarray) -> tuple[float, float, float]:
    """Each hypothesis's share under a split, times its likelihood, times S + 3."""
    return (
        (n_states * SPLITS[split, SAME] + 1.0) * likelihoods[SAME],
        (n_states * SPLITS[split, SIMILAR] + 1.0) * likelihoods[SIMILAR],
        (n_states * SPLITS[split, UNRELATED] + 1.0) * likelihoods[UNRELATED],
    )


@subroutine
def is_untested(likelihoods: np.ndarray) -> bool:
    return likelihoods[SAME] == likelihoods[SIMILAR] == likelihoods[UNRELATED]


@subroutine
def split_posterior(likelihoods: np.ndarray, posterior: np.ndarray, products: np.ndarray) -> float:
    """Fill `posterior` (one entry per row of SPLITS) from every state's likelihoods, shape (S, 3).

    Returns the log of those likelihoods' joint mean under the prior, up to a constant. `products` is scratch.
    """
    best, total, tested = -math.inf, 0.0, 0
    for split in range(len(SPLITS)):
        posterior[split], products[split] = 0.0, 1.0
    for state in range(len(likelihoods)):
        if not is_untested(likelihoods[state]):
            tested += 1
            for split in range(len(SPLITS)):
                same, similar, unrelated = _joint(split, len(likelihoods), likelihoods[state])
                products[split] *= same + similar + unrelated
                if products[split] > 1e200:  # no factor is below 1, so only overflow threatens
                    posterior[split], products[split] = posterior[split] + math.log(products[split]), 1.0
    for split in range(len(SPLITS)):
        posterior[split] += math.log(products[split])
        best = max(best, posterior[split])
    for split in range(len(SPLITS)):
        posterior[split] = math.exp(posterior[split] - best)
        total += posterior[split]
    for split in range(len(SPLITS)):
        posterior[split] /= total
    return best + math.log(total) - tested * math.log(len(likelihoods) + 3.0)


@subroutine
def hypothesis_weights(
    likelihoods: np.ndarray, posterior: np.ndarray, n_states: int
) -> tuple[float, float, float]:
    """One state's probabilities of same, similar and unrelated, given `split_posterior`'s result."""
    weights = (0.0, 0.0, 0.0)
    for split in range(len(SPLITS)):
        same, similar, unrelated = _joint(split, n_states, likelihoods)
        scale = posterior[split] / (same + similar + unrelated)
        weights = (weights[0] + scale * same, weights[1] + scale * similar, weights[2] + scale * unrelated)
    return weights
