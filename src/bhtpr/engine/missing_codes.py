"""Codes such as -999 that the study file does not list, in a trial under way. Tables have the same rule."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from bhtpr.engine.log import Log
from bhtpr.study.reading.sentinels import SENTINELS, sentinels_among
from bhtpr.study.spec import Study

_CODES = np.array(SENTINELS)


class ContextCodes:
    """Only the previous studies judge, so that no decision depends on the order of requests."""

    def __init__(self, study: Study, previous: Sequence[Log]) -> None:
        self._study, self._previous = study, previous

    def remove_from(self, features: np.ndarray) -> None:
        if np.count_nonzero(features[..., None] == _CODES):
            for values, codes in zip(features.T, self._of_variables, strict=True):
                values[np.isin(values, codes)] = np.nan

    @cached_property
    def _of_variables(self) -> list[list[float]]:
        found = []
        for at, variable in enumerate(self._study.state):
            is_measured = variable.column and not variable.all_levels
            ends = _extremes(log.features[:, at] for log in self._previous if is_measured)
            found.append(sentinels_among([*ends, *SENTINELS], variable.cuts or ()))
        return found


class OutcomeCodes:
    """Each outcome is judged by the previous studies' and by those logged before it, if there are any."""

    def __init__(self, study: Study, previous: Sequence[Log]) -> None:
        self._applies = not study.reward.range
        self._previous = previous if study.policy.same_outcome_scale else ()
        self._ends: list[float] | None = None
        self._judged = 0  # how many of the log's outcomes `_ends` covers

    def remove_from(self, outcomes: np.ndarray, first: int) -> None:
        """`outcomes` are all of the log's, and those from `first` on are new."""
        for at in first + np.nonzero(outcomes[first:, None] == _CODES)[0] if self._applies else ():
            known = [log.outcome for log in self._previous] if self._ends is None else [np.array(self._ends)]
            self._ends, self._judged = _extremes([*known, outcomes[self._judged : at]]), int(at)
            if not self._ends or sentinels_among([*self._ends, outcomes[at]]):
                outcomes[at] = np.nan


def _extremes(columns: Iterable[np.ndarray]) -> list[float]:
    """The lowest and highest value that is no code, if there is one."""
    values = np.concatenate([[], *columns])
    values = values[~np.isnan(values) & ~np.isin(values, _CODES)]
    return [values.min(), values.max()] if len(values) else []
