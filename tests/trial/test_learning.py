import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bhtpr import Trial
from bhtpr.engine.engine import Engine
from bhtpr.engine.model.learner import EffectLearner
from bhtpr.engine.policies import bhtpr as bhtpr_policy
from bhtpr.study.reading import read_records
from bhtpr.trial.errors import UpdateError
from bhtpr.trial.store.arrays import pack, unpack
from tests.trial.cohort import HOME, context_of, make_study, previous_table, run_cohort, seeded_trial
from tests.trial.conftest import only
from tests.trial.server import wait_until


@pytest.mark.parametrize("method", ["mixture", "bhtpr", "pooled", "no-transfer", "fixed"])
def test_an_untidy_cohort_replays_exactly(new_trial, method):
    trial = new_trial(f'method = "{method}"\ncap = [{{doses = 3, within = 5}}]')
    answers = run_cohort(trial)
    replay = trial.replay()
    assert (replay.difference, replay.policies, replay.decisions) == (None, 5, len(answers))


@pytest.mark.parametrize(
    ("table", "change", "named"),
    [
        ("decisions", "UPDATE decisions SET action = 1 - action WHERE entry >= :entry", "(entry {})"),
        ("decisions", "UPDATE decisions SET draw = draw / 2 WHERE entry = :entry", "draw is logged"),
        ("decisions", "UPDATE decisions SET probabilities = '[0.5, 0.5]' WHERE entry = :entry", "(entry {})"),
        ("decisions", "UPDATE decisions SET context = 'null' WHERE entry = :entry", "damaged"),
        ("decisions", "UPDATE decisions SET policy = 1 WHERE entry = :entry", "policy is logged as 1"),
        ("decisions", "UPDATE decisions SET features = '[0, -1]' WHERE entry = :entry", "features is logged"),
        ("decisions", "UPDATE decisions SET action = 100 WHERE entry = :entry", "damaged"),
        ("decisions", "DELETE FROM decisions WHERE entry = :entry", "Entry {} is missing"),
        ("outcomes", "UPDATE outcomes SET reward = -reward WHERE entry > :entry", "Policy 3 "),
        ("policies", "DELETE FROM policies WHERE number = 2", "Policy 2 is missing"),
        ("policies", "UPDATE policies SET arrays = substr(arrays, 1, 99) WHERE number = 2", "2 is damaged"),
        ("trial", "UPDATE trial SET seed = 'another'", "(entry 2)"),
    ],
)
def test_replay_names_the_first_difference(new_trial, sql, db, table, change, named):
    run_cohort(new_trial())
    ((entry,),) = sql("SELECT min(entry) FROM decisions WHERE policy = 2 AND reason IS NULL")
    sql(change, {"entry": entry}, unguarded=table)
    with Trial(db) as trial:
        replay = trial.replay()
    assert not replay.ok
    assert named.format(entry) in replay.difference


def test_replay_notices_a_changed_policy(new_trial, sql):
    trial = new_trial()
    run_cohort(trial)
    policy = unpack(sql("SELECT arrays FROM policies WHERE number = 2")[0][0])
    policy["mean"][-1] += 1e-6
    sql("UPDATE policies SET arrays = :new WHERE number = 2", {"new": pack(policy)}, unguarded="policies")
    assert trial.replay().difference.startswith("Policy 2 ")


@only("sqlite")
def test_bhtpr_counts_each_transition_once_in_any_order(new_trial, monkeypatch):
    trial, counted, update = new_trial('method = "bhtpr"'), [], bhtpr_policy.reweigh

    def counting(log_odds, states, *others):
        counted.append(len(states))
        return update(log_odds, states, *others)

    monkeypatch.setattr(bhtpr_policy, "reweigh", counting)
    trusts = []
    for times in ([0, 1, 4, 5], [], [3], [2, 6]):
        for time in times:
            trial.decide("p1", time, HOME)
        trial.record_outcome("p1", 0, len(trusts))
        trial.update()
        trusts.append(trial.status()["states"][0]["trust"])
    assert counted == [2, 0, 1, 3]
    assert trusts[0] == trusts[1] != trusts[2]


@only("sqlite")
def test_only_the_final_outcomes_matter_not_their_order(new_trial, tmp_path):
    tidy, rewards = new_trial(), np.random.default_rng(0).normal(size=30)
    tidy.back_up(tmp_path / "twin.db")
    with Trial(tmp_path / "twin.db", keep_schedule=False) as untidy:
        for time in range(30):
            tidy.decide("p1", time, HOME)
            tidy.record_outcome("p1", time, rewards[time])
            untidy.decide("p1", time, HOME)
            untidy.record_outcome("p1", time, 1000)
        untidy.update()
        for time in range(30):
            untidy.record_outcome("p1", 29 - time, rewards[29 - time])
        assert (tidy.update(), untidy.update()) == (1, 2)
        ours, theirs = ([s["probabilities"] for s in each.status()["states"]] for each in (tidy, untidy))
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize("fault", ["crash", "nan", "unusable"])
def test_a_failed_update_keeps_the_policy_and_raises_an_alert(new_trial, monkeypatch, fault):
    trial = new_trial()
    before = trial.decide("p1", 0, HOME)

    def broken(self, state, history):
        return state._replace(parameters={"nan": state.parameters | {"mean": np.nan}, "unusable": {}}[fault])

    with monkeypatch.context() as patch:
        patch.setattr(EffectLearner, "update", broken)
        with pytest.raises(UpdateError, match="Policy 0 stays"):
            trial.update()
    after = trial.decide("p1", 1, HOME)
    assert (after.policy, after.probabilities) == (0, before.probabilities)
    assert [a["level"] for a in trial.status()["alerts"] if "update failed" in a["message"]] == ["red"]
    assert trial.update() == 1
    assert not [alert for alert in trial.status()["alerts"] if "update failed" in alert["message"]]
    assert trial.replay().ok


