"""The values of a chain, v = r + γ P v, by Gauss-Seidel sweeps, for as long as those gain fast."""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel
from bhtpr.kernels.solving.backups import NOISE, Matrix, expectation

# Rows this long average errors away, and do so best when all of them read the same values (Jacobi's method).
_LONG_ROW = 12


@allocating_kernel
def relative_sweeps(
    chain: Matrix, rewards: np.ndarray, discount: float, target: float, values: np.ndarray
) -> bool:
    """For a chain that never ends and mixes fast. True if the last sweep changed no value by `target`.

    Its slowest error is the same in every state. That is learnt as one reward per step, `level`, left out of
    the sweeps and added at the end.
    """
    endless = discount < 1
    for state in range(len(values)):
        endless &= chain[0][state + 1] > chain[0][state]
    if not endless:
        return False
    together = len(chain[1]) > _LONG_ROW * len(values)
    level, checkpoint, sweep = 0.0, np.inf, 0
    while True:
        change = total = 0.0
        read = values.copy() if together else values
        for state in range(len(values)):
            backed = rewards[state] - level + discount * expectation(chain, np.uint64(state), read)
            change, total = max(change, abs(backed - values[state])), total + (backed - values[state])
            values[state] = backed
        reached = change <= max(target, NOISE * abs(values[0] + level / (1 - discount)) / 2)
        if reached or (sweep % 3 == 0 and not change < 0.6 * checkpoint):
            break
        if sweep % 3 == 0:
            checkpoint = change
        # A sweep in place passes on its own changes, which about doubles them.
        level += (discount if together else 0.5) * total / len(values)
        sweep += 1
    for state in range(len(values)):
        values[state] += level / (1 - discount)
    return reached and abs(total) < np.inf


@allocating_kernel
def symmetric_sweeps(
    chain: Matrix, rewards: np.ndarray, discount: float, target: float, patience: int, values: np.ndarray
) -> bool:
    """Down and up the states, while the changes halve every `patience` times. True if they fell to `target`.

    Once the changes keep their direction and shrink by a steady ratio, the rest of that geometric series is
    added at once (Aitken's extrapolation).
    """
    (starts, targets, chances), n_states = chain, len(values)
    boosts, before, changes = np.empty(n_states), values.copy(), np.zeros(n_states)
    for state in range(n_states):
        staying = 0.0
        for entry in range(starts[state], starts[state + 1]):
            staying += chances[entry] * (targets[entry] == state)
        boosts[state] = 1 / (1 - discount * staying)
    checkpoint, last_square, sweep = np.inf, 0.0, 0
    while True:
        for position in range(-n_states, n_states):
            at = np.uint64(max(position, -1 - position))
            values[at] += boosts[at] * (rewards[at] + discount * expectation(chain, at, values) - values[at])
        worst = largest = square = cross = 0.0
        for state in range(n_states):
            change = values[state] - before[state]
            worst, largest = max(worst, abs(change) / boosts[state]), max(largest, abs(values[state]))
            square, cross, changes[state] = square + change * change, cross + change * changes[state], change
        if worst <= max(target, NOISE * largest / 2) and square < np.inf:
            return True
        if sweep % patience == 0:
            if not (worst < checkpoint / 2 and square < np.inf):
                return False
            checkpoint = worst
        steady = 0 < cross < last_square and cross * cross > 0.99 * square * last_square
        for state in range(n_states):
            if steady:
                values[state] += changes[state] * cross / (last_square - cross)
            before[state] = values[state]
        last_square, sweep = 0.0 if steady else square, sweep + 1
