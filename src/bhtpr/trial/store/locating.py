"""From what a user gives as `db` to a database."""

import re
from contextlib import suppress
from pathlib import Path

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from bhtpr.errors import InputError
from bhtpr.trial.store.database import FORMAT, Database
from bhtpr.trial.store.postgresql import PostgreSQL
from bhtpr.trial.store.sqlite import SQLite
from bhtpr.trial.store.temporary_copy import TemporaryCopy


def opened(db: str | Path, read_only: bool = False) -> Database:
    """A trial's database in the current format. An older one is migrated or, if it is read-only, copied."""
    database = locate(db)
    database.read_only = read_only
    try:
        if (found := database.stored_format()) != FORMAT:
            if database.read_only:
                return TemporaryCopy(database, found)
            database.upgrade()
    except BaseException:
        database.close()
        raise
    return database


def locate(db: str | Path) -> Database:
    """The database at a path or a URL. Nothing is opened or created yet."""
    # A mistyped URL must not be taken for a path, which messages print whole.
    if not re.search(r"://|^(postgres[\w+]*|sqlite):|password=", str(db)):
        return SQLite(Path(db))
    with suppress(ArgumentError, ValueError):
        url = make_url(str(db))
        if url.get_backend_name() == "sqlite" and url.database:
            return SQLite(Path(url.database))
        # An unescaped @ leaves part of the password in the host's name, which errors would print.
        if url.get_backend_name() in ("postgresql", "postgres") and "@" not in f"{url.host}{url.database}":
            return PostgreSQL(url)
    raise InputError(
        "The database must be a file's path or a URL like postgresql://USER:PASSWORD@HOST:PORT/NAME, "
        "with any @ in the password written as %40."
    )
