"""What a previous study recommends, π_prior: (S, A), with a row of zeros where it recommends nothing."""

import numpy as np
from scipy import sparse

from bhtpr.core.model import Model
from bhtpr.core.pair_matrix import row_sums
from bhtpr.core.planning import optimum
from bhtpr.core.task import Task
from bhtpr.errors import InputError

TIE = 1e-9


def shares_of(weights: np.ndarray, task: Task) -> np.ndarray:
    """Probabilities in proportion to `weights`, among the actions that the task allows."""
    weights = weights * (task.available & ~task.terminal[:, None])
    totals = weights.sum(axis=1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1.0)


def complete_policy(weights: np.ndarray, task: Task, name: str) -> np.ndarray:
    """`shares_of`, for a policy that must act in every state that is not terminal."""
    policy = shares_of(weights, task)
    if (stuck := ~policy.any(axis=1) & ~task.terminal).any():
        raise InputError(f"{name}: no available action has a chance in state {stuck.argmax()}. Give it one.")
    return policy


def planned_policy(
    counts: sparse.csr_array, rewards: np.ndarray, arrival_rewards: np.ndarray, task: Task, discount: float
) -> np.ndarray:
    """The best tried actions under the observed frequencies. `rewards` is NaN where it is not known."""
    totals = row_sums(counts)
    chances = counts.data / np.repeat(totals.reshape(-1), np.diff(counts.indptr))
    chances.setflags(write=False)
    frequencies = sparse.csr_array((chances, counts.indices, counts.indptr), shape=counts.shape)
    expected = rewards + (frequencies @ arrival_rewards).reshape(totals.shape)
    known = task.available & ~task.terminal[:, None] & ~np.isnan(expected)
    tried = known & (totals > 0)
    if not tried.any():
        return np.zeros(totals.shape)
    expected /= np.abs(expected[known]).max() or 1.0

    # A state where the study never acted is taken to pay the worst reward for ever. At a value of
    # zero, it would attract every plan whose rewards are negative.
    worst = expected[known].min()
    if task.terminal.any():
        worst = min(worst, 0.0)
    unexplored = ~tried.any(axis=1) & ~task.terminal
    if unexplored.any():
        expected += discount * worst / (1 - discount) * (frequencies @ unexplored).reshape(totals.shape)
    expected[~tried] = -np.inf
    expected.setflags(write=False)

    model = Model(frequencies, expected)
    values, _ = optimum(model, discount, 0.0, 0.0)
    # The second term covers what rounding leaves in values that are near zero.
    margin = TIE * np.abs(values) + 1e-13 * np.abs(values).max() / max(1 - discount, 1e-3)
    q_values = model.q_values(values, discount)
    return shares_of(tried & (q_values >= (q_values.max(axis=1) - margin)[:, None]), task)
