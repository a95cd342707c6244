"""A learner that is driven one step at a time."""

import math
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bhtpr.core import checks, inspection, own_test
from bhtpr.core.agent_file import CALL, DECIDE, END, FORMAT_VERSION, OBSERVE, WEIGH, SavedAgent, unpacked
from bhtpr.core.assembly import assemble, has_weights, weights_shape
from bhtpr.core.endings import EnvironmentTask
from bhtpr.core.mdp import MDP
from bhtpr.core.methods import Method, Mixture
from bhtpr.core.prior import Prior
from bhtpr.core.studies import Studies, with_endings
from bhtpr.core.task import Task
from bhtpr.errors import InputError
from bhtpr.files.archive import open_archive, save_archive
from bhtpr.kernels.online import acting, learning
from bhtpr.kernels.online.model import update_model

MAX_REWARD = 1e100
_FIRST_ROOM = 256  # steps that fit before the learner's arrays must grow
_SOURCES = {"optimal-mix": "optimal", "fixed": "fixed"}
_NOT_GIVEN: Any = object()


class Decision(NamedTuple):
    action: int
    source: str
    """Whose choice it was: "prior", "online" or "explore"; "optimal" or "fixed" for those baselines."""
    probabilities: np.ndarray
    """(A,): the chance that each action had, over all of this step's draws and ties."""


