"""Inverses of positive definite matrices."""

import numpy as np
from scipy.linalg import lapack

from bhtpr.errors import ConvergenceError
from bhtpr.kernels.cohort.fitting import gauss_jordan

# Up to this size a matrix does not repay a call to LAPACK.
SMALL = 40


def invert(matrices: np.ndarray) -> np.ndarray:
    """Invert (n, k, k) matrices in place. Returns their log determinants."""
    log_determinants = np.zeros(len(matrices))
    if matrices.shape[1] <= SMALL:
        gauss_jordan(matrices, matrices.shape[1], log_determinants)
        return log_determinants
    for index, matrix in enumerate(matrices):
        factor, failed = lapack.dpotrf(matrix.T)
        if failed:
            raise ConvergenceError("A covariance matrix of the effect model is not positive definite.")
        log_determinants[index] = 2 * np.log(factor.diagonal()).sum()
        triangle = lapack.dpotri(factor, overwrite_c=True)[0]
        np.add(triangle, triangle.T, out=matrix)
        np.fill_diagonal(matrix, triangle.diagonal())
    return log_determinants


def sweep(matrix: np.ndarray, count: int, ridge: float) -> np.ndarray:
    """[[A, B], [Bᵀ, C]] to [[S, S B], [-Bᵀ S, C - Bᵀ S B]], where S = (A + ridge I)⁻¹ has `count` rows."""
    swept, step = matrix.copy(), len(matrix) + 1
    swept.reshape(-1)[: count * step : step] += ridge
    if len(matrix) <= SMALL:
        gauss_jordan(swept[None], count, np.zeros(1))
        return swept
    inverse, coupling = swept[:count, :count].copy(), matrix[:count, count:]
    invert(inverse[None])
    solved = inverse @ coupling
    return np.block([[inverse, solved], [-solved.T, matrix[count:, count:] - coupling.T @ solved]])
