import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

from bhtpr.kernels.online.calls import by_reference, subroutine


@by_reference
class Totals(NamedTuple):
    sums: np.ndarray
    step: float


@subroutine
def add(totals, index):
    totals.sums[index] += totals.step
    return index << 40


@pytest.mark.parametrize("counts_references", [True, False])
def test_a_subroutine_changes_the_callers_arrays_and_keeps_no_reference(counts_references):
    @numba.njit(_nrt=counts_references)
    def caller(totals, indexes):
        return add(totals, indexes[0]) + add(totals, 1)

    totals, indexes = Totals(np.zeros(3), 0.5), np.array([2], np.int32)
    assert caller(totals, indexes) == 3 << 40
    references = sys.getrefcount(totals.sums)
    for _ in range(9):
        caller(totals, indexes)
    afterwards = sys.getrefcount(totals.sums)
    assert afterwards == references
    np.testing.assert_array_equal(totals.sums, [0.0, 5.0, 5.0])
