"""Effects that come through the next state, and the paper's weights."""

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

from benchmarks.learner import chain
from bhtpr import Cohort, Study
from bhtpr.kernels.cohort.planning import pearson
from tests.engine.finished import Learned, collect, make_study, path

# Treating in state 0 leads to state 1, which then lasts a while.
LEADS_ON = np.array([[[0.9, 0.1], [0.1, 0.9]], [[0.3, 0.7], [0.3, 0.7]]])
AT_END = 'column = "y"\nat = "episode_end"'


def exact_advantage(transitions, rewards, floor=0.2, available=1, discount=0.95):
    values = np.zeros(len(rewards))
    for _ in range(2000):
        q = rewards + discount * transitions @ values
        values = available * (floor * q.sum(1) + (1 - 2 * floor) * q.max(1)) + (1 - available) * q[:, 0]
    return q[:, 1] - q[:, 0]


def paid_at_last(table):
    return table.with_columns(y=pl.when(pl.col("t") == pl.col("t").max().over("id")).then("y"))


@pytest.mark.parametrize(("floor", "available"), [(0.01, 1), (0.4, 1), (0.01, 0.3)])
def test_planning_knows_the_bounds_and_availability(floor, available):
    """Treating in state 0 costs, and pays only if treatment can follow in state 1."""
    rewards, transitions = (
        np.array([[0.0, -2.0], [0.0, 3.0], [0.0, 0.0]]),
        np.eye(3)[[[2, 1], [0, 0], [0, 0]]],
    )
    study = make_study(3, policy=f"bounds = [{floor}, {1 - floor}]", reward=f"table = {rewards.tolist()}")
    table = collect(rewards, transitions, people=500, available=[1, available, 1])
    exact = exact_advantage(transitions, rewards, floor, np.array([1, available, 1]))
    np.testing.assert_allclose(Learned(study, None, table).advantage()[0], exact, atol=0.04)


def test_an_effect_through_the_next_state_is_counted_once():
    rewards = np.array([[0.0, -0.3], [1.0, 0.7]])
    found = Learned(make_study(), None, collect(rewards, LEADS_ON, people=200))
    np.testing.assert_allclose(found.advantage()[0], exact_advantage(LEADS_ON, rewards), atol=0.1)
    np.testing.assert_allclose(found.treating(), [0.8, 0.2], atol=0.01)


def test_an_outcome_at_the_end_credits_the_actions_that_led_to_it():
    table = paid_at_last(collect([[0, 0], [3, 3]], LEADS_ON, people=1500, points=4))
    found = Learned(make_study(reward=AT_END, horizon=4), None, table)
    assert found.treating()[0] > 0.78
    assert abs(found.advantage()[0][1]) < 0.15 < found.advantage()[0][0]


def test_an_outcome_at_the_end_credits_doses_that_no_state_shows():
    table = collect([[0, 0]], people=400, points=10).with_columns(
        y=pl.col("y") + 0.2 * pl.col("a").sum().over("id")
    )
    found = Learned(make_study(1, reward=AT_END, horizon=10), None, paid_at_last(table))
    assert found.advantage()[0] == pytest.approx(0.2, abs=0.07)


def test_a_rising_probability_is_not_blamed_on_a_dose_that_the_next_state_gives_away():
    rng, table = np.random.default_rng(0), collect([[0, 0]], people=600, points=10)
    chances = np.where(table["id"] < 300, 0.2, 0.8)
    table = table.with_columns(p=chances, a=1 * (rng.random(len(table)) < chances))
    table = table.with_columns(s=pl.col("a").shift(fill_value=0).over("id"), y=pl.col("y") + 2 * pl.col("p"))
    parameters = Learned(make_study(reward=AT_END, horizon=10), None, paid_at_last(table)).parameters
    assert abs(parameters["mean"][-2]) < 0.1


def test_stated_doubt_matches_the_spread_between_studies():
    study = make_study(reward="table = [0, 1]")
    tables = (collect(np.zeros((2, 2)), LEADS_ON, people=10, seed=seed) for seed in range(60))
    means, sds = np.transpose([Learned(study, None, table).advantage() for table in tables], (1, 0, 2))
    assert 0.7 < sds.mean(axis=0)[1] / means.std(axis=0)[1] < 1.5


def test_the_test_of_transitions_is_pearsons():
    counts = np.random.default_rng(0).integers(1, 30, (3, 2, 4))
    counts[1, :, 2] = 0
    tests = [stats.chi2_contingency(each[:, each.any(axis=0)], correction=False) for each in counts]
    found = pearson(np.flatnonzero(counts), 1.0 * counts[counts > 0], 3, 2)
    assert found[:2] == pytest.approx(
        (sum(each.statistic for each in tests), sum(each.dof for each in tests))
    )


