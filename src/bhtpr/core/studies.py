"""One previous study or several: checking them, pooling them, and fitting logs to an environment's task."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from bhtpr.core.endings import UNKNOWN_ENDINGS, EnvironmentTask
from bhtpr.core.prior import Prior, reward_moments
from bhtpr.core.prior_policy import shares_of
from bhtpr.core.task import Task
from bhtpr.errors import InputError

type Studies = Prior | Sequence[Prior] | None


def as_studies(prior: object) -> tuple[Prior, ...]:
    studies = () if prior is None else tuple(prior) if isinstance(prior, list | tuple) else (prior,)
    for study in studies:
        if not isinstance(study, Prior):
            raise InputError(
                f"prior must be a Prior, a list of them or None; it gave a {type(study).__name__}. "
                "Make one with Prior.from_counts or Prior.from_table."
            )
    return studies


@lru_cache(maxsize=4)
def pooled(studies: tuple[Prior, ...], task: Task) -> Prior:
    """One study with all their data, the average of the policies given, and the first's proximal rewards."""
    if len(studies) == 1:
        return studies[0]
    empty = sparse.csr_array((task.available.size, task.n_states))
    options: dict[str, Any] = {}
    if scored := [study for study in studies if study.reward_means is not None]:
        means, counts, squares = (
            np.array([getattr(study, f"reward_{name}") for study in scored])
            for name in ("means", "counts", "squares")
        )
        pairs = np.tile(np.arange(task.available.size), len(scored))
        options = reward_moments(pairs, means.ravel(), counts.ravel(), task.available.shape)
        options["reward_squares"] += squares.sum(axis=0)
    if policies := [study.policy for study in studies if study.policy is not None]:
        options["policy"] = shares_of(np.sum(policies, axis=0), task)
    elif proximal := [study.proximal_rewards for study in studies if study.proximal_rewards is not None]:
        options["proximal_rewards"] = proximal[0]
    return Prior(sum((study.counts for study in studies), empty), **options)


def aligned_counts(studies: tuple[Prior, ...], total: Prior) -> np.ndarray:
    """(J, cells): each study's count in every stored cell of their sum."""
    if len(studies) == 1:
        return total.counts.data[None]
    cells = total.counts.tocoo()
    if not studies or not cells.nnz:
        return np.zeros((len(studies), cells.nnz))
    return np.array([study.counts[cells.row, cells.col] for study in studies])


def with_endings(prior: Studies, task: EnvironmentTask) -> Studies:
    """Logs over an environment's observations, fitted to its task, whose last state is "ended"."""
    if isinstance(prior, list | tuple):
        return [_with_endings(study, task) for study in as_studies(prior)]
    return _with_endings(prior, task) if isinstance(prior, Prior) else prior


def _with_endings(study: Prior, task: EnvironmentTask) -> Prior:
    has_ended = study.n_states == task.n_states
    if study.n_states != task.n_states - 1 or study.n_actions != task.n_actions:
        study.check_fits(task)
    steps = study.counts.tocoo()
    next_states = task.unmarked_next_states(steps.row // task.n_actions, steps.col)
    # A study that has a state for "ended" and never reaches it says that no episode ended.
    if has_ended and (next_states is None or np.array_equal(next_states, steps.col)):
        return study
    if next_states is None:
        raise InputError(UNKNOWN_ENDINGS)
    cells = (steps.row, next_states)
    options: dict[str, Any] = {
        name: np.pad(values, [(0, task.n_states - study.n_states)] + [(0, 0)] * (values.ndim - 1))
        for name, values in study.optional_arrays().items()
    }
    return Prior(sparse.coo_array((steps.data, cells), (task.available.size, task.n_states)), **options)
