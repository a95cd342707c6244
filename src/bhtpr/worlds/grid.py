"""The paper's gridworld: walk from the lower-left corner to the upper-right one."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import sparse

from bhtpr.core.mdp import MDP
from bhtpr.core.methods import Probability
from bhtpr.errors import InputError
from bhtpr.worlds.options import Count, checked

STEP_REWARD = -1.0
GOAL_REWARD = 100.0
DIRECTIONS = np.array([(0, 1), (0, -1), (-1, 0), (1, 0)])  # up, down, left, right, as (x, y)

Cells = list[tuple[int, int] | int]


@checked
def gridworld(
    size: Annotated[int, Field(ge=2, le=2000)] = 7,
    slip: Probability = 0.0,
    walls: Cells | None = None,
    horizon: Count | None = None,
    *,
    pits: Cells | None = None,
) -> MDP:
    """A square grid whose cell (x, y) is state `size * y + x`. Actions are up, down, left and right.

    Each step pays -1, except the step into the goal, which pays 100. With probability `slip` the move's
    direction is drawn uniformly from all four. A move off the grid or into a wall stays put, and a move
    into a pit returns to the start. Walls and pits are (x, y) pairs or states; they remain states, so that
    grids of one size can serve as each other's previous study. `horizon` defaults to 25 * (size - 1).
    """
    states = np.arange(size * size, dtype=np.int32)
    y, x = np.divmod(states, size)
    to_x, to_y = (
        np.clip(at[:, None] + step, 0, size - 1) for at, step in zip((x, y), DIRECTIONS.T, strict=True)
    )
    targets = size * to_y + to_x
    is_wall, is_pit = (_mask(name, cells or [], size) for name, cells in [("walls", walls), ("pits", pits)])
    targets = np.select([is_wall[targets], is_pit[targets]], [states[:, None], 0], targets)
    targets[-1] = states[-1]

    direction_given_action = (1 - slip) * np.eye(4) + slip / 4
    actions, directions = np.nonzero(direction_given_action)
    rows = 4 * states[:, None] + actions
    chances = np.tile(direction_given_action[actions, directions], len(states))
    transitions = sparse.csr_array(
        (chances, (rows.ravel(), targets[:, directions].ravel())), shape=(4 * len(states), len(states))
    )
    return MDP(
        transitions,
        np.full((len(states), 4), STEP_REWARD),
        arrival_rewards=np.where(states == states[-1], GOAL_REWARD - STEP_REWARD, 0.0),
        terminal=[len(states) - 1],
        horizon=horizon or 25 * (size - 1),
        layout=np.column_stack([size - 1 - y, x]),
        name="gridworld",
    )


def _mask(name: str, cells: Cells, size: int) -> np.ndarray:
    mask = np.zeros(size * size, dtype=bool)
    for cell in cells:
        y, x = divmod(cell, size) if isinstance(cell, int) else cell[::-1]
        if not (0 <= x < size and 0 <= y < size):
            raise InputError(f"gridworld: {name} holds {cell}, which is outside the {size}x{size} grid.")
        if size * y + x in (0, size * size - 1):
            raise InputError(f"gridworld: {name} holds {cell}, but the start and the goal must stay free.")
        mask[size * y + x] = True
    return mask


@checked
def grid_corruption(world: MDP, correct_below: Annotated[int, Field(ge=0)] | None = None) -> np.ndarray:
    """A mask of the cells whose x or y is at least `correct_below`: by default the paper's 5 in 7."""
    size = math.isqrt(world.n_states)
    if size * size != world.n_states:
        raise InputError(f"grid_corruption needs a square grid, and this world has {world.n_states} states.")
    y, x = np.divmod(np.arange(world.n_states), size)
    return np.maximum(x, y) >= (round(5 * size / 7) if correct_below is None else correct_below)
