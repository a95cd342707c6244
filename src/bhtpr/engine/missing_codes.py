"""Codes such as -999 that the study file does not list, in a trial under way. Tables have the same rule."""

from collections.abc import Sequence

import numpy as np

from bhtpr.engine.log import Log
from bhtpr.study.reading.sentinels import SENTINELS, sentinels_among
from bhtpr.study.spec import Study

_CODES = np.sort(SENTINELS)


def are_codes(values: np.ndarray) -> np.ndarray:
    return _CODES.take(_CODES.searchsorted(values), mode="clip") == values


class MissingCodes:
    """A value is judged by its column in the previous studies and in the log before it."""

    def __init__(self, study: Study, previous: Sequence[Log]) -> None:
        outcomes = [log.outcome for log in previous if study.policy.same_outcome_scale]
        self._outcome = None if study.reward.range else _Column(outcomes)
        self._variables = [
            _Column([log.features[:, at] for log in previous], each.cuts or ())
            if each.column and not each.all_levels
            else None
            for at, each in enumerate(study.state)
        ]

    def remove_from_features(self, new: np.ndarray, logged: np.ndarray) -> None:
        for row, at in zip(*are_codes(new).nonzero(), strict=True):
            if (column := self._variables[at]) and column.is_code(new[row, at], logged[:, at]):
                new[row, at] = np.nan

    def remove_from_outcomes(self, outcomes: np.ndarray, first: int) -> None:
        """`outcomes` are all of the log's, and those from `first` on are new."""
        for at in first + are_codes(outcomes[first:]).nonzero()[0]:
            if self._outcome and self._outcome.is_code(outcomes[at], outcomes[:at]):
                outcomes[at] = np.nan


class _Column:
    def __init__(self, previous: list[np.ndarray], cuts: Sequence[float] = ()) -> None:
        self._known, self._cuts, self._n_logged = previous, cuts, 0

    def is_code(self, value: float, logged: np.ndarray) -> bool:
        """With nothing to judge by it is one, unless it has cuts, which may give it a range of its own."""
        known = np.concatenate([*self._known, logged[self._n_logged :]])
        known = known[~np.isnan(known) & ~are_codes(known)]
        ends = [known.min(), known.max()] if len(known) else []
        self._known, self._n_logged = [np.array(ends)], len(logged)
        return bool(sentinels_among([*ends, value], self._cuts)) if ends else not self._cuts
