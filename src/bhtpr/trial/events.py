"""Logging events. None needs the decisions in memory, so a pause is quick however long the log is."""

import json
import time as clock
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bhtpr import __version__
from bhtpr.engine.engine import Learned
from bhtpr.study.spec import Study
from bhtpr.trial.chain import Head, digests_of
from bhtpr.trial.draws import SecretSeed
from bhtpr.trial.errors import NotFoundError
from bhtpr.trial.ids import appearance, check_newcomer
from bhtpr.trial.store import statements as sql
from bhtpr.trial.store.arrays import pack
from bhtpr.trial.store.database import Database, Writing
from bhtpr.trial.store.statements import NewRows
from bhtpr.trial.store.tables import Event, events, policies
from bhtpr.trial.trial_state import PAUSES, TrialState, erased_appearances, events_after


def policy_row(number: int, learned: Learned) -> dict[str, Any]:
    return {
        "number": number,
        "through": learned.through,
        "version": __version__,
        "logged_at": clock.time(),
        "arrays": pack(learned.state.parameters),
        "learner": learned.policy.version,
    }


def log_event(
    query: sql.Query, kind: Event, subject: int | None = None, extra: Any = None, **details: Any
) -> None:
    """Under the write lock. `extra` is what else the entry's seal covers."""
    head = Head.stored(query) if any(sql.last_entries(query)) else Head.first(query)
    row = {"entry": head.entry + 1, "kind": kind.value, "subject": subject, "logged_at": clock.time()}
    row |= {"removed": None, "note": None} | details
    head.sealing(events, row, extra)
    query(sql.ADD_EVENT, **row)


def log_policy(query: sql.Query, row: dict[str, Any]) -> None:
    query(sql.ADD_POLICY, **row)
    log_event(query, Event.POLICY, row["number"], [row[column.name] for column in policies.columns])


class EventWriter:
    def __init__(self, database: Database, study: Study, seed: SecretSeed) -> None:
        self._database, self._study, self._seed = database, study, seed
        self._trial_state, self._seen = TrialState(study), Head(0, "")

    def pause_or_resume(self, kind: Event) -> None:
        with self._writing() as writing:
            if PAUSES[kind] != self._trial_state.pause:
                log_event(writing.run, kind)

    def withdraw(self, name: str) -> bool:
        """Whether the id was known. If not it is enrolled, so that no later decision can treat them."""
        tag = self._seed.tag(name)
        with self._writing() as writing:
            if found := writing.run(sql.PARTICIPANT, tag=tag).fetchone():
                if found[1] is not None and found[0] not in self._trial_state.withdrawn:
                    log_event(writing.run, Event.WITHDRAWAL, found[0])
                return True
            self._check_newcomer(writing, name)
            number = max(sql.last_entries(writing.run)) + 1
            writing.insert(NewRows([{"number": number, "tag": tag, "name": name}], [], []))
            log_event(writing.run, Event.WITHDRAWAL, number, tag)
            return False

    def erase(self, name: str) -> None:
        with self._writing() as writing:
            if not (found := writing.run(sql.PARTICIPANT, tag=self._seed.tag(name)).fetchone()):
                self._check_newcomer(writing, name)
                raise NotFoundError("participant", "Nobody with this id has had a decision. Check the id.")
            if found[1] is not None:
                digests = digests_of(writing.run, number := found[0])
                note = json.dumps({"appearance": self._seed.tag(appearance(name)), "digests": digests})
                log_event(
                    writing.run, Event.ERASURE, number, self._seed.tag(name), removed=len(digests), note=note
                )
                for statement in sql.ERASE:
                    writing.run(statement, participant=number)

    def publish(
        self, basis: TrialState, learned: Learned | None, amendment: Mapping[str, Any] | None = None
    ) -> bool:
        """Log an amendment, the next policy or both, unless `basis` has gone out of date."""
        row = learned and policy_row(basis.policy + 1, learned)
        with self._writing() as writing:
            if self._trial_state.basis_of_learning != basis.basis_of_learning:
                return False
            if amendment:
                log_event(writing.run, Event.AMENDMENT, len(basis.amendments) + 1, note=json.dumps(amendment))
            if row:
                log_policy(writing.run, row)
        return True

    def log_failed_update(self, note: str) -> None:
        with self._writing() as writing:
            log_event(writing.run, Event.FAILED_UPDATE, note=note)

    @contextmanager
    def _writing(self) -> Iterator[Writing]:
        with self._database.writing() as writing:
            trial_state = self._trial_state if self._seen.is_in_log(writing.run) else TrialState(self._study)
            self._trial_state = trial_state = trial_state.after(
                events_after(writing.run, trial_state.last_event)
            )
            self._seen = Head.stored(writing.run, trial_state.last_event)
            yield writing

    def _check_newcomer(self, writing: Writing, name: str) -> None:
        everyone = writing.run(sql.EVERYONE).fetchall()
        erased = {tag for other, tag in everyone if other is None} | erased_appearances(
            self._trial_state.erasures
        )
        check_newcomer(name, self._seed, {appearance(other) for other, _ in everyone if other}, erased)
