"""The decision log, which tables, simulations and the database all become. Policies learn from it alone."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from bhtpr.kernels.cohort.timelines import DECAYS, TRACE_DECAY
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING

ROWS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Log:
    """Decision points, with an entry in every array for each."""

    participant: np.ndarray  # numbered from 0
    time: np.ndarray
    features: np.ndarray  # (rows, state variables): a level's position or a raw number; NaN if missing
    state: np.ndarray  # MISSING if the context lacked a value
    available: np.ndarray
    action: np.ndarray  # MISSING if it was not recorded
    probabilities: np.ndarray  # (rows, actions)
    outcome: np.ndarray  # NaN if missing; an episode's outcome stands on all of its rows
    traces: np.ndarray  # (rows, DECAYS): discounted averages of earlier doses minus their probabilities
    linked: np.ndarray  # whether the participant's next decision point is logged
    next_features: np.ndarray  # which mean nothing where it is not
    ends: np.ndarray  # whether this is the last decision of an episode that has its outcome

    def __len__(self) -> int:
        return len(self.participant)

    def __getitem__(self, rows: Any) -> Log:
        return Log(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def trace(self) -> np.ndarray:
        """The one that stands for recent doses."""
        return self.traces[:, DECAYS.index(TRACE_DECAY)]

    @cached_property
    def is_decision(self) -> np.ndarray:
        return self.available & (self.state != MISSING) & (self.action != MISSING)

    @cached_property
    def propensity(self) -> np.ndarray:
        """The probability of the action that was taken."""
        return self.probabilities[np.arange(len(self)), self.action]

    @cached_property
    def is_comparison(self) -> np.ndarray:
        """The decisions that could have gone another way."""
        return self.is_decision & (self.propensity > 0) & (self.propensity < 1)

    def next_state(self, study: Study) -> np.ndarray:
        """MISSING where it is unknown, and `study.n_states` where an episode ended with its outcome."""
        following = np.where(self.linked, study.states_of(self.next_features), MISSING)
        return np.where(self.ends, study.n_states, following)

    # A finished log is its own history.

    @property
    def entry(self) -> int:
        return len(self)

    @property
    def n_participants(self) -> int:
        return int(self.participant.max(initial=-1)) + 1

    def changes(self, since: int) -> Iterator[tuple[Log, np.ndarray]]:
        for start in range(since, len(self), ROWS_AT_ONCE):
            piece = self[start : start + ROWS_AT_ONCE]
            yield piece, np.ones(len(piece))

    def sample_features(self) -> np.ndarray:
        return self.features

    def sample_outcomes(self) -> np.ndarray:
        # An episode's outcome counts once, or a wild one would fill the tail that sets the fences.
        return self.outcome[self.ends if self.ends.any() else ~np.isnan(self.outcome)]


class History(Protocol):
    """A log as it stood at one of its entries, which a policy can follow without reading it again."""

    @property
    def entry(self) -> int: ...

    @property
    def n_participants(self) -> int: ...

    def changes(self, since: int) -> Iterator[tuple[Log, np.ndarray]]:
        """Pieces of the log with a sign for each row: -1 as it was at entry `since`, and +1 as it is now.

        Adding up anything with these signs gives what a sum over the whole log has gained since then.
        """
        ...

    def sample_features(self) -> np.ndarray:
        """Typical rows of features. In a growing log they change only when its length doubles."""
        ...

    def sample_outcomes(self) -> np.ndarray:
        """Typical outcomes, none of them NaN. In a long log they seldom change."""
        ...
