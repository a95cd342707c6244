"""The outcomes of simulated worlds, where the pilot has a long tail or a few extremes."""

import numpy as np
import pytest
from scipy.special import ndtri

from benchmarks.comparing import plain_study, table_of, wrong_unit
from benchmarks.rehearsal_checks import OUTCOMES, power_by_size, power_errors
from bhtpr.rehearsal import rehearse_once
from bhtpr.rehearsal.design import read_tables
from bhtpr.rehearsal.world.population import Population
from bhtpr.rehearsal.world.tails import SCORES, Tail

SHAPE = 20, 50


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pilot_of(outcomes):
    return table_of(s=0, a=np.indices(SHAPE)[1] % 2, p=0.5, y=outcomes)


def families(outcomes, **reward):
    study, rng = plain_study(1, reward={"column": "y", **reward}), np.random.default_rng(0)
    population = Population(study, read_tables(study, pilot_of(outcomes))[0])
    return [population.draw_world(rng).outcomes for _ in range(100)]


def values_of(outcomes, **reward):
    return np.array([each.values for each in families(outcomes, **reward)])


@pytest.mark.parametrize("sigma", [0.7, 2])
def test_the_tail_of_a_log_normal_sample_is_continued_far_beyond_it(rng, sigma):
    tail = Tail.of(np.exp(sigma * ndtri((np.arange(2000) + 0.5) / 2000)))
    low, middle, high = np.quantile([tail.draw(rng)[-1] for _ in range(400)], [0.1, 0.5, 0.9])
    assert 1.2 * low < np.exp(sigma * SCORES[-1]) < high / 1.2
    assert np.log(middle) == pytest.approx(sigma * SCORES[-1], rel=0.03)


@pytest.mark.parametrize("side", [1, -1])
def test_most_worlds_go_beyond_the_pilot_and_all_have_the_mean_that_is_asked_for(rng, side):
    outcomes = side * rng.lognormal(0, 1, SHAPE)
    drawn = families(outcomes)
    farthest = np.array([(side * each.values).max() for each in drawn])
    assert np.median(farthest) > np.abs(outcomes).max()
    assert farthest.max() > 2 * farthest.min()
    for family, mean in zip(drawn, (1, 1.5, 3), strict=False):
        found = family.draw(np.full(400_000, side * mean), rng.random((2, 400_000)))
        assert found.mean() == pytest.approx(side * mean, rel=0.01)


def test_a_rehearsed_trial_has_its_worlds_tail(rng):
    outcomes, study = rng.lognormal(0, 1.5, SHAPE), plain_study(1, policy={"method": "fixed"})
    assert rehearse_once(study, pilot_of(outcomes), participants=1000)["outcome"].max() > outcomes.max()


def test_a_long_tail_keeps_zeros_whole_numbers_and_limits(rng):
    outcomes = (rng.random(SHAPE) < 0.5) * rng.lognormal(2, 1, SHAPE).round()
    values = values_of(outcomes, range=[0, top := outcomes.max() + 10])
    assert (values.min(), values.max()) == (0, top)
    assert not (values % 1).any()
    assert set(values_of(capped := outcomes.clip(0, 60)).ravel()) <= set(capped.ravel())
    assert values_of(outcomes.max() + 1 - outcomes).min() == 0


def test_a_rare_top_rating_and_a_second_hump_are_not_continued(rng):
    ratings = 1.0 + (rng.random(SHAPE) < 0.05)
    ratings[0, :3] = 3, 3, 4
    assert values_of(ratings).max() == 4
    humped = rng.normal(size=SHAPE) + 50 * (rng.random(SHAPE) < 0.03)
    values = values_of(humped)
    assert not ((values > 5) & (values < 45)).any()
    assert values.max() == humped.max()


def test_half_of_the_worlds_have_an_extreme_that_may_be_real_and_none_has_a_plain_fault(rng):
    def share_with(outcomes):
        return np.mean(values_of(outcomes).max(axis=1) > 50)

    outcomes = rng.normal(size=SHAPE)
    outcomes[0, 0] = 100
    assert share_with(outcomes) == 0
    outcomes[1, 0] = 90
    assert share_with(outcomes) == pytest.approx(0.5, abs=0.15)
    outcomes[0, 0] = 65535
    assert share_with(outcomes) == share_with(wrong_unit(rng, np.zeros(SHAPE))) == 0


def test_small_pilots_of_a_skewed_outcome_do_not_promise_too_much(rng):
    truth = power_by_size(rng, OUTCOMES[name := "log-normal, σ = 2"][1], 400)
    errors, reached = power_errors(rng, name, (10, 40), truth, 16)
    assert errors.mean() < 0.08
    assert reached.mean() > 0.65
