"""Any MDP as a Gymnasium environment. Importing this registers the paper's two worlds."""

from typing import Any

import gymnasium
import numpy as np

from bhtpr.core.mdp import MDP
from bhtpr.errors import InputError
from bhtpr.worlds.catalogue import make

type Info = dict[str, Any]


class TabularEnv(gymnasium.Env[int, int]):
    """Plays `world`, truncating at its horizon. `info["action_mask"]` marks the available actions."""

    def __init__(self, world: MDP) -> None:
        self.world = world
        self.observation_space = gymnasium.spaces.Discrete(world.n_states)  # type: ignore[assignment]
        self.action_space = gymnasium.spaces.Discrete(world.n_actions)  # type: ignore[assignment]
        self._start = world.start.cumsum()
        self._state: int | None = None
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[int, Info]:
        super().reset(seed=seed)
        self._state, self._steps = self._draw(self._start), 0
        return self._state, self._info(self._state)

    def step(self, action: int) -> tuple[int, float, bool, bool, Info]:
        world, state = self.world, self._state
        if state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        if world.terminal[state]:
            return state, 0.0, True, False, self._info(state)
        if not (self.action_space.contains(action) and world.available[state, action]):
            raise InputError(f"Action {action!r} is not available in state {state}.")
        dynamics, pair = world.transitions, state * world.n_actions + int(action)
        row = slice(dynamics.indptr[pair], dynamics.indptr[pair + 1])
        self._state = arrived = int(dynamics.indices[row][self._draw(dynamics.data[row].cumsum())])
        self._steps += 1
        reward = world.rewards[state, action] + world.arrival_rewards[arrived]
        if world.reward_noise:
            reward += self.np_random.normal(scale=world.reward_noise)
        terminated = bool(world.terminal[arrived])
        truncated = not terminated and world.horizon is not None and self._steps >= world.horizon
        return arrived, float(reward), terminated, truncated, self._info(arrived)

    def _draw(self, cumulative: np.ndarray) -> int:
        return int(cumulative.searchsorted(self.np_random.random() * cumulative[-1], side="right"))

    def _info(self, state: int) -> Info:
        return {"action_mask": self.world.available[state].astype(np.int8)}


def _built_in(name: str, render_mode: None = None, **options: Any) -> TabularEnv:
    if render_mode is not None:
        raise InputError(f"{name} has no render modes, so render_mode cannot be {render_mode!r}.")
    return TabularEnv(make(name, **options))


for _name in ("Gridworld", "Chainworld"):
    gymnasium.register(f"bhtpr/{_name}-v0", f"{__name__}:_built_in", kwargs={"name": _name})
