import json

import numpy as np
import polars as pl
import pytest

from benchmarks.comparing import PEOPLE, TAILS, calibration, coverage, plain_study, simulated, table_of
from bhtpr import Cohort, compare, inspect, wcls
from bhtpr.report.effect_curves import effect_curves
from bhtpr.report.inspection import cautions, findings, state_tables, trends, write_inspection
from bhtpr.report.study_parts import with_interval

SHAPE = (60, 100)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def holds(effect, truth):
    return effect.low < truth < effect.high


def best(found):
    return [found.best_action(state) for state in range(found.study.n_states)]


@pytest.mark.parametrize("probability", ["p", None])
def test_treating_the_low_more_often_does_not_hide_that_it_helps(rng, probability):
    table = simulated(rng, [0.15] * 2, people=80, level=1.0, confounded=True)
    found = inspect(plain_study(probability=probability), table)
    assert (np.diff(found.mean_outcomes) < -0.5).all()
    assert holds(found.effect(), 0.15)
    assert (found.effect().sign, best(found)) == (1, [1, 1])
    assert any("no probabilities" in line for line in cautions(found)) == (probability is None)


@pytest.mark.parametrize("certain", [0, 1])
def test_rows_with_a_certain_action_are_no_comparisons(rng, certain):
    early = pl.col("t") < 20
    table = simulated(rng, [0.2] * 2, people=80).with_columns(
        *(pl.when(early).then(certain).otherwise(name).alias(name) for name in "ap"),
        y=pl.col("y") + 2 * early,
    )
    found = inspect(plain_study(), table)
    assert holds(found.effect(), 0.2)
    assert found.effect().standard_error < 0.04
    only = inspect(plain_study(), table.with_columns(p=pl.col("a")))
    assert (only.effect(), best(only)) == (None, [None, None])


@pytest.mark.parametrize(("chance", "people"), [(0.6, 40), (0.85, 4)])
def test_the_probability_of_the_action_taken_is_not_that_of_treatment(rng, chance, people):
    action = (rng.random((people, 30)) < chance) * 1
    columns = {"s": 0, "a": action, "y": action + rng.normal(0, 0.3, action.shape)}
    found = inspect(plain_study(), table_of(p=np.where(action, chance, 1 - chance), **columns))
    assert "does not fit the actions" in found.notes[0]
    assert found.effect().estimate == pytest.approx(1, abs=0.2)
    assert inspect(plain_study(), table_of(p=chance, **columns)).notes == ()


def test_longer_follow_up_makes_it_surer_though_people_differ(rng):
    brief, long = (
        inspect(plain_study(), simulated(rng, [0.1] * 2, decisions=n, level=1.0)) for n in (40, 1600)
    )
    assert long.effect().standard_error < brief.effect().standard_error / 2
    assert min(long.certainty(0), long.certainty(1)) > 0.975


def test_the_average_effect_is_that_of_the_primary_analysis(rng):
    # The effect is large just where the probability is far from a half, so the weighting matters.
    state = rng.integers(2, size=(200, 100))
    chance = np.where(state, 0.15, 0.5)
    action = (rng.random(state.shape) < chance) * 1
    table = table_of(s=state, a=action, p=chance, y=rng.normal(action * state + rng.normal(0, 0.3, (200, 1))))
    expected, found = wcls(*table["id", "a", "p", "y"], controls=table["s"]), inspect(plain_study(), table)
    assert found.effect().estimate == pytest.approx(expected.estimate, abs=0.015)
    assert found.effect().standard_error == pytest.approx(expected.standard_error, rel=0.15)
    assert [found.effect(state).estimate for state in (0, 1)] == pytest.approx([0, 1], abs=0.07)


def test_it_matches_mrtanalysis(shared_data):
    folder = shared_data / "mimic_heartsteps"
    effect = inspect(folder / "study.toml", folder / "decisions.csv").effect()
    assert (effect.estimate, effect.standard_error) == pytest.approx((0.1574, 0.0622), abs=0.01)
    columns = {
        "participant": "userid",
        "time": "dp",
        "action": "A",
        "probability": "prob_A",
        "available": "avail",
    }
    study = plain_study(columns=columns, state=[{"column": "X"}], reward={"column": "Y", "at": "episode_end"})
    found = inspect(study, shared_data / "mrt_distal" / "decisions.csv")
    # Its `dcee` averages over unavailable decision points too, where the effect is 0.
    effect = np.multiply(
        [found.effect().estimate, found.effect().standard_error], found.decisions / found.rows
    )
    assert effect == pytest.approx([0.404, 0.585], abs=0.1)


