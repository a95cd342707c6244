"""The database's log, held in an engine and extended as the log grows."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bhtpr.engine.engine import REASONS, Engine, Learned, new_rows
from bhtpr.engine.growing_log import Decisions
from bhtpr.engine.tables import FinishedStudy
from bhtpr.errors import DAMAGE
from bhtpr.kernels.cohort.timelines import ASSUMED
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING
from bhtpr.trial.chain import Head
from bhtpr.trial.errors import StorageError
from bhtpr.trial.ids import appearance
from bhtpr.trial.store import statements as sql
from bhtpr.trial.store.arrays import as_text, from_texts, unpack
from bhtpr.trial.store.tables import Event
from bhtpr.trial.stored_policies import StoredPolicy
from bhtpr.trial.trial_state import LoggedEvent, TrialState, erased_appearances, events_after

_REASON_CODES = {reason: code for code, reason in enumerate(REASONS)}


class LoggedDecision(NamedTuple):
    """A row of `statements.DECISIONS_BETWEEN`."""

    entry: int
    participant: int
    time: int
    episode: str | None
    features: str | None
    state: int | None
    available: int
    reason: str | None
    probabilities: str
    draw: float
    action: int
    policy: int
    logged_at: float
    utc_offset: int | None
    offset_source: int | None
    offsets_seen: int | None
    context: str | None  # only where `features` is null


def previous_studies(study: Study, query: sql.Query) -> list[FinishedStudy]:
    rows = query(sql.PREVIOUS_STUDIES).fetchall()
    return [FinishedStudy.from_rows(study, name, unpack(arrays)) for _, name, arrays in rows]


class Replica:
    """The engine numbers participants from 0, and the database by the entry of their first decision."""

    def __init__(self, study: Study, previous: Sequence[FinishedStudy]) -> None:
        self.first_study, self.previous = study, previous
        self._clear()

    def _clear(self) -> None:
        self.trial_state = TrialState(self.first_study)
        self.engine = Engine(self.first_study, [each.log for each in self.previous])
        self.by_name: dict[str, int] = {}
        self.by_number: dict[int, int] = {}
        self.numbers: list[int] = []
        self.names: list[str] = []
        self.appearances: set[str] = set()
        self.erased_tags: set[str] = set()
        self.head = Head(0, "")
        self._episodes: dict[tuple[int, str], int] = {}

    def catch_up(self, query: sql.Query, learned: tuple[int, Learned] | None = None) -> bool:
        """Add what others have logged, and say if there was any. `learned` is a policy that is at hand."""
        last_event, *_ = lasts = sql.last_entries(query)
        since, last = self.engine.last_entry, max(lasts)
        events = (
            events_after(query, self.trial_state.last_event)
            if last_event > self.trial_state.last_event
            else []
        )
        if any(event.kind == Event.ERASURE for event in events) or not self.head.is_in_log(query):
            self._clear()
            events, learned = events_after(query, 0), None
            self.erased_tags = {tag for (tag,) in query(sql.ERASED_TAGS).fetchall()}
        for low, high in sql.pages(query, self.engine.last_entry, last):
            self._read(query, low, high, lasts)
        if self.head.entry != last:
            self.head = Head.stored(query, last)
        for event in events:
            self.follow(event)
        if (number := self.trial_state.policy) != self.engine.number:
            if not learned or learned[0] != number:
                learned = number, StoredPolicy.read(query, number).restored(self.engine, self.first_study)
            self.engine.adopt(learned[1], number)
        return last != since

    def _read(self, query: sql.Query, low: int, high: int, lasts: Sequence[int]) -> None:
        last_event, last_decision, last_outcome = lasts
        decisions = query(sql.DECISIONS_BETWEEN, low=low, high=high).fetchall() if last_decision > low else []
        outcomes = query(sql.OUTCOMES_BETWEEN, low=low, high=high).fetchall() if last_outcome > low else []
        if last_event > low or any(row[0] == row[1] for row in decisions):
            self.enrol(query(sql.PARTICIPANTS_BETWEEN, low=low, high=high).fetchall())
        try:
            self.engine.log.add_decisions(self.decoded(decisions))
            self.add_outcomes(outcomes)
        except DAMAGE:
            self._clear()
            raise StorageError(
                f"The log is damaged between entries {low + 1} and {high}. Run: bhtpr trial replay"
            ) from None
        self.engine.last_entry = high

    def enrol(self, participants: Sequence[Sequence[Any]]) -> None:
        """Each is a number and a name."""
        for number, name in participants:
            if number not in self.by_number:
                self.by_name[name] = self.by_number[number] = len(self.numbers)
                self.numbers.append(number)
                self.names.append(name)
                self.appearances.add(appearance(name))
        self.engine.log.make_room(len(self.numbers))

    def episode_number(self, participant: int, name: str | None) -> int:
        if name is None:
            return participant
        return self._episodes.setdefault((participant, name), len(self._episodes))

    def decoded(self, logged: Sequence[Sequence[Any]]) -> Decisions:
        """Rows like `LoggedDecision`, of enrolled participants. The kernels check no index, so this does."""
        study, rows = self.first_study, new_rows(len(logged))
        by_column = list(zip(*logged, strict=True)) or [()] * len(LoggedDecision._fields)
        columns = dict(zip(LoggedDecision._fields, by_column, strict=True))
        for name in ("entry", "time", "available", "draw", "action", "policy", "logged_at"):
            rows[name] = columns[name]
        rows["participant"] = people = [self.by_number[number] for number in columns["participant"]]
        rows["episode"] = list(map(self.episode_number, people, columns["episode"], strict=True))
        rows["state"] = [MISSING if state is None else state for state in columns["state"]]
        for name, unknown in (("utc_offset", 0), ("offset_source", ASSUMED), ("offsets_seen", 0)):
            rows[name] = [unknown if value is None else value for value in columns[name]]
        rows["reason"] = [_REASON_CODES[reason] for reason in columns["reason"]]
        for name, low, size in (("action", 0, study.n_actions), ("state", MISSING, study.n_states)):
            if ((rows[name] < low) | (rows[name] >= size)).any():
                raise ValueError(name)
        features = [
            text or as_text(study.features_of(json.loads(context)))
            for text, context in zip(columns["features"], columns["context"], strict=True)
        ]
        probabilities = from_texts(columns["probabilities"], study.n_actions)
        return Decisions(rows, from_texts(features, len(study.state)), probabilities)

    def add_outcomes(self, logged: Sequence[Sequence[Any]]) -> None:
        """Each is an entry, its decision's entry and a reward."""
        if logged:
            entries, decisions, rewards = zip(*logged, strict=True)
            known = self.engine.log.decisions.rows["entry"]
            rows = np.searchsorted(known, decisions)
            if tuple(known[rows].tolist()) != decisions:
                raise ValueError("decision")
            self.engine.log.add_outcomes(np.array(entries), rows, np.array(rewards, np.float64))

    def follow(self, event: LoggedEvent) -> None:
        """All that an event does, except to put a policy in force."""
        self.trial_state = self.trial_state.after([event])
        self.engine.pause = self.trial_state.pause
        if event.kind == Event.AMENDMENT:
            self.engine.amend(self.trial_state.study, entry=event.entry)
        elif event.kind == Event.ERASURE:
            self.erased_tags |= erased_appearances([event])
        elif event.kind == Event.WITHDRAWAL and event.subject in self.by_number:
            self.engine.log.participants["withdrawn"][self.by_number[event.subject]] = True
