"""The embedded default: one private file, with a write-ahead log that is synced at each commit."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import (
    Connection,
    QueuePool,
    create_engine,
)

from bhtpr.errors import InputError
from bhtpr.trial.errors import StorageError
from bhtpr.trial.store.database import LOCK_WAIT_SECONDS, Database, Writing
from bhtpr.trial.store.statements import NewRows, last_entries


class SQLite(Database):
    begin_writing = "BEGIN IMMEDIATE"
    begin_reading = "BEGIN"
    writer_settings = "PRAGMA journal_size_limit = 16777216"

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self._address = f"{self.path.as_uri()}?mode=rw"
        self._copy: TemporaryDirectory | None = None
        engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=QueuePool, max_overflow=-1, paramstyle="named"
        )
        super().__init__(str(path), engine)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._address, LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON"
        )
        return connection

    def _begin(self, writing: Writing) -> Writing:
        writing.cursor.execute(f"PRAGMA busy_timeout = {1000 * LOCK_WAIT_SECONDS}")
        super()._begin(writing)
        # So that `_append` never waits.
        writing.cursor.execute("PRAGMA busy_timeout = 0")
        return writing

    def _append(self, writing: Writing, last_seen: int, rows: NewRows) -> bool:
        writing.cursor.execute(self.begin_writing)
        if done := max(last_entries(writing.run)) == last_seen:
            writing.insert(rows)
        writing.cursor.execute("COMMIT")
        return done

    @contextmanager
    def creating(self) -> Iterator[Connection]:
        with _new_private_file(self.path), super().creating() as connection:
            yield connection

    def check_format(self) -> None:
        if not self.path.is_file():
            raise InputError(f"There is no trial at {self.name}. Check the path, or run: bhtpr trial create")
        super().check_format()
        # An archived copy is only read.
        if os.access(self.path, os.W_OK):
            with self._plain_errors(), self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")

    def _upgrade(self) -> None:
        if os.access(self.path, os.W_OK):
            return super()._upgrade()
        # An archive stays as it is, and is read through a private copy that takes no writes either.
        self._copy = TemporaryDirectory()
        self.back_up(copy := Path(self._copy.name, "trial.db"))
        self._address = f"{copy.as_uri()}?mode=rw"
        self.engine.dispose()
        super()._upgrade()
        self._address = f"{copy.as_uri()}?mode=ro"
        self.engine.dispose()

    def close(self) -> None:
        super().close()
        if self._copy:
            self._copy.cleanup()

    def compact(self) -> None:
        with self._lock, self._plain_errors(), closing(self._connect()) as connection:
            connection.execute("VACUUM")
            # Waiting for a long reader would hold up decisions.
            connection.execute("PRAGMA busy_timeout = 3000")
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise StorageError(f"Another program is still reading {self.name}")

    def back_up(self, path: Path) -> None:
        with _new_private_file(path), self._plain_errors(), closing(self._connect()) as connection:
            connection.execute("VACUUM INTO ?", [str(path.absolute())])

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def occupies(self, path: Path) -> bool:
        return str(path.resolve()) in {f"{self.path.resolve()}{ending}" for ending in ("", "-wal", "-shm")}


@contextmanager
def _new_private_file(path: Path) -> Iterator[None]:
    """Create an empty file that only its owner can read, and remove it if the block fails."""
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except FileExistsError:
        raise InputError(f"{path} already exists, and is never overwritten. Give a new name.") from None
    except FileNotFoundError:
        raise InputError(f"Cannot create {path}: give a file name in a folder that exists.") from None
    try:
        yield
    except BaseException:
        path.unlink()
        raise
