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


@allocating_kernel
def pearson(
    cells: np.ndarray, counts: np.ndarray, n_states: int, n_actions: int
) -> tuple[float, float, float]:
    """Pearson's X² for "actions do not change the next state", summed over states, and its freedom.

    Last comes what X² would be if each action had a next state of its own. `cells` are sorted.
    """
    width, statistic, freedom, most = n_states + 1, 0.0, 0.0, 0.0
    by_target, by_action, start = np.zeros(width), np.zeros(n_actions), 0
    while start < len(cells):
        state, stop, total, targets = cells[start] // (width * n_actions), start, 0.0, -1
        while stop < len(cells) and cells[stop] // (width * n_actions) == state:
            targets += by_target[cells[stop] % width] == 0.0
            by_target[cells[stop] % width] += counts[stop]
            by_action[cells[stop] // width % n_actions] += counts[stop]
            total, stop = total + counts[stop], stop + 1
        for cell in range(start, stop):
            expected = by_action[cells[cell] // width % n_actions] * by_target[cells[cell] % width] / total
            statistic += counts[cell] * counts[cell] / expected
        statistic, freedom, most = statistic - total, freedom - targets, most + targets * total
        for cell in range(start, stop):
            by_target[cells[cell] % width] = 0.0
        for action in range(n_actions):
            freedom += targets * (by_action[action] > 0.0)
            most -= targets * by_action[action] * by_action[action] / total
            by_action[action] = 0.0
        start = stop
    return statistic, freedom, most
