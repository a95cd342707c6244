"""The chainworld of Nofshin et al. (2024): an agent prompts a short-sighted person towards a goal.

The person's state h is 0 when they have disengaged, 1 at the start, and the last one at the goal. They rest
(0) or work (1), whichever is optimal in their own MDP. The agent's state is 2h + the person's last action.
"""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import sparse

from bhtpr.core.mdp import MDP
from bhtpr.core.methods import Probability
from bhtpr.core.solve import solve
from bhtpr.worlds.grid import GOAL_REWARD, STEP_REWARD
from bhtpr.worlds.options import Count, Discount, checked

DISENGAGED, START = 0, 1
REST, WORK = 0, 1


@checked
def chainworld(
    length: Annotated[int, Field(ge=3, le=1000)] = 10,
    move: Probability = 1.0,
    horizon: Count = 50,
    *,
    disengage: Probability | None = None,
    disengaged_reward: float = STEP_REWARD,
    prompt_cost: float = 0.0,
    burden: float = -0.5,
    goal_value: float = 10.0,
    discount: Discount = 0.3,
    prompted_discount: Discount = 0.95,
) -> MDP:
    """The agent's MDP over `length` human states. Action 1 prompts; action 0 does nothing.

    A person who works advances with probability `move`. One who rests disengages for good with probability
    `disengage` (by default `move`), and otherwise stays or slips back with equal chances. They weigh the
    `burden` of each step of work against `goal_value`, with `discount`, or `prompted_discount` if prompted.

    The agent gets -1 a step and 100 for the step into the goal. Disengaging does not end the episode: each
    remaining step pays `disengaged_reward`.
    """
    dynamics = _persons_dynamics(length, move, move if disengage is None else disengage)
    person = MDP(
        dynamics,
        np.tile([0.0, burden], (length, 1)),
        arrival_rewards=goal_value * (np.arange(length) == length - 1),
        start=START,
        terminal=[DISENGAGED, length - 1],
    )
    q_values = np.stack([solve(person, discount=d).q_values for d in (discount, prompted_discount)], axis=1)
    choices = np.where(q_values[..., WORK] > q_values[..., REST], WORK, REST)

    progress, last_action = np.divmod(np.arange(2 * length), 2)
    choice = choices[progress].ravel()
    outcomes = sparse.coo_array(dynamics[progress.repeat(2), choice])
    transitions = sparse.csr_array(
        (outcomes.data, (outcomes.row, 2 * outcomes.col + choice[outcomes.row])),
        shape=(4 * length, 2 * length),
    )
    at_goal = progress == length - 1
    return MDP(
        transitions,
        np.where(progress == DISENGAGED, disengaged_reward, STEP_REWARD)[:, None] - [0.0, prompt_cost],
        arrival_rewards=(GOAL_REWARD - STEP_REWARD) * at_goal,
        start=2 * START + REST,
        terminal=np.flatnonzero(at_goal),
        horizon=horizon,
        layout=np.column_stack([last_action, progress]),
        name="chainworld",
    )


def _persons_dynamics(length: int, move: float, disengage: float) -> np.ndarray:
    dynamics = np.zeros((length, 2, length))
    engaged = np.arange(START, length - 1)
    dynamics[engaged, WORK, engaged + 1] = move
    dynamics[engaged, WORK, engaged] = 1 - move
    dynamics[engaged, REST, DISENGAGED] = disengage
    dynamics[engaged, REST, engaged] = (1 - disengage) / 2
    dynamics[engaged, REST, np.maximum(engaged - 1, START)] += (1 - disengage) / 2
    dynamics[[DISENGAGED, -1], :, [DISENGAGED, -1]] = 1.0
    return dynamics


@checked
def chain_corruption(world: MDP, correct_below: Annotated[int, Field(ge=0)] | None = None) -> np.ndarray:
    """A mask of the states numbered at least `correct_below`: by default the paper's 14 in 20."""
    first = 2 * round(0.35 * world.n_states) if correct_below is None else correct_below
    return np.arange(world.n_states) >= first
