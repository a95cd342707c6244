import json
import math
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from scipy import stats

import bhtpr
from bhtpr import Study, Trial
from bhtpr.trial.errors import ConflictError, NotFoundError, RequestError
from bhtpr.trial.messages import DecisionRequest, OutcomeRequest
from tests.trial.cohort import HOME, make_study, study_text
from tests.trial.conftest import only

CAP = "bounds = [0.6, 0.9]\ncap = [{doses = 2, within = 5}, {doses = 9}]"


def test_a_decision_records_everything(new_trial, sql):
    answer = new_trial().decide("p1", 3, {"steps": 150.0, "place": "HOME", "weather": "rain"})
    (row,) = sql("SELECT * FROM decisions")
    assert json.loads(row.context) == {"place": "HOME", "steps": 150, "weather": "rain"}
    assert (row.time, row.state, row.available, row.reason, row.policy) == (3, 1, 1, None, 0)
    assert json.loads(row.probabilities) == answer.probabilities
    assert row.action == answer.action == (row.draw >= answer.probabilities[0])
    assert row.version == bhtpr.__version__
    assert 0.5 < answer.probabilities[1] <= 0.8


def test_a_retry_gets_the_first_answer_whatever_has_happened_since(new_trial, sql):
    trial = new_trial()
    first = trial.decide(7, 0, HOME)
    for change in (trial.update, trial.pause, trial.resume, lambda: trial.withdraw("7")):
        change()
        assert trial.decide("7", 0.0, {"steps": np.float32(0), "note": None, "place": "home"}, 1) == first
    assert sql("SELECT count(*) FROM decisions") == [(1,)]


@pytest.mark.parametrize(
    ("field", "retry"), [("context", {"context": HOME | {"steps": 1}}), ("available", {"available": False})]
)
def test_a_conflicting_retry_is_refused(new_trial, field, retry):
    trial = new_trial()
    first = trial.decide("p1", 0, HOME)
    with pytest.raises(ConflictError, match=field):
        trial.decide("p1", 0, **{"context": HOME} | retry)
    assert trial.decide("p1", 0, HOME) == first


def test_missing_context_a_pause_and_unavailability_are_flagged(new_trial, db):
    trial = new_trial(make_study("fallback = 0.3", top="missing = [-1024]"))
    for time, steps in enumerate([None, math.nan, -1024, "NA"]):
        answer = trial.decide("p1", time, HOME | {"steps": steps})
        assert (answer.probabilities, answer.fallback, answer.reason) == ([0.7, 0.3], True, "missing context")
    with Trial(db) as elsewhere:
        elsewhere.pause(fallback=True)
        answer = trial.decide("p1", 10, HOME)
        assert (answer.probabilities, answer.fallback, answer.reason) == ([0.7, 0.3], True, "paused")
        answer = trial.decide("p1", 11, HOME, available=False, unavailable_reason="driving")
        assert (answer.action, answer.probabilities, answer.reason) == (0, [1, 0], "unavailable")
        elsewhere.resume()
    assert not trial.decide("p1", 12, HOME).fallback
    assert trial.replay().ok


