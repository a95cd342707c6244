import math

import polars as pl
import pytest
from bhtpr.study.observations import Observations

from bhtpr import Trial
from bhtpr.rehearsal import rehearse_once
from bhtpr.study.reading import read_records
from bhtpr.trial.protocol import FrozenProtocol
from tests.trial.cohort import make_study, previous_table

CONTEXTS = [{"place": place, "steps": steps} for place in ("home", "away") for steps in (0, 150)]


@pytest.mark.parametrize("method", ["mixture", "bhtpr", "pooled", "no-transfer", "fixed"])
def test_given_the_same_draws_participants_get_what_was_rehearsed(method, tmp_path, monkeypatch):
    study = make_study(f'method = "{method}"\nupdate_every = 25\ncap = [{{doses = 2, within = 4}}]')
    table = previous_table().with_columns(free=pl.col("point") % 7 > 0)
    previous = Observations.from_records(study, read_records(study, table))
    rehearsed = rehearse_once(study, previous, participants=8, decisions=30, seed=3).to_dicts()
    draws = {(str(row["participant"]), row["time"]): row["draw"] for row in rehearsed}
    monkeypatch.setattr(FrozenProtocol, "draw", lambda _, *key: draws[key])
    last_outcomes = {}
    with Trial.create(study, table, db=tmp_path / "trial.db", keep_schedule=False) as trial:
        for row in rehearsed:
            participant, time = row["participant"], row["time"]
            if not math.isnan(outcome := last_outcomes.get(participant, math.nan)):
                trial.record_outcome(participant, time - 1, outcome)
            answer = trial.decide(participant, time, CONTEXTS[row["state"]], row["available"])
            assert (answer.action, answer.policy) == (row["action"], row["policy"])
            assert answer.probabilities[answer.action] == pytest.approx(row["probability"], abs=1e-12)
            last_outcomes[participant] = row["outcome"]
            trial.update(only_if_due=True)
        status = trial.status()
    assert status["policy"] == 9
    assert min(status["reasons"]["dose cap"], status["reasons"]["unavailable"]) > 0
