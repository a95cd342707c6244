"""Stacks of small positive definite matrices, for which a call to LAPACK costs more than the arithmetic."""

import math

import numpy as np

from bhtpr.kernels.jit import allocating_kernel


@allocating_kernel
def invert(matrices: np.ndarray) -> np.ndarray:
    """Invert (n, k, k) matrices in place by Gauss-Jordan elimination. Returns their log determinants."""
    count, size = matrices.shape[:2]
    log_determinants, scaled = np.zeros(count), np.empty(size)
    for index in range(count):
        for step in range(size):
            pivot = matrices[index, step, step]
            log_determinants[index] += math.log(pivot)
            matrices[index, step, step], pivot = 1.0, 1.0 / pivot
            for column in range(size):
                scaled[column] = matrices[index, step, column] * pivot
            for row in range(size):
                factor, matrices[index, row, step] = matrices[index, row, step], 0.0
                for column in range(size):
                    matrices[index, row, column] -= factor * scaled[column]
            for column in range(size):
                matrices[index, step, column] = scaled[column]
    return log_determinants
