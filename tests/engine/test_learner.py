"""What every learning policy keeps to, and the effect learner's costs, actions and limits."""

import time
import tracemalloc

import numpy as np
import polars as pl
import pytest

from bhtpr import Cohort
from bhtpr.engine.growing_log import GrowingLog, LogAt
from bhtpr.errors import InputError
from tests.engine.finished import Learned, collect, make_study

LEARNERS = ["mixture", "pooled", "no-transfer", "bhtpr"]
EFFECTS = np.array([[0.0, 0.4], [0.0, -0.4]])
Y = pl.col("y")


@pytest.mark.parametrize("method", LEARNERS)
@pytest.mark.parametrize("seed", range(4))
def test_the_units_of_outcomes_and_numbers_change_nothing(method, seed):
    rng = np.random.default_rng(seed)
    shape = (int(rng.integers(1, 6)), int(rng.integers(2, 5)))
    study = make_study(*shape, numbers="x" * (method != "bhtpr"), policy="bounds = [0.15, 0.7]")
    tables = [
        collect(rng.normal(0, 0.3, shape), people=n, points=25, seed=rng, available=0.8) for n in (9, 30)
    ]
    found = Learned(study, *tables, method)
    assert 0.15 <= found.probabilities()[:, 1:].min() <= found.probabilities()[:, 1:].max() <= 0.7
    for scale, shift in ((1e-9, 0), (1e6, 1e9)):
        changed = (table.with_columns(pl.col("y", "x") * scale + shift) for table in tables)
        again = Learned(study, *changed, method)
        np.testing.assert_allclose(again.probabilities(), found.probabilities(), atol=1e-6)
        np.testing.assert_allclose(again.trust, found.trust, atol=1e-6)


@pytest.mark.parametrize("n_states", [2, 4])
def test_the_order_of_levels_changes_nothing(n_states):
    means, study = np.outer(np.linspace(-0.1, 0.2, n_states), [0, 1]), make_study(n_states)
    tables = [collect(means, seed=seed, people=10) for seed in (0, 1)]
    turned = Learned(study, *(table.with_columns(s=n_states - 1 - pl.col("s")) for table in tables))
    np.testing.assert_allclose(turned.treating()[::-1], Learned(study, *tables).treating(), atol=1e-5)


def test_a_dose_is_given_only_where_it_is_worth_its_cost():
    table = collect([[0, 3], [0, 1]], people=60).with_columns(y=Y * 10)
    chances = [
        Learned(make_study(reward=f'column = "y"\ncost = {cost}'), None, table).treating()
        for cost in (0, 20, 40)
    ]
    np.testing.assert_allclose(chances, [[0.8, 0.8], [0.8, 0.2], [0.2, 0.2]], atol=0.01)


@pytest.mark.parametrize(("cost", "best"), [("0", [2, 1, 0]), ("[0, 0, 1]", [1, 1, 0])])
def test_the_best_of_several_actions_is_found_in_each_state(cost, best):
    table = collect([[0, 0.4, 0.8], [0, 0.5, 0], [0, -0.4, -0.4]], people=100)
    found = Learned(make_study(3, 3, reward=f'column = "y"\ncost = {cost}'), None, table).probabilities()
    np.testing.assert_allclose(found, 0.4 / 3 + 0.6 * np.eye(3)[best], atol=0.02)


def test_each_person_gets_what_works_for_them():
    table = collect([[0, 0]], people=40, points=200, response_sd=0.5)
    responses = table["response"].to_numpy()[::200]
    chances = Learned(make_study(1), None, table).treating(np.zeros((40, 0)), np.arange(40))
    clear = np.abs(responses) > 0.35
    np.testing.assert_allclose(chances[clear], np.where(responses > 0, 0.8, 0.2)[clear], atol=0.05)


@pytest.mark.parametrize("outcome", [Y > 0, Y > 2.3, (Y > 1) * Y.exp()], ids=["binary", "rare", "zero-heavy"])
def test_outcomes_need_not_be_normal(outcome):
    tables = (collect(EFFECTS, people=100, points=100, seed=seed) for seed in range(5))
    found = [Learned(make_study(), None, each.with_columns(y=outcome.cast(float))) for each in tables]
    chances = np.mean([each.treating() for each in found], axis=0)
    assert chances[1] < 0.3 < 0.7 < chances[0]


def test_missing_outcomes_are_not_zeros():
    table = collect(10 + EFFECTS).with_columns(y=pl.when((pl.col("a") == 0) | (pl.col("t") % 5 > 0)).then(Y))
    assert Learned(make_study(), None, table).treating()[0] > 0.75


def test_with_no_effect_probabilities_settle_where_greedy_choice_flips():
    table, steps = collect([[0, 0]], people=40, points=500), {}
    for method in ("mixture", "bhtpr"):
        found = Learned(make_study(1), None, table.filter(pl.col("t") < 2), method)
        log = Learned(found.study, None, table, "bhtpr").log
        chances = []
        for end in range(100, 500, 4):
            found.state = found.policy.update(found.policy.start(), log[log.time < end])
            chances.append(found.treating()[0])
        steps[method] = np.abs(np.diff(chances)).max()
    assert steps["mixture"] < 0.15
    assert steps["bhtpr"] == pytest.approx(0.6)


