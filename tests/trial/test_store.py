import stat
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy.exc import DBAPIError

from bhtpr import InputError, Study, Trial
from bhtpr.trial.errors import ErasedError, StorageError
from bhtpr.trial.store import tables
from bhtpr.trial.store.database import FORMAT_TABLE
from bhtpr.trial.store.locating import locate
from tests.trial.cohort import HOME, make_study, run_cohort, study_text
from tests.trial.conftest import only
from tests.trial.server import empty_database, free_port


def test_the_migrations_build_the_declared_tables(new_trial, db):
    new_trial()
    with closing(locate(db)) as database, database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": FORMAT_TABLE})
        assert compare_metadata(context, tables.metadata) == []


def test_the_database_itself_refuses_changes(new_trial, sql, db):
    trial = new_trial()
    trial.decide("p1", 0, HOME)
    trial.record_outcome("p1", 0, 1)
    for name, table in tables.metadata.tables.items():
        if table is tables.refusals:
            continue
        column = table.columns.keys()[-1]
        wholesale = f"TRUNCATE {name}" if "://" in db else f"REPLACE INTO {name} SELECT * FROM {name}"
        for statement in (f"UPDATE {name} SET {column} = {column}", f"DELETE FROM {name}", wholesale):
            with pytest.raises(DBAPIError, match="append-only"):
                sql(statement)


def test_create_never_overwrites(new_trial):
    trial = new_trial()
    first = trial.decide("p1", 0, HOME)
    with pytest.raises(InputError, match="overwritten"):
        new_trial()
    assert trial.decide("p1", 0, HOME) == first


def test_a_newer_format_is_refused(new_trial, sql, db):
    new_trial()
    sql(f"UPDATE {FORMAT_TABLE} SET version_num = '999'")
    with pytest.raises(InputError, match="Upgrade bhtpr"):
        Trial(db)


@only("sqlite")
def test_files_are_private_and_synced(new_trial, tmp_path):
    trial = new_trial()
    trial.decide("p1", 0, HOME)
    trial.back_up(tmp_path / "copy.db")
    trial.export(tmp_path / "log.csv")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    assert modes == dict.fromkeys(["trial.db", "trial.db-wal", "trial.db-shm", "copy.db", "log.csv"], 0o600)
    with trial._database.writing() as writing:
        assert writing.cursor.execute("PRAGMA synchronous").fetchone() == (2,)
    with Trial(tmp_path / "copy.db") as copy:
        assert copy.replay().decisions == 1
        assert copy.decide("p1", 1, HOME) == trial.decide("p1", 1, HOME)
    for write in (trial.report, trial.back_up):
        with pytest.raises(InputError):
            write(tmp_path / "trial.db")


def test_postgresql_commits_are_synchronous_and_survive_a_lost_connection(postgresql):
    with Trial.create(make_study(), db=f"{postgresql}?options=-csynchronous_commit%3Doff") as trial:
        with trial._database.writing() as writing:
            assert writing.cursor.execute("SHOW synchronous_commit").fetchone() == ("on",)
            backend = writing.cursor.connection.info.backend_pid
        with trial._database.reading() as connection:
            connection.exec_driver_sql(f"SELECT pg_terminate_backend({backend}, 10000)")
        assert trial.decide("p1", 0, HOME).policy == 0


def test_a_postgresql_database_with_no_encoding_works(postgresql):
    with (
        empty_database(postgresql, "ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0") as url,
        Trial.create(make_study(), db=url) as trial,
    ):
        assert trial.decide("Zoë", 0, HOME | {"note": "☂"}) == trial.decide("Zoë", 0, HOME | {"note": "☂"})
        assert trial.replay().ok


def test_what_is_not_a_trial_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes.db").write_text("not a database, but long enough to have a header")
    (tmp_path / "empty.db").touch()
    for name, message in (
        ("typo.db", "no trial at"),
        ("notes.db", "not a database"),
        ("empty.db", "no trial"),
    ):
        with pytest.raises((InputError, StorageError), match=message):
            Trial(tmp_path / name)
    without_reward = Study.from_text(study_text().replace('column = "walked"', ""))
    with pytest.raises(InputError, match="reward"):
        Trial.create(without_reward, db=tmp_path / "new.db")
    with pytest.raises(InputError, match=r"absent\.csv"):
        Trial.create(make_study(), tmp_path / "absent.csv", db=tmp_path / "new.db")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty.db", "notes.db"]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/trial",
        "postgresql://me@127.0.0.1:{port}/trial?password=hunter2",
        "postgresql://me:x@hunter2@127.0.0.1:{port}/trial",
        "postgresql://me:hunter2@127.0.0.1:port/trial",
        "postgresql:/me:hunter2@127.0.0.1:{port}/trial",
        "mysql://me:hunter2@127.0.0.1:{port}/trial",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_no_error_shows_a_password(url):
    with pytest.raises((InputError, StorageError)) as refusal:
        Trial(url.format(port=free_port()))
    assert "hunter2" not in str(refusal.value)


def test_after_a_withdrawal_nothing_is_given_or_collected(new_trial, sql):
    trial = new_trial()
    trial.decide("p1", 0, HOME)
    assert trial.withdraw("p1") is True
    answer = trial.decide("p1", 1, HOME)
    assert (answer.action, answer.probabilities, answer.reason) == (0, [1, 0], "withdrawn")
    assert trial.decide("p1", 1, HOME) == answer
    assert sql("SELECT context FROM decisions WHERE time = 1") == [("{}",)]
    assert [trial.record_outcome("p1", time, 1).recorded for time in (0, 1)] == [True, False]
    assert trial.replay().ok


def files_of(db, sql):
    if "://" not in db:
        return b"".join(path.read_bytes() for path in Path(db).parent.glob("trial.db*"))
    sql("CHECKPOINT")
    relations = "pg_class WHERE relnamespace = 'public'::regnamespace"
    return b"".join(
        data for (data,) in sql(f"SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM {relations}")
    )


@pytest.mark.parametrize("method", ["mixture", "bhtpr"])
def test_erasure_leaves_no_trace_and_replay_says_what_is_lost(new_trial, db, sql, method):
    trial = new_trial(f'method = "{method}"')
    run_cohort(trial, points=range(5))
    for time in range(60):
        trial.decide("leaver@example.org", time, HOME | {"diary": "something private"})
        trial.record_outcome("leaver@example.org", time, 1)
    run_cohort(trial, points=range(5, 15))
    before, traces = trial.status(), (b"leaver@example.org", b"something private")
    assert all(trace in files_of(db, sql) for trace in traces)
    with Trial(db) as elsewhere:
        elsewhere.erase("leaver@example.org")
        elsewhere.erase("leaver@example.org")
    assert not any(trace in files_of(db, sql) for trace in traces)
    with pytest.raises(ErasedError):
        trial.decide("leaver@example.org", 99, HOME)
    assert (trial.status()["decisions"], trial.status()["erased"]) == (before["decisions"] - 60, 1)
    run_cohort(trial, points=range(15, 25))
    replay = trial.replay()
    assert (replay.ok, replay.policies, replay.not_recomputable) == (True, 4, [2, 3])
    assert "no longer be recomputed: 2 to 3." in str(replay)
