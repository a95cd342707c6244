"""The values of a chain, v = r + γ P v, by iteration.

A chain that mixes fast needs only plain sweeps. Any other is solved by BiCGSTAB (van der Vorst, 1992) with a
symmetric Gauss-Seidel preconditioner. Scaled to a unit diagonal, the system is (I - L - U) v = b, and
(I - L)⁻¹ (I - L - U) (I - U)⁻¹ x = t + (I - L)⁻¹ (x - t) with t = (I - U)⁻¹ x, so the preconditioner costs
no extra pass over the matrix (Eisenstat, 1981).
"""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel, kernel
from bhtpr.kernels.solving.backups import NOISE, Matrix, expectation


@allocating_kernel
def settle(
    chain: Matrix, rewards: np.ndarray, discount: float, target: float, budget: int, values: np.ndarray
) -> bool:
    """Refine `values` for up to `budget` iterations. True if no residual exceeds `target`, or rounding."""
    n_states = len(values)
    residuals = np.empty(n_states)
    endless = discount < 1
    for state in range(n_states):
        endless &= chain[0][state + 1] > chain[0][state]
    if endless and _relative_sweeps(chain, rewards, discount, target, values) and target > 0:
        return True
    while True:
        worst, largest = _residuals(chain, rewards, discount, values, residuals)
        enough = max(target, NOISE * largest)
        if worst <= enough:
            return True
        if budget <= 0 or worst == np.inf:
            return False
        lower, upper, scales = _split(chain, discount)
        for state in range(n_states):
            residuals[state] *= scales[state] / worst
        budget -= _bicgstab(lower, upper, max(0.2 * enough / worst, 1e-15), budget, residuals)
        for state in range(n_states):
            values[state] += worst * residuals[state]


@kernel
def _relative_sweeps(
    chain: Matrix, rewards: np.ndarray, discount: float, target: float, values: np.ndarray
) -> bool:
    """Gauss-Seidel sweeps for as long as they gain fast. True if the last changed no value by `target`.

    Where nothing ends, the slowest error is the same in every state. It is learnt as one reward per step,
    `level`, left out of the sweeps and added at the end.
    """
    level, checkpoint, sweep = 0.0, np.inf, 0
    while True:
        change = total = 0.0
        for state in range(len(values)):
            backed = rewards[state] - level + discount * expectation(chain, state, values)
            change, total = max(change, abs(backed - values[state])), total + (backed - values[state])
            values[state] = backed
        reached = change <= max(target, NOISE * abs(values[0] + level / (1 - discount)) / 2)
        if reached or (sweep % 3 == 0 and not change < checkpoint / 2):
            break
        if sweep % 3 == 0:
            checkpoint = change
        # A sweep passes on its own changes, which about doubles them.
        level += 0.5 * total / len(values)
        sweep += 1
    for state in range(len(values)):
        values[state] += level / (1 - discount)
    return reached


@kernel
def _residuals(
    chain: Matrix, rewards: np.ndarray, discount: float, values: np.ndarray, out: np.ndarray
) -> tuple[float, float]:
    """The size of the largest residual, infinite if any is not finite, and of the largest value."""
    worst = largest = total = 0.0
    for state in range(len(values)):
        out[state] = residual = rewards[state] + discount * expectation(chain, state, values) - values[state]
        worst, largest = max(worst, abs(residual)), max(largest, abs(values[state]))
        total += residual
    return (worst, largest) if abs(total) < np.inf else (np.inf, 0.0)


@allocating_kernel
def _split(chain: Matrix, discount: float) -> tuple[Matrix, Matrix, np.ndarray]:
    """L, U, and the factors that scale each row to a unit diagonal."""
    starts, targets, chances = chain
    n_states, size = len(starts) - 1, len(targets)
    lower = (np.zeros(n_states + 1, np.uint32), np.empty(size, np.uint32), np.empty(size))
    upper = (np.zeros(n_states + 1, np.uint32), np.empty(size, np.uint32), np.empty(size))
    scales = np.empty(n_states)
    n_lower = n_upper = np.uint64(0)
    for state in range(n_states):
        staying = 0.0
        for entry in range(starts[state], starts[state + 1]):
            if targets[entry] == state:
                staying = chances[entry]
        scales[state] = 1 / (1 - discount * staying)
        for entry in range(starts[state], starts[state + 1]):
            target, weight = targets[entry], discount * scales[state] * chances[entry]
            lower[1][n_lower], lower[2][n_lower] = target, weight
            upper[1][n_upper], upper[2][n_upper] = target, weight
            n_lower += np.uint64(target < state)
            n_upper += np.uint64(target > state)
        lower[0][state + 1], upper[0][state + 1] = n_lower, n_upper
    return lower, upper, scales


@kernel
def _apply(lower: Matrix, upper: Matrix, vector: np.ndarray, back: np.ndarray, out: np.ndarray) -> None:
    """`back` = (I - U)⁻¹ `vector`, and `out` = the preconditioned matrix times `vector`."""
    for state in range(len(vector) - 1, -1, -1):
        back[state] = vector[state] + expectation(upper, state, back)
    for state in range(len(vector)):
        out[state] = vector[state] - back[state] + expectation(lower, state, out)
    for state in range(len(vector)):
        out[state] += back[state]


@kernel
def _dots(common: np.ndarray, one: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    with_one = with_other = 0.0
    for index in range(len(common)):
        with_one += common[index] * one[index]
        with_other += common[index] * other[index]
    return with_one, with_other


@allocating_kernel
def _bicgstab(lower: Matrix, upper: Matrix, reduction: float, budget: int, solution: np.ndarray) -> int:
    """Replace the right-hand side in `solution` by an approximate solution; return the iterations used."""
    size = len(solution)
    residual, shadow, back, image = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    direction, moved = np.zeros(size), np.zeros(size)
    for state in range(size):
        residual[state] = solution[state] + expectation(lower, state, residual)
        solution[state] = 0.0
        # A sparse residual, the usual shadow, soon becomes orthogonal to its successors.
        shadow[state] = (state * 2654435761 + 12345) % 1024 + 1.0
    norm, rho = _dots(residual, residual, shadow)
    enough, beta, omega = reduction**2 * norm, 0.0, 0.0
    for iteration in range(1, budget + 1):
        for state in range(size):
            direction[state] = residual[state] + beta * (direction[state] - omega * moved[state])
        _apply(lower, upper, direction, back, moved)
        alpha = rho / _dots(moved, shadow, shadow)[0]
        if not abs(alpha) < np.inf:
            return iteration
        _advance(alpha, back, moved, solution, residual)
        _apply(lower, upper, residual, back, image)
        along, length = _dots(image, residual, image)
        omega = along / length
        if not abs(omega) < np.inf:
            return iteration
        _advance(omega, back, image, solution, residual)
        norm, next_rho = _dots(residual, residual, shadow)
        rho, beta = next_rho, next_rho / rho * alpha / omega
        if norm <= enough:
            return iteration
    return budget


@kernel
def _advance(
    step: float, move: np.ndarray, effect: np.ndarray, solution: np.ndarray, residual: np.ndarray
) -> None:
    for state in range(len(solution)):
        solution[state] += step * move[state]
        residual[state] -= step * effect[state]
