"""The values of a chain, v = r + γ P v, by Gaussian elimination within a band.

States are ordered so that neighbours stay close (reverse Cuthill-McKee). Hubs, such as a start that every pit
leads back to, would widen the band, so they go last and are kept beside it. The band tells in advance what
elimination will cost. The diagonal dominates, so no row need be swapped.
"""

import numpy as np

from bhtpr.kernels.jit import allocating_kernel, inlined
from bhtpr.kernels.solving.backups import Matrix

# A hub has this many times the average number of neighbours.
_HUB = 4
# Rows begin and end at multiples of this, so that each vector load meets one earlier store.
_BLOCK = 4
# In multiplications: starting on a row, and storing a number.
_ROW_COST, _STORING_COST = 24, 10
# 256 MB.
_MAX_STORED = 2**25


@allocating_kernel
def band_order(chain: Matrix) -> tuple[np.ndarray, np.ndarray, int]:
    """The states in order, each one's rank, and how many come before the hubs."""
    starts, targets, _ = chain
    n_states = len(starts) - 1
    # For each state, a linked list of the states that lead to it. Link 0 ends a list.
    heads, degrees = np.zeros(n_states, np.uint32), np.zeros(n_states, np.uint32)
    links, sources = np.empty(len(targets) + 1, np.uint32), np.empty(len(targets) + 1, np.uint32)
    for state in range(n_states):
        degrees[state] += starts[state + 1] - starts[state]
        for entry in range(starts[state], starts[state + 1]):
            target = targets[entry]
            links[entry + 1], sources[entry + 1], heads[target] = heads[target], state, entry + 1
            degrees[target] += 1

    order, seeds = np.empty(n_states, np.uint32), np.empty(n_states, np.uint32)
    ranks, n_inner = np.empty(n_states, np.uint32), n_states
    for state in range(n_states):
        if degrees[state] > _HUB * 2 * len(targets) / n_states:
            n_inner -= 1
            order[n_inner] = seeds[n_inner] = state
        else:
            order[state - (n_states - n_inner)] = state
    # Breadth first, filling `order` from the back. The second search starts where the first one ended.
    for _ in range(2):
        order, seeds = seeds, order
        for rank in range(n_states):
            ranks[seeds[rank]] = rank if rank >= n_inner else n_states
        reached = expanded = n_inner
        for seed in seeds:
            reached = _reach(seed, reached, order, ranks)
            while expanded > reached:
                expanded -= 1
                state = order[expanded]
                for entry in range(starts[state], starts[state + 1]):
                    reached = _reach(targets[entry], reached, order, ranks)
                link = heads[state]
                while link:
                    reached, link = _reach(sources[link], reached, order, ranks), links[link]
    return order, ranks, n_inner


@inlined
def _reach(state: np.uint32, reached: int, order: np.ndarray, ranks: np.ndarray) -> int:
    """Give the state the next rank down, unless it has one."""
    if ranks[state] == len(ranks):
        reached -= 1
        order[reached], ranks[state] = state, reached
    return reached


@allocating_kernel
def band(chain: Matrix, n_inner: int) -> tuple[np.ndarray, float]:
    """Where each eliminated row will begin in storage, and elimination's cost for each entry of the chain.

    A row holds its band, then a column for each hub, then the reward. Too many to store cost infinity.
    """
    starts, targets, _ = chain
    n_states = len(starts) - 1
    offsets = np.zeros(n_states + 1, np.int64)
    work, end = 0.0, 0
    for state in range(n_states):
        first, end = state, max(end, state + 1)
        for entry in range(starts[state], starts[state + 1]):
            target = int(targets[entry])
            first = min(first, target)
            if target < n_inner:
                end = max(end, target + 1)
        width = min(_aligned(end + _BLOCK - 1), n_inner) - _aligned(state) if state < n_inner else 0
        offsets[state + 1] = offsets[state] + width + n_states - n_inner + 1
        work += offsets[state] - offsets[first] + _ROW_COST * (state - first)
    stored = offsets[n_states]
    return offsets, (work + _STORING_COST * stored) / (len(targets) + 1) if stored <= _MAX_STORED else np.inf


@allocating_kernel
def eliminate(
    chain: Matrix, rewards: np.ndarray, discount: float, n_inner: int, offsets: np.ndarray, values: np.ndarray
) -> bool:
    """Rewrite each state's equation in terms of later states, then solve from the last. False if singular."""
    starts, targets, chances = chain
    n_states = len(values)
    border = n_states - n_inner + 1
    rows, row = np.empty(offsets[n_states]), np.zeros(n_states + 1)
    for state in range(n_states):
        first, row[n_states] = state, rewards[state]
        for entry in range(starts[state], starts[state + 1]):
            row[targets[entry]] += discount * chances[entry]
            first = min(first, int(targets[entry]))
        for earlier in range(first, state):
            share = row[earlier]
            if share != 0:
                begin, middle = offsets[earlier], offsets[earlier + 1] - border
                _add(row, _aligned(earlier), share, rows, begin, middle - begin)
                _add(row, n_inner, share, rows, middle, border)
        leaving = 1 - row[state]
        if not leaving > 0:
            return False
        for earlier in range(first, state + 1):
            row[earlier] = 0.0
        begin, middle = offsets[state], offsets[state + 1] - border
        _move(row, _aligned(state), 1 / leaving, rows, begin, middle - begin)
        _move(row, n_inner, 1 / leaving, rows, middle, border)
    row[n_states] = 1.0
    for state in range(n_states - 1, -1, -1):
        begin, middle = offsets[state], offsets[state + 1] - border
        within = _dot(row, _aligned(state), rows, begin, middle - begin)
        values[state] = row[state] = within + _dot(row, n_inner, rows, middle, border)
    return True


@inlined
def _aligned(column: int) -> int:
    return column & -_BLOCK


@inlined
def _add(row: np.ndarray, column: int, share: float, rows: np.ndarray, begin: int, size: int) -> None:
    for step in range(size):
        row[np.uint64(column + step)] += share * rows[np.uint64(begin + step)]


@inlined
def _move(row: np.ndarray, column: int, scale: float, rows: np.ndarray, begin: int, size: int) -> None:
    for step in range(size):
        rows[np.uint64(begin + step)] = scale * row[np.uint64(column + step)]
        row[np.uint64(column + step)] = 0.0


@inlined
def _dot(row: np.ndarray, column: int, rows: np.ndarray, begin: int, size: int) -> float:
    total = 0.0
    for step in range(size):
        total += rows[np.uint64(begin + step)] * row[np.uint64(column + step)]
    return total
