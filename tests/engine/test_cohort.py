"""What a Cohort takes and refuses, and the rules that it keeps whatever a policy says."""

import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

from bhtpr import Cohort, InputError, Policy, Study
from bhtpr.engine import policies
from bhtpr.study import protocol
from tests.trial.cohort import HOME, make_study, previous_table, study_text

THREE = {"place": ["home", "away", "home"], "steps": [0, 150, 99]}


def wanting(preferences):
    class Stubborn(Policy):
        def preferences(self, state, features, states, participants):
            return np.tile(preferences, (len(states), 1))

    return Stubborn


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "ids", [[1, 2, 3], np.array([1.0, 2.0, 3.0]), pl.Series(["1", "2", "3"]), range(1, 4)]
)
def test_every_spelling_of_a_call_logs_the_same(frame, ids):
    ours, plain = (Cohort(make_study(), previous_table(), seed=1) for _ in range(2))
    batch = ours.decide(ids, np.int64(4), frame(THREE), np.array([1, 0, 1]))
    plain.decide(["1", "2", "3"], [4, 4, 4], THREE, [True, False, True])
    ours.record_outcomes(ids, 4.0, np.array([1, np.nan, 3]))
    plain.record_outcomes([3, 1], 4, [3, 1.0])
    assert_frame_equal(ours.export(), plain.export())
    assert (batch.probabilities.shape, batch.probabilities[1].tolist()) == ((3, 2), [1, 0])
    assert ours.export()["state", "reward"].rows() == [(0, 1), (3, None), (0, 3)]


def test_several_time_columns_are_never_taken_for_several_people():
    text = study_text("[time]\ncycles = {slot = [1, 2, 3]}").replace(
        'time = "point"', 'time = ["day", "slot"]'
    )
    cohort = Cohort(Study.from_text(text))
    with pytest.raises(InputError, match="could be one decision point"):
        cohort.decide(["a", "b"], [5, 2], HOME)
    cohort.decide(["a", "b"], {"day": 5, "slot": 2}, HOME)
    cohort.decide(["a", "b"], pl.DataFrame({"day": [6, 7], "slot": [1, 3]}), HOME)
    cohort.decide(["c"], ["1970-01-03", 1], HOME)
    cohort.decide(["d", "e"], np.array([5, 2]), HOME | {"steps": np.ma.masked_equal([0, -1], -1)})
    assert cohort.export()["time"].to_list() == [16, 18, 16, 23, 6, 5, 2]
    assert cohort.export()["reason"][-1] == "missing context"


def test_timestamps_may_be_text_datetimes_or_numpy():
    cohort = Cohort(make_study('[time]\nmax_gap = "18h"'))
    cohort.decide(["a", "b"], "2027-01-01T09:00:00+01:00", HOME)
    cohort.record_outcomes("a", datetime(2027, 1, 1, 8, tzinfo=UTC), 1)
    cohort.record_outcomes(["b"], np.array(["2027-01-01T08"], "datetime64[ns]"), 2)
    assert cohort.export()["reward"].to_list() == [1, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.decide(["new", "new"], 1, HOME), "twice"),
        (lambda c: c.decide(["new", "a"], 0, HOME), "already has a decision"),
        (lambda c: c.decide(["new"], 1, {"place": "home", "step": 1}), "no column"),
        (lambda c: c.decide(["new"], 1, HOME | {"place": "moon"}), "moon"),
        (lambda c: c.decide(["new"], 1, THREE), "shape"),
        (lambda c: c.decide(["new"], 1.5, HOME), "whole number"),
        (lambda c: c.decide([None], 1, HOME), "no id"),
        (lambda c: c.decide(["new"], 1, HOME, available="perhaps"), "available"),
        (lambda c: c.decide(["new"], 1, HOME, draws=1.0), "draws"),
        (lambda c: c.record_outcomes(["a", "new"], 0, 1), "no decision"),
        (lambda c: c.record_outcomes(["a"], 1, 1), "no decision"),
        (lambda c: c.record_outcomes(["a"], 0, 721), "range of 0 to 720"),
        (lambda c: c.record_outcomes(["a"], 0, "many"), "many"),
        (lambda c: c.amend(bounds=(0.9, 0.1)), "lower bound first"),
    ],
)
def test_a_refused_call_changes_nothing(call, message):
    ours, twin = (Cohort(make_study(reward="range = [0, 720]")) for _ in range(2))
    for cohort in (ours, twin):
        cohort.decide("a", 0, HOME)
    with pytest.raises(InputError, match=message):
        call(ours)
    for cohort in (ours, twin):
        cohort.decide(["b", "a"], 1, HOME)
    assert_frame_equal(ours.export(), twin.export())


