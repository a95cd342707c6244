"""The inner loops of a fit of the mixed model. engine/model/regression.py has its notation."""

import math

import numpy as np

from bhtpr.kernels.jit import allocating_kernel, kernel


@kernel
def gauss_jordan(matrices: np.ndarray, count: int, totals: np.ndarray) -> None:
    """The first `count` steps of inverting (n, k, k) matrices in place. `totals` gain their log pivots."""
    size = matrices.shape[1]
    # Steps come outermost, so that the processor need not wait for one matrix's last step.
    for step in range(count):
        for index in range(len(matrices)):
            matrix = matrices[index]
            totals[index] += math.log(matrix[step, step])
            reciprocal = 1.0 / matrix[step, step]
            for column in range(size):
                matrix[step, column] *= reciprocal
            for row in range(size):
                if row != step:
                    factor = matrix[row, step]
                    for column in range(size):
                        matrix[row, column] -= factor * matrix[step, column]
                    matrix[row, step] = -factor * reciprocal
            matrix[step, step] = reciprocal


@allocating_kernel
def spread_likelihoods(
    means: np.ndarray,
    inverses: np.ndarray,
    ridges: np.ndarray,
    groups: np.ndarray,
    noise: float,
    grid: np.ndarray,
    found: np.ndarray,
) -> None:
    """Add to (kinds, grid) the restricted log likelihood of each standard deviation of the own terms.

    A fit with these `ridges` gave the (participants, own terms) `means` and their `inverses`. Taking a term's
    ridge back out leaves what one participant's data say of it: a precision and a score.
    """
    for term in range(len(groups)):
        logs, products, totals = found[groups[term]], np.ones(len(grid)), np.ones(len(grid))
        for person in range(len(means)):
            whole = 1.0 / inverses[person, term, term]
            precision, score = max(whole - ridges[term], 0.0) / noise, means[person, term] * whole / noise
            for point in range(len(grid)):
                variance = grid[point] * grid[point]
                share = 1.0 / (1.0 + variance * precision)
                logs[point] += 0.5 * variance * share * score * score
                products[point] *= share
                totals[point] += share * precision
            # One logarithm serves many participants, and they are too few for the product to underflow.
            if person % 16 == 15:
                for point in range(len(grid)):
                    logs[point], products[point] = logs[point] + 0.5 * math.log(products[point]), 1.0
        for point in range(len(grid)):
            logs[point] += 0.5 * math.log(products[point] / totals[point])
