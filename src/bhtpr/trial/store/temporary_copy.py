"""Reading a trial of an older format without migrating it, which would stop the bhtpr that serves it."""

from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import MetaData, column, insert, select, table

from bhtpr.trial.store.database import FORMAT_TABLE, Database, batches
from bhtpr.trial.store.sqlite import SQLite


class TemporaryCopy(SQLite):
    """One snapshot of either kind of database, in a private folder, migrated to the current format."""

    is_copy = True

    def __init__(self, original: Database, stored_format: str) -> None:
        self._original, self._folder = original, TemporaryDirectory()
        super().__init__(Path(self._folder.name, "trial.db"))
        self.name, self.read_only = original.name, True
        self.path.touch(0o600)
        try:
            self._fill(stored_format)
        except BaseException:
            self.close()
            raise

    def _fill(self, stored_format: str) -> None:
        with self._transaction(self.begin_writing) as copy:
            self.migrate(copy, stored_format)
            (schema := MetaData()).reflect(copy, only=lambda name, _: name != FORMAT_TABLE)
            with self._original.reading() as original:
                for each in schema.sorted_tables:
                    # Without types, so that every value is copied as it is stored.
                    plain = table(each.name, *map(column, each.columns.keys()))
                    for rows in batches(original, select(plain)):
                        copy.execute(insert(plain), [row._asdict() for row in rows])
            self.migrate(copy)

    def back_up(self, path: Path) -> None:
        self._original.back_up(path)

    def free_bytes(self) -> int | None:
        return self._original.free_bytes()

    def occupies(self, path: Path) -> bool:
        return self._original.occupies(path)

    def close(self) -> None:
        super().close()
        self._folder.cleanup()
        self._original.close()
