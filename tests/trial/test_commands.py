import json
import os

import polars as pl
import pytest
from typer.testing import CliRunner

from bhtpr import Trial
from bhtpr.cli import app
from tests.trial.cohort import previous_table, run_cohort, study_text


def test_create_repeats_what_the_reader_noticed(command, tmp_path):
    (tmp_path / "study.toml").write_text(study_text())
    table = previous_table().with_columns(pl.col("walked").abs())
    table[0, "walked"] = -1024.0
    table.write_csv(tmp_path / "old.csv")
    assert "-1024" in command("trial", "create", "study.toml", "--previous", "old.csv", "--db", "t.db").stderr


def test_a_trial_from_start_to_export(db, sql, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        done = CliRunner().invoke(app, ["trial", *arguments, "--db", db], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    (tmp_path / "study.toml").write_text(study_text().replace("Walking prompts", "[red]Walking"))
    previous_table().write_csv("previous.csv")
    run("create", "study.toml", "--previous", "previous.csv")
    with Trial(db, keep_schedule=False) as trial:
        answers = run_cohort(trial)
    assert "Policy 5" in run("update")
    run("pause")
    assert all(text in run("status") for text in ("[red]Walking", "YELLOW: The trial is paused"))
    run("resume")
    run("withdraw", "person-1")
    run("erase", "person-2", status=1)
    status = json.loads(run("status", "--json"))
    assert (status["decisions"], status["paused"], status["withdrawn"]) == (len(answers), False, 1)
    assert f"6 policies and {len(answers)} decisions" in run("replay")
    run("erase", "person-2", "--yes")
    assert json.loads(run("replay", "--json"))["not_recomputable"] == [1, 2, 3, 4, 5]
    run("export", "--out", "log.csv")
    assert pl.read_csv("log.csv")["participant"].n_unique() == 5
    run("report")
    assert "person-" not in (tmp_path / "trial-report.html").read_text()
    sql("UPDATE decisions SET action = 1 - action WHERE time = 3", unguarded="decisions")
    assert "at time 3" in run("replay", status=1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"BHTPR_API_KEY": " "}, "no default key"),
        ({"BHTPR_API_KEY": "same", "BHTPR_MONITOR_KEY": "same"}, "must differ"),
        ({"BHTPR_API_KEY": "a-key"}, "no trial at typo.db"),
    ],
)
def test_serve_refuses_to_start_without_keys_or_a_trial(command, tmp_path, keys, message):
    assert message in command("serve", "--db", "typo.db", status=1, env=os.environ | keys).stderr
    assert not list(tmp_path.iterdir())


def test_a_trial_on_the_oralytics_pilot(shared_data, tmp_path):
    folder = shared_data / "oralytics_pilot"
    with Trial.create(folder / "study.toml", folder / "decisions.csv", db=tmp_path / "trial.db") as trial:
        answer = trial.decide("p1", 0, {"state_tod": 1.0, "state_b_bar": -0.3, "state_app_engage": 1})
        assert (answer.state, answer.fallback) == (5, False)
        assert 0.2 <= answer.probabilities[1] <= 0.8