@pytest.mark.parametrize("people", [*PEOPLE][2:6])
def test_intervals_hold_the_truth_95_times_in_100(rng, people):
    average, state = coverage(rng, 120, **PEOPLE[people])
    assert average >= 0.89
    assert 0.915 <= state <= 0.985


@pytest.mark.parametrize("serial", [0, 0.7])
def test_90_percent_sure_is_right_about_that_often(rng, serial):
    found = calibration(rng, 200, level=1.0, response=0.2, serial=serial)
    said, right = found[(found[:, 0] > 0.8) & (found[:, 0] < 0.975)].mean(axis=0)
    assert right == pytest.approx(said, abs=0.06)


def test_an_effect_in_one_of_eight_states_stays_there(rng):
    one, two, three, action = rng.integers(2, size=(4, 200, 100))
    table = table_of(u=one, v=two, w=three, a=action, p=0.5, y=rng.normal(action * one * two * three))
    found = inspect(plain_study(state=[{"column": name, "levels": [0, 1]} for name in "uvw"]), table)
    means = table.group_by("u", "v", "w", "a").mean().sort("u", "v", "w", "a")["y"].to_numpy().reshape(8, 2)
    assert found.state_effects.mean == pytest.approx(np.diff(means), abs=0.015)


def test_a_cost_changes_the_best_action_and_not_the_effect(rng):
    table = simulated(rng, [0.3, 0.9], people=80)
    free, costly = (inspect(plain_study(reward={"column": "y", "cost": cost}), table) for cost in (0, 0.6))
    assert (best(free), best(costly)) == ([1, 1], [0, 1])
    assert costly.effect(0) == free.effect(0)
    assert costly.policy.probabilities[:, 1] == pytest.approx([0.2, 0.8], abs=0.02)


def test_a_dose_that_helps_now_and_costs_more_later_is_not_best(rng):
    action = rng.integers(2, size=(100, 100))
    earlier = sum(np.pad(action, ((0, 0), (lag, 0)))[:, :100] for lag in range(1, 5))
    found = inspect(plain_study(), table_of(s=0, a=action, p=0.5, y=rng.normal(0.2 * action - 0.2 * earlier)))
    assert holds(found.effect(), 0.2)
    assert found.best_action(0) == 0


def test_each_dose_has_its_own_effect(rng):
    state, action = rng.integers(2, size=SHAPE), rng.integers(3, size=SHAPE)
    truth = np.array([[0, 0.5, -0.5], [0, 0.2, 1.0]])
    found = inspect(
        plain_study(2, 3), table_of(s=state, a=action, p=2 / 3, y=rng.normal(truth[state, action]))
    )
    assert found.state_effects.mean == pytest.approx(truth[:, 1:], abs=0.13)
    assert best(found) == [1, 2]
    assert [row[2] for row in state_tables(found, 40)[1][1]] == ["1", "2"] * 2


def test_numbers_are_cut_to_list_states_and_the_effect_is_shown_against_them(rng, tmp_path):
    (x, idle), action = rng.normal(100, 10, (2, *SHAPE)), rng.integers(2, size=SHAPE)
    table = table_of(x=x, idle=idle, a=action, p=0.5, y=rng.normal(action * 0.04 * (x - 100)))
    found = inspect(plain_study(state=[{"column": "x", "name": "<b>$x^$"}, {"column": "idle"}]), table)
    assert "<b>$x^$ at 100, idle at 100" in found.notes[0]
    assert (best(found), found.transitions_by_state[0]) == (
        [0, 0, 1, 1],
        ((x < 100) & (idle < 100))[:, :-1].sum(),
    )
    curve, flat = found.curves
    assert curve.effects.mean[:, 0] == pytest.approx(0.04 * (curve.medians - 100), abs=0.17)
    assert holds(curve.slopes.at(0), 0.04)
    assert holds(flat.slopes.at(0), 0)
    (line,) = trends(found)
    assert "rises with <b>$x^$" in line
    drawn = effect_curves(found.study, found.curves).axes[0].containers[0][0]
    np.testing.assert_allclose(drawn.get_xydata().astype(float).T, [curve.medians, curve.effects.mean[:, 0]])
    write_inspection(found, tmp_path / "page.html")
    assert "<b>" not in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("at", ["decision", "episode_end"])
