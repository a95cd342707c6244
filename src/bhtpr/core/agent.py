"""A learner that is driven one step at a time."""

import math
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bhtpr.core import checks
from bhtpr.core.assembly import assemble, has_weights
from bhtpr.core.mdp import MDP
from bhtpr.core.methods import Method, Mixture, method_from
from bhtpr.core.pair_matrix import from_arrays, to_arrays
from bhtpr.core.prior import Prior
from bhtpr.core.task import Task
from bhtpr.errors import InputError
from bhtpr.files.archive import open_archive, save_archive
from bhtpr.kernels.evidence import SHARES, hypothesis_weights, share_posterior
from bhtpr.kernels.online import acting, learning
from bhtpr.kernels.online.model import update_model

FORMAT_VERSION = 1
MAX_REWARD = 1e100
_TASK_ARRAYS = ("rewards", "arrival_rewards", "start", "terminal", "available")
_PRIOR_ARRAYS = ("policy", "proximal_rewards", "reward_means", "reward_counts", "reward_squares")
_ADVISERS = {"optimal-mix": "optimal", "fixed": "fixed"}
_NOT_GIVEN: Any = object()

# A saved agent is its calls, in order: (call, state, action, next state, reward). Loading makes them again,
# so the file depends on no internal layout and nothing in it reaches a kernel unchecked.
_CALL = struct.Struct("<Biiid")
_DECIDE, _OBSERVE, _END = 0, 1, 2


class Decision(NamedTuple):
    action: int
    source: str
    """Whose choice it was: "prior", "online" or "explore"; "optimal" or "fixed" for those baselines."""
    probabilities: np.ndarray
    """(A,): the chance that each action had, over all of this step's draws and ties."""


