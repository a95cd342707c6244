import json

import numpy as np
import polars as pl
import pytest

from benchmarks.comparing import (
    alike,
    any_differs,
    halves,
    moving,
    plain_study,
    random_rows,
    shifted,
    simulated,
    table_of,
    transition_power,
)
from bhtpr import Cohort, Study, compare
from bhtpr.report.comparison import conclusions, findings, state_tables, write_comparison
from bhtpr.study.example import write_example

NO_ACTIONS = {"actions": [], "columns": {"participant": "id", "time": "t"}}


def trial(seed, effects, people=100, **settings):
    return simulated(np.random.default_rng(seed), effects, people=people, **settings)


def walkers(seed, stay=(0.5, 0.5), people=30, decisions=150):
    """People who move between two states; `stay` is the chance of staying when treated."""
    rng = np.random.default_rng(seed)
    action, state = rng.integers(0, 2, (people, decisions)), np.zeros((people, decisions), int)
    for t in range(decisions - 1):
        stays = rng.random(people) < np.where(action[:, t], np.take(stay, state[:, t]), 0.5)
        state[:, t + 1] = np.where(stays, state[:, t], 1 - state[:, t])
    return table_of(s=state, a=action, p=0.5, y=rng.normal(size=state.shape))


def test_small_opposite_effects_differ_and_lose_their_weight():
    found = compare(plain_study(), trial(0, [0.12] * 2), trial(1, [-0.12] * 2))
    assert [*found.verdicts, found.effects[0].verdict] == ["differs"] * 3
    assert found.weights.max() < 0.2
    assert (found.effects[0].previous.sign, found.effects[0].new.sign) == (1, -1)
    assert [state.outcomes.verdict for state in found.states] == ["same"] * 2


def test_another_baseline_is_shown_apart_and_lowers_no_weight():
    old, new = trial(0, [0.15] * 2), trial(1, [0.15] * 2)
    plain, raised = (compare(plain_study(), old, new.with_columns(pl.col("y") + by)) for by in (0, 2))
    assert raised.verdicts == plain.verdicts == ["undecided"] * 2
    assert raised.weights == pytest.approx(plain.weights, abs=1e-6)
    assert raised.weights.min() > 0.7
    baseline = raised.states[0].outcomes
    assert (baseline.verdict, baseline.new - baseline.previous) == ("differs", pytest.approx(2, abs=0.1))
    assert "The baseline differs in 2 states" in conclusions(raised)[-1]


def test_whom_a_study_treats_is_neither_an_effect_nor_a_baseline():
    old, new = (trial(seed, [0.15] * 2, 400, level=1.0, confounded=bool(seed)) for seed in (0, 1))
    found = compare(plain_study(), old, new)
    assert "differs" not in found.verdicts
    assert [state.outcomes.verdict for state in found.states] == ["same"] * 2


def test_only_the_state_whose_effect_changed_differs_and_the_other_needs_much_data_to_be_the_same():
    old, new = trial(0, [0.2, 0.2], 1000), trial(1, [0.2, 0.1], 1000)
    found = compare(plain_study(), old, new)
    assert found.verdicts == ["same", "differs"]
    assert found.weights[1] < found.weights[0]
    few = [each.filter(pl.col("id") < 50) for each in (old, new)]
    assert compare(plain_study(), *few).verdicts[0] == "undecided"
    assert compare(plain_study(margins={"effect": 0.3}), *few).verdicts[0] == "same"


def test_a_lost_effect_is_never_the_same_for_want_of_data():
    pairs = ((trial(seed, [0.1] * 4, 10), trial(seed + 50, [0] * 4, 10)) for seed in range(30))
    assert not any("same" in compare(plain_study(4), *pair).verdicts for pair in pairs)


def test_one_dose_of_two_is_enough_to_differ():
    rng = np.random.default_rng(0)
    state, action = rng.integers(2, size=(2, 60, 100)), rng.integers(3, size=(2, 60, 100))
    outcome = rng.normal(0.5 * (action == 2) * state * np.array([1, -1])[:, None, None])
    tables = (table_of(s=s, a=a, p=2 / 3, y=y) for s, a, y in zip(state, action, outcome, strict=True))
    found = compare(plain_study(2, 3), *tables)
    assert found.verdicts == ["undecided", "differs"]
    assert [each.verdict for each in found.states[1].effects] == ["undecided", "differs"]
    assert [row[3] for row in state_tables(found, 40)[0][1]] == ["1", "2"] * 2