def test_one_wild_outcome_has_bounded_influence_and_is_pointed_out(rng, tmp_path, at):
    study, table = plain_study(reward={"column": "y", "at": at}), simulated(rng, [0.2] * 2)
    if at == "episode_end":
        table = table.with_columns(y=pl.when(pl.col("t") == 83).then(pl.col("y").sum().over("id")))
    table.with_columns(table["y"].clone().scatter(83, 65535.0)).write_csv(tmp_path / "t.csv")
    sound, stuck = inspect(study, table), inspect(study, tmp_path / "t.csv")
    assert stuck.effect().estimate == pytest.approx(
        sound.effect().estimate, abs=sound.effect().standard_error
    )
    assert (sound.notes, len(stuck.notes)) == ((), 1)
    assert "65535 in row 85" in stuck.notes[0]


def tailed(rng, name, shape=(40, 84)):
    action = rng.integers(2, size=shape)
    return table_of(s=0, a=action, p=0.5, y=TAILS[name][1](rng, action))


@pytest.mark.parametrize("shape", [(200, 100), (4, 5000)])
def test_an_effect_through_rare_large_outcomes_is_the_plain_difference(rng, shape):
    table = tailed(rng, "1 dose in 100 adds 100", shape)
    plain = table.filter(a=1)["y"].mean() - table.filter(a=0)["y"].mean()
    assert inspect(plain_study(1), table).effect().estimate == pytest.approx(plain, abs=0.02)
    without = table.with_columns(y=pl.col("y") - 100 * (pl.col("y") > 50))
    (effect,) = compare(plain_study(1), table, without).effects
    assert (effect.previous.estimate, effect.verdict != "same") == (pytest.approx(plain, abs=0.02), True)


@pytest.mark.parametrize("name", ["three faulty readings", "one person in a wrong unit"])
@pytest.mark.parametrize("shape", [(40, 84), (8, 30)])
def test_faults_that_few_share_do_not_decide_and_are_pointed_out(rng, name, shape):
    table = tailed(rng, name, shape)
    found, sound = inspect(plain_study(1), table), inspect(plain_study(1), table.filter(pl.col("y") < 8))
    assert found.effect().estimate == pytest.approx(
        sound.effect().estimate, abs=2 * sound.effect().standard_error
    )
    assert found.effect().standard_error < 2 * sound.effect().standard_error
    assert ["far from all the rest" in note for note in found.notes] == [True]
    assert compare(plain_study(1), table, table).new.notes == found.notes


def with_lone_extremes(rng, size=300):
    """A dose takes 0.2 away, but twice it adds `size`."""
    table = simulated(rng, [-0.2])
    rows = np.flatnonzero(table["a"])[[10, 900]]
    return table.with_columns(table["y"].clone().scatter(rows, size))


def test_an_interval_covers_both_readings_of_extremes_that_may_be_real(rng):
    table = with_lone_extremes(rng)
    found, faults = (inspect(plain_study(1), each) for each in (table, table.filter(pl.col("y") < 8)))
    plain = wcls(table["id"], table["a"], 0.5, table["y"])
    assert found.effect().estimate == pytest.approx(faults.effect().estimate, abs=0.02)
    assert found.effect().low == pytest.approx(
        min(faults.effect().low, plain.estimate - 2 * plain.standard_error), abs=0.03
    )
    assert found.effect().high == pytest.approx(plain.estimate + 2 * plain.standard_error, abs=0.03)
    assert (faults.sureness(0), found.sureness(0)) == ("clear", "unclear")
    assert "widens its intervals" in found.notes[0]
    assert with_interval(found.effect()).endswith(f"({found.effect().low:.2f} to {found.effect().high:.2f})")


