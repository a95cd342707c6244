"""One trial's database: where it is, and the two kinds of transaction on it."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from sqlalchemy import ClauseElement, Connection, Engine, Row, Select, inspect, select
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from bhtpr.errors import InputError, require
from bhtpr.trial.errors import StorageError
from bhtpr.trial.store import statements, tables
from bhtpr.trial.store.forking import disconnect_around_forks
from bhtpr.trial.store.statements import NewRows, Query

FORMAT = "2"
FORMAT_TABLE = "bhtpr_format"
LOCK_WAIT_SECONDS = 60
PATIENCE_SECONDS = LOCK_WAIT_SECONDS + 10
BATCH_ROWS = 2000
# How long the health check keeps failing after a write has failed, unless another succeeds.
UNHEALTHY_SECONDS = 60
HEALTH_SECONDS = 5


class Writing:
    """The connection that writes.

    Statements are compiled once and run on the driver's cursor, as SQLAlchemy's bookkeeping for each would
    cost more than the commit.
    """

    def __init__(self, engine: Engine) -> None:
        self.connection = engine.raw_connection()
        self.cursor: Any = self.connection.cursor()
        self._sql = cache(lambda statement: str(statement.compile(engine)))
        self.rows_written = 0
        self.logged = False  # in this transaction

    def run(self, statement: ClauseElement, **values: Any) -> Any:
        """Run a statement that is a module constant, with every value bound by name."""
        self.rows_written += statement.is_dml
        return self.cursor.execute(self._sql(statement), values)

    def insert(self, new: NewRows) -> None:
        for statement, rows in zip(statements.ADD_ROWS, new, strict=True):
            if rows:
                self.rows_written, self.logged = self.rows_written + len(rows), True
                self.cursor.executemany(self._sql(statement), rows)


class Database:
    """What SQLite and PostgreSQL share. `name` is safe to print."""

    begin_writing: ClassVar[tuple[str, ...]]
    begin_reading: ClassVar[str]
    is_copy: ClassVar[bool] = False  # a temporary one, of a read-only database in an older format

    def __init__(self, name: str, engine: Engine) -> None:
        self.name = name
        self.engine = engine
        self.read_only = False
        self._lock = threading.Lock()
        self._writing: Writing | None = None
        self._unhealthy_until = 0.0
        self._users, self._users_changed = 0, threading.Condition(threading.Lock())
        disconnect_around_forks(self)

    @contextmanager
    def writing(self) -> Iterator[Writing]:
        """One writer at a time, across all processes. What it wrote is on disk when the block ends."""
        if self.read_only:
            raise StorageError(
                f"{self.name} is read-only. To carry on the trial, use a copy that can be written."
            )
        with self._lock, self._in_use():
            try:
                writing = self._begin_writing()
                yield writing
                self._commit(writing)
            except BaseException as error:
                if not isinstance(error, InputError):
                    self._unhealthy_until = time.monotonic() + UNHEALTHY_SECONDS
                # Closing rolls back whatever state the connection is in.
                self._drop_writer()
                raise
            if writing.logged:
                self._unhealthy_until = 0.0

    def _begin_writing(self) -> Writing:
        if self._writing is not None:
            try:
                return self._begin(self._writing)
            except self.engine.dialect.loaded_dbapi.Error as error:
                # A connection that sat idle may have been cut. Nothing was written, so a new one can try.
                if not self.engine.dialect.is_disconnect(error, self._writing.connection, None):
                    raise
                self._drop_writer()
        return self._begin(self._new_writer())

    def _new_writer(self) -> Writing:
        self._writing = Writing(self.engine)
        self._limit_waiting(self._writing.connection, PATIENCE_SECONDS)
        return self._writing

    def _begin(self, writing: Writing) -> Writing:
        writing.logged = False
        for statement in self.begin_writing:
            writing.cursor.execute(statement)
        return writing

    def _commit(self, writing: Writing) -> None:
        writing.cursor.execute("COMMIT")

    def _limit_waiting(self, connection: Any, seconds: float | None) -> None:
        """For the answer to each statement, where it comes over a network."""

    def append(self, last_seen: int, rows: NewRows) -> bool:
        """Commit these at once, if `last_seen` is still the last entry and the write lock is free.

        False for any hindrance, which `writing` will then wait for or report.
        """
        if not self._lock.acquire(blocking=False):
            return False
        try:
            done = self._writing is not None and self._append(self._writing, last_seen, rows)
            if done and any(rows):
                self._unhealthy_until = 0.0
            return done
        except BaseException as error:
            self._drop_writer()
            if not isinstance(error, self.engine.dialect.loaded_dbapi.Error):
                raise
            return False
        finally:
            self._lock.release()

    def _append(self, writing: Writing, last_seen: int, rows: NewRows) -> bool:
        raise NotImplementedError

    def _drop_writer(self) -> None:
        if self._writing is not None:
            self._writing.connection.invalidate()
            self._writing = None

    @contextmanager
    def reading(self, patience: float | None = None) -> Iterator[Connection]:
        """A consistent snapshot, which blocks no writer."""
        with self._transaction((self.begin_reading,), patience) as connection:
            yield connection

    @contextmanager
    def querying(self) -> Iterator[Query]:
        """The same snapshot, for the short statements that also run under the write lock."""
        with self.reading(PATIENCE_SECONDS) as connection:
            yield lambda statement, **values: connection.execute(statement, values)

    @contextmanager
    def creating(self) -> Iterator[Connection]:
        """Make the tables, which appear only together with what the block adds."""
        with self._transaction(self.begin_writing) as connection:
            if taken := set(inspect(connection).get_table_names()) & set(tables.metadata.tables):
                raise InputError(
                    f"{self.name} already has a table named {max(taken)}, and nothing is ever overwritten. "
                    "Give each trial an empty database."
                )
            self.migrate(connection)
            yield connection

    def stored_format(self) -> str:
        """Refuses anything but a trial."""
        with self.reading() as connection:
            if not inspect(connection).has_table(FORMAT_TABLE):
                raise InputError(f"{self.name} holds no trial. Start one with: bhtpr trial create")
            return str(connection.exec_driver_sql(f"SELECT version_num FROM {FORMAT_TABLE}").scalar())

    def upgrade(self) -> None:
        """In one transaction, so that a failure or a kill leaves the database as it was."""
        with self._transaction(self.begin_writing) as connection:
            self.migrate(connection)

    def migrate(self, connection: Connection, to: str = FORMAT) -> None:
        alembic = require("alembic", "serve")
        config = require("alembic.config", "serve").Config(
            attributes={"connection": connection, "version_table": FORMAT_TABLE}
        )
        config.set_main_option("script_location", f"{__package__}:migrations")
        try:
            alembic.command.upgrade(config, to)
        except alembic.util.CommandError as error:
            raise InputError(f"{self.name} has a newer format. Upgrade bhtpr to open it.") from error

    def compact(self) -> list[str]:
        """Rewrite the files so that deleted rows are not in them, and say where copies may still be."""
        raise NotImplementedError

    def back_up(self, path: Path) -> None:
        raise NotImplementedError

    def free_bytes(self) -> int | None:
        """The room left on the database's disk, where that can be known."""
        return None

    def occupies(self, path: Path) -> bool:
        return False

    def check_health(self) -> None:
        with self.reading(HEALTH_SECONDS) as connection:
            connection.execute(select(tables.trial.c.version))
        if time.monotonic() < self._unhealthy_until:
            raise StorageError(f"A write to {self.name} has just failed.")

    def close(self) -> None:
        with self._lock:
            self._drop_writer()
        self.engine.dispose()

    @contextmanager
    def disconnected(self) -> Iterator[None]:
        """Wait until no connection is in use, close them all, and open none during the block."""
        with self._lock, self._users_changed:
            self._users_changed.wait_for(lambda: not self._users)
            self._drop_writer()
            self.engine.dispose()
            yield

    @contextmanager
    def _transaction(self, begin: Sequence[str], patience: float | None = None) -> Iterator[Connection]:
        with self._in_use(), self.engine.connect() as connection:
            self._limit_waiting(connection.connection, patience)
            for statement in begin:
                connection.exec_driver_sql(statement)
            yield connection
            connection.commit()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        """Around every use of a connection. Errors come out plain, quoting no data."""
        with self._users_changed:
            self._users += 1
        try:
            yield
        except (SQLAlchemyError, self.engine.dialect.loaded_dbapi.Error) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            # Only the first line: the rest may quote the values of a row.
            summary = str(cause).partition("\n")[0].partition(" with text ")[0]
            raise StorageError(f"Cannot use the database {self.name}: {summary}") from None
        finally:
            with self._users_changed:
                self._users -= 1
                self._users_changed.notify_all()


def batches(connection: Connection, query: Select) -> Iterator[Sequence[Row]]:
    """A query's rows, a few at a time, so that memory does not grow with the log."""
    with connection.execute(query, execution_options={"yield_per": BATCH_ROWS}) as result:
        yield from result.partitions()
