"""Sparse (S·A, S) matrices with row s·A + a: the form of a world's transitions and of a study's counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from bhtpr.core.checks import MAX_MAGNITUDE, as_array, checked_sizes, place
from bhtpr.errors import InputError

MAX_ENTRIES = 2**31 - 1


def pair_matrix(values: Any, name: str) -> sparse.csr_array:
    """A checked copy: finite and positive float64 entries, sorted int32 indices, no duplicates."""
    if isinstance(values, list | tuple) and any(map(sparse.issparse, values)):
        raise InputError(
            f"{name} is a list of sparse matrices. Give one (S·A, S) matrix with row s·A + a: from a matrix "
            "for each action, that is scipy.sparse.hstack(matrices).reshape(-1, S)."
        )
    if not sparse.issparse(values):
        values = as_array(values, name)
    elif values.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers only, not {values.dtype.name} values.")
    n_states, n_actions = _sizes(values.shape, name)
    shape = (n_states * n_actions, n_states)
    if sparse.issparse(values):
        if values.format == "csr":
            data, columns, starts = values.data, values.indices, values.indptr
        else:
            # Converting straight to CSR would add duplicates up, and could hide a negative one.
            entries = values.reshape(shape).tocoo()
            order = np.argsort(entries.row, kind="stable")
            data, columns = entries.data[order], entries.col[order]
            starts = np.searchsorted(entries.row[order], np.arange(shape[0] + 1))
    else:
        flat = values.reshape(-1)
        filled = np.flatnonzero(flat != 0)
        data, columns = flat[filled], filled % n_states
        starts = np.searchsorted(filled, np.arange(shape[0] + 1) * n_states)
    _check_entries(data, columns, starts, n_states, name)
    matrix = sparse.csr_array(
        (data.astype(np.float64), columns.astype(np.int32), starts.astype(np.int32)), shape=shape
    )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _sizes(shape: tuple[int, ...], name: str) -> tuple[int, int]:
    if len(shape) == 3 and shape[0] == shape[2] and min(shape) > 0:
        return checked_sizes(shape[0], shape[1])
    if len(shape) == 2 and min(shape) > 0 and shape[0] % shape[1] == 0:
        return checked_sizes(shape[1], shape[0] // shape[1])
    swapped = len(shape) == 3 and shape[1] == shape[2]
    hint = " If it is (A, S, S), pass array.transpose(1, 0, 2)." if swapped else ""
    raise InputError(f"{name} has shape {shape}, but must be (S, A, S), or (S·A, S) with row s·A + a.{hint}")


def _check_entries(
    data: np.ndarray, columns: np.ndarray, starts: np.ndarray, n_states: int, name: str
) -> None:
    if len(data) > MAX_ENTRIES:
        raise InputError(f"{name} has {len(data):,} entries, over the limit of {MAX_ENTRIES:,}.")
    if (starts[1:] < starts[:-1]).any():
        raise InputError(f"{name} is a damaged sparse matrix: its indptr decreases. Build it again.")
    good = (data >= 0) & (data < np.float64(MAX_MAGNITUDE)) & (columns >= 0) & (columns < n_states)
    if not good.all():
        entry = good.argmin()
        pair = int(np.searchsorted(starts, entry, side="right")) - 1
        at = (*divmod(pair, (len(starts) - 1) // n_states), columns[entry])
        raise InputError(
            f"{name} is {data[entry]} at {place(at)}. "
            f"Entries must be finite and not negative, with next states from 0 to {n_states - 1}."
        )


def row_sums(matrix: sparse.csr_array) -> np.ndarray:
    """(S, A) totals."""
    return (matrix @ np.ones(matrix.shape[1])).reshape(matrix.shape[1], -1)


def to_arrays(matrix: sparse.csr_array) -> dict[str, np.ndarray]:
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}


def from_arrays(arrays: Mapping[str, np.ndarray], n_states: int) -> sparse.csr_array:
    parts = (arrays["data"], arrays["indices"], arrays["indptr"])
    return sparse.csr_array(parts, shape=(len(arrays["indptr"]) - 1, n_states))
