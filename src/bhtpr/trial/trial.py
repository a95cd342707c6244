"""A running trial, from Python."""

import os
import secrets
import threading
import time as clock
import weakref
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from numbers import Real
from pathlib import Path
from typing import Any, Self

import polars as pl
from sqlalchemy import insert

from bhtpr import __version__
from bhtpr.engine.engine import Engine, check_runnable
from bhtpr.engine.loading import load_kernels
from bhtpr.engine.recording import Change, Recording
from bhtpr.engine.tables import log_notes, read_previous
from bhtpr.errors import DAMAGE, InputError
from bhtpr.files.archive import replacing
from bhtpr.report.monitoring_words import states_to_show
from bhtpr.study.amendments import changes_in_file
from bhtpr.study.spec import Study
from bhtpr.trial.chain import Head
from bhtpr.trial.draws import SecretSeed
from bhtpr.trial.errors import RequestError, StorageError, reading_stored_values
from bhtpr.trial.events import EventWriter, log_policy, policy_row
from bhtpr.trial.export import export, exported
from bhtpr.trial.learning import Updater
from bhtpr.trial.ledger import Ledger, Requests
from bhtpr.trial.messages import (
    AmendmentRequest,
    DecisionRequest,
    OutcomeRequest,
    ParticipantRequest,
    Receipt,
    TrialDecision,
)
from bhtpr.trial.monitoring import Monitor
from bhtpr.trial.refusals import count_refusal, recent_refusals
from bhtpr.trial.replay import Replay, Replayer
from bhtpr.trial.status import activity_over_time, participants_of, status_of, trust_over_time
from bhtpr.trial.store import statements as sql
from bhtpr.trial.store import tables
from bhtpr.trial.store.arrays import pack
from bhtpr.trial.store.database import Database
from bhtpr.trial.store.locating import locate, opened
from bhtpr.trial.store.tables import Event
from bhtpr.trial.trial_state import TrialState, events_after


