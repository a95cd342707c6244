"""A running trial, from Python."""

import secrets
import threading
import time as clock
import weakref
from collections.abc import Mapping, Sequence
from contextlib import closing
from numbers import Real
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Table, insert, select

from bhtpr import __version__
from bhtpr.errors import InputError
from bhtpr.files.archive import replacing
from bhtpr.study.observations import UNAVAILABLE, Observations
from bhtpr.study.reading import read_records
from bhtpr.study.spec import Study
from bhtpr.trial.errors import StorageError
from bhtpr.trial.export import export
from bhtpr.trial.history import HistoryCache
from bhtpr.trial.learning import Updater, log
from bhtpr.trial.ledger import Ledger
from bhtpr.trial.messages import DecisionRequest, OutcomeRequest, ParticipantRequest, Receipt, TrialDecision
from bhtpr.trial.protocol import FrozenProtocol, pack, unpack
from bhtpr.trial.replay import Replay, Replayer
from bhtpr.trial.status import activity_over_time, status_of, trust_over_time
from bhtpr.trial.store import tables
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
        self.study = Study.from_json(frozen.study)
        previous = Observations(**unpack(frozen.previous))
        self.previous_decisions = int((previous.action != UNAVAILABLE).sum())
        self._protocol = FrozenProtocol(self.study, previous, frozen.seed)
        self._ledger = Ledger(database, self._protocol)
        self._history = HistoryCache()
        self._updater = Updater(database, self._protocol, self._ledger, self._history)
        self._schedule_wanted = keep_schedule and self.study.policy.update_automatically
        self._unstarted = threading.Lock()

    @classmethod
    def create(
        cls, study: Study | str | Path, previous: Any = None, *, db: str | Path, keep_schedule: bool = True
    ) -> Self:
        """Freeze the protocol, the previous study (a table's path, or a frame) and a new secret seed."""
        database, study = locate(db), Study.of(study)
        if study.n_actions < 2 or not (study.reward.column or study.known_rewards):
            raise InputError("A trial needs at least two `actions` and a `[reward]` in its study file.")
        observed = Observations.empty()
        if previous is not None:
            records = read_records(study, previous, previous=True)
            for note in records.notes:
                log.warning("The previous study: %s", note)
            observed = Observations.from_records(study, records)
        seed = secrets.token_hex(32)
        first = FrozenProtocol(study, observed, seed).policy.update(Observations.empty())
        now, event = (
            {"logged_at": clock.time()},
            {"entry": 1, "kind": tables.Event.POLICY.value, "subject": 0},
        )
        made = now | {"version": __version__}
        rows: dict[Table, dict[str, Any]] = {
            tables.trial: made | {"study": study.to_json(), "previous": pack(observed), "seed": seed},
            tables.policies: made | {"number": 0, "through": 0, "arrays": pack(first)},
            tables.events: now | event,
        }
        with closing(database), database.creating() as connection:
            for table, row in rows.items():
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

    def answer(self, requests: Sequence[DecisionRequest | OutcomeRequest]) -> list[Any]:
        """Log many requests in one commit. Each gets its answer, or the error that refuses it."""
        if self._unstarted.acquire(blocking=False):
            self._start()
        return self._ledger.answer(requests)

    def _answer_one(self, request: DecisionRequest | OutcomeRequest) -> Any:
        (answer,) = self.answer([request])
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _start(self) -> None:
        # The kernel's first call loads it, which must not happen under the write lock.
        self._protocol.policy.decide(self._protocol.policy.fallback, True, 0, (), 0.0)
        if self._schedule_wanted:
            thread = threading.Thread(target=self._updater.keep_schedule, args=[self._stop], daemon=True)
            thread.start()
            self._threads.append(thread)

    def update(self, *, only_if_due: bool = False) -> int | None:
        """Learn from the log so far. Returns the new policy's number, or None if no update was due."""
        return self._updater.update(only_if_due)

    def pause(self) -> None:
        """Answer with the protocol's fallback probability from now on."""
        self._ledger.set_paused(True)

    def resume(self) -> None:
        self._ledger.set_paused(False)

    def withdraw(self, participant: str | int) -> None:
        """Never treat this participant again, nor log their context. Their data so far stay."""
        self._ledger.withdraw(ParticipantRequest.of(participant=participant).participant)

    def erase(self, participant: str | int) -> None:
        """Remove this participant's id, decisions and outcomes for good, and close the id."""
        self._ledger.erase(ParticipantRequest.of(participant=participant).participant)
        try:
            self._database.compact()
        except StorageError as error:
            raise StorageError(
                f"{error}. The participant is erased, but traces may remain on disk. Erase them again."
            ) from None

    def status(self) -> dict[str, Any]:
        """Counts, alerts and each state's trust and probabilities, as plain values."""
        with self._database.reading() as connection:
            history = self._history.read(connection)
            return status_of(self.study, connection, history, self._database.free_bytes())

    def check_health(self) -> None:
        """Raise StorageError if the database cannot be read, or cannot take writes."""
        self._database.check_health()

    def report(self, path: str | Path | None = None) -> str:
        """The monitoring page's HTML, also written to `path` if one is given."""
        from bhtpr.report import monitoring

        with self._database.reading() as connection:
            history = self._history.read(connection)
            status = status_of(self.study, connection, history, self._database.free_bytes())
            states = monitoring.states_to_show(status)
            trust = trust_over_time(connection, status["policy"], [state["state"] for state in states])
        page = monitoring.render(status, self.study.action_names, activity_over_time(history), *trust)
        if path is not None:
            with replacing(self._output(path)) as draft:
                draft.write_text(page, encoding="utf-8")
        return page

    def replay(self) -> Replay:
        """Recompute every policy and decision from the log, up to the first that differs."""
        with self._database.reading() as connection:
            return Replayer(self._protocol, connection, HistoryCache().read(connection)).run()

    def export(self, path: str | Path) -> None:
        """Write one row for each decision, as CSV, TSV or Parquet, readable only by the file's owner."""
        with self._database.reading() as connection:
            export(self.study, connection, self._output(path))

    def back_up(self, path: str | Path) -> None:
        """Copy a SQLite trial, even while it is being served."""
        self._database.back_up(Path(path))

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
