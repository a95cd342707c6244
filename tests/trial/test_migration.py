"""Trials that were saved in format 1, for every method and kind of reward, on both databases."""

import io
import os
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import psycopg
import pytest
from polars.testing import assert_frame_equal
from sqlalchemy import inspect
from sqlalchemy.exc import DBAPIError
from typer.testing import CliRunner

from bhtpr import Trial
from bhtpr.cli import app
from bhtpr.engine.tables import read_previous
from bhtpr.trial.errors import StorageError
from bhtpr.trial.store import arrays
from bhtpr.trial.store.locating import locate
from tests.trial.conftest import only
from tests.trial.save_format import DESIGNS, previous_of

SAVED = pytest.mark.parametrize("design", DESIGNS, ids=lambda design: f"{design.method}-{design.reward}")


@cache
def archive():
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as saved:
        return {member.name: saved.extractfile(member).read().decode() for member in saved}


def load(design, db):
    """Put the saved trial into `db`, and return the export that was saved with it."""
    stem = f"{design.method}-{design.reward}.{'postgresql' if '://' in db else 'sqlite'}"
    if "://" in db:
        with psycopg.connect(db, autocommit=True) as connection:
            connection.execute(archive()[f"{stem}.sql"])
    else:
        with closing(sqlite3.connect(db)) as connection:
            connection.executescript(archive()[f"{stem}.sql"])
    return pl.read_csv(io.StringIO(archive()[f"{stem}.csv"]))


def contents(db):
    with closing(locate(db)) as database, database.reading() as connection:
        return {
            name: [row._asdict() for row in connection.exec_driver_sql(f"SELECT * FROM {name} ORDER BY 1")]
            for name in inspect(connection).get_table_names()
        }


@SAVED
def test_a_saved_trial_keeps_every_row_exports_the_same_replays_and_carries_on(design, db, tmp_path):
    exported, before = load(design, db), contents(db)
    with Trial(db, keep_schedule=False) as trial:
        after = contents(db)
        del before["bhtpr_format"], before["trial"][0]["previous"]
        assert after["events"].pop()["kind"] == "amendment"
        for name, rows in before.items():
            assert [{key: row[key] for key in rows[0]} for row in after[name]] == rows
        trial.export(tmp_path / "now.csv")
        assert_frame_equal(pl.read_csv(tmp_path / "now.csv").drop("amendment"), exported, check_exact=True)

        old, replay = list(range(len(before["policies"]))), trial.replay()
        assert (replay.difference, replay.decisions, replay.earlier_learner) == (None, len(exported), old)
        assert f"an earlier learner, which can no longer be recomputed: 0 to {old[-1]}" in str(replay)
        status = trial.status()
        assert [each["learner"] for each in status["amendments"]] == [2]
        assert any("The learner changed" in alert["message"] for alert in status["alerts"])

        design.run(trial, range(20, 30), people=3)
        replay, status = trial.replay(), trial.status()
        assert (replay.difference, replay.decisions) == (None, status["decisions"])
        assert replay.policies == status["policy"] - old[-1] > 0
        assert "Amendment 1" in trial.report()
    assert len(contents(db)["events"]) == len(before["events"]) + 1 + replay.policies


@SAVED
@only("sqlite")
def test_the_previous_study_becomes_the_rows_that_its_table_gives(design, db):
    load(design, db)
    with Trial(db) as trial:
        study, migrated = trial.study, trial._ledger.replica().previous
    for ours, theirs in zip(migrated, read_previous(study, previous_of(design)), strict=True):
        for name in ("participant", "state", "available", "action", "ends"):
            np.testing.assert_equal(getattr(ours.log, name), getattr(theirs.log, name), err_msg=name)
        np.testing.assert_equal(*(each.log.outcome[each.log.is_decision] for each in (ours, theirs)))
        np.testing.assert_equal(ours.log.next_state(study), theirs.log.next_state(study))


def test_replay_still_notices_a_change_to_an_old_decision(db, sql):
    load(DESIGNS[0], db)
    Trial(db).close()
    sql("UPDATE decisions SET probabilities = '[0.49, 0.51]' WHERE time = 9", unguarded="decisions")
    with Trial(db) as trial:
        assert "at time 9" in trial.replay().difference


def test_a_failed_or_killed_migration_leaves_the_database_as_it_was(db, monkeypatch):
    load(DESIGNS[0], db)
    before = contents(db)
    # The previous study is packed after every change to the tables.
    kill = "import os, sys, bhtpr.trial.store.arrays as a; a.pack = lambda _: os.kill(os.getpid(), 9)"
    killed = subprocess.run([sys.executable, "-c", f"{kill}; import bhtpr; bhtpr.Trial(sys.argv[1])", db])
    assert (killed.returncode, contents(db)) == (-9, before)
    with monkeypatch.context() as patch:
        patch.setattr(arrays, "pack", lambda _: None)
        with pytest.raises(StorageError, match=r"(?i)null"):
            Trial(db)
    assert contents(db) == before
    with Trial(db) as trial:
        assert trial.replay().ok


@only("sqlite")
def test_a_read_only_archive_is_read_and_left_alone(db, monkeypatch):
    exported, before = load(DESIGNS[0], db), Path(db).read_bytes()
    # Root may write to any file.
    monkeypatch.setattr(os, "access", lambda path, mode: str(path) != db)
    with Trial(db) as trial:
        assert trial.replay().decisions == len(exported)
        with pytest.raises(StorageError, match="read-only"):
            trial.decide("newcomer", 0)
    assert Path(db).read_bytes() == before


def test_an_older_bhtpr_cannot_write_to_a_migrated_trial(db, sql):
    load(DESIGNS[0], db)
    Trial(db).close()
    with pytest.raises(DBAPIError, match=r"upgrade.bhtpr"):
        sql("INSERT INTO outcomes (entry, decision, reward, logged_at) VALUES (9999, 2, 1, 0)")


def test_commands_that_only_read_migrate_nothing(db, tmp_path):
    exported, before = load(DESIGNS[0], db), contents(db)
    for line in (["status"], ["participants"], ["replay"], ["export", "--out", f"{tmp_path}/now.csv"]):
        done = CliRunner().invoke(app, ["trial", *line, "--db", db], catch_exceptions=False)
        assert (done.exit_code, "Head" in done.output) == (0, False)
    assert_frame_equal(pl.read_csv(tmp_path / "now.csv").drop("amendment"), exported, check_exact=True)
    assert contents(db) == before


@only("sqlite")
def test_a_backup_keeps_the_older_format(db):
    load(DESIGNS[0], db)
    before = Path(db).read_bytes()
    done = CliRunner().invoke(app, ["trial", "backup", "--out", f"{db}.2", "--db", db])
    assert (done.exit_code, "Head" in done.output) == (0, False)
    assert (Path(db).read_bytes(), contents(f"{db}.2")) == (before, contents(db))


@only("sqlite")
def test_a_trial_that_used_unix_times_as_its_index_carries_on(db, sql):
    load(DESIGNS[0], db)
    sql("UPDATE decisions SET time = 1800000000 + 43200 * time", unguarded="decisions")
    with Trial(db) as trial:
        assert trial.decide("newcomer", 1_900_000_000).reason == "missing context"
