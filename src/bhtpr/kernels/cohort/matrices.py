"""Gauss-Jordan inversion of positive definite matrices. Most are too small to repay a call to LAPACK."""

import math

import numpy as np

from bhtpr.kernels.jit import allocating_kernel, inlined

BLOCK = 32


@inlined
def _eliminate_small(matrices: np.ndarray, index: int, count: int, scaled: np.ndarray) -> float:
    """The first `count` steps of inverting one matrix in place. Returns the sum of the pivots' logarithms."""
    size, total = matrices.shape[1], 0.0
    for step in range(count):
        total += math.log(matrices[index, step, step])
        reciprocal, matrices[index, step, step] = 1.0 / matrices[index, step, step], 1.0
        for column in range(size):
            scaled[column] = matrices[index, step, column] * reciprocal
        for row in range(size):
            factor, matrices[index, row, step] = matrices[index, row, step], 0.0
            for column in range(size):
                matrices[index, row, column] -= factor * scaled[column]
        for column in range(size):
            matrices[index, step, column] = scaled[column]
    return total


@allocating_kernel
def _eliminate_large(matrix: np.ndarray, count: int) -> float:
    """The same. A block of steps is held back as matrix - leftsᵀ rights, and taken in one product."""
    size, total = len(matrix), 0.0
    for start in range(0, count, BLOCK):
        lefts, rights = np.zeros((BLOCK, size)), np.zeros((BLOCK, size))
        for held in range(min(BLOCK, count - start)):
            step = start + held
            for at in range(size):
                lefts[held, at], rights[held, at] = matrix[at, step], matrix[step, at]
            for earlier in range(held):
                left, right = lefts[earlier, step], rights[earlier, step]
                for at in range(size):
                    lefts[held, at] -= right * lefts[earlier, at]
                for at in range(size):
                    rights[held, at] -= left * rights[earlier, at]
                lefts[earlier, step] = rights[earlier, step] = 0.0
            pivot, lefts[held, step], rights[held, step] = rights[held, step], -1.0, 1.0
            total += math.log(pivot)
            for at in range(size):
                rights[held, at] /= pivot
                matrix[at, step] = matrix[step, at] = 0.0
        taken = np.dot(lefts.T, rights)
        for row in range(size):
            for column in range(size):
                matrix[row, column] -= taken[row, column]
    return total


@allocating_kernel
def _eliminate(matrices: np.ndarray, count: int) -> np.ndarray:
    totals, scaled = np.zeros(len(matrices)), np.zeros(matrices.shape[1])
    for index in range(len(matrices)):
        if len(scaled) > 2 * BLOCK:
            totals[index] = _eliminate_large(matrices[index], count)
        else:
            totals[index] = _eliminate_small(matrices, index, count, scaled)
    return totals


@allocating_kernel
def invert(matrices: np.ndarray) -> np.ndarray:
    """Invert (n, k, k) matrices in place. Returns their log determinants."""
    return _eliminate(matrices, matrices.shape[1])


@allocating_kernel
def sweep(matrix: np.ndarray, count: int, ridge: float) -> np.ndarray:
    """[[A, B], [Bᵀ, C]] to [[S, S B], [-Bᵀ S, C - Bᵀ S B]], where S = (A + ridge I)⁻¹ has `count` rows."""
    size = len(matrix)
    swept = np.empty((1, size, size))
    for row in range(size):
        for column in range(size):
            swept[0, row, column] = matrix[row, column] + ridge * (row == column and row < count)
    _eliminate(swept, count)
    return swept[0]
