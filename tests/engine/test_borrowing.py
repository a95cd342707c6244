"""What is borrowed from previous studies, and what is not."""

import numpy as np
import polars as pl
import pytest

from bhtpr.engine.model.spreads import OWN_RESPONSE
from tests.engine.finished import Learned, collect, make_study

EFFECTS = np.array([[0.0, 0.4], [0.0, -0.4]])
Y = pl.col("y")


def published(estimate, error=0.03, more=""):
    return (
        f"[[previous.published]]\nestimate = {estimate}\nstandard_error = {error}\noutcome_sd = 1.0\n{more}"
    )


def test_mixture_borrows_a_right_study_and_leaves_a_wrong_one():
    study, new = make_study(), collect(EFFECTS, seed=1, people=15)
    right, wrong = (collect(sign * EFFECTS, people=100) for sign in (1, -1))
    assert Learned(study, right, None).treating()[0] > 0.7
    assert Learned(study, right, new).trust.min() > 0.7
    assert Learned(study, wrong, new, "pooled").treating()[0] < 0.25
    assert Learned(study, wrong, new).treating()[0] > 0.75
    assert Learned(study, wrong, new).trust.max() < 0.01


def test_no_transfer_ignores_previous_studies():
    study, old, new = make_study(more=published(-1.0)), collect(5 - EFFECTS), collect(EFFECTS, people=2)
    alone = Learned(make_study(), None, new).treating()
    np.testing.assert_array_equal(Learned(study, old, new, "no-transfer").treating(), alone)


def test_a_new_baseline_does_not_lower_trust():
    study, old, new = make_study(numbers="x"), collect(EFFECTS, people=60), collect(EFFECTS, seed=1)
    moved = new.with_columns(y=Y + 3 - 0.5 * pl.col("s") + 0.3 * pl.col("x"))
    before, after = (Learned(study, old, table).trust for table in (new, moved))
    assert before.min() > 0.7
    np.testing.assert_allclose(after, before, atol=0.03)


@pytest.mark.parametrize(("before", "after"), [(0.4, -0.4), (0.4, 0.0), (0.0, 0.5)])
def test_a_change_in_one_region_loses_trust_there_only(before, after):
    old, new = (
        collect(np.outer([0.3, effect, -0.3], [0, 1]), people=100, points=100, seed=seed)
        for seed, effect in enumerate((before, after))
    )
    found = Learned(make_study(3), old, new)
    assert found.trust[1] < 0.01
    assert found.trust[[0, 2]].min() > 0.7
    assert found.advantage()[0][1] == pytest.approx(after, abs=0.1)


def test_a_change_at_high_values_of_a_number_leaves_low_ones_borrowed():
    study, old = make_study(1, numbers="x"), collect([[0, 0.4]], people=100)
    new = collect([[0, 0.4]], people=100, seed=2).with_columns(y=Y - 0.8 * pl.col("a") * (pl.col("x") > 0))
    found = Learned(study, old, new)
    np.testing.assert_allclose(found.treating([[-1], [1]]), [0.8, 0.2], atol=0.02)
    assert found.trust == pytest.approx(0.5, abs=0.1)


def test_each_study_is_trusted_on_its_own_evidence():
    tables = [collect(sign * EFFECTS, people=40, seed=seed) for seed, sign in enumerate((1, -1, 1))]
    found = Learned(make_study(), tables, collect(EFFECTS, seed=9)).parameters
    assert found["study_trust"][[0, 2]].min() > 0.6
    assert found["study_trust"][1] < 0.01
    assert found["effective_sizes"][1] < 20 < 500 < found["effective_sizes"][[0, 2]].min()


def test_two_studies_that_contradict_each_other_leave_the_trial_unsure():
    tables = [collect([[0, sign * 0.3]], people=100, seed=sign + 1) for sign in (1, -1)]
    mean, sd = Learned(make_study(1), tables, None).advantage()
    assert abs(mean) < 0.1 < 0.2 < sd


def test_a_published_estimate_is_trusted_on_its_own_evidence():
    study = make_study(more=published(0.3) + published(-0.3))
    assert Learned(make_study(more=published(0.3)), None, None).treating().min() > 0.7
    trust = Learned(study, None, collect([[0, 0.3]] * 2, people=60)).parameters["study_trust"]
    assert trust[1] < 0.01 < 0.6 < trust[0]


def test_a_published_estimate_of_one_dose_says_nothing_of_another():
    found = Learned(make_study(1, 3, more=published(0.3, more="action = 2")), None, None, "pooled")
    assert found.parameters["mean"][-2:] == pytest.approx([0, 0.3], abs=0.02)


def test_effective_sample_sizes_count_decisions_of_the_same_precision():
    study, table = make_study(1, more=published(0.1, error=0.1)), collect([[0, 0.1]], people=200, points=10)
    pooled = Learned(study, table, None, "pooled").parameters["effective_sizes"]
    # An even split of n decisions estimates the effect with variance 4 / n.
    assert pooled == pytest.approx([2000, 4 / 0.1**2], rel=0.1)
    assert np.all(Learned(study, table, None).parameters["effective_sizes"] < 0.7 * pooled)


def test_the_spread_between_people_is_borrowed_until_the_trial_contradicts_it():
    def spread(previous, new):
        return Learned(make_study(1), previous, new).parameters["variances"][OWN_RESPONSE] ** 0.5

    old, alike = collect([[0, 0]], people=60, response_sd=0.7), collect([[0, 0]], people=60, seed=1)
    assert spread(old, None) > 2 * spread(None, None)
    assert spread(old, alike) == pytest.approx(spread(None, alike), rel=0.05)


def test_outcomes_on_another_scale_are_borrowed_only_when_declared():
    old, new = collect(EFFECTS).with_columns(y=100 + 60 * Y), collect(EFFECTS, seed=1)
    assert Learned(make_study(policy="same_outcome_scale = false"), old, new).trust.min() > 0.7
    assert Learned(make_study(), old, new).parameters["effective_sizes"] < 1


@pytest.mark.parametrize("unit", [1e-9, 1e-3, 600, 1e9])
def test_a_previous_study_in_another_unit_does_not_stop_learning(unit):
    old, new = collect(EFFECTS).with_columns(y=unit * Y), collect(-EFFECTS, seed=1)
    np.testing.assert_allclose(Learned(make_study(), old, new).treating(), [0.2, 0.8], atol=0.02)


def test_one_wild_outcome_in_a_previous_study_moves_little():
    old = collect(EFFECTS)
    row = old.with_row_index().filter(s=0, a=1)["index"][0]
    wild = old.with_columns(y=old["y"].clone().scatter(row, -1e9))
    before, after = (Learned(make_study(), table, None).treating() for table in (old, wild))
    np.testing.assert_allclose(after, before, atol=0.01)
