"""The posterior probability that each action is the best in a state."""

import math

import numpy as np

from bhtpr.kernels.evidence import outcome_belief
from bhtpr.kernels.jit import allocating_kernel, kernel

# Where each action's distribution is cut, in standard deviations, to integrate over more than two.
NODES = np.array([-5.0, -2.2, -1.4, -0.8, -0.25, 0.25, 0.8, 1.4, 2.2, 5.0])
LEAST_VARIANCE = 1e-12


@kernel
def _normal_cdf(gap: float, variance: float) -> float:
    return 0.5 * math.erfc(-gap / math.sqrt(2.0 * variance))


@kernel
def temper(means: np.ndarray, variances: np.ndarray, plausible: float, negligible: float) -> None:
    """Shrink one state's action values towards each other, in place.

    They have a normal prior of standard deviation `plausible` about a common mean, so that a few lucky
    outcomes move little. The difference of two is then blurred by `negligible`, so that equal actions
    settle at equal probabilities and do not wander for ever.
    """
    centre = precision = 0.0
    for action in range(len(means)):
        centre += means[action] / (plausible**2 + variances[action])
        precision += 1.0 / (plausible**2 + variances[action])
    for action in range(len(means)):
        noise = variances[action] + LEAST_VARIANCE
        means[action], variance = outcome_belief(centre / precision, plausible**2, means[action], 1.0, noise)
        variances[action] = max(variance + 0.5 * negligible**2, LEAST_VARIANCE)


@allocating_kernel
def _add_by_quadrature(means: np.ndarray, variances: np.ndarray, weight: float, chances: np.ndarray) -> None:
    """Each slice's gain in the distribution of the maximum is shared by the actions' reversed hazards."""
    n_actions = len(means)
    reached = np.zeros(n_actions, np.int64)
    below, gains = np.zeros(n_actions), np.empty(n_actions)
    all_below = 0.0
    # Nothing below the highest first node can be the maximum.
    start = -math.inf
    for action in range(n_actions):
        start = max(start, means[action] + NODES[0] * math.sqrt(variances[action]))
    for _ in range(n_actions * len(NODES)):
        cut, owner = math.inf, 0
        for action in range(n_actions):
            if reached[action] < len(NODES):
                node = means[action] + NODES[reached[action]] * math.sqrt(variances[action])
                if node < cut:
                    cut, owner = node, action
        reached[owner] += 1
        if cut < start:
            continue
        product, total_gain = 1.0, 0.0
        for action in range(n_actions):
            now_below = _normal_cdf(cut - means[action], variances[action])
            gains[action] = max(now_below - below[action], 0.0) / (now_below + below[action])
            total_gain += gains[action]
            product *= now_below
            below[action] = now_below
        if total_gain > 0.0:
            for action in range(n_actions):
                chances[action] += weight * (product - all_below) * gains[action] / total_gain
        all_below = product


@kernel
def _all_alike(means: np.ndarray, variances: np.ndarray) -> bool:
    for action in range(1, len(means)):
        if means[action] != means[0] or variances[action] != variances[0]:
            return False
    return True


@allocating_kernel
def add_chances_of_best(means: np.ndarray, variances: np.ndarray, weight: float, chances: np.ndarray) -> None:
    """Add `weight` times the probability that each of these independent normals is the largest."""
    if len(means) == 2:
        second = _normal_cdf(means[1] - means[0], variances[0] + variances[1])
        chances[0] += weight * (1.0 - second)
        chances[1] += weight * second
    elif _all_alike(means, variances):  # as in every state that nobody has visited
        for action in range(len(means)):
            chances[action] += weight / len(means)
    else:
        _add_by_quadrature(means, variances, weight, chances)
