"""All that happened in a trial and in what order, so that its policy can be run again on other draws."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bhtpr.engine.engine import Engine
from bhtpr.engine.growing_log import Decisions, GrowingLog
from bhtpr.engine.log import Log
from bhtpr.engine.policy import Policy, policy_class
from bhtpr.kernels.cohort.deciding import UNAVAILABLE, WITHDRAWN
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING

# What to add to the logged outcomes of these rows of a rerun's log.
type Shift = Callable[[GrowingLog, np.ndarray], np.ndarray]


class Change(NamedTuple):
    """The rules from just after `entry`. With `through`, a policy learned up to that entry came in force."""

    entry: int
    study: Study
    pause: int
    through: int | None = None
    own_policy: type[Policy] | None = None


class Recording(NamedTuple):
    previous: Sequence[Log]
    names: Sequence[str]  # of the participants, by number
    decisions: Decisions  # in the order of their entries
    outcomes: np.ndarray  # of dtype OUTCOME, likewise
    changes: Sequence[Change]  # the first makes the first policy

    @classmethod
    def of(cls, engine: Engine, names: Sequence[str], changes: Sequence[Change]) -> Recording:
        log = engine.log
        decisions = Decisions(*(each.copy() for each in log.decisions))
        return cls(
            engine.previous, list(names), decisions, log.outcomes[: log.n_outcomes].copy(), list(changes)
        )

    def first(self, count: int) -> Recording:
        """With only this many decisions."""
        decisions = Decisions(*(each[:count] for each in self.decisions))
        return self._replace(decisions=decisions, outcomes=self.outcomes[self.outcomes["row"] < count])

    @property
    def n_updates(self) -> int:
        return sum(change.through is not None for change in self.changes)

    def draws_for_logged_actions(self) -> np.ndarray:
        """Draws that give the logged actions even if the probabilities are somewhat other."""
        rows, _, probabilities = self.decisions
        action, places = rows["action"], np.arange(len(rows))
        middles = probabilities.cumsum(axis=1)[places, action] - probabilities[places, action] / 2
        return np.select([action == 0, action == probabilities.shape[1] - 1], [0.0, 1 - 1e-12], middles)


class Rerunner:
    """Contexts, availability before caps, and the timing of everything stay as they were logged."""

    def __init__(self, recording: Recording) -> None:
        self.recording, rows = recording, recording.decisions.rows
        self._changes: dict[int, list[Change]] = {}
        for change in recording.changes:
            self._changes.setdefault(change.entry, []).append(change)
        last = max(rows["entry"].max(initial=0), recording.outcomes["entry"].max(initial=0))
        learned = (change.through or 0 for change in recording.changes)
        cuts = sorted({*self._changes, *learned, *_dependencies(recording), int(last)})
        ends = (np.searchsorted(each["entry"], cuts, "right").tolist() for each in (rows, recording.outcomes))
        self._cuts = list(zip(cuts, *ends, strict=True))
        self._policies: dict[int, Policy] = {}

    def __getstate__(self) -> dict:
        return vars(self) | {"_policies": {}}

    def run(self, draws: np.ndarray, shift: Shift | None = None) -> Decisions:
        """The decisions on these draws, with the outcomes that were logged for them."""
        recording, first = self.recording, self.recording.changes[0]
        engine = Engine(first.study, recording.previous, self._policy(first))
        engine.log.make_room(len(recording.names))
        entries: dict[int, int] = {}  # this engine's entry at each of the trial's
        for cut, n_rows, n_outcomes in self._cuts:
            if n_rows > engine.log.n_rows:
                self._decide(engine, slice(engine.log.n_rows, n_rows), draws)
            if len(outcomes := recording.outcomes[engine.log.n_outcomes : n_outcomes]):
                chosen = outcomes["row"].astype(np.int64)
                engine.log_outcomes(chosen, outcomes["value"] + (shift(engine.log, chosen) if shift else 0.0))
            entries[cut] = engine.last_entry
            for change in self._changes.get(cut, ()):
                engine.pause = change.pause
                if change.study is not engine.study:
                    engine.amend(change.study, self._policy(change))
                if change.through is not None:
                    engine.adopt(engine.learn(entries[change.through]))
        return engine.log.decisions

    def _decide(self, engine: Engine, new: slice, draws: np.ndarray) -> None:
        logged = self.recording.decisions
        rows, has_left = logged.rows[new].copy(), logged.rows["reason"][new] == WITHDRAWN
        rows["available"], rows["draw"] = (rows["reason"] != UNAVAILABLE) & ~has_left, draws[new]
        engine.decide_and_log(rows, logged.features[new].copy())
        # Nothing is kept about someone who has left, not even a derived feature.
        left = new.start + np.flatnonzero(has_left)
        engine.log.features[left], engine.log.rows["state"][left] = np.nan, MISSING

    def _policy(self, change: Change) -> Policy:
        """One for each version of the study, as it keeps what it made of the previous studies."""
        if (key := id(change.study)) not in self._policies:
            kind = change.own_policy or policy_class(change.study.policy.method)
            self._policies[key] = kind(change.study, self.recording.previous)
        return self._policies[key]


def _dependencies(recording: Recording) -> list[int]:
    """Entries after which a batch must end, as the next decision's derived features read that batch."""
    study, rows = recording.changes[0].study, recording.decisions.rows
    if not study.has_derived:
        return []
    logged = [(entry, who, True) for entry, who in rows[["entry", "participant"]].tolist()]
    if study.has_recent_outcome:
        whose = rows["participant"][recording.outcomes["row"]].tolist()
        logged += [
            (entry, who, False)
            for entry, who in zip(recording.outcomes["entry"].tolist(), whose, strict=True)
        ]
    cuts, busy = [], set[int]()
    for entry, who, is_decision in sorted(logged):
        if is_decision and who in busy:
            cuts.append(entry - 1)
            busy.clear()
        busy.add(who)
    return cuts
