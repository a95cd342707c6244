"""The per-participant sums behind weighted and centred least squares."""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel


@allocating_kernel
def weighted_products(
    participant: np.ndarray,
    treated: np.ndarray,
    probability: np.ndarray,
    outcome: np.ndarray,
    controls: np.ndarray,
    numerator: float,
    n_participants: int,
) -> np.ndarray:
    """Each participant's Σ w z z', for z = (treated - numerator, 1, controls, outcome).

    `probability` is that of the action taken; rows where it or the outcome is NaN are left out. Controls
    and outcome are measured from their first values, which spares the sums a large offset.
    """
    size = controls.shape[1] + 3
    products, terms = np.zeros((n_participants, size, size)), np.ones(size)
    origin = -1
    for row in range(len(outcome)):
        if np.isnan(probability[row]) or np.isnan(outcome[row]):
            continue
        if origin < 0:
            origin = row
        weight = (numerator if treated[row] else 1.0 - numerator) / probability[row]
        terms[0] = treated[row] - numerator
        for control in range(size - 3):
            terms[2 + control] = controls[row, control] - controls[origin, control]
        terms[size - 1] = outcome[row] - outcome[origin]
        for left in range(size):
            for right in range(size):
                products[participant[row], left, right] += weight * terms[left] * terms[right]
    return products
