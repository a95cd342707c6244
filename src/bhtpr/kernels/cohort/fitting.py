"""The inner loops of a fit of the mixed model. engine/model/regression.py has its notation."""

import math

import numpy as np

from bhtpr.kernels.cohort.matrices import invert, sweep
from bhtpr.kernels.cohort.timelines import TRACE_DECAY
from bhtpr.kernels.jit import allocating_kernel


@allocating_kernel
def eliminate(cross: np.ndarray, own: np.ndarray, ridges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each participant's Zᵀ[X y]: (ZᵀZ + ridges)⁻¹, and that times Zᵀ[X y]."""
    people, count, size = cross.shape
    inverses, solved = np.empty((people, count, count)), np.zeros((people, count, size))
    for person in range(people):
        for row in range(count):
            for column in range(count):
                inverses[person, row, column] = cross[person, row, own[column]]
            inverses[person, row, row] += ridges[row]
    invert(inverses)
    for person in range(people):
        for row in range(count):
            for inner in range(count):
                factor = inverses[person, row, inner]
                for column in range(size):
                    solved[person, row, column] += factor * cross[person, inner, column]
    return inverses, solved


@allocating_kernel
def residuals(
    reduced: np.ndarray,
    solved: np.ndarray,
    inverses: np.ndarray,
    ridges: np.ndarray,
    count: float,
    guess: float,
    ridge: float,
) -> tuple[float, np.ndarray]:
    """From a fit to `count` rows with noise variance `guess`: a better one, and everyone's own terms.

    It is MacKay's (1992): the squared residuals over the rows that no coefficient used up.
    """
    size, own = len(reduced) - 1, np.zeros((len(solved), len(ridges)))
    swept = sweep(reduced, size, ridge)
    squares = guess * swept[size, size]
    for row in range(size):
        squares -= guess * ridge * swept[row, size] * swept[row, size]
        count -= 1.0 - ridge * swept[row, row]
    for person in range(len(solved)):
        for term in range(len(ridges)):
            mean = solved[person, term, size]
            for column in range(size):
                mean -= solved[person, term, column] * swept[column, size]
            own[person, term], squares = mean, squares - ridges[term] * mean * mean
            count -= 1.0 - ridges[term] * inverses[person, term, term]
    return (max(squares, 0.0) + guess) / (max(count, 0.0) + 1.0), own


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


@allocating_kernel
def mediation_of(shared: np.ndarray, delayed: int, numbers: np.ndarray) -> np.ndarray:
    """Each number's regression on the trace, shrunk to 0 unless it is clear.

    Otherwise a number that doses move, such as the dosage, would hide their delayed effect from δ.
    """
    slopes, traces = np.zeros(len(numbers)), shared[delayed, delayed]
    for index in range(len(numbers)):
        cross, squares = shared[delayed, numbers[index]], shared[numbers[index], numbers[index]]
        # Chance alone can make cross² this large, as the trace changes slowly.
        chance = traces * squares / max(shared[0, 0], 1.0) * (1 + TRACE_DECAY) / (1 - TRACE_DECAY)
        if cross * cross > 2 * chance + 1e-9:
            slopes[index] = (cross - 2 * chance / cross) / traces
    return slopes