@pytest.mark.parametrize(
    ("preferences", "chance"),
    [
        ([0, 1e300], 0.7),
        ([5, 0], 0.1),
        ([1, 3], 0.55),
        ([-1, 2], 0.3),
        ([np.nan, 1], 0.3),
        ([1, np.inf], 0.3),
    ],
)
def test_no_policy_can_leave_the_bounds(preferences, chance):
    cohort = Cohort(make_study("bounds = [0.1, 0.7]\nfallback = 0.3"), policy=wanting(preferences))
    batch = cohort.decide(range(2000), 0, HOME)
    np.testing.assert_allclose(batch.probabilities, [[1 - chance, chance]] * 2000)
    assert stats.binomtest(batch.actions.sum(), 2000, chance).pvalue > 1e-4


@pytest.mark.parametrize("seed", range(5))
def test_caps_bind_exactly_when_a_dose_would_break_one_in_any_order(seed):
    cohort, doses = Cohort(make_study("cap = [{doses = 2, within = 5}, {doses = 12}]")), np.zeros(60)
    times = np.random.default_rng(seed).permutation(60)
    for count, time in enumerate(times, 1):
        doses[time], asked = 1, np.sort(times[:count])
        points = doses if 1 in np.diff(asked) else doses[asked]
        doses[time] = np.convolve(points, np.ones(5)).max() <= 2 and doses.sum() <= 12
        batch = cohort.decide("a", time, HOME, draws=0.99)
        assert batch.actions[0] == batch.available[0] == doses[time]


def test_each_person_has_a_run_in_of_their_own():
    cohort = Cohort(make_study("run_in = 2\nfallback = 0.3"), policy=wanting([0, 1]))
    chances = [
        cohort.decide(["a", "b"][: 1 + (t > 1)], t, HOME).probabilities[:, 1].tolist() for t in range(5)
    ]
    assert chances == [[0.3], [0.3], [0.8, 0.3], [0.8, 0.3], [0.8, 0.8]]


def test_the_dosage_is_the_discounted_average_of_earlier_doses():
    cohort = Cohort(make_study('[[state]]\nname = "dosage"\nrecent = "treatment"\nhalf_life = 1'))
    for time, dose in enumerate([1, 0, 1, 1]):
        cohort.decide("a", time, HOME, draws=0.99 * dose)
    assert cohort.export()["dosage"].to_list() == pytest.approx([0, 1, 0.5 / 1.5, 1.25 / 1.75])


def test_updates_come_only_when_asked_or_due():
    cohort = Cohort(make_study("update_every = 5"))
    due = [(cohort.decide([1, 2], t, HOME).policy, cohort.update(only_if_due=True)) for t in range(6)]
    assert due == [(0, None), (0, None), (0, 1), (1, None), (1, None), (1, 2)]
    assert cohort.update() == cohort.status()["policy"] == 3


def test_the_export_is_a_previous_study():
    first, rng = Cohort(make_study()), np.random.default_rng(0)
    for time in range(30):
        actions = first.decide(range(20), time, HOME).actions
        first.record_outcomes(range(20), time, rng.normal(-1.0 * actions))
    assert Cohort(make_study(), first.export()).decide("a", 0, HOME).probabilities[0, 1] < 0.25


def test_a_new_method_is_one_new_file(tmp_path, monkeypatch):
    """With the example in the contributors' guide."""
    guide = (Path(__file__).parents[2] / "docs" / "contributing.md").read_text(encoding="utf-8")
    (tmp_path / "mean_outcome.py").write_text(guide.split("```python\n")[1].split("```")[0])
    monkeypatch.setattr(policies, "__path__", [*policies.__path__, str(tmp_path)])
    monkeypatch.setattr(protocol, "POLICIES", tmp_path)
    cohort = Cohort(Study.from_text(study_text('method = "mean-outcome"')))
    cohort.decide([1, 2], 0, HOME, draws=[0, 0.9])
    for rewards, chance in (([1, 5], 0.8), ([9, None], 0.2)):
        cohort.record_outcomes([1, 2], 0, rewards)
        cohort.update()
        assert cohort.status()["states"][0]["probabilities"][1] == chance


def test_it_needs_no_extra():
    program = (
        "import sys, bhtpr; bhtpr.Cohort; print(*{'sqlalchemy', 'fastapi', 'pandas'} & set(sys.modules))"
    )
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip() == b""
    )
