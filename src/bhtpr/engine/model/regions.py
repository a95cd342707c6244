"""The regions in which an effect may have changed since a previous study."""

from functools import cached_property

import numpy as np

from bhtpr.engine.model.basis import Basis
from bhtpr.kernels.cohort.effects import COLUMN, FIRST, KIND, LEVEL, SECOND


class Regions:
    """Everywhere, then each level of a category, and each side of a number's mean."""

    def __init__(self, basis: Basis) -> None:
        self._basis, columns = basis, basis.factors[1 : basis.n_main, COLUMN].tolist()
        found = [(0, 1)]
        for term, column in enumerate(columns, 1):
            found += [(term, 1), (term, -1)] if columns.count(column) == 1 else [(term, 1)]
        self._terms, self._signs = np.array(found).T

    def __len__(self) -> int:
        return len(self._terms)

    def holding(self, features: np.ndarray) -> np.ndarray:
        """(regions, rows): 1 where a row is inside, 0 outside, and ½ where it lacks that feature."""
        mains = self._basis.terms(features, self._basis.n_main)
        return (1 + np.sign(mains[:, self._terms] * self._signs).T) / 2

    def parts_of(self, coefficients: np.ndarray) -> np.ndarray:
        """(n, terms) to (n, regions, terms): each function inside each region, and 0 outside it.

        Where the terms cannot express that, it is the nearest that they can.
        """
        terms, inside, projection = self._sample
        return np.array([(inside * values) @ projection for values in coefficients @ terms.T])

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Independent features, with levels equally likely and numbers normal."""
        basis, mains = self._basis, self._basis.factors[1 : self._basis.n_main]
        columns, rng = mains[:, COLUMN].astype(np.int64), np.random.default_rng(0)
        features = np.zeros((256 + 4 * basis.size, columns.max(initial=0) + 1))
        for column in np.unique(columns):
            own = mains[columns == column]
            if own[0, KIND] == LEVEL:
                levels = np.append(own[:, FIRST], [-np.inf] * (len(own) == 1))
                features[:, column] = rng.permutation(np.resize(levels, len(features)))
            else:
                features[:, column] = rng.normal(own[0, FIRST], own[0, SECOND], len(features))
        terms = basis.terms(features)
        # The indicators of a category add up to a constant, so a slight ridge picks one solution.
        projection = np.linalg.solve(terms.T @ terms + 1e-3 * np.eye(basis.size), terms.T).T
        return terms, self.holding(features), projection
