"""The simulated participants, as seen in trials with a fixed probability."""

import numpy as np
import polars as pl
import pytest

from bhtpr import Study, wcls
from bhtpr.rehearsal import rehearse_once
from bhtpr.rehearsal.world.pilot import intraclass_correlation
from tests.rehearsal.pilots import AT_END, NUMBER, make_pilot, make_study, with_final_outcomes

PILOT, FIXED = make_pilot(), 'method = "fixed"'


def simulated(study, table, participants=500, **options):
    rows = rehearse_once(study, table, participants=participants, enrolment=0, **options)
    return rows.unnest("context").with_columns(p=pl.col("probabilities").arr.get(1))


def effect_in(rows):
    return wcls(rows["participant"], rows["action"], rows["p"], rows["outcome"], available=rows["available"])


def test_worlds_vary_as_much_as_the_previous_estimate_is_in_doubt():
    before = wcls(PILOT["id"], PILOT["a"], 0.5, PILOT["y"], available=PILOT["available"])
    study = make_study(policy=FIXED)
    effects = np.array([effect_in(simulated(study, PILOT, 1000, seed=seed)) for seed in range(60)])
    between_worlds = np.sqrt(effects[:, 0].var() - np.mean(effects[:, 1] ** 2))
    assert effects[:, 0].mean() == pytest.approx(before.estimate, abs=before.standard_error)
    assert between_worlds == pytest.approx(before.standard_error, rel=0.3)


def test_simulated_people_resemble_real_ones(shared_data):
    folder = shared_data / "oralytics_pilot"
    study = Study.from_text(f"{(folder / 'study.toml').read_text()}\n[policy]\n{FIXED}")
    real = pl.read_csv(folder / "decisions.csv").rename({"user_id": "participant", "quality": "outcome"})

    def traits(rows):
        rows = rows.with_columns(high=pl.col("state_b_bar") >= 0)
        people = rows.group_by("participant").agg(pl.col("outcome", "high", "state_app_engage").mean())
        outcomes = [rows["outcome"].mean(), rows["outcome"].std(), people["outcome"].std()]
        shares = [
            f(people[name]) for name in ("high", "state_app_engage") for f in (pl.Series.mean, pl.Series.std)
        ]
        return [*(np.array(outcomes) / real["outcome"].std()), *shares]

    found = np.mean([traits(simulated(study, folder / "decisions.csv", 100, seed=s)) for s in range(20)], 0)
    np.testing.assert_allclose(found, traits(real), atol=0.1)


def test_the_intraclass_correlation_finds_a_known_share():
    rng, people = np.random.default_rng(0), np.arange(2000).repeat(10)
    pairs = rng.integers(2, size=len(people))
    values = 5 * pairs + rng.normal(0, 0.3**0.5, 2000)[people] + rng.normal(0, 0.7**0.5, len(people))
    assert intraclass_correlation(pairs, people, values) == pytest.approx(0.3, abs=0.03)
    # Rows that are Dirichlet with mass 3 have a correlation of 1 / (3 + 1).
    rows = rng.dirichlet(np.ones(3), 2000).cumsum(axis=1)[people]
    targets = (rng.random((len(people), 1)) > rows).sum(axis=1)
    found = intraclass_correlation(0 * people, people, np.ones(len(people)), targets)
    assert found == pytest.approx(0.25, abs=0.03)


def test_states_follow_each_other_as_they_did():
    def shares(rows, who, action):
        rows = rows.with_columns(next=pl.col("s").shift(-1).over(who)).drop_nulls("next").filter("available")
        counts = rows.group_by("s", action, "next").len().sort("s", action, "next")["len"].to_numpy()
        return counts.reshape(6, 3) / counts.reshape(6, 3).sum(axis=1, keepdims=True)

    table = make_pilot(people=400)
    found = shares(simulated(make_study(policy=FIXED), table, 2000), "participant", "action")
    np.testing.assert_allclose(found, shares(table, "id", "a"), atol=0.04)


