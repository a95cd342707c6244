"""Every write to a trial's log. Each happens under the write lock, on the log as it stands then."""

import json
import time as clock
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from bhtpr import __version__
from bhtpr.study.policy import Snapshot
from bhtpr.trial.errors import ConflictError, ErasedError, NotFoundError, RequestError
from bhtpr.trial.messages import DecisionRequest, OutcomeRequest, Receipt, TrialDecision
from bhtpr.trial.protocol import FALLBACKS, FrozenProtocol, Reason, Ruling, Situation, pack, unpack
from bhtpr.trial.standing import Standing
from bhtpr.trial.store import statements as sql
from bhtpr.trial.store.database import Database, Writing
from bhtpr.trial.store.tables import Event

_context_text = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode


class Logged(NamedTuple):
    """A participant, if enrolled, and their decision at one time, if there is one."""

    number: Any = None
    name: Any = None
    entry: Any = None
    episode: Any = None
    context: Any = None
    sent_available: Any = None
    sent_reason: Any = None
    state: Any = None
    available: Any = None
    reason: Any = None
    probabilities: Any = None
    draw: Any = None
    action: Any = None
    policy: Any = None


class Ledger:
    def __init__(self, database: Database, protocol: FrozenProtocol) -> None:
        self._database = database
        self._protocol = protocol
        self._standing = Standing()
        self._table, self._table_number = np.zeros(0), -1
        self._last_entry = 0

    def answer(self, requests: Sequence[DecisionRequest | OutcomeRequest]) -> list[Any]:
        """Log these in one commit. Each gets its answer, or the RequestError that refuses it."""
        answers: list[Any] = []
        with self._writing() as writing:
            for request in requests:
                try:
                    if isinstance(request, DecisionRequest):
                        answers.append(self._decide(writing, request))
                    else:
                        answers.append(self._record_outcome(writing, request))
                except RequestError as refusal:
                    answers.append(refusal)
        return answers

    def set_paused(self, paused: bool) -> None:
        with self._writing() as writing:
            if paused != self._standing.paused:
                self._log(writing, Event.PAUSE if paused else Event.RESUME)

    def withdraw(self, participant: str) -> None:
        with self._writing() as writing:
            number, erased = self._enrolled(writing, participant)
            if not erased and number not in self._standing.withdrawn:
                self._log(writing, Event.WITHDRAWAL, number)

    def erase(self, participant: str) -> None:
        with self._writing() as writing:
            number, erased = self._enrolled(writing, participant)
            if not erased:
                (removed,) = writing.run(sql.COUNT_THEIR_ENTRIES, participant=number).fetchone()
                self._log(writing, Event.ERASURE, number, removed=removed)
                for statement in sql.ERASE:
                    writing.run(statement, participant=number)

    def publish(self, number: int, through: int, snapshot: Snapshot) -> bool:
        """Put a policy in force, unless another update or an erasure came while it was being learned."""
        arrays = pack(snapshot)
        with self._writing() as writing:
            if self._standing.policy != number - 1 or self._standing.last_erasure > through:
                return False
            writing.run(
                sql.ADD_POLICY,
                number=number,
                through=through,
                arrays=arrays,
                version=__version__,
                logged_at=clock.time(),
            )
            self._log(writing, Event.POLICY, number)
        return True

    def log_failed_update(self, note: str) -> None:
        with self._writing() as writing:
            self._log(writing, Event.FAILED_UPDATE, note=note)

    @contextmanager
    def _writing(self) -> Iterator[Writing]:
        with self._database.writing() as writing:
            last_entries = [entry or 0 for entry in writing.run(sql.LAST_ENTRIES).fetchone()]
            self._last_entry = max(last_entries)
            if last_entries[0] > self._standing.last_event:
                for event in writing.run(sql.EVENTS_AFTER, entry=self._standing.last_event):
                    self._standing.apply(*event)
            yield writing

    def _append(self, writing: Writing, statement: Any, **values: Any) -> None:
        self._last_entry += 1
        writing.run(statement, entry=self._last_entry, logged_at=clock.time(), **values)

    def _log(self, writing: Writing, kind: Event, subject: int | None = None, **details: Any) -> None:
        details = {"removed": None, "note": None} | details
        self._append(writing, sql.ADD_EVENT, kind=kind.value, subject=subject, **details)

    def _enrolled(self, writing: Writing, participant: str) -> tuple[int, bool]:
        """The participant's number, and whether they have been erased."""
        found = writing.run(sql.PARTICIPANT, tag=self._protocol.tag(participant)).fetchone()
        if found is None:
            raise NotFoundError("participant", "Nobody with this id has had a decision. Check the id.")
        return found[0], found[1] is None

    def _look_up(self, writing: Writing, tag: str, time: int) -> Logged:
        logged = Logged(*writing.run(sql.PARTICIPANT_AND_DECISION, tag=tag, time=time).fetchone() or ())
        if logged.number is not None and logged.name is None:
            raise ErasedError("participant", "This participant was erased, and the id cannot be used again.")
        return logged

    def _decide(self, writing: Writing, request: DecisionRequest) -> TrialDecision:
        protocol, standing = self._protocol, self._standing
        time, tag = protocol.time_of(request.time), protocol.tag(request.participant)
        state, episode = protocol.state_of(request.context), protocol.episode_of(request.context)
        logged = self._look_up(writing, tag, time)
        if logged.entry is not None:
            return self._repeat(request, logged)
        number = logged.number
        if number is None:
            number = self._last_entry + 1
            writing.run(sql.ADD_PARTICIPANT, number=number, tag=tag, name=request.participant)
        withdrawn = number in standing.withdrawn
        if withdrawn:
            # Nothing more is collected about someone who has left.
            request, state = request.model_copy(update={"context": {}, "unavailable_reason": None}), None
        table, near = self._policy_table(writing), self._near(writing, number, time)
        ruling = protocol.rule(
            Situation(
                request.participant, time, state, request.available, withdrawn, standing.paused, table, *near
            )
        )
        self._append(
            writing,
            sql.ADD_DECISION,
            participant=number,
            time=time,
            episode=episode,
            context=_context_text(request.context),
            sent_available=int(request.available),
            sent_reason=request.unavailable_reason,
            policy=standing.policy,
            version=__version__,
            **ruling._asdict() | {"probabilities": repr(ruling.probabilities)},
        )
        return self._worded(ruling, standing.policy)

    def _repeat(self, request: DecisionRequest, logged: Logged) -> TrialDecision:
        same = {
            "context": request.context == json.loads(logged.context),
            "available": request.available == logged.sent_available,
            "unavailable_reason": request.unavailable_reason == logged.sent_reason,
        }
        if not all(same.values()) and logged.reason != Reason.WITHDRAWN:
            raise ConflictError(
                min(same, key=same.__getitem__),
                "This participant and time already have a decision, made for a different value. "
                "Send the first request unchanged to get its answer.",
            )
        return self._worded(logged._replace(probabilities=json.loads(logged.probabilities)), logged.policy)

    def _worded(self, ruling: Ruling | Logged, policy: int) -> TrialDecision:
        return TrialDecision(
            action=self._protocol.study.actions[ruling.action],
            probabilities=ruling.probabilities,
            available=bool(ruling.available),
            fallback=ruling.reason in FALLBACKS,
            reason=ruling.reason,
            state=ruling.state,
            policy=policy,
        )

    def _policy_table(self, writing: Writing) -> np.ndarray:
        if self._table_number != self._standing.policy:
            (arrays,) = writing.run(sql.POLICY, number=self._standing.policy).fetchone()
            self._table, self._table_number = unpack(arrays)["probabilities"], self._standing.policy
        return self._table

    def _near(self, writing: Writing, participant: int, time: int) -> tuple[list[int], list[int]]:
        if not (reach := self._protocol.policy.cap_reach):
            return [], []
        where = {"participant": participant, "time": time, "reach": reach}
        rows = writing.run(sql.DECISIONS_BEFORE, **where).fetchall()[::-1]
        rows += writing.run(sql.DECISIONS_AFTER, **where).fetchall()
        return [row[0] for row in rows], [row[1] for row in rows]

    def _record_outcome(self, writing: Writing, request: OutcomeRequest) -> Receipt:
        protocol = self._protocol
        time = protocol.time_of(request.time)
        logged = self._look_up(writing, protocol.tag(request.participant), time)
        if logged.entry is None:
            raise NotFoundError(
                "participant" if logged.number is None else "time",
                "There is no decision for this participant and time. Ask for the decision first.",
            )
        if logged.reason == Reason.WITHDRAWN:
            return Receipt(recorded=False, corrected=False)
        reward = protocol.study.outcome_of(request.reward)
        earlier = writing.run(sql.OUTCOMES, decision=logged.entry).fetchall()
        changed = not earlier or earlier[-1][0] != reward
        if changed:
            if protocol.study.reward.at == "episode_end":
                _check_episode(writing, logged, time, reward)
            self._append(writing, sql.ADD_OUTCOME, decision=logged.entry, reward=reward)
        return Receipt(recorded=True, corrected=changed and bool(earlier))


def _check_episode(writing: Writing, logged: Logged, time: int, reward: float | None) -> None:
    """Refuse a second final outcome, which would make the log unreadable for every later update."""
    found = writing.run(sql.EPISODE_OUTCOMES, participant=logged.number, episode=logged.episode)
    rewards = [value for _, value in sorted((dict(found) | {time: reward}).items()) if value is not None]
    if set(rewards) - {0, *rewards[-1:]}:
        raise ConflictError(
            "reward",
            "This study has one outcome for each episode, and this episode's is at another time. "
            "Correct it there, or set it to 0 there first.",
        )
