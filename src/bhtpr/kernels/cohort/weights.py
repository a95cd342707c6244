"""The paper's weights in a trial, where each participant's new transitions play the part of an episode."""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel
from bhtpr.kernels.policy_test import add_evidence, log_likelihood_ratio, smooth_along


@allocating_kernel
def reweigh(
    log_odds: np.ndarray,
    states: np.ndarray,
    counts: np.ndarray,
    starts: np.ndarray,
    advised: np.ndarray,
    pseudocount: float,
    smoothing: float,
    n_next: int,
) -> None:
    """Eq. 1 and its smoothing, in place, for transitions grouped by participant at `starts`.

    `counts` has each transition's count and its row's, in the trial and then in the previous study. A state
    keeps the moving average at its last visit by the latest participant to have enrolled.
    """
    for row in range(len(states)):
        seen = counts[row]
        ratio = log_likelihood_ratio(seen[0], seen[1], seen[2], seen[3], pseudocount, True, n_next)
        log_odds[states[row]] = add_evidence(log_odds[states[row]], ratio)
    path = np.empty(len(states))
    for row in range(len(states)):
        path[row] = log_odds[states[row]] if advised[states[row]] else np.nan
    for person in range(len(starts) - 1):
        smooth_along(path[starts[person] : starts[person + 1]], smoothing)
    for row in range(len(states)):
        if advised[states[row]]:
            log_odds[states[row]] = path[row]
