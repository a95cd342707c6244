"""A trial's rules, log and policy in force, over numbered participants. It does no I/O."""

from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from bhtpr.engine import windows
from bhtpr.engine.features import derive_features
from bhtpr.engine.growing_log import Decisions, GrowingLog, LogAt
from bhtpr.engine.log import Log
from bhtpr.engine.policy import Parameters, Policy, State, newcomers, policy_class
from bhtpr.errors import ConvergenceError, InputError
from bhtpr.kernels.cohort import deciding
from bhtpr.kernels.cohort.timelines import ROW
from bhtpr.study.linking import contradicts, episode_outcomes
from bhtpr.study.spec import Study


class Reason(StrEnum):
    """Why a decision did not follow the policy, in the order of the kernel's codes."""

    WITHDRAWN = "withdrawn"
    UNAVAILABLE = "unavailable"
    DOSE_CAP = "dose cap"
    PAUSED = "paused"
    MISSING_CONTEXT = "missing context"
    RUN_IN = "run-in"


REASONS = (None, *(reason.value for reason in Reason))
FALLBACKS = (Reason.PAUSED, Reason.MISSING_CONTEXT, Reason.RUN_IN)
SECOND_OUTCOME = (
    "This study has one outcome for each episode, and this episode's is at another time. "
    "Correct it there, or set it to 0 there first."
)


class Learned(NamedTuple):
    """A policy's state after the log up to the entry `through`, and who made it."""

    policy: Policy
    state: State
    through: int


def limits_of(study: Study) -> np.ndarray:
    """Each action's floor, ceiling and fallback probability, as three rows."""
    protocol, n_actions = study.policy, study.n_actions
    return np.array([*protocol.limits(n_actions), protocol.fallback_probabilities(n_actions)])


def check_runnable(study: Study) -> None:
    if study.n_actions < 2 or not (study.reward.column or study.known_rewards):
        raise InputError("A trial needs at least two `actions` and a `[reward]` in its study file.")


