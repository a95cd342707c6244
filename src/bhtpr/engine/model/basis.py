"""The terms f(s) in which effects are linear: a constant, each variable, bends, and products of two."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from bhtpr.errors import InputError
from bhtpr.kernels.cohort.effects import BEND, COLUMN, CONSTANT, FIRST, KIND, LEVEL, NUMBER, SCALE, expand
from bhtpr.study.spec import Study
from bhtpr.study.variables import StateVariable, range_of

# Counted over all doses.
MAX_TERMS, MAX_TERMS_WITH_PRODUCTS = 600, 300
MAX_LEVELS = 64
QUANTILES = 500
TRIMMED = 0.01
NEAR = 0.25  # of a number's spread
# The mean and one over the standard deviation of |u|, for a standard normal u.
BEND_OFFSET, BEND_SCALE = 0.8, 1 / 0.6


class Basis:
    """`factors` are functions of one variable, and `pairs` say which two each term multiplies.

    The terms come in order: the constant, the main terms, the bends, the products.
    """

    def __init__(self, factors: np.ndarray, pairs: np.ndarray) -> None:
        self.factors, self.pairs = factors, pairs
        self.size, self._key = len(pairs), factors.tobytes()
        self.n_additive = len(factors)
        self.n_main = int(np.count_nonzero(factors[:, KIND] != BEND))  # with the constant

    @classmethod
    def of(cls, study: Study, samples: Sequence[np.ndarray]) -> Basis:
        """`samples` are typical features, which set each number's centre and spread."""
        variables, each = study.state if study.reward.column else (), _terms_for_each(study)
        mains: list[list[float]] = [[CONSTANT, 0, 0, 0, 1, 0]]
        bends = []
        for column, variable in enumerate(variables):
            if variable.is_number:
                if spread := _centre_and_spread(_known(samples, column)):
                    mains.append([NUMBER, column, *spread, 1, 0])
                    bends += [[BEND, column, *spread, BEND_SCALE, BEND_OFFSET]] * (each > 1)
            else:
                mains += _levels(variable, column, each, samples)
        factors = np.array(mains + bends, np.float64)
        pairs = [(index, 0) for index in range(len(factors))]
        products = [
            (one, other)
            for one, other in combinations(range(1, len(mains)), 2)
            if mains[one][COLUMN] != mains[other][COLUMN]
        ]
        if (len(pairs) + len(products)) * (study.n_actions - 1) <= MAX_TERMS_WITH_PRODUCTS:
            pairs += products
        return cls(factors, np.array(pairs, np.int64))

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Basis) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def terms(self, features: np.ndarray, count: int | None = None) -> np.ndarray:
        """(rows, terms), or only the first `count` terms."""
        terms = np.empty((len(features), count or self.size))
        expand(terms, np.ascontiguousarray(features), self.factors, self.pairs)
        return terms

    @cached_property
    def n_variables(self) -> int:
        return len(np.unique(self.factors[1:, COLUMN]))

    def is_near(self, other: Basis) -> bool:
        """Whether the terms are the same, but for slightly other centres and spreads of the numbers."""
        if not np.array_equal(self.factors[:, :FIRST], other.factors[:, :FIRST]):
            return False
        numbers = self.factors[:, KIND] > LEVEL
        own, others = (each.factors[numbers, FIRST:SCALE] for each in (self, other))
        same_levels = np.array_equal(self.factors[~numbers], other.factors[~numbers])
        return same_levels and bool((np.abs(own - others) <= NEAR * own[:, 1:]).all())


def check_size(study: Study) -> int:
    """How many terms each dose's effect may have."""
    budget = MAX_TERMS // max(study.n_actions - 1, 1)
    if study.reward.column and len(study.state) >= budget:
        raise InputError(
            f"With {study.n_actions} actions the effect model takes at most {budget - 1} state variables, "
            f'not {len(study.state)}. Use fewer of either, or method = "bhtpr".'
        )
    return budget


def summarized(study: Study, features: np.ndarray) -> np.ndarray:
    """Each column's quantiles, as rows: a small sample that the order of a table cannot change."""
    found = np.full((QUANTILES, len(study.state)), np.nan)
    shares = (np.arange(QUANTILES) + 0.5) / QUANTILES
    for column, variable in enumerate(study.state):
        # No value bears on the terms of a category that keeps all of its levels.
        if variable.is_number or variable.size > _terms_for_each(study):
            values = np.sort(_known([features], column))
            found[:, column] = values[(shares * len(values)).astype(int)] if len(values) else np.nan
    return found


def _terms_for_each(study: Study) -> int:
    """The most that one variable may have."""
    return min((check_size(study) - 1) // max(len(study.state), 1), MAX_LEVELS)


def _known(samples: Sequence[np.ndarray], column: int) -> np.ndarray:
    values = np.concatenate([np.zeros(0), *(sample[:, column] for sample in samples)])
    return values[~np.isnan(values)]


def _centre_and_spread(values: np.ndarray) -> tuple[float, float] | None:
    """None if they do not vary. The ends are drawn in first, unless they are all that varies."""
    if not len(values):
        return None
    ordered = np.sort(values.clip(-1e100, 1e100))
    end = int(TRIMMED * len(ordered))
    if ordered[end] < ordered[-1 - end]:
        ordered = ordered.clip(ordered[end], ordered[-1 - end])
    return (float(ordered.mean()), float(ordered.std())) if ordered.std() > 0 < np.ptp(ordered) else None


def _levels(
    variable: StateVariable, column: int, most: int, samples: Sequence[np.ndarray]
) -> list[list[float]]:
    """Centred indicators, whose squares add up to 1. Past `most`, only the commonest levels get one."""
    size, edges = variable.size, np.concatenate([[-np.inf], variable.edges, [np.inf]])
    if size <= 2:
        return [[LEVEL, column, edges[1], np.inf, 2, 0.5]] * (size - 1)
    levels = np.arange(size)
    if size > most:
        counts = np.bincount(range_of(_known(samples, column), variable.edges), minlength=size)
        levels = np.sort(np.argsort(-counts, kind="stable")[:most])
    scale = (size / (size - 1)) ** 0.5
    return [[LEVEL, column, edges[level], edges[level + 1], scale, 1 / size] for level in levels]