class Agent:
    """Learns a task online: `decide`, act, `observe`, and `end_episode` when an episode stops.

    With the same seed and the same steps it acts exactly as the method does in `simulate`.
    """

    def __init__(
        self, task: Task, method: Method | None = None, prior: Prior | None = None, seed: int = 0
    ) -> None:
        if not isinstance(task, Task):
            hint = "world.task" if isinstance(task, MDP) else "a bhtpr.Task"
            raise InputError(f"An agent is given a task, not {task!r}. Pass {hint}.")
        self.task, self.method, self.prior = task, Mixture() if method is None else method, prior
        self.seed = checks.whole_number(seed, "seed", 0, 2**128 - 1)
        self._room = 256
        self._learner, self._previous = assemble(task, self.method, prior, self._room, self._room)
        update_model(self._learner)
        self._rng = np.random.default_rng(self.seed)
        self._status = self._learner.status[0]
        self._draws_ahead = self.method.kind in ("posterior-sampling", "policy-reuse")
        self._sources = (_ADVISERS.get(self.method.kind, "prior"), "online", "explore")
        self._calls = bytearray()

    @classmethod
    def for_environment(
        cls, env: Any, method: Method | None = None, prior: Prior | None = None, seed: int = 0
    ) -> "Agent":
        """An agent that learns rewards too, with a state for each observation and a last one for "ended"."""
        from bhtpr.core.spaces import Numbering

        ended = Numbering(env.observation_space).size
        return cls(Task(ended + 1, Numbering(env.action_space).size, terminal=[ended]), method, prior, seed)

    def decide(self, state: int) -> Decision:
        state = self._acting_state(state)
        if self._draws_ahead and self._status["draw_due"]:
            learning.draw_ahead(self._learner, self._rng)
        draw, probabilities = self._rng.random, np.empty(self.task.n_actions)
        action, source = acting.decide(self._learner, state, (draw(), draw(), draw()), probabilities)
        self._calls += _CALL.pack(_DECIDE, state, action, 0, 0.0)
        return Decision(action, self._sources[source], probabilities)

    def observe(self, state: int, action: int, next_state: int, reward: float | None = _NOT_GIVEN) -> None:
        """Learn from a step, whoever chose its action. Where rewards are learned, None is a missing one."""
        task = self.task
        state = self._acting_state(state)
        action = _index(action, "action", task.n_actions)
        next_state = _index(next_state, "next_state", task.n_states)
        if not task.available[state, action]:
            raise InputError(f"Action {action} is not available in state {state}. Check the task.")
        if task.rewards is not None:
            paid = task.rewards.item(state, action) + task.arrival_rewards.item(next_state)
        elif reward is _NOT_GIVEN:
            raise InputError(
                "This task's rewards are learned, so pass reward=: a number (0 if the outcome comes only at "
                "the episode's end), or None if it is missing."
            )
        else:
            paid = _reward(reward)
        if self._room == 0:
            self._grow()
        self._room -= 1
        learning.observe(self._learner, state, action, next_state, paid)
        self._calls += _CALL.pack(_OBSERVE, state, action, next_state, paid)

    def end_episode(self, reward: float | None = None) -> None:
        """Close the episode, whether it terminated or was cut short.

        `reward` is an outcome of the whole episode. It is added to the last step's reward if that step
        reached a terminal state, and is otherwise shared equally among the steps.
        """
        outcome = _reward(reward)
        if reward is not None:
            if self.task.rewards is not None:
                raise InputError("This task's rewards are known, so an episode has no outcome to learn from.")
            if self._status["path_length"] == 0:
                raise InputError("This episode has no steps to credit its reward to. Call observe first.")
            learning.credit_final_outcome(self._learner, outcome)
        learning.end_episode(self._learner, self._previous)
        self._calls += _CALL.pack(_END, 0, 0, 0, outcome)

    @property
    def weights(self) -> np.ndarray:
        """(S,): the probability that the previous study holds; 0 in states that it says nothing about."""
        if not has_weights(self.method):
            raise AttributeError("Only BHTPR, and Mixture when it uses the previous study, have weights.")
        weights = np.empty(self.task.n_states)
        learning.fill_weights(self._learner, np.empty(len(SHARES)), weights)
        return weights

    @property
    def hypotheses(self) -> np.ndarray:
        """Mixture's (S, 3) probabilities that the old transitions are the same, similar or unrelated."""
        if not isinstance(self.method, Mixture):
            raise AttributeError("Only Mixture has hypotheses. See weights.")
        evidence, shares = self._learner.evidence[0], np.empty(len(SHARES))
        share_posterior(evidence, shares)
        return np.array([hypothesis_weights(row, shares) for row in evidence])

    def play(self, env: Any, episodes: int, seed: int | None = None) -> np.ndarray:
        """Learn in a Gymnasium environment with discrete spaces, and give each episode's return.

        `seed` resets the environment's randomness before the first episode.
        """
        from bhtpr.core.spaces import Numbering

        task, states, actions = self.task, Numbering(env.observation_space), Numbering(env.action_space)
        if states.size > task.n_states or actions.size != task.n_actions:
            raise InputError(
                f"The environment has {states.size} observations and {actions.size} actions, but the task "
                f"has {task.n_states} states and {task.n_actions} actions. See Agent.for_environment."
            )
        returns = np.zeros(checks.whole_number(episodes, "episodes", 1, 10**9))
        for episode in range(len(returns)):
            state = states.number(env.reset(seed=seed if episode == 0 else None)[0])
            steps, truncated = 0, False
            while not (truncated or task.terminal[state] or steps == task.horizon):
                action = self.decide(state).action
                observation, reward, terminated, truncated, _ = env.step(actions.value(action))
                next_state = states.number(observation)
                if terminated and not task.terminal[next_state]:
                    if not task.terminal[-1]:
                        raise InputError(
                            f"The environment ended in state {next_state}, which the task does not call "
                            "terminal. Add it to terminal, or use Agent.for_environment."
                        )
                    next_state = task.n_states - 1
                self.observe(state, action, next_state, reward)
                returns[episode] += reward
                state, steps = next_state, steps + 1
            self.end_episode()
        return returns

    def save(self, path: str | Path) -> None:
        """Write everything, mid-episode too. The loaded agent continues exactly as this one does."""
        arrays = {f"task_{name}": getattr(self.task, name) for name in _TASK_ARRAYS}
        if self.prior is not None:
            arrays |= to_arrays(self.prior.counts) | {
                name: getattr(self.prior, name) for name in _PRIOR_ARRAYS
            }
        arrays["calls"] = np.frombuffer(bytes(self._calls), np.uint8)
        header = {
            "method": self.method.model_dump(mode="json"),
            "seed": self.seed,
            "horizon": self.task.horizon,
        }
        save_archive(
            path, "agent", FORMAT_VERSION, header, {k: v for k, v in arrays.items() if v is not None}
        )

    @classmethod
    def load(cls, path: str | Path) -> "Agent":
        with open_archive(path, "agent", FORMAT_VERSION) as (header, arrays):
            parts: dict[str, Any] = {name: arrays.get(f"task_{name}") for name in _TASK_ARRAYS}
            n_states, n_actions = arrays["task_available"].shape
            task = Task(n_states, n_actions, horizon=header["horizon"], **parts)
            prior = None
            if "indptr" in arrays:
                prior = Prior(from_arrays(arrays, task.n_states), **{n: arrays.get(n) for n in _PRIOR_ARRAYS})
            agent = cls(task, method_from(dict(header["method"])), prior, header["seed"])
            for call, state, action, next_state, number in _CALL.iter_unpack(
                arrays["calls"].reshape(-1, _CALL.size).tobytes()
            ):
                reward = None if math.isnan(number) else number
                if call == _DECIDE:
                    agent.decide(state)
                elif call == _OBSERVE:
                    agent.observe(state, action, next_state, reward)
                else:
                    agent.end_episode(reward)
        return agent

    def __reduce__(self) -> Any:
        raise TypeError("An Agent cannot be pickled or copied. Use save and Agent.load.")

    def _acting_state(self, state: Any) -> int:
        state = _index(state, "state", self.task.n_states)
        if self.task.terminal[state]:
            raise InputError(f"State {state} is terminal, so no action is taken there. Call end_episode.")
        return state

    def _grow(self) -> None:
        """Double whichever of the edge pool and the path is nearly full."""
        grown, spare = {}, []
        for name, used in (("edges", self._status["n_edges"]), ("path", self._status["path_length"])):
            array = getattr(self._learner, name)
            grown[name] = array if len(array) - used >= 128 else np.resize(array, 2 * len(array))
            spare.append(len(grown[name]) - int(used))
        grown["links"] = self._learner.links
        if grown["edges"] is not self._learner.edges:
            grown["links"] = np.resize(grown["links"], 2 * len(grown["links"]))
        self._learner, self._room = self._learner._replace(**grown), min(spare)


def _index(value: Any, name: str, size: int) -> int:
    return (
        value if type(value) is int and 0 <= value < size else checks.whole_number(value, name, 0, size - 1)
    )


def _reward(value: Any) -> float:
    return math.nan if value is None else checks.real_number(value, "reward", -MAX_REWARD, MAX_REWARD)
