"""Optimal values and the values of a policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from bhtpr.core import checks
from bhtpr.core.mdp import MDP
from bhtpr.core.planning import Model, optimum
from bhtpr.kernels.solving.backups import backward_induction


@dataclass(frozen=True)
class Solution:
    values: np.ndarray
    q_values: np.ndarray
    policy: np.ndarray
    start_value: float


def _criterion(world: MDP, discount: float | None, horizon: int | None) -> tuple[float, int | None]:
    if discount is None:
        return 1.0, world.horizon if horizon is None else checks.checked_horizon(horizon)
    return checks.real_number(discount, "discount", 0.0, 1.0), checks.checked_horizon(horizon)


def solve(world: MDP, discount: float | None = None, horizon: int | None = None) -> Solution:
    discount, horizon = _criterion(world, discount, horizon)
    model = Model(world.transitions, world.expected_rewards)
    if horizon is None:
        values, policy = optimum(model, discount)
        q_values = model.q_values(values, discount)
    else:
        values, policy = np.zeros(world.n_states), np.zeros(world.n_states, dtype=np.int64)
        backward_induction(*model.arrays, discount, horizon - 1, values, policy)
        q_values = model.q_values(values, discount)
        backward_induction(*model.arrays, discount, 1, values, policy)
    q_values[world.terminal] = 0.0
    return Solution(values, q_values, policy, float(world.start @ values))


def evaluate(
    world: MDP, policy: Any, discount: float | None = None, horizon: int | None = None
) -> np.ndarray:
    discount, horizon = _criterion(world, discount, horizon)
    shares = checks.policy_matrix(policy, world.n_states, world.n_actions) * ~world.terminal[:, None]
    rewards = (np.where(shares > 0, world.expected_rewards, 0.0) * shares).sum(axis=1)
    mixer = sparse.csr_array(
        (shares.ravel(), np.arange(shares.size), np.arange(0, shares.size + 1, world.n_actions))
    )
    chain = discount * (mixer @ world.transitions)
    if horizon is None:
        return linalg.spsolve((sparse.eye_array(world.n_states) - chain).tocsc(), rewards)
    values = np.zeros(world.n_states)
    for _ in range(horizon):
        values = rewards + chain @ values
    return values
