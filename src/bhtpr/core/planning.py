"""Optimal values of a model with no step limit, by policy iteration."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from bhtpr.errors import ConvergenceError
from bhtpr.kernels.solving.backups import improve_in_place


class Model(NamedTuple):
    transitions: sparse.csr_array
    rewards: np.ndarray

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        matrix = self.transitions
        return matrix.indptr.view(np.uint32), matrix.indices.view(np.uint32), matrix.data, self.rewards

    def q_values(self, values: np.ndarray, discount: float) -> np.ndarray:
        return self.rewards + discount * (self.transitions @ values).reshape(self.rewards.shape)


def optimum(model: Model, discount: float) -> tuple[np.ndarray, np.ndarray]:
    n_states, n_actions = model.rewards.shape
    values, policy = np.zeros(n_states), model.rewards.argmax(axis=1)
    live = np.flatnonzero(model.rewards.max(axis=1) > -np.inf)
    for _ in range(10_000):
        rows = live * n_actions + policy[live]
        system = sparse.eye_array(len(live)) - discount * model.transitions[rows][:, live]
        values[live] = linalg.spsolve(system.tocsc(), model.rewards.reshape(-1)[rows])
        before = policy.copy()
        improve_in_place(*model.arrays, discount, 1e-13 * np.abs(values).max(), 30, values, policy)
        if np.array_equal(before, policy):
            return values, policy
    raise ConvergenceError("Policy iteration did not settle.")
