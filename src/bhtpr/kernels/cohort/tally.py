"""Running statistics of a study, kept so that clustering by participant can be allowed for.

A pair is state * n_actions + action, and a cell is a pair with one next state. For each pair, the outcomes
and the next states (as one-hot vectors) keep the sums of a one-way analysis of variance over participants.
With intraclass correlation ρ and n_i observations from participant i, the design effect is

    1 + ρ (Σ n_i² / Σ n_i - 1).
"""

from typing import NamedTuple

import numpy as np

from bhtpr.kernels.jit import allocating_kernel, kernel

UNAVAILABLE = UNKNOWN = -1
COUNT, PEOPLE, SQUARED_SIZES, SQUARES, WITHIN_SQUARES = range(5)
# The last column locates the mean: it is the mean outcome, or the sum of the squared cell counts.
MEAN = SQUARED_CELLS = 5
OWN_MOVES, OWN_SQUARED_CELLS, OWN_OUTCOMES, OWN_MEAN = range(4)
# Until a few participants have been seen, ρ is taken to be typical of behavioural measures.
TYPICAL_CORRELATION, TYPICAL_CORRELATION_WORTH = 0.1, 5.0


class Cells(NamedTuple):
    """The next states that are kept for each pair, sorted, as in a compressed sparse row matrix."""

    starts: np.ndarray
    targets: np.ndarray


class Tally(NamedTuple):
    cells: np.ndarray
    moves: np.ndarray  # (pairs, 6)
    outcomes: np.ndarray  # (pairs, 6)
    points: np.ndarray  # (states, 2): decision points, and those at which treatment was possible


@allocating_kernel
def empty_tally(n_states: int, cells: Cells) -> Tally:
    pairs = len(cells.starts) - 1
    return Tally(
        np.zeros(len(cells.targets)), np.zeros((pairs, 6)), np.zeros((pairs, 6)), np.zeros((n_states, 2))
    )


@kernel
def first_at_least(values: np.ndarray, low: int, high: int, wanted: int) -> int:
    """Binary search in values[low:high]."""
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def find_cell(cells: Cells, pair: int, next_state: int) -> int:
    return first_at_least(cells.targets, cells.starts[pair], cells.starts[pair + 1], next_state)


@kernel
def _add_observation(sums: np.ndarray, own_count: float, from_mean: float, from_own_mean: float) -> None:
    """Welford's update, given the squared distances from the mean so far and from the participant's."""
    sums[SQUARES] += from_mean * sums[COUNT] / (sums[COUNT] + 1.0)
    sums[WITHIN_SQUARES] += from_own_mean * own_count / (own_count + 1.0)
    sums[COUNT] += 1.0
    sums[PEOPLE] += own_count == 0.0
    sums[SQUARED_SIZES] += 2.0 * own_count + 1.0


@kernel
def _one_hot_distance(cell: float, total: float, squared_cells: float) -> float:
    return 1.0 + (squared_cells - 2.0 * cell * total) / (total * total) if total > 0.0 else 0.0


@kernel
def add_point(tally: Tally, state: int, available: bool) -> None:
    tally.points[state, 0] += 1.0
    tally.points[state, 1] += available


@kernel
def add_move(tally: Tally, own: np.ndarray, own_cells: np.ndarray, pair: int, cell: int) -> None:
    """Count a transition. `own` (pairs, 4) and `own_cells` hold its participant's statistics."""
    sums, mine = tally.moves[pair], own[pair]
    from_mean = _one_hot_distance(tally.cells[cell], sums[COUNT], sums[SQUARED_CELLS])
    from_own_mean = _one_hot_distance(float(own_cells[cell]), mine[OWN_MOVES], mine[OWN_SQUARED_CELLS])
    _add_observation(sums, mine[OWN_MOVES], from_mean, from_own_mean)
    sums[SQUARED_CELLS] += 2.0 * tally.cells[cell] + 1.0
    mine[OWN_SQUARED_CELLS] += 2.0 * own_cells[cell] + 1.0
    mine[OWN_MOVES] += 1.0
    tally.cells[cell] += 1.0
    own_cells[cell] += 1


