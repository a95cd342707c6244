"""A running trial, from Python."""

import secrets
import threading
import time as clock
import weakref
from collections.abc import Mapping
from contextlib import closing
from numbers import Real
from pathlib import Path
from typing import Any, Self

from sqlalchemy import insert, select

from bhtpr import __version__
from bhtpr.engine.engine import Engine, check_runnable
from bhtpr.engine.tables import read_previous
from bhtpr.errors import InputError
from bhtpr.files.archive import replacing
from bhtpr.report.monitoring_words import states_to_show
from bhtpr.study.amendments import changes_in_file
from bhtpr.study.spec import Study
from bhtpr.trial.draws import SecretSeed
from bhtpr.trial.errors import StorageError
from bhtpr.trial.events import EventWriter, policy_row
from bhtpr.trial.export import export
from bhtpr.trial.learning import Updater, log
from bhtpr.trial.ledger import Ledger, Requests
from bhtpr.trial.messages import (
    AmendmentRequest,
    DecisionRequest,
    OutcomeRequest,
    ParticipantRequest,
    Receipt,
    TrialDecision,
)
from bhtpr.trial.replay import Replay, Replayer
from bhtpr.trial.standing import Standing, events_after
from bhtpr.trial.status import activity_over_time, status_of, trust_over_time
from bhtpr.trial.store import tables
from bhtpr.trial.store.arrays import pack
from bhtpr.trial.store.database import Database
from bhtpr.trial.store.locating import locate


