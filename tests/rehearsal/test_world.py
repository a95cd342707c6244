"""The simulated participants, as seen in trials with a fixed probability."""

import numpy as np
import polars as pl
import pytest

from bhtpr import InputError, Study, wcls
from bhtpr.rehearsal import rehearse_once
from bhtpr.rehearsal.design import TrialDesign, read_tables
from bhtpr.rehearsal.trials import TrialSimulator
from bhtpr.rehearsal.world.cases import CASES
from bhtpr.rehearsal.world.effects import DECAYS
from bhtpr.rehearsal.world.population import Population
from tests.engine.finished import lingering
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
        shares.append((rows["outcome"] == 0).mean())
        return [*(np.array(outcomes) / real["outcome"].std()), *shares]

    found = np.mean([traits(simulated(study, folder / "decisions.csv", 100, seed=s)) for s in range(20)], 0)
    np.testing.assert_allclose(found, traits(real), atol=0.1)


def population_of(study, table):
    return Population(study, read_tables(study, table)[0])


def test_the_share_of_variance_between_people_is_found_and_kept():
    study, table = make_study(1, policy=FIXED), make_pilot([[0, 0]], people=600, points=10, person_sd=1)
    assert population_of(study, table).baseline.correlation == pytest.approx(0.5, abs=0.05)
    people = (
        simulated(study, table, 2000).group_by("participant").agg(m=pl.mean("outcome"), v=pl.var("outcome"))
    )
    assert (people["m"].var(), people["v"].mean()) == pytest.approx((1.05, 1), rel=0.2)


def test_a_placebo_gives_mostly_worlds_without_effects_and_a_clear_effect_never_does():
    def chances(effect):
        tables = (make_pilot([[0, effect]] * 3, people=12, seed=seed) for seed in range(20))
        return [population_of(make_study(), table).posterior.chance_of_none for table in tables]

    assert np.mean(chances(0)) > 2 / 3  # The prior gives a half.
    assert max(chances(0.7)) < 0.01


def drawn_effects(table, count=300):
    population, rng = population_of(make_study(0), table), np.random.default_rng(0)
    return [population.draw_world(rng).effects for _ in range(count)]


def test_a_burden_that_the_pilot_cannot_rule_out_stays_possible():
    drawn = drawn_effects(make_pilot([[0, 1]], people=8))
    assert all(each.delayed and each.delayed_spread and each.spreads.all() for each in drawn)
    assert np.quantile([each.delayed for each in drawn], 0.025) < -0.2


@pytest.mark.parametrize("decay", DECAYS)
def test_worlds_with_the_true_decay_have_the_whole_delayed_effect(decay):
    table = make_pilot([[0, 1]], people=60, points=1000, available=1)
    drawn = drawn_effects(table.with_columns(pl.col("y") - 0.6 * lingering(decay)), 3000)
    assert np.mean([each.delayed for each in drawn if each.decay == decay]) == pytest.approx(-0.6, abs=0.15)


def test_a_dose_takes_each_persons_delayed_effect_from_later_outcomes():
    study = make_study(0, policy=FIXED)
    tables = read_tables(study, make_pilot([[0, 0]], person_sd=0))
    simulator = TrialSimulator(study, tables, TrialDesign.of(study, tables[0], 2000, 60, 0, 1, 0, False), 0)
    world = simulator.draw_world(0)
    world = world._replace(effects=world.effects._replace(delayed=-1, delayed_spread=0.3, decay=0.95))
    people, rows = simulator.participants(0, world, 2000, [CASES["right"]] * 2), slice(0, 120_000)
    people.observe(rows)
    never, always = people.respond(rows, np.repeat([[0], [1]], 120_000, axis=1)).reshape(2, 60, 2000)
    built_up = 1 - 0.95 ** np.arange(60)
    np.testing.assert_allclose((always - never).mean(axis=1), -built_up, atol=0.06)
    assert (always - never).mean(axis=0).std() == pytest.approx(0.3 * built_up.mean(), rel=0.15)


@pytest.mark.parametrize(
    "kind",
    [
        pl.col("y") > 1.5,
        (30 * pl.col("y")).round().clip(0, 60),
        pl.col("y"),
        (pl.col("y") / 2).exp().clip(0, 5),
    ],
    ids=str,
)
def test_outcomes_keep_their_kind_and_a_stated_effect_is_exact(kind):
    study, table = make_study(policy=FIXED), PILOT.with_columns(y=kind.cast(float))
    rows = simulated(study, table, 1500)
    assert set(rows["outcome"]) <= set(table["y"])
    for cut in np.quantile(table["y"], [0.1, 0.5, 0.9]):
        assert (rows["outcome"] <= cut).mean() == pytest.approx((table["y"] <= cut).mean(), abs=0.05)
    found = effect_in(simulated(study, table, 3000, effect=0.15 * table["y"].std()))
    assert found.estimate == pytest.approx(0.15 * table["y"].std(), abs=3 * found.standard_error)
    for case in CASES:
        assert set(simulated(study, table, 20, case=case)["outcome"].drop_nulls()) <= set(table["y"])