@only("sqlite")
def test_draws_are_uniform_and_depend_on_the_secret_seed(new_trial, sql, tmp_path):
    trial = new_trial()
    answers = [trial.decide(f"p{n % 30}", n // 30, HOME) for n in range(900)]
    assert stats.kstest([draw for (draw,) in sql("SELECT draw FROM decisions")], "uniform").pvalue > 1e-6
    doses = sum(answer.action for answer in answers)
    assert stats.binomtest(doses, 900, answers[0].probabilities[1]).pvalue > 1e-6
    with Trial.create(trial.study, db=tmp_path / "other.db") as other:
        assert other._seed.draw("p0", 0) != trial._seed.draw("p0", 0)


def assert_capped(doses):
    assert np.convolve(doses, np.ones(5)).max() == 2
    assert sum(doses) == 9


def test_caps_hold_for_shuffled_requests_through_several_connections(new_trial, db):
    first = new_trial(CAP)
    times = np.random.default_rng(0).permutation(60).tolist()
    with Trial(db, keep_schedule=False) as second, ThreadPoolExecutor(6) as pool:
        jobs = [
            (time, pool.submit(each.decide, "p1", time, HOME)) for time in times for each in (first, second)
        ]
        answers = [job.result() for _, job in sorted(jobs, key=lambda job: job[0])]
    assert answers[::2] == answers[1::2]
    assert_capped([answer.action for answer in answers[::2]])
    assert {(a.action, a.available) for a in answers if a.reason == "dose cap"} == {(0, False)}
    assert first.replay().ok


def test_with_timestamps_caps_count_decision_points_and_zones_agree(new_trial):
    trial = new_trial(make_study(CAP + '\n[time]\nmax_gap = "18h"'), effect=None)
    start = datetime(2027, 1, 1, 8, tzinfo=UTC)
    answers = [trial.decide("p1", start + timedelta(hours=12 * n), HOME) for n in range(60)]
    assert_capped([answer.action for answer in answers])
    with pytest.raises(ConflictError):
        trial.decide("p1", "2027-01-01T09:00:00+01:00", {})
    with pytest.raises(RequestError, match="years 1970"):
        trial.decide("p1", "0001-01-01T00:00:00", HOME)
    trial.update()
    assert trial.replay().ok


def test_named_actions_keep_their_floor(new_trial):
    text = study_text().replace("[0, 1]", '["none", "tip", "call"]')
    trial = new_trial(Study.from_text(text), effect=None)
    for time in range(90):
        answer = trial.decide("p1", time, HOME)
        trial.record_outcome("p1", time, 5.0 * (answer.action == "call") + time % 2)
    trial.update()
    assert trial.decide("p1", 90, HOME).probabilities == pytest.approx([0.4 / 3, 0.4 / 3, 2.2 / 3], abs=0.01)


def test_an_unlisted_code_is_logged_as_sent_and_replays_as_missing(new_trial):
    trial = new_trial()
    assert trial.decide("p1", 0, {"place": "home", "steps": -999}).missing == ["steps"]
    assert [trial.record_outcome("p1", 0, -999).corrected for _ in range(2)] == [False, False]
    assert trial.table().select("steps", "reward").row(0) == (-999, -999)
    assert (trial.status()["outcomes"], trial.replay().ok) == (0, True)
    with pytest.raises(RequestError, match=r"levels .*\. Correct it, or send null\.$"):
        trial.decide("p1", 1, {"place": "moon"})


def test_outcomes_are_idempotent_and_correctable(new_trial, sql):
    trial = new_trial(make_study(top="missing = [-1024]"))
    trial.decide("p1", 0, HOME)
    corrections = [trial.record_outcome("p1", 0, reward).corrected for reward in (1, 1.0, 2.5, -1024)]
    assert corrections == [False, False, True, True]
    assert sql("SELECT reward FROM outcomes ORDER BY entry") == [(1,), (2.5,), (None,)]
    assert trial.status()["missing_outcomes"] == 1
    for participant, time, field in (("p1", 1, "time"), ("p2", 0, "participant")):
        with pytest.raises(NotFoundError, match=f"^{field}"):
            trial.record_outcome(participant, time, 1)


def test_an_episode_takes_one_final_outcome(new_trial):
    trial = new_trial(make_study(columns='episode = "stay"', reward='at = "episode_end"'), effect=None)
    with pytest.raises(RequestError, match=r"context\.stay"):
        trial.decide("p1", 0, HOME)
    for time, stay in enumerate([1, "1.0", 1, 2, 2, 3]):
        trial.decide("p1", time, HOME | {"stay": stay})
    for time, reward in [(2, 5), (0, 0), (4, 7), (2, 6)]:
        trial.record_outcome("p1", time, reward)
    with pytest.raises(ConflictError, match="one outcome for each episode"):
        trial.record_outcome("p1", 1, 3)
    assert trial.update() == 1
    assert trial.status()["missing_outcomes"] == 1


@only("sqlite")
def test_an_outcome_out_of_range_is_refused_and_a_wild_one_is_pointed_out(new_trial, sql):
    trial = new_trial(make_study(top="missing = [-1024]", reward="range = [-10, 720]\ncost = 2.0"))
    for time in range(30):
        trial.decide("p1", time, HOME)
        trial.record_outcome("p1", time, time % 4)
    with pytest.raises(RequestError, match=r"^reward: .* -10 to 720\.$"):
        trial.record_outcome("p1", 0, 721)
    assert (trial.status()["wild_outcomes"], sql("SELECT sum(reward) FROM outcomes")) == (0, [(43,)])
    trial.record_outcome("p1", 0, 720)
    trial.record_outcome("p1", 1, -1024)
    assert [alert["message"][:14] for alert in trial.status()["alerts"] if "wild" in alert["message"]] == [
        "1 wild outcome"
    ]


@only("sqlite")
def test_a_derived_feature_is_stored_and_sees_only_what_was_logged_before(new_trial, sql):
    trial = new_trial('[[state]]\nname = "lately"\nrecent = "outcome"\nhalf_life = 1')
    for time in range(3):
        trial.decide("p1", time, HOME)
        if time:
            trial.record_outcome("p1", time - 1, 3 * time)
    trial.record_outcome("p1", 2, 12)
    trial.decide("p1", 3, HOME)
    trial.record_outcome("p1", 0, 100)
    stored = [json.loads(features)[-1] for (features,) in sql("SELECT features FROM decisions ORDER BY time")]
    assert stored == [None, None, 3, pytest.approx((12 + 6 / 2 + 3 / 4) / 1.75)]
    assert trial.replay().ok


def test_requests_in_one_call_are_answered_in_order(new_trial):
    trial = new_trial("bounds = [0.98, 0.99]\ncap = [{doses = 1}]")
    asked = [
        DecisionRequest(participant=name, time=time, context=HOME)
        for time in (0, 1, 2, 3, 3)
        for name in "ab"
    ]
    outcome = OutcomeRequest(participant="a", time=3, reward=1.0)
    early, *answers, receipt = trial.answer([outcome, *asked, outcome])
    assert (type(early), receipt.recorded, answers[-2:]) == (NotFoundError, True, answers[-4:-2])
    assert (sum(answer.action for answer in answers[:8]), trial.replay().decisions) == (2, 8)
