import json
import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from bhtpr import InputError, Trial
from bhtpr.engine.engine import Engine
from tests.trial.cohort import HOME, make_study, run_cohort, study_text
from tests.trial.conftest import only
from tests.trial.server import wait_until


def test_an_amendment_holds_from_the_next_decision_in_every_process(new_trial, db, tmp_path):
    trial = new_trial()
    first = trial.decide("p1", 0, HOME)
    with Trial(db) as elsewhere:
        assert elsewhere.amend(bounds=(0.1, 0.3), reason="<b>Too many prompts</b>") == 1
        bounded = trial.decide("p1", 1, HOME)
        assert elsewhere.amend(cap=[{"doses": 1}], bounds=(0.98, 0.99)) == 2
        capped = [trial.decide("p2", time, HOME) for time in range(9)]
        assert elsewhere.amend(method="fixed", bounds=None, fallback=0.25, cap=[]) == 3
        fixed = trial.decide("p2", 9, HOME)
    # The same preference, between the new bounds.
    assert (bounded.probabilities[1] - 0.1) / 0.2 == pytest.approx((first.probabilities[1] - 0.2) / 0.6)
    assert (sum(answer.action for answer in capped), capped[-1].reason) == (1, "dose cap")
    assert (bounded.policy, fixed.policy, fixed.probabilities) == (0, 1, [0.75, 0.25])
    assert trial.decide("p1", 0, HOME) == first
    replay = trial.replay()
    assert (replay.difference, replay.amendments, replay.policies) == (None, 3, 2)
    trial.export(tmp_path / "log.csv")
    assert pl.read_csv(tmp_path / "log.csv")["amendment"].to_list() == [0, 1] + [2] * 9 + [3]
    status = trial.status()
    assert (status["method"], status["amendments"][0]["changes"]) == ("fixed", {"bounds": [0.1, 0.3]})
    assert "&lt;b&gt;Too many prompts" in trial.report()
    with Trial(db) as reopened:
        assert reopened.study.policy.fallback == 0.25


@only("sqlite")
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "changes nothing"),
        ({"method": "mixture"}, "changes nothing"),
        ({"bound": (0.1, 0.9)}, "bounds"),
        ({"bounds": (0.9, 0.1)}, "lower bound first"),
        ({"bounds": (0.6, 0.9)}, "policy.fallback"),
        ({"cap": [{"doses": 5, "within": 3}]}, "never bind"),
        ({"method": "mixtrue"}, "mixture"),
        ({"run_in": 1, "reason": "a\x00b"}, "reason"),
        ({"study": make_study("fallback = 0.4\nrun_in = 1", top="missing = [-1]")}, "differs .* in missing"),
    ],
)
def test_a_bad_amendment_is_refused_and_logs_nothing(new_trial, sql, changes, message):
    with pytest.raises(InputError, match=message):
        new_trial("fallback = 0.4").amend(**changes)
    assert sql("SELECT kind FROM events") == [("policy",)]


def test_replay_notices_a_changed_amendment(new_trial, sql):
    trial = new_trial()
    trial.amend(bounds=(0.3, 0.6))
    run_cohort(trial)
    sql("UPDATE events SET note = replace(note, '0.6', '0.7')", unguarded="events")
    assert "probabilities is logged" in trial.replay().difference


@only("sqlite")
def test_an_update_that_an_amendment_overtakes_is_made_again(new_trial, db, monkeypatch):
    trial, learn, started, finish = new_trial(), Engine.learn, threading.Event(), threading.Event()
    run_cohort(trial, update_every=99)

    def slow(engine, through, *policy, **named):
        learned = learn(engine, through, *policy, **named)
        if not policy:
            started.set()
            finish.wait(60)
        return learned

    monkeypatch.setattr(Engine, "learn", slow)
    with ThreadPoolExecutor() as pool, Trial(db) as elsewhere:
        update = pool.submit(trial.update)
        started.wait(60)
        elsewhere.amend(method="bhtpr")
        finish.set()
        assert update.result() == 2
    assert trial.replay().ok


@only("sqlite")
def test_a_running_trial_follows_an_amended_schedule(db):
    with Trial.create(make_study("update_automatically = false"), db=db) as trial, Trial(db) as elsewhere:
        for time in range(3):
            trial.decide("p1", time, HOME)
        elsewhere.amend(update_every=3, update_automatically=True)
        wait_until(lambda: elsewhere.status()["policy"] == 1)


@only("sqlite")
def test_the_command_takes_options_or_an_edited_file(new_trial, db, command, tmp_path):
    trial = new_trial()
    options = ["--bounds", 0.1, 0.9, "--cap", "2/5", "--cap", 40, "--reason", "Board meeting"]
    assert "Board meeting" in command("trial", "amend", "--db", db, *options).stdout
    (tmp_path / "new.toml").write_text(study_text("update_every = 5"))
    assert (
        "undo an earlier amendment of bounds, cap"
        in command("trial", "amend", "new.toml", "--db", db, status=1).stderr
    )
    (tmp_path / "new.toml").write_text(
        study_text("bounds = [0.1, 0.9]\nupdate_every = 5\ncap = [{doses = 9}]")
    )
    command("trial", "amend", "new.toml", "--db", db)
    assert "DOSES/POINTS" in command("trial", "amend", "--db", db, "--cap", "two", status=1).stderr
    assert json.dumps([each["changes"] for each in trial.status()["amendments"]]) == json.dumps(
        [
            {"bounds": [0.1, 0.9], "cap": [{"doses": 2, "within": 5}, {"doses": 40, "within": None}]},
            {"update_every": 5, "cap": [{"doses": 9, "within": None}]},
        ]
    )