def test_both_studies_get_the_same_cuts_of_a_number():
    rng = np.random.default_rng(0)
    x, action = rng.uniform(0, 20, (2, 60, 100)), rng.integers(2, size=(2, 60, 100))
    outcome = rng.normal(action * np.where((x > 10) & np.array([False, True])[:, None, None], -0.4, 0.3))
    tables = (table_of(x=x, a=a, p=0.5, y=y) for x, a, y in zip(x, action, outcome, strict=True))
    found = compare(plain_study(state=[{"column": "x"}]), *tables)
    assert [(state.name, state.verdict) for state in found.states] == [
        ("x < 10", "undecided"),
        ("x ≥ 10", "differs"),
    ]
    assert "x at 10" in found.notes[0]
    assert found.weights[1] < found.weights[0] / 4


def test_the_weights_are_those_of_a_trial_that_collected_the_new_data():
    old, study = trial(0, [0.3, 0.3]), plain_study()
    rng, cohort = np.random.default_rng(1), Cohort(study, old, seed=0)
    for time in range(40):
        state = rng.integers(2, size=40)
        actions = cohort.decide(range(40), time, {"s": state}).actions
        cohort.record_outcomes(range(40), time, rng.normal(actions * np.where(state, -0.2, 0.3)))
    cohort.update()
    trust = [state["trust"] for state in cohort.status()["states"]]
    assert compare(study, old, cohort.export()).weights == pytest.approx(trust, abs=0.01)
    assert trust[1] < trust[0]


def test_the_outcome_s_unit_is_irrelevant():
    tables = trial(0, [0.1, 0.5]), trial(1, [0.1, 0])
    found, rescaled = (
        compare(plain_study(), *(each.with_columns(pl.col("y") * unit + 5) for each in tables))
        for unit in (1, 1e-6)
    )
    assert rescaled.verdicts == found.verdicts == ["undecided", "differs"]
    assert rescaled.effects[0].bound == pytest.approx(found.effects[0].bound)
    assert rescaled.effects[0].new.estimate == pytest.approx(1e-6 * found.effects[0].new.estimate)


def test_outcomes_on_another_scale_are_compared_in_standard_deviations():
    old, new = trial(0, [0.3] * 2), trial(1, [0.3] * 2).with_columns(pl.col("y") * 60 + 100)
    assert compare(plain_study(), old, new).verdicts == ["differs"] * 2
    found = compare(plain_study(policy={"same_outcome_scale": False}), old, new)
    assert "differs" not in found.verdicts
    assert found.weights.min() > 0.7
    assert found.effects[0].new.estimate == pytest.approx(0.3, abs=0.06)
    assert found.states[0].outcomes.new == pytest.approx(-0.15, abs=0.06)


def test_the_margin_shrinks_for_an_outcome_that_many_decisions_share():
    old, new = (
        trial(seed, [0.1] * 2, decisions=25).with_columns(pl.col("y").sum().over("id")) for seed in (0, 1)
    )
    found = compare(plain_study(reward={"column": "y", "at": "episode_end"}), old, new)
    assert found.effect_margin == pytest.approx(0.05 / 5)


@pytest.mark.parametrize("reward", [{}, {"table": [0, 1]}])
def test_with_no_effect_to_compare_transitions_decide(reward):
    found = compare(plain_study(reward=reward), walkers(0), walkers(1, stay=(0.5, 0.85)))
    assert found.verdicts == ["same", "differs"]
    assert found.weights[1] < 0.05 < 0.5 < found.weights[0]
    seen = found.states[1].transitions
    assert (seen.action, abs(seen.new - seen.previous)) == (1, pytest.approx(0.35, abs=0.05))
    assert "about what happens next" in findings(found)[0]


def test_beside_an_effect_transitions_are_shown_apart():
    found = compare(plain_study(), walkers(0), walkers(1, stay=(0.5, 0.85)))
    assert (found.verdicts[1], found.states[1].transitions.verdict) == ("undecided", "differs")


