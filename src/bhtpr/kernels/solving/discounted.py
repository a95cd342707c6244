"""Optimal discounted values by policy iteration with inexact evaluation.

If one backup changes every value by between `low` and `high`, the optimal values exceed the backed-up ones by
between γ/(1 - γ) times each (MacQueen, 1966). Only that bound ends the iteration, however the values arose.
"""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel
from bhtpr.kernels.solving.backups import NOISE, Matrix, back_up, best_rewards, improve_in_place
from bhtpr.kernels.solving.chains import chosen_chain
from bhtpr.kernels.solving.outward import sweep_outward
from bhtpr.kernels.solving.sweeps import relative_sweeps, symmetric_sweeps

_ROUNDS = 1000
_QUICK_ROUNDS = 12
# Past these, exact evaluation is cheaper than sweeping on.
_FAILURES, _PATIENCE = 1, 4


def discounted_optimum(
    matrix: Matrix, rewards: np.ndarray, discount: float, absolute: float, relative: float
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Values, a policy, and whether the error is within both `absolute` and `relative` times the rewards.

    It is plain Python, so that each method is compiled only once a world needs it.
    """
    values, policy, scale = best_rewards(rewards)
    tolerance = min(absolute, relative * scale)
    if sweep_outward(matrix, rewards, discount, tolerance, values, policy):
        return values, policy, True
    return _iterate(matrix, rewards, discount, tolerance, scale, values, policy)


@allocating_kernel
def _iterate(
    matrix: Matrix,
    rewards: np.ndarray,
    discount: float,
    tolerance: float,
    scale: float,
    values: np.ndarray,
    policy: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, bool]:
    n_states = len(rewards)
    ceilings, drift = np.empty(rewards.size), 0.0
    ceilings[:] = np.inf
    backed, seen = np.empty(n_states), values.copy()
    enough = tolerance * (1 - discount)
    target, failures = 0.1 * scale, 0
    for round_ in range(_ROUNDS):
        if round_ >= _QUICK_ROUNDS:
            # News is travelling one state a round, or rough evaluations are undoing each other.
            improve_in_place(matrix, rewards, discount, 8, values, policy)
            target *= 0.9 ** (round_ - _QUICK_ROUNDS)
        chain, paid = chosen_chain(matrix, rewards, policy)
        if not relative_sweeps(chain, paid, discount, target, values):
            failures += not symmetric_sweeps(chain, paid, discount, target, _PATIENCE, values)
        if failures > _FAILURES:
            break
        rise = -np.inf
        for state in range(n_states):
            if policy[state] < 0:
                values[state] = 0.0
            rise = max(rise, values[state] - seen[state])
            seen[state] = values[state]
        drift += discount * rise
        switched, _ = back_up(matrix, rewards, discount, values, ceilings, drift, backed, policy)
        low, high, largest, total = np.inf, -np.inf, 0.0, 0.0
        for state in range(n_states):
            change = backed[state] - values[state]
            low, high, largest = min(low, change), max(high, change), max(largest, abs(backed[state]))
            total += change
        # Drift far beyond the values has lost the digits that the ceilings depend on.
        if not (abs(total) < np.inf and abs(drift) <= 1e3 * max(largest, scale)):
            break
        values, backed = backed, values
        if high - low <= 2 * max(enough, NOISE * largest):
            for state in range(n_states):
                if policy[state] >= 0:
                    values[state] += discount / (1 - discount) * (low + high) / 2
            return values, policy, True
        target = max(enough / 2, (high - low) * min(0.1, switched / n_states))
    return values, policy, False