@pytest.mark.parametrize("stated", [True, False])
def test_an_effect_holds_on_average_where_some_people_have_no_room_for_it(stated):
    study, rng = make_study(1, policy=FIXED), np.random.default_rng(0)
    # Half of the people never fail. A dose adds 0.2 for the others, and so 0.1 on average.
    table = make_pilot([[0, 0]], people=200, available=1)
    chances = np.where(table["id"].rank("dense").to_numpy() % 2, 1, 0.5 + 0.2 * table["a"].to_numpy())
    table = table.with_columns(y=1.0 * (rng.random(len(table)) < chances))
    trials = [simulated(study, table, 1000, seed=seed, effect=0.1 if stated else None) for seed in range(10)]
    assert np.mean([effect_in(rows).estimate for rows in trials]) == pytest.approx(0.1, abs=0.012)
    with pytest.raises(InputError, match=r"0\.4 would take the mean outcome beyond"):
        simulated(study, table, effect=0.4)


@pytest.mark.parametrize("case", CASES)
def test_what_the_calendar_or_the_last_action_fixes_stays_true(case):
    earlier = pl.col("a").shift(fill_value=0)
    table = PILOT.with_columns(
        slot=pl.col("t") % 3, last=earlier.over("id"), doses=earlier.cum_sum().over("id")
    ).filter(np.random.default_rng(0).random(len(PILOT)) > 0.05)
    more = "".join(
        f'[[state]]\ncolumn = "{name}"\n{levels}\n'
        for name, levels in (("slot", "levels = [0, 1, 2]"), ("last", "levels = [0, 1]"), ("doses", ""))
    )
    rows = simulated(make_study(policy=FIXED, more=more), table, 30, decisions=100, case=case)
    steps = rows.select(
        slot=pl.col("slot").diff().over("participant") % 3 - 1,
        last=pl.col("last") - pl.col("action").shift().over("participant"),
        doses=(pl.col("doses").diff() - pl.col("action").shift()).over("participant"),
    )
    np.testing.assert_allclose(steps.drop_nulls().to_numpy(), 0, atol=1e-9)


def test_an_effect_that_fades_with_a_derived_dosage_and_lingers_is_simulated():
    dosage = lingering(0.8)
    table = make_pilot([[0, 0]], people=150).with_columns(
        y=pl.col("y") + pl.col("a") * (1 - 2 * dosage) - dosage
    )
    study = make_study(0, policy=FIXED, more='[[state]]\nname = "d"\nrecent = "treatment"\nhalf_life = 3')
    rows = rehearse_once(study, table, participants=300, decisions=60).with_columns(p=0.5)
    rows = rows.with_columns(a="action", id="participant").with_columns(high=dosage > 0.4)
    low, high = (rows.filter(high=side) for side in (False, True))
    assert effect_in(low).estimate > effect_in(high).estimate + 0.3
    assert low.filter(a=0)["outcome"].mean() > high.filter(a=0)["outcome"].mean() + 0.15


def test_each_case_does_what_it_says():
    table = make_pilot([[0, 0], [1, 1]], available=1)

    def rows(case, chance=0.5):
        study = make_study(2, policy=f"{FIXED}\nfallback = {chance}")
        return simulated(study, table, 600, decisions=50, effect=0.5, case=case)

    def by_state(case):
        return sorted(effect_in(each).estimate for each in rows(case).partition_by("s"))

    sizes = {"right": 0.5, "effect-gone": 0, "reversed": -0.5, "new-baseline": 0.5, "habituation": 0.275}
    for case, size in sizes.items():
        assert by_state(case) == pytest.approx([size, size], abs=0.07)
    assert by_state("partly-wrong") == pytest.approx([-0.5, 0.5], abs=0.07)
    moved = rows("new-baseline")["outcome"].mean() - rows("right")["outcome"].mean()
    assert abs(moved) == pytest.approx(0.5 * table["y"].std(), rel=0.1)
    assert rows("habituation", 0.8)["outcome"].mean() < rows("habituation")["outcome"].mean()
    gone = [rows("dropout", chance).filter(time=49)["outcome"].null_count() / 600 for chance in (0.5, 0.8)]
    assert gone == pytest.approx([1 - np.exp(-0.9 * chance**2) for chance in (0.5, 0.8)], abs=0.06)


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
    assert set(rows.select("x", "age").rows()) <= set(table.select("x", "age").rows())
    assert rows["x"].n_unique() > 500
    assert rows.select(pl.col("age") == pl.col("age").first().over("participant")).to_series().all()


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