def test_trust_in_transitions_is_the_dirichlet_multinomial():
    truth = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))
    shifted, counts = np.concatenate([truth[:2], truth[2:, :, ::-1]]), np.zeros((2, 3, 2, 3))
    tables = [
        collect(np.zeros((3, 2)), each, people=1, points=100, seed=at)
        for at, each in enumerate((truth, shifted))
    ]
    for count, table in zip(counts, tables, strict=True):
        np.add.at(count, (table["s"][:-1], table["a"][:-1], table["s"][1:]), 1)
    old, new = counts
    same, other = (
        np.exp(stats.dirichlet_multinomial.logpmf(new, 0.1 + prior, new.sum(axis=2)).sum(axis=1))
        for prior in (old, 0 * old)
    )
    shares = np.array([[0.1], [0.5], [0.9]])
    either = shares * same + (1 - shares) * other
    expected = special.softmax(np.log(either).sum(axis=1)) @ (shares * same / either)
    np.testing.assert_allclose(Learned(make_study(3, reward="table = [0, 1, 2]"), *tables).trust, expected)


@pytest.mark.parametrize("reward", chain.REWARDS)
def test_the_chainworld_is_learned_from_a_partly_wrong_study(reward):
    """A fixed probability earns about -26, and the best policy within the bounds about 10."""
    assert (
        np.mean([chain.play(chain.Chain(1.0, reward), "partly wrong", "mixture", run)[0] for run in (0, 1)])
        > 3
    )


@pytest.mark.parametrize("method", ["mixture", "bhtpr"])
def test_the_largest_state_space_fits(method):
    rng, study = np.random.default_rng(0), make_study(100_000, policy=f'method = "{method}"')
    table = collect([[0, 0]], people=100, points=50).with_columns(s=rng.integers(100_000, size=5000))
    unseen = np.setdiff1d(np.arange(1000), table["s"])[:20]
    batch = Cohort(study, table).decide(np.arange(20), 0, {"s": unseen})
    assert np.ptp(batch.probabilities[:, 1]) == 0
    assert batch.probabilities[0, 1] == pytest.approx(0.5, abs=0.2)


def moves_from_state_zero(*counts):
    targets = np.repeat(np.arange(len(counts)), counts).tolist()
    return pl.concat(path([0, target], person=person) for person, target in enumerate(targets))


def test_bhtpr_gives_the_worked_case_and_counts_nothing_twice():
    study = make_study(policy='method = "bhtpr"\nbhtpr = {smoothing = 0.0, pseudocount = 0.0}')
    found = Learned(study, moves_from_state_zero(3, 1), moves_from_state_zero(2, 1))
    under_old, under_new = (3 / 4) ** 2 * (1 / 4), (2 / 3) ** 2 * (1 / 3)
    assert found.trust == pytest.approx([under_old / (under_old + under_new), 0.5])
    np.testing.assert_array_equal(
        found.policy.update(found.state, found.log).parameters["trust"], found.trust
    )


def test_bhtpr_smooths_along_a_participants_path():
    def weights(smoothing):
        study = make_study(policy=f'method = "bhtpr"\nbhtpr = {{smoothing = {smoothing}}}')
        return Learned(study, moves_from_state_zero(9, 1), path([0, 1, 1])).trust

    plain = weights(0.0)
    assert plain[0] < 0.2
    assert weights(0.3) == pytest.approx([plain[0], 0.3 * plain[0] + 0.7 * plain[1]])


def test_bhtpr_follows_the_previous_best_action_with_its_weight():
    study = make_study(1, policy='method = "bhtpr"\nbhtpr = {initial_weight = 0.75}')
    found = Learned(study, collect([[0, 1]]), collect([[1, 0]], seed=1))
    assert found.treating() == pytest.approx(0.2 + 0.6 * 0.75)


def test_bhtpr_cuts_a_number_at_the_previous_studys_median():
    table = collect([[0, 0]]).with_columns(y=pl.col("y") + pl.col("a") * pl.col("x").sign())
    study = make_study(1, numbers="x", policy='method = "bhtpr"')
    assert Learned(study, table, table).treating([[-1], [-0.2], [0.2], [3]]) == pytest.approx(
        [0.2, 0.2, 0.8, 0.8]
    )


def test_a_small_cost_does_not_stop_a_dose_whose_known_reward_comes_through_the_next_state():
    study = Study(
        actions=[0, 1],
        columns={"participant": "id", "time": "t", "action": "a"},
        state=[{"column": "s", "levels": [0, 1, 2]}],
        reward={"table": [0, 0.5, 1], "cost": 0.02},
    )
    chances = np.zeros((8, 30))
    for run, rng in enumerate(np.random.default_rng(0).spawn(len(chances))):
        cohort, states = Cohort(study, seed=run), rng.integers(3, size=10)
        for time in range(chances.shape[1]):
            batch = cohort.decide(np.arange(10), time, {"s": states})
            chances[run, time] = batch.probabilities[:, 1].mean()
            # A dose raises the next reward by 0.15 on average.
            states = np.digitize(rng.random(10) + 0.15 * batch.actions, [1 / 3, 2 / 3])
            cohort.update()
    assert 0.4 < chances[:, 0].mean() < 0.5
    assert chances[:, -10:].mean() > 0.6
