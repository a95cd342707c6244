"""The inner loops of the effect model. engine/model/regression.py has its notation."""

import math

import numpy as np

from bhtpr.kernels.cohort.timelines import DECAYS
from bhtpr.kernels.jit import allocating_kernel, kernel

# The effects are δ, with a part for each trace, and then each dose's β from this place on.
BETA = len(DECAYS)
CONSTANT, LEVEL, NUMBER, BEND = range(4)
KIND, COLUMN, FIRST, SECOND, SCALE, OFFSET = range(6)
# A number counts as at most this many standard deviations from its mean.
FARTHEST = 3.0
# The terms of this many rows stay in the processor's cache.
BLOCK = 256


@kernel
def expand(terms: np.ndarray, features: np.ndarray, factors: np.ndarray, pairs: np.ndarray) -> None:
    """Fill (n, terms) from (n, variables) features: first the factors, and then products of pairs of them.

    A level's factor says whether FIRST ≤ feature < SECOND. A number's has mean FIRST and spread SECOND.
    """
    for start in range(0, len(terms), BLOCK):
        stop = min(start + BLOCK, len(terms))
        for row in range(start, stop):
            terms[row, 0] = 1.0
        for term in range(1, terms.shape[1]):
            if term >= len(factors):
                one, other = pairs[term, 0], pairs[term, 1]
                for row in range(start, stop):
                    terms[row, term] = terms[row, one] * terms[row, other]
                continue
            kind, column = factors[term, KIND], int(factors[term, COLUMN])
            first, second = factors[term, FIRST], factors[term, SECOND]
            scale, offset = factors[term, SCALE], factors[term, OFFSET]
            for row in range(start, stop):
                feature = features[row, column]
                if kind == LEVEL:
                    value = 1.0 * ((first <= feature) & (feature < second))
                else:
                    value = min(max((feature - first) / second, -FARTHEST), FARTHEST)
                    value = abs(value) if kind == BEND else value
                terms[row, term] = 0.0 if math.isnan(feature) else scale * (value - offset)


@allocating_kernel
def advantages(
    terms: np.ndarray,
    participants: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
    delayed: int,
    own: np.ndarray,
    own_means: np.ndarray,
    own_covariances: np.ndarray,
    couplings: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The (n, actions) means and (n, actions, actions) covariances of each action's effect, now and later.

    The effects start at coefficient `delayed`. The last participant stands for any newcomer. A participant's
    own term in a trace is left out.
    """
    n_terms, size, beta = terms.shape[1], len(mean), delayed + BETA
    n_actions = 1 + (size - beta) // n_terms
    means, covariances = np.zeros((len(terms), n_actions)), np.zeros((len(terms), n_actions, n_actions))
    shared, personal = np.empty((n_actions - 1, size)), np.empty((n_actions, len(own)))
    spread = np.zeros(size)
    for row in range(len(terms)):
        person = min(participants[row], len(own_means) - 1)
        for action in range(1, n_actions):
            contrast, first = shared[action - 1], beta + (action - 1) * n_terms
            for column in range(size):
                contrast[column] = (delayed <= column) & (column < beta)
            for term in range(n_terms):
                contrast[first + term] = terms[row, term]
            for column in range(delayed, size):
                means[row, action] += contrast[column] * mean[column]
            for index in range(len(own)):
                personal[action, index] = contrast[own[index]] if own[index] >= beta else 0.0
            for index in range(len(own)):
                weight = personal[action, index]
                means[row, action] += weight * own_means[person, index]
                for column in range(size):
                    contrast[column] -= weight * couplings[person, index, column]
        for action in range(1, n_actions):
            for column in range(size):
                spread[column] = 0.0
            for inner in range(size):
                weight = shared[action - 1, inner]
                for column in range(size if weight else 0):
                    spread[column] += weight * covariance[inner, column]
            for other in range(1, action + 1):
                total = 0.0
                for column in range(size):
                    total += spread[column] * shared[other - 1, column]
                for left in range(len(own)):
                    for right in range(len(own) if personal[action, left] else 0):
                        weight = personal[action, left] * personal[other, right]
                        total += weight * own_covariances[person, left, right]
                covariances[row, action, other] = covariances[row, other, action] = total
    return means, covariances


@allocating_kernel
def preferences(
    means: np.ndarray,
    covariances: np.ndarray,
    states: np.ndarray,
    state_means: np.ndarray,
    state_variances: np.ndarray,
    least_variance: float,
    sharpness: float,
) -> np.ndarray:
    """Π over the other actions of Φ(sharpness × mean / sd) of the difference, after adding each state's."""
    found = np.ones(means.shape)
    for row in range(len(means)):
        state, spread = states[row], covariances[row]
        for action in range(means.shape[1]):
            for other in range(action):
                gap = means[row, action] + state_means[state, action]
                gap -= means[row, other] + state_means[state, other]
                variance = spread[action, action] + spread[other, other] - 2.0 * spread[action, other]
                variance += state_variances[state, action] + state_variances[state, other] + least_variance
                score = sharpness * gap / math.sqrt(2.0 * max(variance, 1e-24))
                found[row, action] *= 0.5 * math.erfc(-score)
                found[row, other] *= 0.5 * math.erfc(score)
    return found
