import numpy as np
import pytest
from scipy import stats

from bhtpr import InputError
from bhtpr.experiments.intervals import mean_interval, paired_interval


def test_intervals_equal_scipys_t_tests():
    first, second = np.random.default_rng(0).normal(size=(2, 9, 4))
    alone = stats.ttest_1samp(first, 0).confidence_interval(0.9)
    paired = stats.ttest_rel(first, second).confidence_interval()
    np.testing.assert_allclose(mean_interval(first, 0.9)[1:], alone)
    np.testing.assert_allclose(paired_interval(first, second)[1:], paired)


def test_one_run_has_a_mean_and_no_bounds():
    np.testing.assert_equal(tuple(mean_interval([3])), (3.0, np.nan, np.nan))


@pytest.mark.parametrize(
    "call",
    [lambda: mean_interval([]), lambda: mean_interval([1, 2], 95), lambda: paired_interval([1, 2], [1])],
)
def test_bad_samples_are_refused(call):
    with pytest.raises(InputError):
        call()
