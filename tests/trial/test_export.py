from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from bhtpr import Study, Trial
from bhtpr.engine import export
from bhtpr.engine.growing_log import LogAt
from bhtpr.engine.tables import read_previous
from bhtpr.study.reading import read_records
from bhtpr.trial.store import database
from tests.trial.cohort import HOME, make_study, run_cohort, study_text
from tests.trial.conftest import only

READERS = {"csv": pl.read_csv, "parquet": pl.read_parquet}


@pytest.fixture(params=READERS)
def exported(request, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "BATCH_ROWS", 7)

    def write_and_read(trial):
        trial.export(path := tmp_path / f"log.{request.param}")
        return path, READERS[request.param](path)

    return write_and_read


def test_the_export_is_what_was_answered_in_the_shape_that_wcls_takes(new_trial, exported):
    trial = new_trial("cap = [{doses = 2, within = 4}]")
    answers = run_cohort(trial)
    _, table = exported(trial)
    expected = [
        (*key, answer.available, answer.action, answer.probabilities[1], answer.policy, answer.fallback)
        for key, answer in sorted(answers.items())
    ]
    assert (
        table["participant", "time", "available", "action", "probability", "policy", "fallback"].rows()
        == expected
    )
    assert table["available"].dtype.is_integer()
    assert table.filter(available=1)["probability"].is_between(0.2, 0.8).all()
    assert table.filter(reason="dose cap")["available", "action"].unique().rows() == [(0, 0)]
    assert 0 < table["reward"].count() == trial.status()["outcomes"] < len(table)


@only("sqlite")
def test_the_export_is_the_next_trials_previous_study(new_trial, exported, tmp_path):
    trial = new_trial('[[state]]\nname = "dosage"\nrecent = "treatment"\nhalf_life = 3')
    run_cohort(trial)
    path, _ = exported(trial)
    engine, _, entry = trial._ledger.snapshot()
    ((live, _),) = LogAt(engine.log, entry).changes(0)
    live, (read,) = live[np.lexsort((live.time, live.participant))], read_previous(trial.study, path)
    for name in (
        "participant",
        "state",
        "action",
        "outcome",
        "linked",
        "features",
        "probabilities",
        "traces",
    ):
        np.testing.assert_allclose(getattr(read.log, name), getattr(live, name), atol=1e-12, err_msg=name)
    with Trial.create(trial.study, path, db=tmp_path / "next.db") as following:
        assert following.decide("p1", 0, HOME).probabilities != [0.5, 0.5]


@only("sqlite")
def test_three_actions_timestamps_episodes_and_clashing_names(new_trial, exported):
    text = study_text('[time]\nmax_gap = "2h"', columns='episode = "stay"').replace(
        "[0, 1]", '["a", "b", "c"]'
    )
    trial = new_trial(Study.from_text(text.replace('"place"', '"reason"').replace('"steps"', '"time"')), None)
    for hour in (0, 1, 2, 3, 9):
        context = {"reason": "away", "time": 500, "stay": 1 + (hour > 1), "Policy": "x"}
        trial.decide("=1+1", datetime(2027, 1, 1, hour, tzinfo=UTC), context)
    path, table = exported(trial)
    chances = table["probability", "probability_0", "probability_1", "probability_2"].row(0)
    assert chances == pytest.approx([2 / 3, 1 / 3, 1 / 3, 1 / 3])
    assert table["context_reason", "context_time", "context_Policy"].row(0) == ("away", 500, "x")
    assert table["participant"][0] == ("'=1+1" if path.suffix == ".csv" else "=1+1")
    assert read_records(trial.study, path).next_state.tolist() == [3, -1, 3, -1, -1]


@only("sqlite")
def test_no_context_value_is_lost_whatever_its_name_or_type(new_trial, exported, monkeypatch):
    monkeypatch.setattr(export, "MOST_CONTEXT_COLUMNS", 6)
    trial = new_trial()
    for time in range(20):
        extra = {"mood": [1, 2.5, "low", True][time // 6], "^.*$": [2, 0.5, False][time % 3], "PLACE": -time}
        trial.decide("p1", time, HOME | extra | ({f"late {time}": True} if time > 17 else {}))
    _, table = exported(trial)
    assert [float(mood) for mood in table["mood"][:12]] == [1] * 6 + [2.5] * 6
    assert table["mood"][12:].to_list() == ["low"] * 6 + ["true"] * 2
    assert table.get_column("^.*$").to_list()[:3] == [2, 0.5, 0]
    assert table["context_PLACE"].to_list() == [-time for time in range(20)]
    assert table["late 18"].to_list() == [None] * 18 + [True, None]
    assert table["other_context"][-1] == '{"late 19": true}'


def test_a_new_trial_exports_its_columns(new_trial, exported):
    path, table = exported(new_trial())
    assert (len(table), table.columns[:4], table.columns[-2:]) == (
        0,
        ["participant", "time", "available", "action"],
        [*HOME],
    )
    assert read_records(make_study(), path).rows == 0
