"""A database server, which processes on several machines can share."""

import json
from pathlib import Path
from typing import Any

from sqlalchemy import URL, create_engine, event

from bhtpr.errors import InputError, require
from bhtpr.trial.store.database import LOCK_WAIT_SECONDS, Database, Writing
from bhtpr.trial.store.statements import NewRows

_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


class PostgreSQL(Database):
    # Whatever the server's defaults, each statement must see all that the lock's last holder committed.
    begin_writing = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(422742421618)"
    begin_reading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    # A process that freezes while it holds the lock must not stop the others for good.
    writer_settings = (
        "SET idle_in_transaction_session_timeout = '30s';SET default_transaction_isolation = 'read committed'"
    )

    def __init__(self, url: URL) -> None:
        require("psycopg", "postgres")
        engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            isolation_level="AUTOCOMMIT",
            max_overflow=-1,
            pool_pre_ping=True,
            connect_args={"connect_timeout": 10, "tcp_user_timeout": 10_000, "client_encoding": "utf8"},
        )
        event.listen(engine, "connect", self._configure)
        # Left out: the password, and the query, which may hold one.
        name = URL.create("postgresql", url.username, None, url.host, url.port, url.database)
        super().__init__(name.render_as_string(), engine)

    @staticmethod
    def _configure(connection: Any, _: Any) -> None:
        connection.execute(
            f"SET lock_timeout = '{LOCK_WAIT_SECONDS}s'; SET extra_float_digits = 3;"
            "SELECT set_config('synchronous_commit', 'on', false)"
            " WHERE current_setting('synchronous_commit') = 'off'"
        )

    def _append(self, writing: Writing, last_seen: int, rows: NewRows) -> bool:
        values = last_seen, *(_json(each) if each else None for each in rows)
        return writing.cursor.execute("SELECT append_entries(%s, %s, %s, %s)", values).fetchone()[0]

    def compact(self) -> None:
        with self._plain_errors(), self.engine.connect() as connection:
            connection.detach()
            # Waiting for a long reader would hold up decisions.
            connection.exec_driver_sql("SET lock_timeout = '3s'")
            connection.exec_driver_sql("VACUUM FULL ANALYZE participants, decisions, outcomes")

    def back_up(self, path: Path) -> None:
        raise InputError(f"Back up {self.name} with PostgreSQL's own tool, pg_dump.")