def test_numbers_are_real_values_and_a_persons_constant_stays():
    table = PILOT.with_columns(age=pl.col("id").str.strip_prefix("person-").cast(int) + 20)
    study = make_study(policy=FIXED, more=f'{NUMBER}\n[[state]]\ncolumn = "age"')
    rows = simulated(study, table, 100)
    assert set(rows.select("s", "x", "age").rows()) <= set(table.select("s", "x", "age").rows())
    assert rows["x"].n_unique() > 500
    assert rows.select(pl.col("age") == pl.col("age").first().over("participant")).mean().item() > 0.95


def test_an_effect_that_depends_on_a_number_is_simulated():
    table = make_pilot([[0, 1], [0, -1]])
    rows = simulated(make_study(0, policy=FIXED, more=NUMBER), table)
    low, high = (effect_in(rows.filter((pl.col("x") > 50) == side)).estimate for side in (False, True))
    assert low > 0.5 > -0.5 > high


def test_a_wild_outcome_has_bounded_influence():
    def moments(value):
        table = PILOT.with_columns(y=pl.when(pl.int_range(pl.len()) == 7).then(value).otherwise("y"))
        rows = simulated(make_study(policy=FIXED), table)
        return rows["outcome"].mean(), rows["outcome"].std(), effect_in(rows).estimate

    assert PILOT["available"][7]
    assert moments(1e9) == pytest.approx(moments(0.0), abs=0.05)


def test_whom_the_pilot_chose_to_treat_is_not_an_effect():
    rng, low = np.random.default_rng(1), np.arange(200).repeat(60) % 2
    chance = 0.2 + 0.6 * low
    action = (rng.random(len(low)) < chance) * 1
    outcome = 0.3 * action - 2 * low + rng.normal(size=len(low))
    table = make_pilot(people=200, available=1).with_columns(p=chance, a=action, y=outcome)
    assert effect_in(simulated(make_study(policy=FIXED), table, 2000)).estimate == pytest.approx(0.3, abs=0.2)


def test_outcomes_keep_to_the_range_and_never_hold_the_cost():
    table = PILOT.with_columns(pl.col("y").clip(0, 2))
    free, costly = (
        simulated(make_study(policy=FIXED, reward=f'column = "y"\nrange = [0, 2]\ncost = {cost}'), table, 50)
        for cost in (0, 5)
    )
    assert (free["outcome"].min(), free["outcome"].max()) == (0, 2)
    assert free["outcome"].equals(costly["outcome"])


def test_an_untried_action_has_its_published_effect():
    published = "[[previous.published]]\nestimate = 0.6\nstandard_error = 0.01"
    table = make_pilot([[0, 0], [0, 0]]).with_columns(a=0, p=0.0)
    rows = simulated(make_study(2, policy=FIXED, more=published), table, 2000)
    assert effect_in(rows).estimate == pytest.approx(0.6, abs=0.05)
    next_states = rows.with_columns(outcome=pl.col("s").shift(-1).over("participant").cast(float))
    assert effect_in(next_states).estimate == pytest.approx(0, abs=0.02)


def test_reversing_three_actions_swaps_the_best_and_the_worst():
    study, table = make_study(1, 3, policy=FIXED), make_pilot([[0.5, 1, 0]])
    means = simulated(study, table, case="reversed").group_by("action").agg(pl.mean("outcome")).sort("action")
    assert np.argsort(means["outcome"].to_numpy()).tolist() == [1, 0, 2]


def test_episodes_of_one_length_keep_it_and_pay_once():
    study = make_study(policy=FIXED, reward=AT_END, columns='episode = "e"')
    rows = simulated(study, with_final_outcomes(make_pilot(available=1), [6]), 30)
    assert set(rows.drop_nulls("outcome")["time"]) == {5, 11, 17, 19}
    assert rows["e"].n_unique() == rows["outcome"].count() == 30 * 4


def test_without_episodes_someone_whose_outcome_came_early_leaves():
    table = with_final_outcomes(make_pilot(available=1), [5, 15]).with_columns(
        id=pl.format("{} {}", "id", "e")
    )
    rows = simulated(make_study(policy=FIXED, reward=AT_END), table, 200)
    paid = rows.drop_nulls("outcome").select("participant", end="time")
    assert paid["participant"].n_unique() == len(paid) == 200
    assert 0 < paid["end"].median() < 19
    assert (
        rows.join(paid, "participant")
        .select((pl.col("time") <= pl.col("end")) == pl.col("available"))
        .to_series()
        .all()
    )