def run(cohort, people, times, seed=0, numbers="x", late=False):
    """With `late`, a third of the outcomes wait for two more decisions, and a few are corrected."""
    rng, ids, waiting = np.random.default_rng(seed), np.arange(people), {}
    for now in times:
        context = {"s": rng.integers(2, size=people)} | {name: rng.normal(size=people) for name in numbers}
        actions = cohort.decide(ids, now, context, rng.random(people) < 0.9).actions
        waiting[now] = rng.normal(size=people) + 0.4 * (actions > 0)
        cohort.record_outcomes(ids, now, np.where(late * (ids % 3 == 0), np.nan, waiting[now]))
        if late and now - 5 in waiting:
            cohort.record_outcomes(ids[::3], now - 2, waiting[now - 2][::3])
            cohort.record_outcomes(ids[:2], int(rng.integers(now)), rng.normal(size=2))
        cohort.update()
    return cohort._engine


@pytest.mark.parametrize(("method", "n_actions"), [("mixture", 2), ("no-transfer", 3)])
def test_updates_equal_a_refit_and_a_restored_policy_decides_the_same(method, n_actions):
    study = make_study(2, n_actions, numbers="x", policy=f'method = "{method}"')
    engine = run(Cohort(study, collect(np.zeros((2, n_actions)))), 30, range(90), late=True)
    policy, state, _ = engine.in_force
    history = LogAt(engine.log, engine.last_entry)
    for name, values in policy.update(policy.start(), history).parameters.items():
        np.testing.assert_allclose(state.parameters[name], values, rtol=1e-7, atol=1e-10, err_msg=name)
    features = engine.log.features[:40]
    situations = features, study.states_of(features), np.arange(40, dtype=np.int32)
    fresh = type(policy)(study, engine.previous)
    restored = fresh.restore(fresh.start(), history, state.parameters)
    np.testing.assert_allclose(
        fresh.preferences(restored, *situations), policy.preferences(state, *situations), atol=1e-10
    )


def test_a_first_rare_event_is_learned_from_at_once():
    cohort, ids = Cohort(make_study(1)), np.arange(100)
    for now in range(30):
        actions = cohort.decide(ids, now).actions
        cohort.record_outcomes(ids, now, actions * (now > 25))
        cohort.update()
    assert cohort.decide(ids, 30).probabilities[:, 1].min() > 0.75


def test_parameters_do_not_grow_with_people():
    few, many = (run(Cohort(make_study(numbers="x")), n, range(8)).in_force.state.parameters for n in (5, 50))
    assert {name: each.shape for name, each in few.items()} == {
        name: each.shape for name, each in many.items()
    }


def test_an_update_reads_only_the_new_rows_but_for_a_refit_when_the_log_doubles(monkeypatch):
    view, read = GrowingLog.view, []
    monkeypatch.setattr(
        GrowingLog, "view", lambda log, rows, at: read.append(len(rows)) or view(log, rows, at)
    )
    run(Cohort(make_study(numbers="x"), collect(EFFECTS)), 50, range(300))
    long = np.array(read[-270:])
    assert np.median(long) <= 3 * 50
    assert np.count_nonzero(long > 3 * 50) <= 3


def test_one_wild_live_outcome_moves_little_and_is_counted():
    cohort = Cohort(make_study(numbers="x"))
    engine = run(cohort, 30, range(60))
    before = engine.probabilities_by_state()
    dosed = cohort.export().filter(action=1, time=3)["participant"][0]
    cohort.record_outcomes([dosed], 3, -1e12)
    cohort.update()
    np.testing.assert_allclose(engine.probabilities_by_state(), before, atol=0.01)
    assert cohort.status()["wild_outcomes"] == 1


def test_time_and_memory_are_linear_in_people_with_twenty_features():
    numbers, costs = [f"x{index}" for index in range(20)], []
    for people in (250, 1000):
        cohort = Cohort(make_study(1, numbers=numbers))
        run(cohort, people, range(5), numbers=numbers)
        tracemalloc.start()
        started = time.thread_time()
        cohort.update()
        costs.append([time.thread_time() - started, tracemalloc.get_traced_memory()[1]])
        tracemalloc.stop()
    assert np.all(np.divide(costs[1], costs[0]) < [8, 4.2])
    assert costs[1][1] < 300e6


def test_limits_are_refused_by_name():
    with pytest.raises(InputError, match="With 100 actions the effect model takes at most 5 state variables"):
        Cohort(make_study(1, 100, numbers="uvwxzq"))
    with pytest.raises(InputError, match="at most 2,500,000"):
        Cohort(make_study(100_000, 26))
    estimates = "[[previous.published]]\nestimate = 0.1\nstandard_error = 0.1\n" * 5
    with pytest.raises(InputError, match="5 previous studies are too many"):
        Cohort(make_study(1, 100, numbers="xw", more=estimates))
