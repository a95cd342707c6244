"""The embedded default: one private file, with a write-ahead log that is synced at each commit."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, QueuePool, create_engine

from bhtpr.errors import InputError
from bhtpr.files.archive import replacing
from bhtpr.files.signals import unwinding_on_signals
from bhtpr.trial.errors import StorageError
from bhtpr.trial.store.database import LOCK_WAIT_SECONDS, Database, Writing
from bhtpr.trial.store.statements import NewRows, last_entries

ROWS_BETWEEN_CHECKPOINTS = 300


class SQLite(Database):
    begin_writing = ("BEGIN IMMEDIATE",)
    begin_reading = "BEGIN"

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self._address = f"{self.path.as_uri()}?mode=rw"
        engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=QueuePool, max_overflow=-1, paramstyle="named"
        )
        super().__init__(str(path), engine)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._address, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;"
            "PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 16777216"
        )
        return connection

    def _new_writer(self) -> Writing:
        writing = super()._new_writer()
        # Only now, so that reading a backup leaves it as it is.
        writing.cursor.execute("PRAGMA journal_mode = WAL").fetchall()
        return writing

    def _begin(self, writing: Writing) -> Writing:
        writing.cursor.execute(f"PRAGMA busy_timeout = {1000 * LOCK_WAIT_SECONDS}")
        super()._begin(writing)
        # So that `_append` never waits.
        writing.cursor.execute("PRAGMA busy_timeout = 0")
        return writing

    def _append(self, writing: Writing, last_seen: int, rows: NewRows) -> bool:
        writing.cursor.execute("BEGIN IMMEDIATE")
        if done := max(last_entries(writing.run)) == last_seen:
            writing.insert(rows)
        self._commit(writing)
        return done

    def _commit(self, writing: Writing) -> None:
        """Also checkpoints, holding the write lock meanwhile.

        Before 3.51.3, a commit that resets the write-ahead log while another connection starts a checkpoint
        can lose data (https://sqlite.org/wal.html#walresetbug). SQLite's own checkpoints hold no such lock.
        """
        super()._commit(writing)
        if writing.rows_written >= ROWS_BETWEEN_CHECKPOINTS:
            # The commit stands whatever happens here, and the next one tries again.
            with suppress(sqlite3.Error), closing(self.engine.raw_connection()) as other:
                writing.cursor.execute("BEGIN IMMEDIATE")
                try:
                    other.cursor().execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                    writing.rows_written = 0
                finally:
                    writing.cursor.execute("ROLLBACK")

    @contextmanager
    def creating(self) -> Iterator[Connection]:
        with unwinding_on_signals():
            _check_new(self.path)
            self.path.touch(0o600, exist_ok=False)
            try:
                with super().creating() as connection:
                    yield connection
            except BaseException:
                self.path.unlink()
                raise
        with self._in_use(), closing(self._connect()) as fresh:
            fresh.execute("PRAGMA journal_mode = WAL")

    def stored_format(self) -> str:
        if not self.path.is_file():
            raise InputError(f"There is no trial at {self.name}. Check the path, or run: bhtpr trial create")
        if not (os.access(self.path, os.W_OK) and os.access(self.path.resolve().parent, os.W_OK)):
            # An archive, beside which SQLite cannot or should not make its own files.
            how = "mode=ro" if Path(f"{self.path.resolve()}-wal").exists() else "immutable=1"
            self.read_only, self._address = True, f"{self.path.as_uri()}?{how}"
        return super().stored_format()

    def compact(self) -> list[str]:
        with self._lock, self._in_use(), closing(self._connect()) as connection:
            connection.execute("VACUUM")
            # Waiting for a long reader would hold up decisions. This checkpoint takes the write lock itself.
            connection.execute("PRAGMA busy_timeout = 3000")
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise StorageError(f"Another program is still reading {self.name}")
        return []

    def back_up(self, path: Path) -> None:
        _check_new(path)
        with replacing(path) as draft, self._in_use(), closing(self._connect()) as connection:
            draft.touch(0o600)
            connection.execute("VACUUM INTO ?", [str(draft.absolute())])
            _check_new(path)

    def free_bytes(self) -> int | None:
        return shutil.disk_usage(self.path).free

    def occupies(self, path: Path) -> bool:
        return str(path.resolve()) in {f"{self.path.resolve()}{ending}" for ending in ("", "-wal", "-shm")}


def _check_new(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and is never overwritten. Give a new name.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot create {path}: give a file name in a folder that exists.")