class Trial:
    """The trial in `db`, a file's path or a PostgreSQL URL. Threads and processes may share one.

    From its first decision it updates its policy in the background, on the protocol's schedule. With
    `keep_schedule=False` it updates only when asked to.
    """

    def __init__(self, db: str | Path, *, keep_schedule: bool = True) -> None:
        self._database = database = locate(db)
        self._stop, self._threads = threading.Event(), list[threading.Thread]()
        self._close = weakref.finalize(self, _shut_down, database, self._stop, self._threads)
        database.check_format()
        with database.reading() as connection:
            frozen = connection.execute(select(tables.trial)).one()
        self._first_study, self._seed = Study.from_json(frozen.study), SecretSeed(frozen.seed)
        standing = self._standing()
        self.study = standing.study
        self._ledger = Ledger(database, self._first_study, self._seed)
        self._events = EventWriter(database, standing, self._seed)
        self._updater = Updater(self._ledger, self._events)
        self._schedule_wanted = keep_schedule
        self._unstarted = threading.Lock()

    @classmethod
    def create(
        cls, study: Study | str | Path, previous: Any = None, *, db: str | Path, keep_schedule: bool = True
    ) -> Self:
        """Freeze the protocol, a new secret seed and the previous studies: a table, or a list of tables."""
        database, study = locate(db), Study.of(study)
        check_runnable(study)
        studies = read_previous(study, previous)
        for each in studies:
            for note in each.notes:
                log.warning("The previous study %s: %s", each.name, note)
        first, now = Engine(study, [each.log for each in studies]).learn(0), clock.time()
        frozen = {"study": study.to_json(), "seed": secrets.token_hex(32), "version": __version__}
        rows = [
            (tables.trial, frozen | {"logged_at": now}),
            (tables.policies, policy_row(0, first)),
            (tables.events, {"entry": 1, "kind": tables.Event.POLICY.value, "subject": 0, "logged_at": now}),
        ]
        for number, each in enumerate(studies, 1):
            rows.append(
                (tables.previous_studies, {"number": number, "name": each.name, "arrays": pack(each.rows)})
            )
        with closing(database), database.creating() as connection:
            for table, row in rows:
                connection.execute(insert(table), row)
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
            context = {k: v for k, v in context.items() if not isinstance(v, Real) or v == v}
        request = DecisionRequest.of(
            participant=participant,
            time=time,
            context=context,
            available=available,
            unavailable_reason=unavailable_reason,
        )
        return self._answer_one(request)

    def record_outcome(self, participant: str | int, time: Any, reward: float) -> Receipt:
        """Log the outcome of a decision, however late. A different value corrects the one before."""
        return self._answer_one(OutcomeRequest.of(participant=participant, time=time, reward=reward))

    def answer(self, requests: Requests) -> list[Any]:
        """Log many requests in few commits. Each gets its answer, or the error that refuses it."""
        self.start()
        return self._ledger.answer(requests)

    def try_answer(self, requests: Requests) -> list[Any] | None:
        """The same, or None with nothing logged if it would have to wait for another writer."""
        return self._ledger.try_answer(requests)

    def _answer_one(self, request: DecisionRequest | OutcomeRequest) -> Any:
        (answer,) = self.answer([request])
        if isinstance(answer, Exception):
            raise answer
        return answer

    def start(self) -> None:
        """Read the log, load the kernels and begin the schedule, as the first decision otherwise does."""
        if self._unstarted.acquire(blocking=False):
            if self._schedule_wanted:
                thread = threading.Thread(target=self._updater.keep_schedule, args=[self._stop], daemon=True)
                thread.start()
                self._threads.append(thread)
            with self._ledger.lock:
                self._ledger.mirror().engine.load_kernels()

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
            changes = changes_in_file(self._standing().study, Study.of(study)) | changes
        number, self.study = self._updater.amend(changes, AmendmentRequest.of(reason=reason).reason)
        return number

    def pause(self) -> None:
        """Answer with the protocol's fallback probability from now on."""
        self._events.set_paused(True)

    def resume(self) -> None:
        self._events.set_paused(False)

    def withdraw(self, participant: str | int) -> None:
        """Never treat this participant again, nor log their context. Their data so far stay."""
        self._events.withdraw(ParticipantRequest.of(participant=participant).participant)

    def erase(self, participant: str | int) -> None:
        """Remove this participant's id, decisions and outcomes for good, and close the id."""
        self._events.erase(ParticipantRequest.of(participant=participant).participant)
        try:
            self._database.compact()
        except StorageError as error:
            raise StorageError(
                f"{error}. The participant is erased, but traces may remain on disk. Erase them again."
            ) from None

    def status(self) -> dict[str, Any]:
        """Counts, alerts and each state's trust and probabilities, as plain values."""
        engine, standing, _ = self._ledger.snapshot()
        return status_of(engine, standing, self._ledger.previous, self._database.free_bytes())

    def check_health(self) -> None:
        """Raise StorageError if the database cannot be read, or cannot take writes."""
        self._database.check_health()

    def report(self, path: str | Path | None = None) -> str:
        """The monitoring page's HTML, also written to `path` if one is given."""
        from bhtpr.report import monitoring

        status, activity = self.status(), activity_over_time(self._ledger.snapshot()[0])
        states = [state["state"] for state in states_to_show(status)]
        with self._database.querying() as query:
            trust = trust_over_time(self.study, query, status["policy"], states)
        page = monitoring.render(status, self.study.action_names, activity, *trust)
        if path is not None:
            with replacing(self._output(path)) as draft:
                draft.write_text(page, encoding="utf-8")
        return page

    def replay(self) -> Replay:
        """Recompute every policy and decision from the log, up to the first that differs."""
        with self._database.querying() as query:
            return Replayer(self._first_study, self._seed, query).run()

    def export(self, path: str | Path) -> None:
        """Write one row for each decision, as CSV, TSV or Parquet, readable only by the file's owner."""
        with self._database.reading() as connection:
            export(self.study, connection, self._output(path))

    def back_up(self, path: str | Path) -> None:
        """Copy a SQLite trial, even while it is being served."""
        self._database.back_up(Path(path))

    def _standing(self) -> Standing:
        with self._database.querying() as query:
            return Standing(self._first_study).after(events_after(query, 0))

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
