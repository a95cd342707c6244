"""A database server, which processes on several machines can share.

Every setting lasts one transaction and no statement is prepared, so a pooler may swap the server's end.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, text

from bhtpr.errors import InputError, require
from bhtpr.trial.errors import StorageError
from bhtpr.trial.store.database import LOCK_WAIT_SECONDS, Database, Writing
from bhtpr.trial.store.statements import NewRows

_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
_SETTINGS = f"SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'; SET LOCAL extra_float_digits = 3"
SNAPSHOT_WAIT_SECONDS = 3
# Whatever could still need rows that were deleted before the transaction :now.
_HOLDERS = text("""
    SELECT 'the transaction of process ' || pid FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND (
        age(backend_xid) >= age(CAST(:now AS xid))
        OR (age(backend_xmin) >= age(CAST(:now AS xid)) AND COALESCE(datname = current_database(), TRUE)))
    UNION ALL SELECT 'the replication slot ' || slot_name FROM pg_replication_slots
        WHERE age(xmin) >= age(CAST(:now AS xid))
    UNION ALL SELECT 'the prepared transaction ' || gid FROM pg_prepared_xacts
""")
_STATISTICS = text("""
    SELECT count(*) FROM pg_stats WHERE schemaname = current_schema()
    AND tablename IN ('participants', 'decisions', 'outcomes') AND attname IN ('name', 'context', 'reward')
""")


class PostgreSQL(Database):
    begin_writing = (
        # Whatever the server's defaults, each statement must see all that the lock's last holder committed.
        "BEGIN ISOLATION LEVEL READ COMMITTED",
        # A process that freezes while it holds the lock must not stop the others for good.
        f"{_SETTINGS}; SET LOCAL idle_in_transaction_session_timeout = '30s';"
        "SELECT set_config('synchronous_commit', 'on', true)"
        " WHERE current_setting('synchronous_commit') = 'off';"
        "SELECT pg_advisory_xact_lock(422742421618)",
    )
    begin_reading = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_SETTINGS}"

    def __init__(self, url: URL) -> None:
        connect = require(f"{__package__}.timed_connection", "postgres").TimedConnection.connect
        engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            isolation_level="AUTOCOMMIT",
            max_overflow=-1,
            pool_pre_ping=True,
            connect_args={"connect_timeout": 10, "client_encoding": "utf8", "prepare_threshold": None},
        )
        event.listen(engine, "do_connect", lambda _, __, arguments, options: connect(*arguments, **options))
        # Left out: the password, and the query, which may hold one.
        name = URL.create("postgresql", url.username, None, url.host, url.port, url.database)
        super().__init__(name.render_as_string(), engine)

    def _limit_waiting(self, connection: Any, seconds: float | None) -> None:
        connection.driver_connection.patience = seconds

    def _append(self, writing: Writing, last_seen: int, rows: NewRows) -> bool:
        values = last_seen, *(_json(each) if each else None for each in rows)
        return writing.cursor.execute("SELECT append_entries(%s, %s, %s, %s)", values).fetchone()[0]

    @contextmanager
    def creating(self) -> Iterator[Connection]:
        with super().creating() as connection:
            # SQL_ASCII stores any bytes as they come.
            if (encoding := connection.scalar(text("SHOW server_encoding"))) not in ("UTF8", "SQL_ASCII"):
                raise InputError(
                    f"{self.name} has the encoding {encoding}, which cannot hold every id and context. Make "
                    "one with: CREATE DATABASE name ENCODING 'UTF8' TEMPLATE template0"
                )
            yield connection

    def compact(self) -> list[str]:
        with self._in_use(), self.engine.connect() as connection:
            _wait_for_old_snapshots(connection)
            for table in ("participants", "decisions", "outcomes"):
                # Unlike VACUUM FULL, this fails if the role may not. A long wait would hold up decisions.
                with self._transaction(("BEGIN; SET LOCAL lock_timeout = '3s'",)) as rewriting:
                    rewriting.exec_driver_sql(f"CLUSTER {table} USING {table}_pkey")
            if connection.scalar(_STATISTICS):
                raise StorageError(
                    f"pg_stats of {self.name} samples participants' data, which bhtpr had turned off"
                )
            file = text("SELECT pg_relation_filenode('pg_statistic')")
            before = connection.scalar(file)
            connection.exec_driver_sql("VACUUM FULL pg_statistic")
            remains = ["PostgreSQL's write-ahead log, its archive and any replica's, until they are rotated"]
            if connection.scalar(file) == before:
                remains.append(
                    "old samples in the file of pg_statistic, if the trial began in format 1, until the "
                    "database's owner runs VACUUM FULL pg_statistic"
                )
            return remains

    def back_up(self, path: Path) -> None:
        raise InputError(f"Back up {self.name} with PostgreSQL's own tool, pg_dump.")


def _wait_for_old_snapshots(connection: Connection) -> None:
    """A rewrite keeps every deleted row that an open snapshot could see."""
    now = connection.scalar(text("SELECT CAST(txid_current() % 4294967296 AS text)"))
    deadline = time.monotonic() + SNAPSHOT_WAIT_SECONDS
    while holders := connection.scalars(_HOLDERS, {"now": now}).all():
        if time.monotonic() > deadline:
            raise StorageError(
                f"The tables' files keep their rows for {', '.join(holders)}, which must end first"
            )
        time.sleep(0.05)
