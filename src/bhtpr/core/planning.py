"""Optimal values of a model with no step limit.

Undiscounted, an episode has a total reward if it ends, or if it comes to idle among actions that pay
nothing. Idling is treated as one more way to end. Policy iteration starts from a policy that surely ends and
switches only for a strict gain, so it can leave such policies only for a cycle that gains without bound.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bhtpr.core.model import Model
from bhtpr.errors import ConvergenceError
from bhtpr.kernels.solving.backups import drop_leaking, improve_in_place
from bhtpr.kernels.solving.discounted import discounted_optimum

_ROUNDS = 10_000
_SWEEPS = 30
# Closer to 1 than this, dividing by 1 - discount magnifies rounding too much for iteration to be trusted.
_ITERATIVE_DISCOUNT = 1 - 1e-5


def optimum(model: Model, discount: float, absolute: float, relative: float) -> tuple[np.ndarray, np.ndarray]:
    """Values and a policy that attains them, with action -1 where there is none to take.

    The error is within both `absolute` and `relative` times the size of the rewards, or is that of rounding.
    """
    if discount == 1:
        idle = _idle_actions(model)
        can_idle = np.count_nonzero(idle, axis=1) > 0
        values, policy = _policy_iteration(model, discount, _ending_policy(model, can_idle))
        return values, np.where((policy < 0) & can_idle, idle.argmax(axis=1), policy)
    iterative = min(discount, _ITERATIVE_DISCOUNT)
    values, policy, converged = discounted_optimum(model.matrix, model.rewards, iterative, absolute, relative)
    if converged and iterative == discount:
        return values, policy
    return _policy_iteration(model, discount, policy)


def no_total(state: int, reason: str) -> ConvergenceError:
    return ConvergenceError(
        f"The undiscounted value of state {state} is unbounded or has no limit: {reason}. "
        "Give a discount below 1, or a horizon."
    )


def _policy_iteration(model: Model, discount: float, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Rounding can make either of two equal policies look better than the other. Meeting one again ends it.
    met = set()
    for round_ in range(_ROUNDS):
        met.add(hash(policy.tobytes()))
        chain = model.chain(policy)
        values = chain.values(discount)
        raised, improved = values.copy(), policy.copy()
        # Many sweeps pay only where news must travel far, and they cost more the more actions there are.
        sweeps = min(2 + 16 * round_ // model.rewards.shape[1], _SWEEPS)
        improve_in_place(model.matrix, model.rewards, discount, sweeps, raised, improved)
        if discount == 1:
            _undo_endless_switches(model, improved, policy)
        if hash(improved.tobytes()) in met:
            chain.check_length(discount)
            if np.abs(raised - values).max() <= 1e-10 * np.abs(values).max():
                return values, policy
            break
        policy = improved
    raise ConvergenceError(
        f"The value of state {np.abs(raised - values).argmax()} did not settle. Lower the discount."
    )


def _undo_endless_switches(model: Model, improved: np.ndarray, before: np.ndarray) -> None:
    """A new cycle gains for ever, unless it only ties and rounding made it look better."""
    while (recurrent := (chain := model.chain(improved)).recurrent()).any():
        gaining = chain.gaining(recurrent)
        if gaining.any():
            raise no_total(int(gaining.argmax()), "a policy can keep returning there and gaining reward")
        improved[recurrent] = before[recurrent]


def _idle_actions(model: Model) -> np.ndarray:
    """(S, A): the actions that pay nothing and lead only to states with more such actions."""
    idle = model.rewards == 0
    incoming = model.transitions.tocsc()
    drop_leaking(incoming.indptr, incoming.indices, idle)
    return idle


def _ending_policy(model: Model, can_idle: np.ndarray) -> np.ndarray:
    """A policy that ends with probability 1, and soon enough for its values to be computed accurately."""
    n_states, n_actions = model.rewards.shape
    usable = model.rewards > -np.inf
    ends = can_idle | ~usable.any(axis=1)
    # Nodes are the states and then the pairs. Edges run backwards: from next state to pair to state.
    waits = model.transitions.T.tocsr()
    waits.data = 1 / np.maximum(waits.data, 1e-9)
    pairs = np.flatnonzero(usable).astype(np.int32)
    owners = sparse.csr_array((np.ones(len(pairs)), (pairs, pairs // n_actions)), (usable.size, n_states))
    graph = sparse.block_array([[None, waits], [owners, None]], format="csr")
    distances, came_from, _ = csgraph.dijkstra(
        graph, indices=np.flatnonzero(ends), return_predecessors=True, min_only=True
    )
    trapped = np.isinf(distances[:n_states])
    if trapped.any():
        raise no_total(int(trapped.argmax()), "from there no policy ends the episode or stops being paid")
    surely = np.where(ends, -1, (came_from[:n_states].astype(np.int64) - n_states) % n_actions)
    step_costs = np.where(usable & ~ends[:, None], -1.0, -np.inf)
    step_costs.setflags(write=False)
    _, soonest = optimum(Model(model.transitions, step_costs), _ITERATIVE_DISCOUNT, 1.0, 1.0)
    _undo_endless_switches(model, soonest, surely)
    return soonest