@kernel
def add_outcome(tally: Tally, own: np.ndarray, pair: int, outcome: float) -> None:
    sums, mine = tally.outcomes[pair], own[pair]
    from_mean, from_own_mean = outcome - sums[MEAN], outcome - mine[OWN_MEAN]
    _add_observation(sums, mine[OWN_OUTCOMES], from_mean**2, from_own_mean**2)
    mine[OWN_OUTCOMES] += 1.0
    sums[MEAN] += from_mean / sums[COUNT]
    mine[OWN_MEAN] += from_own_mean / mine[OWN_OUTCOMES]


@allocating_kernel
def tally_rows(n_states: int, cells: Cells, rows: tuple, order: np.ndarray) -> Tally:
    """Tally (participant, state, action, next state, outcome) columns; `order` groups them by participant."""
    participant, state, action, next_state, outcome = rows
    tally = empty_tally(n_states, cells)
    n_actions = len(tally.moves) // n_states
    own, own_cells = np.zeros((len(tally.moves), 4)), np.zeros(len(cells.targets), np.int32)
    owner = np.full(len(tally.moves), -1)
    for row in order:
        add_point(tally, state[row], action[row] != UNAVAILABLE)
        if action[row] == UNAVAILABLE:
            continue
        pair = state[row] * n_actions + action[row]
        if owner[pair] != participant[row]:
            owner[pair] = participant[row]
            for column in range(4):
                own[pair, column] = 0.0
            for cell in range(cells.starts[pair], cells.starts[pair + 1]):
                own_cells[cell] = 0
        if next_state[row] != UNKNOWN:
            add_move(tally, own, own_cells, pair, find_cell(cells, pair, next_state[row]))
        if not np.isnan(outcome[row]):
            add_outcome(tally, own, pair, outcome[row])
    return tally


@kernel
def intraclass_correlation(sums: np.ndarray) -> float:
    """The analysis-of-variance estimate, pooled over pairs."""
    within = between = within_freedom = between_freedom = size = most_people = 0.0
    for pair in range(len(sums)):
        count, people = sums[pair, COUNT], sums[pair, PEOPLE]
        if count > 0.0:
            within += sums[pair, WITHIN_SQUARES]
            between += sums[pair, SQUARES] - sums[pair, WITHIN_SQUARES]
            within_freedom += count - people
            between_freedom += people - 1.0
            size += count - sums[pair, SQUARED_SIZES] / count
            most_people = max(most_people, people)
    if within_freedom == 0.0 or between_freedom == 0.0 or within + between <= 0.0:
        return TYPICAL_CORRELATION
    noise = within / within_freedom
    spread = max(0.0, (between - between_freedom * noise) / size)
    trust = (most_people - 1.0) / (most_people - 1.0 + TYPICAL_CORRELATION_WORTH)
    return trust * spread / (spread + noise) + (1.0 - trust) * TYPICAL_CORRELATION


@allocating_kernel
def effective_fractions(sums: np.ndarray) -> np.ndarray:
    """One over each pair's design effect."""
    correlation = intraclass_correlation(sums)
    fractions = np.ones(len(sums))
    for pair in range(len(sums)):
        if sums[pair, COUNT] > 0.0:
            fractions[pair] /= 1.0 + correlation * (sums[pair, SQUARED_SIZES] / sums[pair, COUNT] - 1.0)
    return fractions


@kernel
def pool(sums: np.ndarray) -> tuple[float, float, float]:
    """The count, mean and sum of squared deviations of all pairs' outcomes together."""
    count = mean = squares = 0.0
    for pair in range(len(sums)):
        added = sums[pair, COUNT]
        if added > 0.0:
            gap, share = sums[pair, MEAN] - mean, added / (count + added)
            squares += sums[pair, SQUARES] + gap * gap * count * share
            mean += gap * share
            count += added
    return count, mean, squares
