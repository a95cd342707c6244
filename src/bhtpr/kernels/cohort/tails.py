"""Outcomes counted by their distance from the median. engine/model/tails.py says what for."""

import math

import numpy as np

from bhtpr.kernels.jit import kernel

# Each step's distance, as a multiple of the median distance. Step 0 holds the outcomes at the median.
MEDIAN_STEP = 128
DISTANCES = np.append(0.0, 2 ** ((np.arange(1, 2 * MEDIAN_STEP) - MEDIAN_STEP) / 2))


@kernel
def add_steps(
    counts: np.ndarray,
    farthest: np.ndarray,
    outcomes: np.ndarray,
    centre: float,
    median_distance: float,
    participants: np.ndarray,
    signs: np.ndarray,
) -> None:
    """Count each outcome at its nearest step. Taking back a participant's farthest leaves them at step 0."""
    for row in range(len(outcomes)):
        if math.isnan(outcomes[row]):
            continue
        nearest = 2.0 * math.log2(abs(outcomes[row] - centre) / median_distance) + MEDIAN_STEP + 0.5
        step = 0 if nearest < 0.0 else len(counts) - 1 if nearest >= len(counts) else int(nearest)
        counts[step] += signs[row]
        if step >= farthest[participants[row]]:
            farthest[participants[row]] = step if signs[row] > 0 else 0


@kernel
def highest_reached(counts: np.ndarray, enough: int) -> int:
    """The highest step that `enough` of those past step 0 reach, or most of them if that is fewer."""
    total = reaching = 0.0
    for step in range(1, len(counts)):
        total += counts[step]
    for step in range(len(counts) - 1, 0, -1):
        reaching += counts[step]
        if reaching >= enough or 2.0 * reaching > total:
            return step
    return 0