class Trial:
    """The trial in `db`, a file's path or a PostgreSQL URL. Threads and processes may share one.

    From its first decision it updates its policy in the background, on the protocol's schedule. With
    `keep_schedule=False` it updates only when asked to.
    With `read_only=True` the database stays as it is, even if it has an older format.
    """

    def __init__(self, db: str | Path, *, keep_schedule: bool = True, read_only: bool = False) -> None:
        with reading_stored_values():
            self._database = database = opened(db, read_only)
        self._stop, self._threads = threading.Event(), list[threading.Thread]()
        self._close = weakref.finalize(self, _shut_down, database, self._stop, self._threads)
        with database.querying() as query:
            frozen = query(sql.TRIAL).one()
        try:
            self._first_study, self._seed = Study.from_json(frozen.study), SecretSeed(frozen.seed)
        except DAMAGE as error:
            cause = f" ({error})" if isinstance(error, InputError) else ""
            raise StorageError(
                f"The study in {database.name} cannot be read{cause}. Restore a backup."
            ) from None
        self._schedule_wanted = keep_schedule
        self.study = self._trial_state().study
        self._set_up()
        _open_trials.add(self)

    def _set_up(self) -> None:
        """Also after a fork, which leaves no thread running and may leave any lock held."""
        self._ledger = Ledger(self._database, self._first_study, self._seed)
        self._events = EventWriter(self._database, self._first_study, self._seed)
        self._updater = Updater(self._ledger, self._events)
        self._unstarted = threading.Lock()
        self._threads.clear()

    @classmethod
    def create(
        cls, study: Study | str | Path, previous: Any = None, *, db: str | Path, keep_schedule: bool = True
    ) -> Self:
        """Freeze the protocol, a new secret seed and the previous studies: a table, or a list of tables."""
        database, study = locate(db), Study.of(study)
        check_runnable(study)
        studies = read_previous(study, previous)
        log_notes(studies)
        first = policy_row(0, Engine(study, [each.log for each in studies]).learn(0))
        frozen = {"study": study.to_json(), "seed": secrets.token_hex(32), "version": __version__}
        with closing(database), database.creating() as connection:
            connection.execute(insert(tables.trial), frozen | {"logged_at": clock.time()})
            for number, each in enumerate(studies, 1):
                row = {"number": number, "name": each.name, "arrays": pack(each.rows)}
                connection.execute(insert(tables.previous_studies), row)
            log_policy(lambda statement, **values: connection.execute(statement, values), first)
        return cls(db, keep_schedule=keep_schedule)

    def decide(
        self,
        participant: str | int,
        time: Any,
        context: Mapping[str, Any] | None = None,
        available: bool = True,
        unavailable_reason: str | None = None,
    ) -> TrialDecision:
        """Log a decision, then return it. Asking again gives the same answer, or a ConflictError."""
        if isinstance(context, Mapping):
            # NaN is how a data frame says that a value is missing.
            context = {k: None if isinstance(v, Real) and v != v else v for k, v in context.items()}
        fields = {"context": context, "available": available, "unavailable_reason": unavailable_reason}
        return self._answer_one(DecisionRequest, participant=participant, time=time, **fields)

    def record_outcome(self, participant: str | int, time: Any, reward: float) -> Receipt:
        """Log the outcome of a decision, however late. A different value corrects the one before."""
        return self._answer_one(OutcomeRequest, participant=participant, time=time, reward=reward)

    def answer(self, requests: Requests) -> list[Any]:
        """Log many requests in few commits. Each gets its answer, or the error that refuses it."""
        self.start()
        return self._ledger.answer(requests)

    def try_answer(self, requests: Requests) -> list[Any] | None:
        """The same, or None with nothing logged if it would have to wait for another writer."""
        return self._ledger.try_answer(requests)

    def _answer_one(self, kind: type[DecisionRequest | OutcomeRequest], **fields: Any) -> Any:
        try:
            (answer,) = self.answer([kind.of(**fields)])
            if isinstance(answer, Exception):
                raise answer
            return answer
        except RequestError as error:
            self.count_refusal(error)
            raise

    def count_refusal(self, error: RequestError) -> None:
        """For monitoring."""
        count_refusal(self._database, self.study, self._seed, error)

    def start(self) -> None:
        """Begin the schedule, load every kernel and read the log, as the first decision otherwise does."""
        if self._unstarted.acquire(blocking=False):
            if self._schedule_wanted:
                thread = threading.Thread(target=self._updater.keep_schedule, args=[self._stop], daemon=True)
                thread.start()
                self._threads.append(thread)
            load_kernels()
            self._ledger.replica()

    def update(self, *, only_if_due: bool = False) -> int | None:
        """Learn from the log so far. Returns the new policy's number, or None if no update was due."""
        return self._updater.update(only_if_due)

    def amend(
        self, study: Study | str | Path | None = None, *, reason: str | None = None, **changes: Any
    ) -> int:
        """Log a change to the study's `[policy]`, which holds from the next decision. Returns its number.

        Give the keys that change, such as `bounds=(0.1, 0.9)`, or an edited copy of the study file.
        """
        if study is not None:
            changes = changes_in_file(self._first_study, self._trial_state().study, Study.of(study)) | changes
        number, self.study = self._updater.amend(changes, AmendmentRequest.of(reason=reason).reason)
        return number

    def pause(self, *, fallback: bool = False) -> None:
        """Treat nobody until `resume`. With `fallback`, go on treating at the fallback probability."""
        self._events.pause_or_resume(Event.PAUSE if fallback else Event.PAUSE_TREATMENT)

    def resume(self) -> None:
        self._events.pause_or_resume(Event.RESUME)

    def withdraw(self, participant: str | int) -> bool:
        """Never treat this participant again, nor log their context. Their data so far stay.

        An id with no decision yet is withdrawn too. That may be a typing slip, so it returns False.
        """
        return self._events.withdraw(ParticipantRequest.of(participant=participant).participant)

    def erase(self, participant: str | int) -> list[str]:
        """Remove their id, decisions and outcomes for good. Returns where copies may remain."""
        self._events.erase(ParticipantRequest.of(participant=participant).participant)
        try:
            return ["earlier backups and exports", *self._database.compact()]
        except StorageError as error:
            raise StorageError(
                f"{error}. The participant is out of the trial, but their data remain on disk. "
                "Put that right, and erase them again."
            ) from None

    def status(self) -> dict[str, Any]:
        """Counts, alerts, the log's head, and each state's trust and probabilities, as plain values."""
        with self._monitoring() as monitor:
            return self._status(monitor)

    def participants(self) -> list[dict[str, Any]]:
        """Each participant's id, counts and problems: who is behind the alerts."""
        with self._monitoring() as monitor:
            return participants_of(monitor)

    def check_health(self) -> None:
        """Raise StorageError if the database cannot be read, or decisions are failing or held up."""
        self._database.check_health()
        self._ledger.check_health()

    def report(self, path: str | Path | None = None) -> str:
        """The monitoring page's HTML, also written to `path` if one is given."""
        from bhtpr.report import monitoring

        with self._monitoring() as monitor, self._database.querying() as query:
            status = self._status(monitor)
            states = [state["state"] for state in states_to_show(status)]
            trust = trust_over_time(self.study, query, status["policy"], states)
            page = monitoring.render(
                status, self.study.action_names, activity_over_time(monitor.rows), *trust
            )
        if path is not None:
            with replacing(self._output(path)) as draft:
                draft.write_text(page, encoding="utf-8")
        return page

    def replay(self, head: str | None = None, *, final: bool = False) -> Replay:
        """Check the hash chain, and recompute every policy and decision, up to the first that differs.

        The log must also contain `head`, one that was kept elsewhere, and with `final` end there.
        """
        if final and head is None:
            raise InputError("final needs the head at which the log should end.")
        kept = None if head is None else Head.parse(head)
        with self._database.querying() as query, reading_stored_values():
            result = Replayer(self._first_study, self._seed, query).run(kept, final)
        result.head = self._lasting(result.head)
        return result

    def export(self, path: str | Path) -> None:
        """Write one row for each decision, as CSV, TSV or Parquet, readable only by the file's owner."""
        with self._database.reading() as connection, reading_stored_values():
            export(self.study, connection, self._output(path))

    def table(self) -> pl.DataFrame:
        """What `export` writes, as a Polars frame."""
        with self._database.reading() as connection, reading_stored_values():
            return exported(self.study, connection)

    def recording(self) -> Recording:
        """What `analyse` needs to run the policy again."""
        with self._ledger.lock, reading_stored_values():
            replica, trial_state, changes = self._ledger.replica(), TrialState(self._first_study), []
            with self._database.querying() as query:
                events, learned = events_after(query, 0), dict(query(sql.LEARNED_THROUGH).fetchall())
            for event in events:
                trial_state = trial_state.after([event])
                through = learned[event.subject] if event.kind == Event.POLICY else None
                changes.append(Change(event.entry, trial_state.study, trial_state.pause, through))
            return Recording.of(replica.engine, replica.names, changes)

    def back_up(self, path: str | Path) -> str | None:
        """Copy a SQLite trial, even while it is being served. Returns the copy's head, if it has one."""
        self._database.back_up(Path(path))
        if self._database.is_copy:
            return None
        with closing(locate(Path(path).absolute())) as copy, copy.querying() as query:
            return str(Head.stored(query))

    def _status(self, monitor: Monitor) -> dict[str, Any]:
        status = status_of(monitor, self._ledger.previous, self._database.free_bytes())
        return status | {"head": self._lasting(status["head"])}

    def _lasting(self, head: str | None) -> str | None:
        """A temporary copy of an older format was sealed just now, so its head is of no use later."""
        return None if self._database.is_copy else head

    @contextmanager
    def _monitoring(self) -> Iterator[Monitor]:
        with self._database.querying() as query:
            refusals = recent_refusals(query)
        with reading_stored_values():
            with self._ledger.lock:
                monitor = Monitor(self._ledger.replica(), refusals)
            yield monitor

    def _trial_state(self) -> TrialState:
        with self._database.querying() as query:
            return TrialState(self._first_study).after(events_after(query, 0))

    def _output(self, path: str | Path) -> Path:
        path = Path(path)
        if self._database.occupies(path):
            raise InputError(f"{path} holds the trial itself. Give another name.")
        return path

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _shut_down(database: Database, stop: threading.Event, threads: list[threading.Thread]) -> None:
    stop.set()
    # The garbage collector may run this on the updating thread, which may be holding the database's lock.
    if threading.current_thread() not in threads:
        for thread in threads:
            thread.join()
        database.close()


def _set_up_after_fork() -> None:
    for trial in _open_trials:
        trial._set_up()


_open_trials: weakref.WeakSet[Trial] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_set_up_after_fork)
