"""Turning a uniform draw into a choice."""

import numpy as np

from bhtpr.kernels.jit import kernel


@kernel
def choose(probabilities: np.ndarray, draw: float) -> int:
    """The first index whose cumulative probability exceeds `draw`; never one of probability zero."""
    chosen = -1
    cumulative = 0.0
    for index in range(len(probabilities)):
        if probabilities[index] > 0.0:
            chosen = index
            cumulative += probabilities[index]
            if draw < cumulative:
                break
    return chosen
