"""Recomputing every policy and decision from the log."""

import heapq
import json
from array import array
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter

import numpy as np
from sqlalchemy import Connection, Row, select

from bhtpr.study.observations import Observations
from bhtpr.study.policy import Snapshot
from bhtpr.trial.errors import StorageError
from bhtpr.trial.history import History, events_in
from bhtpr.trial.learning import learn
from bhtpr.trial.protocol import FrozenProtocol, Ruling, Situation, unpack
from bhtpr.trial.standing import Standing
from bhtpr.trial.store.database import batches
from bhtpr.trial.store.tables import Event, decisions, participants, policies

# Another processor may round a policy's last digits differently. Decisions are compared exactly.
TOLERANCE = 1e-9


@dataclass
class Replay:
    """How many policies and decisions came out as logged, and the first thing that did not, if any."""

    policies: int = 0
    decisions: int = 0
    # Policies learned from data that have since been erased. Their decisions are still checked against them.
    not_recomputable: list[int] = field(default_factory=list)
    difference: str | None = None

    @property
    def ok(self) -> bool:
        return self.difference is None

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [self.difference or "The replay matches the log."]
        lines.append(f"Recomputed as logged: {self.policies:,} policies and {self.decisions:,} decisions.")
        if self.not_recomputable:
            runs = np.split(self.not_recomputable, np.flatnonzero(np.diff(self.not_recomputable) > 1) + 1)
            spans = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
            lines.append(f"Policies learned from erased data, which can no longer be recomputed: {spans}.")
        return "\n".join(lines)


class Replayer:
    def __init__(self, protocol: FrozenProtocol, connection: Connection, history: History) -> None:
        self._protocol = protocol
        self._connection = connection
        self._history = history
        self._events = events_in(connection)
        self._erasures = [event for event in self._events if event.kind == Event.ERASURE]
        self._standing = Standing()
        self._timelines: dict[int, tuple[array, array]] = defaultdict(lambda: (array("q"), array("b")))
        self._last: tuple[Snapshot, int] | None = None
        self._result = Replay()

    def run(self) -> Replay:
        self._result.difference = next(self._differences(), None)
        return self._result

    def _differences(self) -> Iterator[str]:
        query = select(decisions, participants.c.name).order_by(decisions.c.entry)
        query = query.outerjoin(participants, participants.c.number == decisions.c.participant)
        logged = chain.from_iterable(batches(self._connection, query))
        gap, gap_message = self._first_gap()
        for entry, check, row in heapq.merge(
            ((row.entry, self._follow_event, row) for row in self._events),
            ((row.entry, self._check_decision, row) for row in logged),
            key=itemgetter(0),
        ):
            if entry > gap:
                break
            yield from check(row)
        if gap_message:
            yield gap_message

    def _first_gap(self) -> tuple[int, str | None]:
        """The entry from which the numbering shows rows to have been removed, other than by an erasure."""
        history = self._history
        present = np.zeros(history.through + 1, bool)
        present[history.decisions["entry"]] = present[history.outcomes["entry"]] = True
        present[[event.entry for event in self._events]] = True
        gaps = np.flatnonzero(~present)[1:]
        unexplained = len(gaps) - sum(erasure.removed for erasure in self._erasures)
        if not unexplained:
            return history.through, None
        for erasure in self._erasures:
            gaps = gaps[(gaps < erasure.subject) | (gaps > erasure.entry)]
        if len(gaps):
            return gaps[0], f"Entry {gaps[0]} is missing from the log."
        return history.through, f"The number of entries is off by {unexplained}, allowing for erasures."

    def _follow_event(self, event: Row) -> Iterator[str]:
        if event.kind == Event.POLICY:
            yield from self._check_policy(event.subject)
        self._standing.apply(event.entry, event.kind, event.subject)

    def _check_policy(self, number: int) -> Iterator[str]:
        row = self._connection.execute(select(policies).where(policies.c.number == number)).first()
        if row is None or number != self._standing.policy + 1:
            yield f"Policy {self._standing.policy + 1} is missing."
            return
        try:
            stored = Snapshot(**unpack(row.arrays))
        except (StorageError, TypeError):
            yield f"Policy {number} is damaged."
            return
        last, self._last = self._last, (stored, row.through)
        if any(erasure.subject <= row.through < erasure.entry for erasure in self._erasures):
            self._result.not_recomputable.append(number)
            return
        if last is None:
            again = self._protocol.policy.update(Observations.empty())
        else:
            again = learn(self._protocol, self._history.until(row.through), *last)
        for name, ours, theirs in zip(Snapshot._fields, again, stored, strict=True):
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=TOLERANCE, atol=TOLERANCE):
                yield f"Policy {number} (made by bhtpr {row.version}) differs in its {name}."
        self._result.policies += 1

    def _check_decision(self, row: Row) -> Iterator[str]:
        try:
            logged = {**row._mapping, "probabilities": json.loads(row.probabilities)}
            again = {"policy": self._standing.policy, **self._rule_again(row)._asdict()}
            problems = [
                f"{name} is logged as {logged[name]} but recomputes as {value}"
                for name, value in again.items()
                if logged[name] != value
            ]
        except (ValueError, TypeError, AttributeError):
            problems = ["it is damaged"]
        if problems:
            yield (
                f"The decision for participant {row.name!r} at time {row.time} (entry {row.entry}) differs: "
                f"{'; '.join(problems)}."
            )
        self._result.decisions += 1

    def _rule_again(self, row: Row) -> Ruling:
        protocol, standing = self._protocol, self._standing
        if self._last is None:
            raise ValueError("no policy is in force")
        withdrawn = row.participant in standing.withdrawn
        near: tuple = ((), ())
        if reach := protocol.policy.cap_reach:
            times, actions = self._timelines[row.participant]
            place = bisect(times, row.time)
            window = slice(max(place - reach, 0), place + reach)
            near = times[window], actions[window]
            times.insert(place, row.time)
            actions.insert(place, row.action > 0)
        state = None if withdrawn else protocol.state_of(json.loads(row.context))
        table = self._last[0].probabilities
        return protocol.rule(
            Situation(row.name, row.time, state, row.sent_available, withdrawn, standing.paused, table, *near)
        )