@pytest.mark.parametrize("size", [30, 300, 65535])
def test_one_wild_outcome_sways_neither_an_interval_nor_a_certainty(rng, size):
    table = simulated(rng, [-0.2])
    spoiled = table.with_columns(table["y"].clone().scatter(np.flatnonzero(table["a"])[10], size))
    clean, found = (inspect(plain_study(1), each) for each in (table, spoiled))
    assert (found.effect().low, found.effect().high) == pytest.approx(
        (clean.effect().low, clean.effect().high), abs=0.02
    )
    assert found.certainty(0) == pytest.approx(clean.certainty(0), abs=0.03)
    assert "widen" not in found.notes[0]


def test_a_verdict_does_not_rest_on_one_reading_of_extremes_that_may_be_real(rng):
    table, other = with_lone_extremes(rng), simulated(rng, [0.15])
    verdicts = [
        compare(plain_study(1), each, other).effects[0].verdict
        for each in (table, table.filter(pl.col("y") < 8))
    ]
    assert verdicts == ["undecided", "differs"]
    untreated = table.with_columns(a=1 - pl.col("a"), y=pl.when(pl.col("y") > 8).then(700).otherwise("y"))
    (state,) = compare(plain_study(1), untreated, untreated.filter(pl.col("y") < 8)).states
    assert state.outcomes.verdict == "undecided"


def climbing(rng, people, decisions):
    """A dose makes it likelier to move up a ladder of three states."""
    action, state = rng.integers(2, size=(people, decisions)), np.zeros((people, decisions), int)
    for time in range(decisions - 1):
        step = np.where(rng.random(people) < 0.4 + 0.2 * action[:, time], 1, -1)
        state[:, time + 1] = (state[:, time] + step).clip(0, 2)
    return table_of(
        s=state, a=action, p=0.5, y=np.where(np.arange(decisions) == decisions - 1, state, np.nan)
    )


def test_known_rewards_are_planned_for_and_few_data_give_no_certainty(rng):
    study = plain_study(3, reward={"table": [0, 0, 1], "cost": 0.02})
    found = inspect(study, climbing(rng, *SHAPE))
    assert (best(found), found.effect()) == ([1, 1, 1], None)
    assert "known table" in findings(found)[0]
    few = inspect(study, climbing(rng, 4, 15))
    assert all(few.best_action(state) == 1 or few.certainty(state) < 0.9 for state in range(3))


def test_an_effect_on_an_episode_s_outcome_includes_what_goes_through_states(rng):
    found = inspect(plain_study(3, reward={"column": "y", "at": "episode_end"}), climbing(rng, 4000, 3))
    # From state 0 a step up adds 0.5 to the last state at the first decision, 1 at the second, and nothing at
    # the third. State 0 holds 1, 0.5 and 0.5 of the people at those times.
    assert holds(found.effect(0), 0.2 * (0.5 + 0.5) / 2)
    assert found.effect(0).sign == 1


def test_the_effective_sample_size_is_the_one_that_a_trial_reports(rng):
    table = simulated(rng, [0.1] * 2)
    found, quarter = (inspect(plain_study(), each) for each in (table, table[: len(table) // 4]))
    (reported,) = Cohort(plain_study(), table).status()["previous_studies"]
    assert found.effective_sample_size == pytest.approx(reported["effective_sample_size"])
    assert quarter.effective_sample_size < min(found.effective_sample_size, quarter.decisions)


@pytest.mark.parametrize(
    ("settings", "change", "words"),
    [
        ({"actions": [], "columns": {"participant": "id", "time": "t"}}, {}, "fewer than two actions"),
        ({"reward": {}}, {}, "no outcomes"),
        ({}, {"y": None}, "no outcomes"),
        ({}, {"y": 3.0}, "never varies"),
        ({}, {"a": 0, "p": 0}, "unknown"),
        ({}, {"id": 0, "t": pl.int_range(pl.len())}, "too few data"),
    ],
)
def test_where_there_is_no_interval_it_says_why(rng, tmp_path, settings, change, words):
    study = plain_study(**settings)
    found = inspect(study, simulated(rng, [0.5] * 2, people=5).with_columns(**change))
    assert words in findings(found)[0]
    json.dumps(found.to_dict(), allow_nan=False)
    write_inspection(found, tmp_path / "page.html")
    assert words in (tmp_path / "page.html").read_text()
