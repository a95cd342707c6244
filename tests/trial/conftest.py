import os
from contextlib import ExitStack, closing

import pytest
from sqlalchemy import text

from bhtpr import Study
from bhtpr.trial.store.locating import locate
from tests.trial.cohort import make_study, previous_table, seeded_trial
from tests.trial.server import Server, empty_database


@pytest.fixture
def postgresql():
    """The URL of a new, empty database."""
    if not (server := os.environ.get("BHTPR_TEST_POSTGRES")):
        pytest.skip("BHTPR_TEST_POSTGRES names no PostgreSQL server; .ci/run starts one")
    with empty_database(server) as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def db(request, tmp_path):
    return str(tmp_path / "trial.db") if request.param == "sqlite" else request.getfixturevalue("postgresql")


def only(backend):
    return pytest.mark.parametrize("db", [backend], indirect=True)


@pytest.fixture
def new_trial(db):
    """Create the trial, from a Study or from the lines of its [policy] table. It updates only when asked."""
    with ExitStack() as stack:

        def create(study="", effect=1.0):
            study = study if isinstance(study, Study) else make_study(study)
            previous = None if effect is None else previous_table(effect)
            return stack.enter_context(seeded_trial(study, previous, db))

        yield create


@pytest.fixture
def sql(db):
    """Run SQL on the trial's database, as an administrator might. `unguarded` drops a table's triggers."""

    def run(statement, *values, unguarded=None):
        with closing(locate(db)) as database, database.engine.begin() as connection:
            for change in ("update", "delete") if unguarded else ():
                table = f" ON {unguarded}" if "://" in db else ""
                connection.exec_driver_sql(f"DROP TRIGGER IF EXISTS {unguarded}_{change}{table}")
            result = connection.execute(text(statement), *values)
            return result.all() if result.returns_rows else None

    return run


@pytest.fixture
def serve(db, tmp_path):
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Server(db, tmp_path / "server.log", *arguments, **options)
        )