def test_without_actions_the_outcomes_decide_too(tmp_path):
    new = walkers(1).with_columns(pl.col("y") + pl.col("s"))
    found = compare(plain_study(**NO_ACTIONS), walkers(0), new)
    assert found.verdicts == ["same", "differs"]
    write_comparison(found, tmp_path / "page.html")
    assert "no treatment effect to compare" in (tmp_path / "page.html").read_text()


def test_a_comparison_repeats_to_the_last_digit():
    tables = walkers(0), walkers(1)
    first, *others = (compare(plain_study(), *tables).to_dict() for _ in range(4))
    assert others == [first] * 3


def test_the_order_of_rows_is_irrelevant():
    old, new = walkers(0, people=200, decisions=20), walkers(1, people=9)
    forwards, backwards = (
        [
            part.p_value
            for state in compare(plain_study(), *pair).states
            for part in (*state.effects, state.transitions)
        ]
        for pair in [(old, new), (old.reverse(), new.reverse())]
    )
    assert forwards == pytest.approx(backwards, abs=1e-6)


@pytest.mark.parametrize(
    "scarce",
    [
        walkers(0, people=2, decisions=5000),
        walkers(0, people=6, decisions=5).with_columns(s=0, y=1.0),
        walkers(0).with_columns(a=0),
        walkers(0).with_columns(y=None),
        walkers(0, decisions=1),
        walkers(0)[:0],
    ],
    ids=["two people", "few constant rows", "an untried action", "no outcomes", "one row each", "no rows"],
)
def test_too_little_data_is_undecided_even_against_itself(scarce, tmp_path):
    found = compare(plain_study(), scarce, scarce)
    assert found.verdicts == ["undecided"] * 2
    json.dumps(found.to_dict(), allow_nan=False)
    write_comparison(found, tmp_path / "page.html")


def test_a_state_that_one_study_never_saw_is_undecided():
    found = compare(plain_study(3), trial(0, [1, 1]), trial(1, [0, 0]).with_columns(pl.col("s") * 2))
    assert found.verdicts == ["differs", "undecided", "undecided"]


def test_with_no_true_difference_any_differs_is_rare_among_many_states():
    people = {"people": 20, "level": 1.0, "response": 0.2, "serial": 0.7}
    assert any_differs(alike(np.random.default_rng(7), 60, 20, people, people)) <= 0.1


@pytest.mark.parametrize("folder", ["oralytics_pilot", "robas2"])
def test_false_alarms_on_halves_of_outside_studies(shared_data, folder):
    study = Study.load(shared_data / folder / "study.toml")
    table = pl.read_csv(next((shared_data / folder).glob("*.csv")), infer_schema=False)
    assert any_differs(halves(np.random.default_rng(7), study, table, 40)) <= 0.1


def test_a_thinly_spread_shift_is_not_inside_the_margins():
    rng = np.random.default_rng(0)
    rows = random_rows(rng, 16)
    found = compare(
        plain_study(16, reward={}), moving(rng, rows), moving(rng, shifted(rng, rows, spread=True))
    )
    assert found.states[0].transitions.bound < 0.2
    assert found.verdicts[0] != "same"


def test_power_and_agreement_of_transitions_with_people_who_differ():
    moved, others = transition_power(np.random.default_rng(7), 40, 4, spread=True)
    assert moved["differs"] >= 36
    assert others["same"] >= 0.8 * others.total()


@pytest.mark.parametrize(
    ("previous", "new"),
    [
        ({"people": 12, "visits": 10, "treated": 0.2}, {"people": 200}),
        [{"people": 15, "correlation": 0.5}] * 2,
    ],
    ids=["other shapes", "people who differ greatly"],
)
def test_false_alarms_on_transitions(previous, new):
    rng, study = np.random.default_rng(7), plain_study(4, reward={})
    tables = (
        (moving(rng, rows, **previous), moving(rng, rows, **new))
        for rows in random_rows(rng, 4)[None].repeat(50, 0)
    )
    assert any_differs(compare(study, *pair) for pair in tables) <= 0.1


def test_a_large_change_in_one_region_leaves_the_others_their_trust(tmp_path):
    found = compare(*write_example(tmp_path))
    assert found.weights[3:].max() < 0.01 < 0.3 < found.weights[:3].min()
