from itertools import combinations

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from bhtpr.study.observations import Observations
from scipy import stats

from benchmarks.comparing import (
    cohort,
    halves,
    plain_study,
    power,
    random_rows,
    shifted,
    two_cohorts,
    verdicts,
)
from bhtpr import Study, compare
from bhtpr.analysis.differences import Sample, outcome_gap, permutation_p_value, total_variation_bound
from bhtpr.analysis.verdicts import judge
from bhtpr.study.reading import read_records


def walkers(seed, stay=(0.5, 0.5), people=30, decisions=150, effect=0.0):
    """A table of people who move between two states; `stay` is the chance of staying when treated."""
    rng = np.random.default_rng(seed)
    action, state = rng.integers(0, 2, (decisions, people)), np.zeros((decisions, people), int)
    for t in range(decisions - 1):
        stays = rng.random(people) < np.where(action[t], np.take(stay, state[t]), 0.5)
        state[t + 1] = np.where(stays, state[t], 1 - state[t])
    time, who = np.indices(state.shape)
    outcome = rng.normal(effect * action * state, 1)
    columns = {"id": who, "time": time, "state": state, "action": action, "outcome": outcome}
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()})


def test_the_shifted_state_is_found_and_loses_its_weight():
    found = compare(plain_study(2), walkers(0), walkers(1, stay=(0.5, 0.85)))
    assert found.verdicts == ["same", "differs"]
    assert found.weights[1] < 0.05 < 0.5 < found.weights[0]
    seen = found.states[1].transitions
    assert seen.action == 1
    assert abs(seen.new - seen.previous) == pytest.approx(0.35, abs=0.05)
    assert found.states[1].outcomes.verdict == "same"


def test_outcomes_alone_can_differ_and_their_unit_is_irrelevant():
    tables = walkers(0), walkers(1, effect=0.6)
    found = compare(plain_study(2), *tables).states[1]
    assert (found.transitions.verdict, found.outcomes.verdict) == ("same", "differs")
    rescaled = compare(
        plain_study(2), *(t.with_columns(pl.col("outcome") * 1e-6 + 5) for t in tables)
    ).states[1]
    assert rescaled.outcomes.bound == pytest.approx(found.outcomes.bound)


def test_outcomes_on_another_scale_can_be_declared():
    old, new = walkers(0), walkers(1).with_columns(pl.col("outcome") * 60 + 100)
    assert compare(plain_study(2), old, new).verdicts == ["differs"] * 2
    assert compare(plain_study(2, policy={"same_outcome_scale": False}), old, new).verdicts == ["same"] * 2


def test_a_comparison_repeats_to_the_last_digit():
    tables = walkers(0), walkers(1)
    first, *others = (compare(plain_study(2), *tables).to_dict() for _ in range(4))
    assert others == [first] * 3


def test_the_order_of_rows_is_irrelevant():
    old, new = walkers(0, people=200, decisions=20), walkers(1, people=9)
    forwards, backwards = (
        compare(plain_study(2), *pair).states for pair in [(old, new), (old.reverse(), new.reverse())]
    )
    assert [each.outcomes.p_value for each in forwards] == [each.outcomes.p_value for each in backwards]


@pytest.mark.parametrize(
    "scarce",
    [
        walkers(0, people=2, decisions=5000),
        walkers(0, people=6, decisions=5).with_columns(state=0, outcome=1.0),
        walkers(0).with_columns(action=0),
        walkers(0).with_columns(outcome=None),
        walkers(0, decisions=1),
    ],
    ids=["two people", "few constant rows", "an untried action", "no outcomes", "no transitions"],
)
def test_too_little_data_is_undecided_even_against_itself(scarce):
    assert compare(plain_study(2), scarce, scarce).verdicts == ["undecided"] * 2


def test_a_state_that_one_study_never_saw_is_undecided():
    found = compare(plain_study(3), walkers(0), walkers(1).with_columns(pl.col("state") * 2))
    assert found.verdicts == ["differs", "undecided", "undecided"]


def test_p_value_matches_every_deal_written_out():
    values = np.array([0.1, 0.5, 0.2, 0.9, 1.4, 1.1, 0.4, 1.9, 0.8, 1.0])
    gaps = [abs(2 * values[list(deal)].sum() - values.sum()) for deal in combinations(range(10), 5)]
    exact = np.mean(np.array(gaps) >= gaps[0] - 1e-9)
    found = permutation_p_value([Sample(np.ones(10), values[:, None], 5)], are_counts=False)
    assert found == pytest.approx(exact, abs=0.08)


def test_bound_matches_cluster_robust_regression():
    rng = np.random.default_rng(0)
    outcomes = rng.normal(size=(40, 1)) + rng.normal(size=(40, 25))
    is_new = np.repeat(np.arange(40) >= 20, 25).astype(float)
    clusters = {"groups": np.repeat(np.arange(40), 25), "use_correction": False}
    fit = sm.OLS(outcomes.ravel(), sm.add_constant(is_new)).fit(cov_type="cluster", cov_kwds=clusters)
    expected = abs(fit.params[1]) + stats.t.ppf(0.95, 38) * fit.bse[1] * (20 / 19) ** 0.5
    sample = Sample(np.full(40, 25.0), outcomes.sum(axis=1, keepdims=True), 20)
    assert outcome_gap(sample).bound[0] == pytest.approx(expected, rel=0.005)


def test_total_variation_bound_covers_the_truth():
    rng, rows = np.random.default_rng(0), np.array([[0.125] * 8, [0.075] * 4 + [0.175] * 4])
    bounds = []
    for _ in range(200):
        totals = np.array(
            [rng.multinomial(15, rng.dirichlet(9 * row)) for row in rows.repeat(30, axis=0)], float
        )
        bounds.append(total_variation_bound(Sample(totals.sum(axis=1), totals, 30)))
    assert np.mean(np.array(bounds) >= 0.2) >= 0.95
    assert np.median(bounds) < 0.35


def test_a_thinly_spread_shift_is_not_inside_the_margins():
    rng = np.random.default_rng(0)
    rows = random_rows(rng, 16)
    findings = judge(plain_study(16), cohort(rng, rows), cohort(rng, shifted(rng, rows, spread=True)))
    assert findings[0][0].bound < 0.2
    assert findings[0][0].verdict != "same"


def test_power_and_agreement_with_people_who_differ():
    moved, others = power(np.random.default_rng(7), 4, True, 100)
    assert moved["differs"] >= 90
    assert moved["same"] <= 2
    assert others["same"] >= 0.8 * others.total()


def test_false_alarms_when_the_studies_have_other_shapes():
    brief, long = {"people": 12, "visits": 10, "treated": 0.2}, {"people": 200, "correlation": 0.1}
    counts = two_cohorts(np.random.default_rng(7), 100, brief, long)
    assert counts["differs"] <= 0.05 * counts.total()


def test_people_who_differ_greatly_are_not_studies_that_differ():
    rng, found = np.random.default_rng(7), []
    for _ in range(100):
        rows = random_rows(rng, 4)
        found += verdicts(plain_study(4), *(cohort(rng, rows, people=15, correlation=0.5) for _ in range(2)))
    assert found.count("differs") <= 0.05 * len(found)


@pytest.mark.parametrize("folder", ["oralytics_pilot", "robas2"])
def test_false_alarms_on_halves_of_outside_studies(shared_data, folder):
    study = Study.load(shared_data / folder / "study.toml")
    rows = Observations.from_records(study, read_records(study, next((shared_data / folder).glob("*.csv"))))
    counts = halves(np.random.default_rng(7), study, rows, 150)
    assert counts["differs"] <= 0.05 * counts.total()
