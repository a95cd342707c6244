"""A world from Gymnasium's table: `P[state][action]` lists (probability, next state, reward, terminated)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from bhtpr.core import checks
from bhtpr.core.outcomes import Outcomes, dynamics_and_rewards, reachable
from bhtpr.core.task import Task
from bhtpr.errors import InputError

# These watch or limit an episode. Any other `step` or `reset` may make the table untrue.
_PASSIVE_WRAPPERS = (
    gymnasium.Wrapper,
    wrappers.HumanRendering,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.TimeLimit,
)


def world_arguments(core: Any, start: Any) -> dict[str, Any]:
    """The arguments of `MDP` for an unwrapped environment."""
    name = core.spec.id if core.spec else type(core).__name__
    n_states, n_actions = _table_sizes(core, name)
    if start is None:
        start = getattr(core, "initial_state_distrib", None)
    if start is None:
        raise InputError(f"{name} has no initial_state_distrib. Pass start=, a state or a distribution.")
    start = Task(n_states, n_actions, start=start).start
    outcomes, terminated = _read_table(core.P, n_states, n_actions, name)

    # Gymnasium ends episodes on transitions, a world in states. A state that episodes both pass through
    # and end in gets a terminal copy, numbered after the environment's own states.
    passed = reachable(outcomes.where(~terminated), start)
    terminal = np.zeros(n_states, dtype=bool)
    terminal[outcomes.next_states[terminated]] = True
    terminal &= ~passed
    # The table may also go on through a terminal state, from states that this start never reaches. A world
    # cannot, so they are left out. In Taxi they are those where the passenger has been delivered already.
    going_on = outcomes.where(~terminated & ~terminal[outcomes.states])
    backwards = going_on._replace(states=going_on.next_states, next_states=going_on.states)
    left_out = np.flatnonzero(reachable(backwards, terminal) & ~terminal)
    terminal[left_out] = True
    redirected = terminated & passed[outcomes.next_states] & ~terminal[outcomes.states]
    copied, copy_numbers = np.unique(outcomes.next_states[redirected], return_inverse=True)
    outcomes.next_states[redirected] = n_states + copy_numbers
    terminal = np.append(terminal, np.ones(len(copied), dtype=bool))
    start = np.append(start, np.zeros(len(copied)))
    arguments = dynamics_and_rewards(outcomes, terminal, start, n_actions)
    arguments["available"][left_out] = False
    return arguments | {"layout": _layout(core, len(terminal)), "name": name}


def _table_sizes(core: Any, name: str) -> tuple[int, int]:
    states, actions = core.observation_space, core.action_space
    numbered = all(isinstance(s, gymnasium.spaces.Discrete) and s.start == 0 for s in (states, actions))
    if not numbered or not hasattr(core, "P"):
        raise InputError(
            f"{name} has no transition table P over states and actions numbered from 0. "
            "Agent.play needs no table, and learns in any environment with discrete spaces."
        )
    if getattr(core, "fickle_passenger", False):
        raise InputError(f"The table of {name} leaves out the fickle passenger. Set fickle_passenger=False.")
    return checks.checked_sizes(states.n, actions.n)


def step_limits(env: Any) -> list[int]:
    """The time limits among the wrappers, none of which may change what the table says."""
    if not isinstance(env, gymnasium.Env):
        raise InputError(f'Give one environment, such as gymnasium.make("FrozenLake-v1"), not {env!r}.')
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        kind = type(env)
        if not any(kind.step is known.step and kind.reset is known.reset for known in _PASSIVE_WRAPPERS):
            raise InputError(
                f"The wrapper {kind.__name__} may change observations, actions or rewards, which the table "
                "would not show. Remove it, or pass env.unwrapped for the world without any wrapper."
            )
        if isinstance(env, wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return limits


def _read_table(table: Any, n_states: int, n_actions: int, name: str) -> tuple[Outcomes, np.ndarray]:
    rows = []
    for state, action in np.ndindex(n_states, n_actions):
        try:
            for probability, next_state, reward, terminated in table[state][action]:
                checks.real_number(probability, "a probability", 0.0, 1.0 + checks.ROUNDING)
                checks.whole_number(next_state, "a next state", 0, n_states - 1)
                if not np.isfinite(reward):
                    raise InputError(f"a reward must be finite, not {reward}.")
                if probability > 0:
                    rows.append((state, action, next_state, probability, reward, bool(terminated)))
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{name}: P[{state}][{action}] must list "
                f"(probability, next state, reward, terminated): {error}"
            ) from error
    columns = np.array(rows, dtype=np.float64).reshape(-1, 6).T
    states, actions, next_states = columns[:3].astype(np.int64)
    return Outcomes(states, actions, next_states, columns[3], columns[4]), columns[5] > 0


def _layout(core: Any, n_states: int) -> np.ndarray | None:
    """Rows and columns, where the states are exactly the cells of a map."""
    for shape in (np.shape(getattr(core, "desc", ())), getattr(core, "shape", ())):
        if isinstance(shape, tuple) and len(shape) == 2 and shape[0] * shape[1] == n_states:
            return np.column_stack(np.divmod(np.arange(n_states), shape[1]))
    return None