class Engine:
    """Deciding changes nothing until the decisions are added to `log`, so a caller can store them first."""

    def __init__(self, study: Study, previous: Sequence[Log], policy: Policy | None = None) -> None:
        self.previous = previous
        self.log = GrowingLog(study, previous)
        self.pause, self.last_entry = deciding.RUNNING, 0
        self.number = -1  # of the policy in force
        self.in_force: Learned | None = None
        self._derives = study.has_derived
        self.study, self._rezoned = study, 0
        self.amend(study, policy)

    def amend(self, study: Study, policy: Policy | None = None, entry: int | None = None) -> None:
        """Go by this study's `[policy]` from the next decision. Its method makes the next policy.

        `entry` is the amendment's, if the log already holds later ones.
        """
        if study.policy.time_zone != self.study.policy.time_zone:
            self._rezoned = entry or self.last_entry
        self.study = study
        self.policy = policy or policy_class(study.policy.method)(study, self.previous)
        self.limits = limits_of(study)
        self._caps, self._spacing = windows.dose_windows(study), windows.point_windows(study)
        self.steps = windows.Steps.of(study)

    def may_misfit(self, time: int) -> bool:
        """A quick look, which spares most single decisions the call of `misfits`."""
        return len(self._spacing) > 0 or windows.is_no_index(time, self.steps)

    def misfits(self, rows: np.ndarray) -> np.ndarray:
        """Which new rows have a time that fits none of their participant's decision points."""
        found = np.zeros(len(rows), bool)
        if len(self._spacing):
            deciding.mark_crowded(rows, self.log.rows, self.log.participants, self._spacing, found)
        # A trial that began with such times, as format 1 allowed, goes on with them.
        if self.steps.size and not windows.is_no_index(int(self.log.rows["time"][0]), self.steps):
            found |= windows.is_no_index(rows["time"], self.steps)
        return found

    def decide(self, rows: np.ndarray, features: np.ndarray) -> Decisions:
        """Complete, in place, new rows that have a participant, time, episode, availability and draw.

        No participant may have two of them, and `log` must have room for all. `features` is (n, variables).
        """
        probabilities, rules = self._prepare(rows, features)
        deciding.decide(rows, features, probabilities, rules, self.log.rows, self.log.participants)
        return Decisions(rows, features, probabilities)

    def decide_and_log(self, rows: np.ndarray, features: np.ndarray) -> None:
        """As `decide` and `log_decisions` for each row in turn, for a simulation from which nobody withdraws.

        A participant may have several of the rows, unless the study derives features.
        """
        probabilities, rules = self._prepare(rows, features)
        rows["entry"] = self._next_entries(len(rows))
        link = partial(deciding.decide_and_link, rows, features, rules)
        self.log.add_decisions(Decisions(rows, features, probabilities), link)

    def _prepare(self, rows: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, tuple]:
        """Fill in derived features and states. Returns the policy's probabilities and the rules in force."""
        log, participants = self.log, rows["participant"].copy()
        if self._derives:
            latest = log.find(participants, rows["time"].copy())[1]
            derive_features(self.study, features, log.rows, latest, rows["episode"].copy())
        rows["state"] = states = self.study.states_of(features)
        rows["policy"] = self.number
        if self.study.time.is_timestamp:
            # Each row passes it on, so that it outlives the erasure of whoever showed it.
            seen = log.n_rows > 0 and log.rows["offsets_seen"][log.n_rows - 1]
            rows["offsets_seen"] = np.logical_or.accumulate(rows["offsets_seen"]) | seen
        preferences = self._preferences(self.in_force, features, states, participants)
        rules = (
            self.limits,
            self._caps,
            tuple(self.steps),
            self._rezoned,
            self.study.policy.run_in,
            self.pause,
        )
        return deciding.bounded(preferences, self.limits), rules

    def log_decisions(self, decided: Decisions) -> None:
        """Add them under the next entries. A live trial numbers its own, and adds them to `log` itself."""
        decided.rows["entry"] = self._next_entries(len(decided.rows))
        self.log.add_decisions(decided)

    def log_outcomes(self, rows: np.ndarray, values: np.ndarray) -> None:
        self.log.add_outcomes(self._next_entries(len(rows)), rows, values)

    def _next_entries(self, count: int) -> np.ndarray:
        self.last_entry += count
        return np.arange(self.last_entry - count + 1, self.last_entry + 1)

    def update(self) -> int:
        """Learn from the whole log, and put the result in force."""
        self.adopt(self.learn(self.last_entry))
        return self.number

    def probabilities_by_state(self, learned: Learned | None = None) -> np.ndarray:
        """(states, actions): what an available newcomer would get, with every number at its mean."""
        states = np.arange(self.study.n_states, dtype=np.int32)
        features = self.study.features_in(states)
        preferences = self._preferences(learned or self.in_force, features, states, newcomers(len(states)))
        return deciding.bounded(preferences, self.limits)

    def _preferences(self, learned: Learned | None, *situations: np.ndarray) -> np.ndarray:
        assert learned is not None
        preferences = np.ascontiguousarray(learned.policy.preferences(learned.state, *situations), np.float64)
        if preferences.shape != (len(situations[0]), self.limits.shape[1]):
            raise InputError(f"The policy's preferences have shape {preferences.shape}, not (rows, actions).")
        return preferences

    def is_second_outcome(self, rows: np.ndarray, values: np.ndarray) -> bool:
        """Whether these outcomes would leave some episode with two that differ."""
        if self.study.reward.at != "episode_end":
            return False
        whole = self.log.rows_of(np.unique(self.log.rows["episode"][rows]))
        outcomes, order = self.log.rows["outcome"][whole], np.argsort(whole)
        outcomes[order[np.searchsorted(whole, rows, sorter=order)]] = values
        episodes = np.unique(self.log.rows["episode"][whole], return_inverse=True)[1]
        return bool(contradicts(outcomes, episode_outcomes(outcomes, episodes)).any())

    def decisions_until_update(self) -> int:
        """Zero or less if an update is due."""
        through = self.in_force.through if self.in_force else 0
        return self.study.policy.update_every - self.log.n_rows + self.log.count_rows(through)

    def learn(self, through: int, policy: Policy | None = None, repeating: Sequence[int] = ()) -> Learned:
        """The next policy, from the log up to that entry. Decisions may go on meanwhile.

        With `repeating`, it starts afresh and first makes the updates up to each of those entries again.
        """
        policy = policy or self.policy
        state = policy.start() if repeating else self._state_for(policy)
        for entry in (*repeating, through):
            state = policy.update(state, LogAt(self.log, entry))
        if np.isnan(np.concatenate([[], *state.parameters.values()], axis=None)).any():
            raise ConvergenceError("The update gave parameters that are not numbers.")
        return Learned(policy, state, through)

    def restore(self, through: int, parameters: Parameters) -> Learned:
        """A policy that `learn` made earlier or elsewhere."""
        policy = self.policy
        return Learned(
            policy, policy.restore(self._state_for(policy), LogAt(self.log, through), parameters), through
        )

    def adopt(self, learned: Learned, number: int | None = None) -> None:
        self.in_force, self.number = learned, self.number + 1 if number is None else number

    def _state_for(self, policy: Policy) -> State:
        last = self.in_force
        return last.state if last and type(last.policy) is type(policy) else policy.start()


def new_rows(count: int) -> np.ndarray:
    return np.zeros(count, ROW)
