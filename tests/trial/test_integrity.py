"""The log is whole and can be shown to be, and no data stay where they should not."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

from bhtpr import BhtprError, InputError, Trial
from bhtpr.trial.store import sqlite, tables
from tests.trial.cohort import HOME, run_cohort
from tests.trial.conftest import only


def cut_after(sql, entry):
    for table, column in (("outcomes",) * 2, ("decisions",) * 2, ("events",) * 2, ("participants", "number")):
        sql(f"DELETE FROM {table} WHERE {column.replace(table, 'entry')} > {entry}", unguarded=table)


def test_a_kept_head_shows_a_log_that_was_cut_or_written_anew(new_trial, sql, db):
    trial = new_trial()
    run_cohort(trial, points=range(5))
    early = trial.status()["head"]
    run_cohort(trial, points=range(5, 20))
    late, entry = trial.status()["head"], int(early.split("-")[0])
    replay = trial.replay(early)
    assert (replay.ok, replay.head, replay.entries_after_head) == (
        True,
        late,
        int(late.split("-")[0]) - entry,
    )
    assert (trial.replay(early, final=True).ok, trial.replay(late.upper(), final=True).ok) == (False, True)

    cut_after(sql, entry)
    assert "has policies or participants from after" in trial.replay().difference
    sql("DELETE FROM policies WHERE number > 1", unguarded="policies")
    assert (trial.replay().ok, trial.replay(early, final=True).ok) == (True, True)
    assert f"ends at entry {entry}" in trial.replay(late).difference
    run_cohort(trial, points=range(5, 30), seed=1)
    assert trial.replay().ok
    assert "not the log that the given head" in trial.replay(late).difference
    with pytest.raises(InputError, match="as `status` shows"):
        trial.replay("abc")


@pytest.mark.parametrize("seal", ["''", "seal"])
def test_corrections_added_from_outside_are_found(new_trial, sql, seal):
    trial = new_trial()
    run_cohort(trial)
    last = int(trial.status()["head"].split("-")[0])
    sql(f"INSERT INTO outcomes SELECT {last} + row_number() OVER (), decision, 9, 0, {seal} FROM outcomes")
    assert f"Entry {last + 1} is not as it was sealed" in trial.replay().difference


@pytest.mark.parametrize(
    ("table", "change"),
    [
        (
            "outcomes",
            "UPDATE outcomes SET reward = reward + 1 WHERE entry = (SELECT min(entry) FROM outcomes)",
        ),
        ("outcomes", "DELETE FROM outcomes WHERE entry = (SELECT min(entry) FROM outcomes)"),
        ("decisions", "UPDATE decisions SET logged_at = logged_at + 1 WHERE time = 3"),
        ("decisions", "UPDATE decisions SET context = replace(context, '}', ',\"x\"' || ':' || '1}')"),
        ("policies", "UPDATE policies SET through = through - 1 WHERE number = 1"),
        ("participants", "UPDATE participants SET name = 'other' WHERE name = 'person-3'"),
        ("previous_studies", "UPDATE previous_studies SET name = 'other'"),
    ],
)
def test_the_chain_survives_an_erasure_and_still_shows_any_edit(new_trial, sql, table, change):
    trial = new_trial()
    run_cohort(trial)
    head = trial.status()["head"]
    trial.erase("person-0")
    assert trial.replay(head).ok
    sql(change, unguarded=table)
    assert not trial.replay().ok


def test_no_edited_value_gives_a_traceback_and_replay_notices_each(new_trial, sql, db, tmp_path):
    with new_trial() as trial:
        run_cohort(trial, points=range(5))
        trial.amend(run_in=1)
        trial.erase("person-4")
    columns = [
        c for table in tables.metadata.sorted_tables for c in table.columns if table is not tables.refusals
    ]
    for column in columns:
        table, kind, key = column.table.name, column.type.python_type, column.table.columns[0].name
        value = {int: 10**9 + 7, float: 1e300, str: "[1", bytes: b"PK\x03\x04"}[kind]
        # SQLite takes text in any column but a key.
        value = "text" if "://" not in db and not column.primary_key and columns.index(column) % 2 else value
        ((place, before),) = sql(f"SELECT {key}, {column.name} FROM {table} ORDER BY 1 DESC LIMIT 1")
        edit = f"UPDATE {table} SET {column.name} = :value WHERE {key} = :place"
        sql(edit, {"value": value, "place": place}, unguarded=table)
        with suppress(BhtprError), Trial(db, keep_schedule=False) as trial:
            for call in (trial.status, trial.participants, lambda: trial.export(tmp_path / "log.csv")):
                with suppress(BhtprError):
                    call()
            assert not trial.replay().ok, column
        sql(edit, {"value": before, "place": value if column.name == key else place})
    with Trial(db) as trial:
        assert trial.replay().ok


def test_a_trial_carried_across_a_fork_logs_all_that_it_answers(new_trial, db):
    new_trial().close()
    program = """if True:
        import os, sys, bhtpr
        trial, (told, tell) = bhtpr.Trial(sys.argv[1]), os.pipe()
        trial.decide("parent", 0)
        if not (child := os.fork()):
            trial.decide("child", 0)
            os.read(told, 1)
            for time in range(1, 5):
                trial.decide("child", time)
                bhtpr.Trial(sys.argv[1]).decide("fresh", time)
            os._exit(0)
        trial.decide("parent", 1)
        trial.close()
        os.write(tell, b".")
        sys.exit(os.waitpid(child, 0)[1])
    """
    subprocess.run([sys.executable, "-c", program, db], check=True, timeout=300)
    with Trial(db) as trial:
        assert {each["id"]: each["decisions"] for each in trial.participants()} == {
            "parent": 2,
            "child": 5,
            "fresh": 4,
        }
        assert trial.replay().ok


@only("sqlite")
@pytest.mark.parametrize(
    "call", ["export('out/log.csv')", "back_up('out/copy.db')", "report('out/page.html')"]
)
def test_sigterm_leaves_no_file_behind(new_trial, db, tmp_path, call):
    run_cohort(new_trial(), points=range(5))
    (tmp_path / "out").mkdir()
    # Each syncs its draft last, and an export has its parts on disk until just before.
    stop = "lambda *_: print(len(os.listdir('out')), flush=True) or os.kill(os.getpid(), 15)"
    patch = f"import os, sys, bhtpr, bhtpr.trial.export as e; os.fsync = e.write_table = {stop}"
    line = [sys.executable, "-c", f"{patch}; bhtpr.Trial(sys.argv[1]).{call}", db]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, list((tmp_path / "out").iterdir())) == (-signal.SIGTERM, "1\n", [])


@only("sqlite")
@pytest.mark.parametrize("source", ["backup", "closed trial"])
def test_reading_a_copy_never_changes_it_and_works_where_nothing_can_be_written(new_trial, tmp_path, source):
    (folder := tmp_path / "archive").mkdir()
    with new_trial() as trial:
        run_cohort(trial, points=range(5))
        head = trial.back_up(path := folder / "copy.db")
        assert head == trial.status()["head"]
    if source == "closed trial":
        (tmp_path / "trial.db").replace(path)
    before = path.read_bytes()
    with Trial(path) as copy:
        assert (copy.replay(head, final=True).ok, copy.status()["head"]) == (True, head)
    assert (list(folder.iterdir()), path.read_bytes()) == ([path], before)
    folder.chmod(0o500)
    # Root gives up its right to write anywhere.
    plain = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    line = [*plain, sys.executable, "-m", "bhtpr", "trial", "replay", "--db", path, "--head", head]
    done = subprocess.run(line, capture_output=True, text=True)
    folder.chmod(0o700)
    assert "agrees with the given head" in done.stdout, done.stderr


@only("sqlite")
def test_sqlite_checkpoints_only_under_the_write_lock(new_trial, db, monkeypatch):
    """Otherwise SQLite before 3.51.3 can lose another process's commit."""
    connect, locked = sqlite.SQLite._connect, []

    def traced(database):
        connection = connect(database)
        assert connection.execute("PRAGMA wal_autocheckpoint").fetchone() == (0,)
        writing = lambda: database._writing.connection.driver_connection.in_transaction  # noqa: E731
        connection.set_trace_callback(lambda sql: "wal_checkpoint" in sql and locked.append(writing()))
        return connection

    monkeypatch.setattr(sqlite.SQLite, "_connect", traced)
    monkeypatch.setattr(sqlite, "ROWS_BETWEEN_CHECKPOINTS", 20)
    trial, sizes = new_trial(), []
    for time in range(200):
        trial.decide("p1", time, HOME)
        sizes.append(os.path.getsize(f"{db}-wal"))  # noqa: PTH202
    assert locked == [True] * 10
    assert np.max(sizes) < 2 * sizes[20]
