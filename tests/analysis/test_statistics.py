from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.multitest import multipletests

from bhtpr.analysis.differences import (
    ActionCounts,
    permutation_p_value,
    permutations_for,
    total_variation_bound,
)
from bhtpr.analysis.means import Groups
from bhtpr.analysis.verdicts import verdicts


def means_of(values, size=1):
    """For (people, decisions) values, all in the last of `size` groups."""
    people = np.indices(values.shape)[0].ravel()
    groups = Groups(np.full(values.size, size - 1), size, people)
    return groups.means(values.ravel(), np.ones(values.size), np.zeros(size))


@pytest.mark.parametrize("size", [1, 1000])
def test_a_mean_matches_cluster_robust_regression(size):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(20, 1)) + rng.normal(size=(20, 25))
    clusters = {"groups": np.repeat(np.arange(20), 25)}
    fit = sm.OLS(values.ravel(), np.ones(500)).fit(cov_type="cluster", cov_kwds=clusters, use_t=True)
    found = means_of(values, size).at(-1)
    assert (found.standard_error, found.low, found.high) == pytest.approx((fit.bse[0], *fit.conf_int()[0]))


def test_a_difference_is_welch_s_test_of_the_participants_means():
    rng = np.random.default_rng(0)
    one, other = rng.normal(0, 3, (6, 10)), rng.normal(1, 1, (30, 4))
    expected, found = (
        stats.ttest_ind(one.mean(1), other.mean(1), equal_var=False),
        means_of(one).minus(means_of(other)),
    )
    assert found.p_values()[0] == pytest.approx(expected.pvalue)
    assert found.bounds(0.95)[0] == pytest.approx(np.abs(expected.confidence_interval(0.9)).max())


def test_differs_follows_holm_over_the_tests_that_could_be_made():
    for p_values in ([0.02, 0.001, 0.012], [0.009, 0.01, 0.011], [0.024, 0.013, 0.008]):
        found = verdicts(np.append(p_values, np.nan), np.zeros(4, bool))
        assert (found == "differs").tolist() == [*multipletests(p_values, 0.025, "holm")[0], False]


def test_p_value_matches_every_permutation_written_out():
    counts = np.array([1, 5, 2, 9, 14, 11, 4, 19, 8, 10.0])
    gaps = [abs(2 * counts[list(chosen)].sum() - counts.sum()) for chosen in combinations(range(10), 5)]
    found = permutation_p_value([ActionCounts(np.full(10, 20.0), np.column_stack([counts, 20 - counts]), 5)])
    assert found == pytest.approx(np.mean(np.array(gaps) >= gaps[0] - 1e-9), abs=0.08)


def test_total_variation_bound_covers_the_truth():
    rng, rows = np.random.default_rng(0), np.array([[0.125] * 8, [0.075] * 4 + [0.175] * 4])
    bounds = []
    for _ in range(200):
        totals = np.array(
            [rng.multinomial(15, rng.dirichlet(9 * row)) for row in rows.repeat(30, axis=0)], float
        )
        bounds.append(total_variation_bound(ActionCounts(totals.sum(axis=1), totals, 30)))
    assert np.mean(np.array(bounds) >= 0.2) >= 0.95
    assert np.median(bounds) < 0.35


def test_many_states_get_enough_permutations_for_holm_s_rule():
    totals = np.array([[9.0, 1.0]] * 20 + [[1.0, 9.0]] * 20)
    p_value = permutation_p_value([ActionCounts(totals.sum(axis=1), totals, 20)], permutations_for(200))
    assert p_value == pytest.approx(0.025 / 200)
