"""Recomputing every policy and decision from the log, in one pass."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bhtpr.engine.engine import REASONS
from bhtpr.engine.growing_log import Decisions
from bhtpr.engine.missing_codes import are_codes
from bhtpr.engine.windows import Steps
from bhtpr.errors import DAMAGE
from bhtpr.study.context import is_available
from bhtpr.study.spec import Study
from bhtpr.trial.chain import Head, first_break
from bhtpr.trial.draws import SecretSeed
from bhtpr.trial.errors import StorageError
from bhtpr.trial.replica import LoggedDecision, Replica, previous_studies
from bhtpr.trial.store import statements as sql
from bhtpr.trial.store.tables import Event
from bhtpr.trial.stored_policies import StoredPolicy, updates_to_repeat, used_erased_data
from bhtpr.trial.trial_state import LoggedEvent, events_after

# Another processor, or a sum taken in another order, rounds the last digits differently.
DECISION_TOLERANCE, POLICY_TOLERANCE = 1e-9, 1e-7
DECISION, OUTCOME, EVENT = range(3)
SENT = len(LoggedDecision._fields)  # after these come the context, availability and reason that were sent


@dataclass
class Replay:
    """How many policies and decisions came out as logged, and the first thing that did not, if any."""

    policies: int = 0
    decisions: int = 0
    # Two kinds of policy that cannot be made again. Their decisions are still checked against them.
    not_recomputable: list[int] = field(default_factory=list)
    earlier_learner: list[int] = field(default_factory=list)
    amendments: int = 0
    head: str | None = None
    entries_after_head: int | None = None  # after the one that was given
    difference: str | None = None

    @property
    def ok(self) -> bool:
        return self.difference is None

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [self.difference or "The replay matches the log."]
        lines.append(f"Recomputed as logged: {self.policies:,} policies and {self.decisions:,} decisions.")
        if self.amendments:
            lines.append(f"Amendments followed: {self.amendments:,}.")
        for numbers, kind in (
            (self.not_recomputable, "learned from erased data"),
            (self.earlier_learner, "made by an earlier learner"),
        ):
            if numbers:
                runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
                spans = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
                lines.append(f"Policies {kind}, which can no longer be recomputed: {spans}.")
        if self.ok and self.entries_after_head is not None:
            lines.append(
                f"The log agrees with the given head, and has {self.entries_after_head:,} entries after it."
            )
        if self.head:
            lines.append(f"Head: {self.head}")
        return "\n".join(lines)


class Replayer:
    def __init__(self, study: Study, seed: SecretSeed, query: sql.Query) -> None:
        self._seed, self._query = seed, query
        self._replica = Replica(study, previous_studies(study, query))
        self._events = events_after(query, 0)
        self._erasures = [event for event in self._events if event.kind == Event.ERASURE]
        # Entries that wait to be checked together, as no decision among them depends on another of them.
        self._decisions: list[Sequence[Any]] = []
        self._outcomes: list[Sequence[Any]] = []
        self._busy: set[int] = set()
        self._outcomes_matter = study.has_recent_outcome
        self._result = Replay()

    def run(self, kept: Head | None, final: bool) -> Replay:
        result, head = self._result, Head.stored(self._query)
        broken = first_break(self._query, self._erasures, kept)
        if kept and not broken:
            result.entries_after_head = after = head.entry - kept.entry
            broken = f"{after:,} entries were logged after the given head." if final and after else None
        result.difference = " ".join(filter(None, [next(self._differences(), None), broken])) or None
        result.head = str(head)
        return result

    def _differences(self) -> Iterator[str]:
        for _, kind, row in self._entries():
            if kind == OUTCOME:
                self._outcomes.append(row)
                continue
            is_next = kind == EVENT or row[1] in self._busy or (self._outcomes_matter and self._outcomes)
            if is_next or len(self._decisions) == sql.ENTRIES_AT_ONCE:
                yield from self._check_waiting()
            if kind == EVENT:
                yield from self._follow(row)
            else:
                self._decisions.append(row)
                self._busy.add(row[1])
        yield from self._check_waiting()
        for name, tag in self._query(sql.EVERYONE).fetchall():
            if name is not None and tag != self._seed.tag(name):
                yield f"The id {name!r} is not the one that was enrolled."

    def _entries(self) -> Iterator[tuple[int, int, Any]]:
        query, events = self._query, self._events[::-1]
        for low, high in sql.pages(query, 0, max(sql.last_entries(query))):
            between = {"low": low, "high": high}
            self._replica.enrol(query(sql.PARTICIPANTS_BETWEEN, **between).fetchall())
            found = [(row[0], DECISION, row) for row in query(sql.REQUESTS_BETWEEN, **between).fetchall()]
            found += [(row[0], OUTCOME, row) for row in query(sql.OUTCOMES_BETWEEN, **between).fetchall()]
            while events and events[-1].entry <= high:
                found.append((events[-1].entry, EVENT, events.pop()))
            yield from sorted(found, key=lambda each: each[0])

    def _follow(self, event: LoggedEvent) -> Iterator[str]:
        if event.kind == Event.POLICY:
            yield from self._check_policy(event.subject)
        try:
            self._replica.follow(event)
        except (*DAMAGE, StorageError):
            yield f"The event at entry {event.entry} is damaged."
        self._result.amendments = len(self._replica.trial_state.amendments)

    def _check_policy(self, number: int) -> Iterator[str]:
        engine, result = self._replica.engine, self._result
        if number != engine.number + 1:
            yield f"Policy {engine.number + 1} is missing."
        try:
            stored = StoredPolicy.read(self._query, number)
            if stored.learner != engine.policy.version:
                result.earlier_learner.append(number)
            elif used_erased_data(stored.through, self._erasures):
                result.not_recomputable.append(number)
            else:
                earlier = updates_to_repeat(self._query, engine, self._erasures)
                engine.adopt(again := engine.learn(stored.through, repeating=earlier), number)
                for name in sorted({*again.state.parameters, *stored.parameters}):
                    ours, theirs = again.state.parameters[name], stored.parameters[name]
                    if ours.shape != theirs.shape or _differ(ours, theirs, POLICY_TOLERANCE).any():
                        yield f"Policy {number} (made by bhtpr {stored.version}) differs in its {name}."
                result.policies += 1
            engine.adopt(stored.restored(engine, self._replica.first_study), number)
        except StorageError as error:
            yield str(error)
        except DAMAGE:
            yield f"Policy {number} is damaged. Restore a backup."

    def _check_waiting(self) -> Iterator[str]:
        if self._decisions:
            yield from self._check_decisions(self._decisions)
        try:
            self._replica.add_outcomes(self._outcomes)
        except DAMAGE:
            yield f"An outcome in entries {self._outcomes[0][0]} to {self._outcomes[-1][0]} is damaged."
        self._decisions, self._outcomes, self._busy = [], [], set()

    def _check_decisions(self, rows: Sequence[Sequence[Any]]) -> Iterator[str]:
        try:
            logged = self._replica.decoded([row[:SENT] for row in rows])
            again = self._decide_again(rows, logged)
        except (*DAMAGE, AssertionError):
            if len(rows) == 1:
                yield self._about(rows[0], "it is damaged")
            for row in rows:
                yield from self._check_decisions([row])
            return
        differs = {name: logged.rows[name] != again.rows[name] for name in _COMPARED}
        for name in ("features", "probabilities"):
            differs[name] = _differ(getattr(again, name), getattr(logged, name), DECISION_TOLERANCE).any(
                axis=1
            )
        for index in np.flatnonzero(np.any(list(differs.values()), axis=0)).tolist():
            problems = (
                f"{name} is logged as {_shown(logged, name, index)} "
                f"but recomputes as {_shown(again, name, index)}"
                for name in differs
                if differs[name][index]
            )
            self._result.decisions += index
            yield self._about(rows[index], "; ".join(problems))
        self._replica.engine.log.add_decisions(logged)
        self._result.decisions += len(rows)

    def _decide_again(self, rows: Sequence[Sequence[Any]], logged: Decisions) -> Decisions:
        engine, study, asked = self._replica.engine, self._replica.first_study, logged.rows.copy()
        contexts, names = [json.loads(row[SENT]) for row in rows], self._replica.names
        asked["available"] = [row[SENT + 1] for row in rows]
        asked["draw"] = [
            self._seed.draw(names[who], time) for who, time in asked[["participant", "time"]].tolist()
        ]
        if LoggedDecision(*rows[0][:SENT]).features is None:
            # Format 1 read availability from its own field alone, and took every index for a decision point.
            engine.steps = Steps(min(engine.steps.size, 1.0), np.inf, np.inf)
        else:
            said = zip(rows, contexts, strict=True)
            asked["available"] &= [is_available(study, each, row[SENT + 2]) for row, each in said]
        features = np.array(list(map(study.features_of, contexts)), np.float64)
        # A code was judged by everyone's values, some of which may have been erased since.
        features[are_codes(features) & np.isnan(logged.features)] = np.nan
        return engine.decide(asked, features)

    def _about(self, row: Sequence[Any], problem: str) -> str:
        who = (
            self._replica.names[self._replica.by_number[row[1]]]
            if row[1] in self._replica.by_number
            else None
        )
        return f"The decision for participant {who!r} at time {row[2]} (entry {row[0]}) differs: {problem}."


_COMPARED = ("policy", "state", "available", "reason", "draw", "action")


def _differ(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> np.ndarray:
    return ~np.isclose(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)


def _shown(decisions: Decisions, name: str, index: int) -> Any:
    value = (decisions.rows[name] if name in _COMPARED else getattr(decisions, name))[index].tolist()
    return REASONS[value] if name == "reason" else value