def test_a_slow_update_blocks_nothing_and_never_publishes_erased_data(new_trial, db, monkeypatch):
    trial, learn, started, finish = new_trial(), Engine.learn, threading.Event(), threading.Event()
    run_cohort(trial, update_every=99)
    monkeypatch.setattr(
        Engine, "learn", lambda *given, **named: started.set() or (finish.wait(60) and learn(*given, **named))
    )
    with ThreadPoolExecutor() as pool:
        update = pool.submit(trial.update)
        started.wait(60)
        assert trial.decide("late", 0, HOME).policy == trial.status()["policy"] == 0
        trial.erase("person-1")
        finish.set()
        assert update.result() == 1
    replay = trial.replay()
    assert (replay.ok, replay.policies, replay.not_recomputable) == (True, 2, [])


@pytest.mark.parametrize("method", ["bhtpr", "mixture"])
def test_after_an_erasure_the_policy_is_that_of_a_trial_without_the_person(new_trial, tmp_path, method):
    # The run-in keeps everyone's actions the same in both trials.
    trial = new_trial(f'method = "{method}"\nrun_in = 99')
    with seeded_trial(trial.study, previous_table(), tmp_path / "without.db") as without:
        rng = np.random.default_rng(0)
        for point in range(12):
            for name in "abc":
                context, outcome = context_of(rng), rng.normal()
                for each in [trial] if name == "b" else [trial, without]:
                    each.decide(name, point, context)
                    each.record_outcome(name, point, outcome)
            if point % 3 == 2:
                assert trial.update() == without.update()

        def learned(each):
            return np.array([[state["trust"], *state["probabilities"]] for state in each.status()["states"]])

        assert np.abs(learned(trial) - learned(without)).max() > 0.005
        trial.erase("b")
        for _ in range(2):
            assert trial.update() == without.update()
            np.testing.assert_allclose(learned(trial), learned(without), atol=1e-9)
    replay = trial.replay()
    assert (replay.ok, replay.not_recomputable, replay.policies) == (True, [1, 2, 3, 4], 3)


def test_simultaneous_updates_get_consecutive_numbers(new_trial, db):
    first = new_trial('method = "bhtpr"')
    with Trial(db, keep_schedule=False) as second, ThreadPoolExecutor(3) as pool:
        cohort = pool.submit(run_cohort, first, update_every=99)
        assert sorted(pool.map(Trial.update, [first, second] * 4)) == list(range(1, 9))
        cohort.result()
    assert first.replay().ok


def test_the_schedule_runs_by_itself(db):
    with Trial.create(make_study("update_every = 5"), previous_table(), db=db) as trial:
        for time in range(4):
            trial.decide("p1", time, HOME)
        assert trial.update(only_if_due=True) is None
        trial.decide("p1", 4, HOME)
        wait_until(lambda: trial.status()["policy"] == 1)
        assert trial.update(only_if_due=True) is None


@only("sqlite")
@pytest.mark.parametrize(
    ("rule", "extremes"),
    [
        ("", [-(10**7), 10**7]),
        ('[time]\nmax_gap = "18h"', ["1970-01-01", "2199-12-31T23:59:59.999999"]),
        ("[time]\nper_day = 2", ["1970-01-01", "2199-12-31T23:59:59.999999"]),
    ],
)
def test_nothing_that_was_accepted_can_break_later_updates(new_trial, tmp_path, rule, extremes):
    trial = new_trial(f'method = "bhtpr"\ncap = [{{doses = 1}}]\n{rule}', effect=None)
    times = [*extremes, *(f"2027-01-0{n + 1}T08:00" if rule else n for n in range(5))]
    for participant in ("NA", "7", "007", "'=1", "=1"):
        for time, reward in zip(times, [1e18, -1e18, 1e-300, 0, 0, 0, 5e-324], strict=True):
            trial.decide(participant, time, HOME)
            trial.record_outcome(participant, time, reward)
            trial.update()
    assert trial.replay().ok
    assert "Trial monitor" in trial.report()
    trial.export(tmp_path / "log.csv")
    assert read_records(trial.study, tmp_path / "log.csv").n_participants == 5
