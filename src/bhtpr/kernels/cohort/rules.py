"""The protocol in numbers, and its rules for one decision and for when to update."""

from typing import NamedTuple

import numpy as np

from bhtpr.kernels.jit import kernel
from bhtpr.kernels.sampling import choose

FIXED, NO_TRANSFER, POOLED, BHTPR, MIXTURE = range(5)
RANDOMIZED, NOT_AVAILABLE, AT_CAP = range(3)


class Rules(NamedTuple):
    method: int
    n_states: int
    n_actions: int
    discount: float
    # The outcome comes only when the episode ends, which counts as one more next state, `n_states`.
    paid_at_end: bool
    known_rewards: np.ndarray  # one per pair, or empty where outcomes are learned
    same_scale: bool
    floors: np.ndarray
    ceilings: np.ndarray
    fallback: np.ndarray
    caps: np.ndarray  # rows of (doses, within)
    update_every: int
    concentration: float
    similar_worth: float
    plausible_effect: float
    negligible_effect: float
    initial_log_odds: float
    smoothing: float
    pseudocount: float


@kernel
def breaks_cap(caps: np.ndarray, time: int, treated_times: np.ndarray) -> bool:
    """Whether a dose at `time` would put too many in some window. `treated_times` is sorted."""
    count = len(treated_times)
    position = count
    while position > 0 and treated_times[position - 1] > time:
        position -= 1
    for cap in range(len(caps)):
        doses, within = caps[cap, 0], caps[cap, 1]
        for first in range(max(0, position - doses), min(position, count - doses) + 1):
            if max(time, treated_times[first + doses - 1]) - min(time, treated_times[first]) < within:
                return True
    return False


@kernel
def decide(
    caps: np.ndarray, row: np.ndarray, available: bool, time: int, treated_times: np.ndarray, draw: float
) -> tuple[int, int]:
    """The action, and whether it was randomized from `row` or why not."""
    if not available:
        return 0, NOT_AVAILABLE
    if breaks_cap(caps, time, treated_times):
        return 0, AT_CAP
    return choose(row, draw), RANDOMIZED


@kernel
def update_due(update_every: int, decisions_since_update: int) -> bool:
    return decisions_since_update >= update_every
