"""Optimal values, and the values of a given policy.

| discount | horizon | criterion |
| --- | --- | --- |
| given | | discounted, with no step limit |
| | given | the total over that many steps |
| given | given | discounted, over that many steps |
| | | the total over the world's own horizon, or with no limit if it has none |
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bhtpr.core import checks
from bhtpr.core.mdp import MDP
from bhtpr.core.model import Model
from bhtpr.core.planning import no_total, optimum
from bhtpr.errors import InputError
from bhtpr.kernels.solving.backups import backward_induction

MAX_SCHEDULE_ENTRIES = 10**9
# With small rewards the tolerance shrinks too, so that their unit never changes the policy.
_RELATIVE_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class Solution:
    """Optimal `values`, (S,), and an optimal `policy`, (S,). With a horizon, both are for the first step."""

    world: MDP
    discount: float
    horizon: int | None
    values: np.ndarray
    policy: np.ndarray
    _next_values: np.ndarray = field(repr=False)

    @property
    def start_value(self) -> float:
        """The optimal expected return from the world's start distribution."""
        return float(self.world.start @ self.values)

    @cached_property
    def q_values(self) -> np.ndarray:
        """(S, A): 0 in terminal states, and otherwise -inf for unavailable actions."""
        q_values = _model(self.world).q_values(self._next_values, self.discount)
        q_values[self.world.terminal] = 0.0
        return q_values

    def schedule(self) -> np.ndarray:
        """(horizon, S): the optimal action at each step, which changes as time runs out."""
        if self.horizon is None:
            raise InputError("With no horizon, the same policy is optimal at every step. Use .policy.")
        if self.horizon * self.world.n_states > MAX_SCHEDULE_ENTRIES:
            raise InputError(
                f"A schedule is limited to {MAX_SCHEDULE_ENTRIES:,} actions. Shorten the horizon."
            )
        model, values = _model(self.world), np.zeros(self.world.n_states)
        actions = np.empty((self.horizon, self.world.n_states), dtype=np.int32)
        for step in reversed(range(self.horizon)):
            values, actions[step] = _step_back(model, self.discount, values)
        return actions


def solve(
    world: MDP, discount: float | None = None, horizon: int | None = None, *, tolerance: float = 1e-7
) -> Solution:
    """Optimal values and a policy. Discounted values are within `tolerance`; others are exact to rounding."""
    discount, horizon = _criterion(world, discount, horizon)
    tolerance = checks.real_number(tolerance, "tolerance", 0.0)
    model = _model(world)
    if horizon is None:
        values, policy = optimum(model, discount, tolerance, _RELATIVE_TOLERANCE)
        later, policy = values, np.maximum(policy, 0)
    else:
        later = backward_induction(model.matrix, model.rewards, discount, horizon - 1)
        values, policy = _step_back(model, discount, later)
    return Solution(world, discount, horizon, values, policy, later.copy())


def evaluate(
    world: MDP, policy: Any, discount: float | None = None, horizon: int | None = None
) -> np.ndarray:
    """The (S,) values of (S,) actions or of (S, A) probabilities, exact to rounding."""
    discount, horizon = _criterion(world, discount, horizon)
    model = _model(world)
    choices = checks.acting_policy(policy, world.available, world.terminal)
    chain = model.chain(choices)
    if horizon is not None:
        return chain.values_within(discount, horizon)
    if discount == 1 and (recurrent := chain.recurrent()).any():
        paid = recurrent & (chain.rewards != 0)
        if paid.any():
            raise no_total(int(paid.argmax()), "the policy keeps returning there and being paid")
        choices[recurrent] = -1 if choices.ndim == 1 else 0.0
        chain = model.chain(choices)
    chain.check_length(discount)
    return chain.values(discount)


def _criterion(world: MDP, discount: float | None, horizon: int | None) -> tuple[float, int | None]:
    if not isinstance(world, MDP):
        raise InputError(
            f"Give an MDP, not a {type(world).__name__}. MDP.from_gymnasium makes one from an environment."
        )
    if discount is None:
        return 1.0, world.horizon if horizon is None else checks.checked_horizon(horizon)
    return checks.real_number(discount, "discount", 0.0, 1.0), checks.checked_horizon(horizon)


def _model(world: MDP) -> Model:
    return Model(world.transitions, world.expected_rewards)


def _step_back(model: Model, discount: float, later: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    q_values = model.q_values(later, discount)
    policy = q_values.argmax(axis=1)
    values = q_values[np.arange(len(policy)), policy]
    return np.where(values == -np.inf, 0.0, values), policy
