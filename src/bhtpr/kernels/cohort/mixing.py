"""Posteriors under many normal priors at once. engine/model/borrowing.py has the notation.

The likelihood is exp(θᵀ shift - ½ θᵀ precision θ).
"""

import math

import numpy as np

from bhtpr.kernels.cohort.matrices import invert
from bhtpr.kernels.jit import allocating_kernel


@allocating_kernel
def condition(
    means: np.ndarray, precisions: np.ndarray, precision: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each prior's posterior mean and covariance, and its log evidence less ½ log |its precision|."""
    count, size = means.shape
    after, covariances, scores = (
        np.empty((count, size)),
        np.empty((count, size, size)),
        np.empty((count, size)),
    )
    for index in range(count):
        for row in range(size):
            score = shift[row]
            for column in range(size):
                covariances[index, row, column] = precisions[index, row, column] + precision[row, column]
                score -= precision[row, column] * means[index, column]
            scores[index, row] = score
    fits = invert(covariances)
    for index in range(count):
        fit = -fits[index]
        for row in range(size):
            step = 0.0
            for column in range(size):
                step += covariances[index, row, column] * scores[index, column]
            after[index, row] = means[index, row] + step
            fit += step * scores[index, row] + means[index, row] * (shift[row] + scores[index, row])
        fits[index] = fit / 2
    return after, covariances, fits


@allocating_kernel
def mix(
    means: np.ndarray,
    covariances: np.ndarray,
    log_weights: np.ndarray,
    changes: np.ndarray,
    centres: np.ndarray,
    log_odds: np.ndarray,
    precision: np.ndarray,
    shift: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean and covariance of a mixture of posteriors, of which the last `len(changes)` have variants.

    Last come the (posteriors, variants + 1) probabilities, where the last column is for no change. A change
    adds one term to the prior, so its posterior is one more step from that without it.
    """
    (count, size), n_variants = means.shape, len(centres)
    first, weights, top = count - len(changes), np.full((count, n_variants + 1), -math.inf), -math.inf
    directions = np.empty((len(changes), n_variants, size))
    variances, steps = np.empty((len(changes), n_variants)), np.empty((len(changes), n_variants))
    for index in range(count):
        weights[index, n_variants], top = log_weights[index], max(top, log_weights[index])
    for at in range(len(changes)):
        pulls = np.dot(changes[at], precision)
        explained = np.dot(pulls, covariances[first + at])
        for variant in range(n_variants):
            information, score = 1.0, centres[variant]
            for row in range(size):
                change, pull = changes[at, variant, row], pulls[variant, row]
                directions[at, variant, row] = change - explained[variant, row]
                information += directions[at, variant, row] * pull
                score += change * shift[row] - pull * means[first + at, row]
            information = max(information, 1.0)
            variances[at, variant], steps[at, variant] = 1.0 / information, score / information
            fit = score * score / information - centres[variant] * centres[variant] - math.log(information)
            weights[first + at, variant] = log_weights[first + at] + log_odds[variant] + fit / 2
            top = max(top, weights[first + at, variant])
    total = 0.0
    for index in range(count):
        for variant in range(n_variants + 1):
            weights[index, variant] = math.exp(weights[index, variant] - top)
            total += weights[index, variant]

    mean, squares, scaled = np.zeros(size), np.zeros((size, size)), np.empty((size, n_variants))
    for index in range(count):
        at, share, moved, spread = index - first, 0.0, np.zeros(size), covariances[index]
        for variant in range(n_variants + 1):
            weights[index, variant] /= total
            share += weights[index, variant]
        if at >= 0:
            for variant in range(n_variants):
                weight, step = weights[index, variant], steps[at, variant]
                for row in range(size):
                    moved[row] += weight * step * directions[at, variant, row]
                    scaled[row, variant] = weight * (variances[at, variant] + step * step)
                    scaled[row, variant] *= directions[at, variant, row]
            spread = np.dot(scaled, directions[at])
        for row in range(size):
            whole = share * means[index, row] + moved[row]
            mean[row] += whole
            for column in range(size):
                squares[row, column] += (
                    share * covariances[index, row, column] + (at >= 0) * spread[row, column]
                )
                squares[row, column] += whole * means[index, column] + means[index, row] * moved[column]
    for row in range(size):
        for column in range(size):
            squares[row, column] -= mean[row] * mean[column]
    return mean, squares, weights
