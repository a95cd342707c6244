"""Value iteration for a policy that keeps its bounds and cannot always treat.

With u(s) the chance of being available and f the floors,

    V(s) = u(s) [Σ_a f(a) Q(s,a) + (1 - Σ f) max_a Q(s,a)] + (1 - u(s)) Q(s, no treatment).

A pair is state * n_actions + action. Next state `n_states` is the end of the episode.
"""

import math

import numpy as np

from bhtpr.kernels.jit import allocating_kernel

OWN, POOLED, UNIFORM = range(3)
TOLERANCE = 1e-10
# Full steps would oscillate for long where states cycle, as time of day does.
STEP = 0.8


@allocating_kernel
def _expect(
    pairs: np.ndarray,
    targets: np.ndarray,
    counts: np.ndarray,
    shares: np.ndarray,
    values: np.ndarray,
    endings: np.ndarray,
    n_next: int,
) -> np.ndarray:
    """Each pair's expectation of `values[next state]`, or of `endings[state]` if the episode ends."""
    n_states, n_actions = shares.shape[:2]
    own, expected = np.zeros(n_states * n_actions), np.empty((n_states, n_actions))
    for cell in range(len(pairs)):
        ended = targets[cell] == n_states
        own[pairs[cell]] += counts[cell] * (
            endings[pairs[cell] // n_actions] if ended else values[targets[cell]]
        )
    everywhere = 0.0
    for state in range(n_states):
        everywhere += values[state]
    for state in range(n_states):
        pooled, anywhere = 0.0, (everywhere + endings[state]) / n_next
        for action in range(n_actions):
            pooled += own[state * n_actions + action]
        for action in range(n_actions):
            share = shares[state, action]
            expected[state, action] = (
                share[OWN] * own[state * n_actions + action]
                + share[POOLED] * pooled
                + share[UNIFORM] * anywhere
            )
    return expected


@allocating_kernel
def plan(
    pairs: np.ndarray,
    targets: np.ndarray,
    counts: np.ndarray,
    shares: np.ndarray,
    rewards: np.ndarray,
    endings: np.ndarray,
    availability: np.ndarray,
    floors: np.ndarray,
    discount: float,
    can_end: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the mean square, for each pair, of the discounted value of what follows it.

    A pair's row is shares[OWN] × its counts + shares[POOLED] × its state's + shares[UNIFORM] spread evenly.
    It starts afresh each time, so that a policy depends on its data alone.
    """
    n_states, n_actions = rewards.shape
    n_next, spare = n_states + can_end, 1.0
    for action in range(n_actions):
        spare -= floors[action]
    values, worth = np.zeros(n_states), np.zeros(n_states)
    while True:
        future = _expect(pairs, targets, counts, shares, worth, endings, n_next)
        lowest, highest, largest = math.inf, -math.inf, 1.0
        for state in range(n_states):
            best, forced = -math.inf, 0.0
            for action in range(n_actions):
                value = rewards[state, action] + future[state, action]
                best, forced = max(best, value), forced + floors[action] * value
            untreated = rewards[state, 0] + future[state, 0]
            residual = untreated + availability[state] * (forced + spare * best - untreated) - values[state]
            values[state] += STEP * residual
            worth[state] = discount * values[state]
            lowest, highest = min(lowest, residual), max(highest, residual)
            largest = max(largest, abs(values[state]))
        # Without endings, a residual that all states share changes no difference between actions.
        if not (max(highest, -lowest) if can_end else highest - lowest) > TOLERANCE * largest:
            break
    future, squared_endings = _expect(pairs, targets, counts, shares, worth, endings, n_next), endings.copy()
    for state in range(n_states):
        worth[state] *= worth[state]
        squared_endings[state] *= endings[state]
    return future, _expect(pairs, targets, counts, shares, worth, squared_endings, n_next)
