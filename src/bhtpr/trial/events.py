"""Logging events. None needs the decisions in memory, so a pause is quick however long the log is."""

import json
import time as clock
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bhtpr import __version__
from bhtpr.engine.engine import Learned
from bhtpr.trial.draws import SecretSeed
from bhtpr.trial.errors import NotFoundError
from bhtpr.trial.standing import Standing, events_after
from bhtpr.trial.store import statements as sql
from bhtpr.trial.store.arrays import pack
from bhtpr.trial.store.database import Database, Writing
from bhtpr.trial.store.tables import Event


def policy_row(number: int, learned: Learned) -> dict[str, Any]:
    return {
        "number": number,
        "through": learned.through,
        "learner": learned.policy.version,
        "arrays": pack(learned.state.parameters),
        "version": __version__,
        "logged_at": clock.time(),
    }


class EventWriter:
    def __init__(self, database: Database, standing: Standing, seed: SecretSeed) -> None:
        self._database, self._standing, self._seed = database, standing, seed
        self._last_entry = 0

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

    def publish(
        self, basis: Standing, learned: Learned | None, amendment: Mapping[str, Any] | None = None
    ) -> bool:
        """Log an amendment, the next policy or both, unless `basis` has gone out of date."""
        row = learned and policy_row(basis.policy + 1, learned)
        with self._writing() as writing:
            if self._standing.basis_of_learning != basis.basis_of_learning:
                return False
            if amendment:
                self._log(writing, Event.AMENDMENT, len(basis.amendments) + 1, note=json.dumps(amendment))
            if row:
                writing.run(sql.ADD_POLICY, **row)
                self._log(writing, Event.POLICY, row["number"])
        return True

    def log_failed_update(self, note: str) -> None:
        with self._writing() as writing:
            self._log(writing, Event.FAILED_UPDATE, note=note)

    @contextmanager
    def _writing(self) -> Iterator[Writing]:
        with self._database.writing() as writing:
            self._last_entry = max(sql.last_entries(writing.run))
            self._standing = self._standing.after(events_after(writing.run, self._standing.last_event))
            yield writing

    def _log(self, writing: Writing, kind: Event, subject: int | None = None, **details: Any) -> None:
        self._last_entry += 1
        row = {"entry": self._last_entry, "kind": kind.value, "subject": subject, "logged_at": clock.time()}
        writing.run(sql.ADD_EVENT, **row | {"removed": None, "note": None} | details)

    def _enrolled(self, writing: Writing, participant: str) -> tuple[int, bool]:
        """The participant's number, and whether they have been erased."""
        found = writing.run(sql.PARTICIPANT, tag=self._seed.tag(participant)).fetchone()
        if found is None:
            raise NotFoundError("participant", "Nobody with this id has had a decision. Check the id.")
        return found[0], found[1] is None