class Agent:
    """Learns a task online: `decide`, act, `observe`, and `end_episode` when an episode stops.

    With the same seed and the same steps it acts exactly as the method does in `simulate`.
    `test(agent, episode)` replaces the method's own test: after each episode it gives the new `weights`.
    """

    def __init__(
        self,
        task: Task,
        method: Method | None = None,
        prior: Studies = None,
        seed: int = 0,
        test: own_test.WeightingRule | None = None,
    ) -> None:
        if not isinstance(task, Task):
            hint = "world.task" if isinstance(task, MDP) else "a bhtpr.Task"
            raise InputError(f"An agent is given a task, not {task!r}. Pass {hint}.")
        self.task, self.method, self.prior = task, Mixture() if method is None else method, prior
        self.seed = checks.whole_number(seed, "seed", 0, 2**128 - 1)
        self._room, self._test = _FIRST_ROOM, test
        self._learner, self._previous = assemble(
            task, self.method, prior, self._room, self._room, test is not None
        )
        if test is not None:
            checks.takes_arguments(test, "test", "agent", "episode")
            if not has_weights(self.method):
                raise InputError("A test sets weights, so use BHTPR, or Mixture with the previous study.")
        update_model(self._learner)
        self._rng = np.random.Generator(np.random.PCG64(self.seed))
        self._status = self._learner.status[0]
        self._draws_ahead = self.method.kind in ("posterior-sampling", "policy-reuse")
        self._sources = (_SOURCES.get(self.method.kind, "prior"), "online", "explore")
        self._calls = bytearray()

    @classmethod
    def for_environment(
        cls,
        env: Any,
        method: Method | None = None,
        prior: Studies = None,
        seed: int = 0,
        test: own_test.WeightingRule | None = None,
    ) -> Agent:
        """An agent for `Task.for_environment(env)`. A study may be ordinary logs of the observations."""
        task = EnvironmentTask(env)
        return cls(task, method, with_endings(prior, task), seed, test)

    def decide(self, state: int) -> Decision:
        state, reusing = self._acting_state(state), 0
        if self._draws_ahead:
            if self._status["draw_due"]:
                learning.draw_ahead(self._learner, self._rng)
            reusing = 1 + int(self._status["reusing"])
        draw, probabilities = self._rng.random, np.empty(self.task.n_actions)
        action, source = acting.decide(self._learner, state, (draw(), draw(), draw()), probabilities)
        self._calls += CALL.pack(DECIDE, state, action, reusing, 0.0)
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
        self._calls += CALL.pack(OBSERVE, state, action, next_state, paid)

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
        episode = None if self._test is None else own_test.current_episode(self._learner)
        learning.end_episode(self._learner, self._previous)
        self._calls += CALL.pack(END, 0, 0, 0, outcome)
        if self._test is not None and episode is not None:
            before = self.weights
            after = own_test.checked_weights(self._test(self, episode), before.shape, "The test's result")
            for study, state in np.argwhere(np.atleast_2d(after != before)).tolist():
                self._weigh(study, state, np.atleast_2d(after)[study, state])

    @property
    def weights(self) -> np.ndarray:
        """(S,): the probability that the previous study holds; 0 in states that it says nothing about.

        Mixture, given a list of J studies, has (J, S).
        """
        if not has_weights(self.method):
            raise AttributeError("Only BHTPR, and Mixture when it uses the previous study, have weights.")
        return inspection.weights_of(self._learner, weights_shape(self.task, self.method, self.prior))

    @property
    def hypotheses(self) -> np.ndarray:
        """Mixture's (S, 3) or (J, S, 3) probabilities that old transitions are same, similar or unrelated."""
        if not isinstance(self.method, Mixture):
            raise AttributeError("Only Mixture has hypotheses. See weights.")
        return inspection.hypotheses_of(self._learner, weights_shape(self.task, self.method, self.prior))

    @property
    def policy(self) -> np.ndarray:
        """(S, A): the probability of each action now, exploration included."""
        return inspection.policy_of(self._learner, self.task, deepcopy(self._rng))

    @property
    def action_values(self) -> np.ndarray:
        """(S, A): the discounted values that it plans with, optimism included; -inf where it cannot act."""
        return inspection.action_values_of(self._learner, self.task, deepcopy(self._rng))

    @property
    def model(self) -> MDP:
        """Its estimate of the world, without optimism."""
        return inspection.model_of(self._learner, self.task)

    @property
    def study(self) -> Prior:
        """Its own counts and outcomes, which can be another agent's previous study."""
        return inspection.study_of(self._learner, self.task)

    def play(self, env: Any, episodes: int, seed: int | None = None) -> np.ndarray:
        """Learn in a Gymnasium environment with discrete spaces, and give each episode's return.

        `seed` resets the environment's randomness before the first episode.
        """
        from bhtpr.core.environments import NumberedEnv, play_episode

        numbered = NumberedEnv(env, self.task, seed)
        returns = np.zeros(checks.whole_number(episodes, "episodes", 1, 10**9))
        for episode in range(len(returns)):
            returns[episode], _ = play_episode(
                self, self.task, numbered.reset(), lambda state: self.decide(state).action, numbered.step
            )
        return returns

    def copy(self) -> Agent:
        """An independent agent that continues exactly as this one does. They share the test, if any."""
        clone = object.__new__(type(self))
        shared = ("task", "method", "prior", "_previous", "_test", "_learner", "_status")
        clone.__dict__ = {k: v if k in shared else deepcopy(v) for k, v in self.__dict__.items()}
        clone._learner = inspection.copied(self._learner)
        clone._status = clone._learner.status[0]
        return clone

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Agent:
        return self.copy()

    def save(self, path: str | Path) -> None:
        """Write everything, mid-episode too. The loaded agent continues exactly as this one does."""
        history = (bytes(self._calls), self._test is not None, self._rng.bit_generator.state)
        saved = SavedAgent(self.task, self.method, self.prior, self.seed, *history)
        save_archive(path, "agent", FORMAT_VERSION, *saved.packed())

    @classmethod
    def load(cls, path: str | Path, test: own_test.WeightingRule | None = None) -> Agent:
        """A file holds no code, so an agent that had its own test must be given it again."""
        with open_archive(path, "agent", FORMAT_VERSION) as (header, arrays):
            saved = unpacked(header, arrays)
            if saved.own_test != (test is not None):
                remedy = "its own test. Pass it as test=" if saved.own_test else "no test. Leave test out"
                raise InputError(f"The agent in {path} was saved with {remedy}.")
            agent = cls(saved.task, saved.method, saved.prior, saved.seed, *([test] if test else []))
            agent._test = None  # its results are among the calls
            for call in CALL.iter_unpack(saved.calls):
                agent._replay(*call)
            agent._test, agent._calls = test, bytearray(saved.calls)
            if saved.generator is not None:
                agent._rng.bit_generator.state = saved.generator
        return agent

    def _replay(self, call: int, state: int, action: int, other: int, number: float) -> None:
        reward = None if math.isnan(number) else number
        if call == DECIDE:
            if other and self.method.kind == "policy-reuse" and self._status["draw_due"]:
                self._status["reusing"] = self._status["reuse_chance"] = other == 2
                self._status["draw_due"] = False
            self.decide(state)
        elif call == OBSERVE:
            self.observe(state, action, other, reward)
        elif call == WEIGH:
            weight = checks.real_number(number, "weight", 0.0, 1.0)
            self._weigh(action, _index(state, "state", self.task.n_states), weight)
        else:
            self.end_episode(reward)

    def _weigh(self, study: int, state: int, weight: float) -> None:
        own_test.set_weight(self._learner, study, state, weight)
        self._calls += CALL.pack(WEIGH, state, study, 0, weight)

    def __reduce__(self) -> Any:
        raise TypeError("An Agent cannot be pickled. Use copy, or save and Agent.load.")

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
