"""Small positive definite matrices, for which a call to LAPACK costs more than the arithmetic."""

import math

import numpy as np

from bhtpr.kernels.jit import allocating_kernel, inlined


@inlined
def _eliminate_column(matrices: np.ndarray, index: int, step: int, scaled: np.ndarray) -> float:
    """One step of Gauss-Jordan inversion in place. Returns its pivot."""
    pivot, size = matrices[index, step, step], matrices.shape[1]
    matrices[index, step, step], reciprocal = 1.0, 1.0 / pivot
    for column in range(size):
        scaled[column] = matrices[index, step, column] * reciprocal
    for row in range(size):
        factor, matrices[index, row, step] = matrices[index, row, step], 0.0
        for column in range(size):
            matrices[index, row, column] -= factor * scaled[column]
    for column in range(size):
        matrices[index, step, column] = scaled[column]
    return pivot


@allocating_kernel
def invert(matrices: np.ndarray) -> np.ndarray:
    """Invert (n, k, k) matrices in place. Returns their log determinants."""
    log_determinants, scaled = np.zeros(len(matrices)), np.zeros(matrices.shape[1])
    for index in range(len(matrices)):
        for step in range(len(scaled)):
            log_determinants[index] += math.log(_eliminate_column(matrices, index, step, scaled))
    return log_determinants


@allocating_kernel
def sweep(matrix: np.ndarray, count: int, ridge: float) -> np.ndarray:
    """[[A, B], [Bᵀ, C]] to [[S, S B], [-Bᵀ S, C - Bᵀ S B]], where S = (A + ridge I)⁻¹ has `count` rows."""
    size = len(matrix)
    swept, scaled = np.empty((1, size, size)), np.zeros(size)
    for row in range(size):
        for column in range(size):
            swept[0, row, column] = matrix[row, column] + ridge * (row == column and row < count)
    for step in range(count):
        _eliminate_column(swept, len(swept) - 1, step, scaled)
    return swept[0]
