"""The values of a chain, v = r + γ P v: by sweeps while they promise to be cheaper, then by elimination."""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel
from bhtpr.kernels.solving.backups import Matrix
from bhtpr.kernels.solving.chains import renumbered
from bhtpr.kernels.solving.elimination import band, band_order, eliminate
from bhtpr.kernels.solving.sweeps import LONG_ROW, relative_sweeps, symmetric_sweeps

# Costs count elimination's multiplications, for each entry of the chain. Past the last, SciPy does better.
_SWEEP_COST, _ORDERING_COST, _MAX_COST = 9, 120, 4000
# About how often an error must halve to reach a rough target, and to reach rounding.
_ROUGH_HALVINGS, _EXACT_HALVINGS = 15, 45


@allocating_kernel
def settle(chain: Matrix, rewards: np.ndarray, discount: float, target: float, values: np.ndarray) -> bool:
    """Refine `values`. True if a sweep changes none by `target`, or if only rounding is left."""
    n_states = len(values)
    if relative_sweeps(chain, rewards, discount, target, values):
        return True
    offsets, cost = band(chain, n_states)
    if cost <= _ORDERING_COST:
        return eliminate(chain, rewards, discount, n_states, offsets, values)
    # With a rough target or long rows, a few sweeps are often enough, in any order.
    patience = 2 * (target > 0 or len(chain[1]) > LONG_ROW * n_states)
    if patience and symmetric_sweeps(chain, rewards, discount, target, patience, values):
        return True

    order, ranks, n_inner = band_order(chain)
    ordered, column = renumbered(chain, rewards.reshape(n_states, 1), order, ranks)
    paid, found = column.reshape(n_states), np.empty(n_states)
    for rank in range(n_states):
        found[rank] = values[order[rank]]
    offsets, cost = band(ordered, n_inner)
    halvings = _ROUGH_HALVINGS if target > 0 else _EXACT_HALVINGS
    patience = int(min(cost, _MAX_COST) / (_SWEEP_COST * halvings))
    settled = patience > 0 and symmetric_sweeps(ordered, paid, discount, target, patience, found)
    if not settled and cost <= _MAX_COST:
        settled = eliminate(ordered, paid, discount, n_inner, offsets, found)
    for rank in range(n_states):
        values[order[rank]] = found[rank]
    return settled
