"""The outcome's centre and unit, and the fences that bound the influence of a wild value."""

from typing import NamedTuple

import numpy as np

from bhtpr.engine.log import History

# The fences lie FENCE times as far from the median as the outcomes that set them.
FENCE = 2.0
# For learning, those are the farthest that this many rows, and this many participants, reach.
SHARING_ROWS, SHARING_PARTICIPANTS = 4, 3
# To point outcomes out, they are where the most extreme TAIL start.
TAIL, FEWEST_IN_TAIL = 0.01, 3


class OutcomeScale(NamedTuple):
    centre: float = 0.0
    reach: float = 0.0  # from the centre to either fence
    unit: float = 0.0  # the standard deviation within the fences; 0 until outcomes differ
    size: float = 0.0

    @classmethod
    def of(cls, outcomes: np.ndarray) -> OutcomeScale:
        """That of the bulk of the outcomes, whoever had them. `Tails` gives the one to learn with."""
        centre, distances = centre_and_distances(outcomes)
        if not len(distances):
            return cls(centre, size=len(outcomes))
        tail = min(max(FEWEST_IN_TAIL, int(TAIL * len(distances))), len(distances))
        distances.partition(-tail)
        return cls.within(outcomes, centre, FENCE * float(distances[-tail]))

    @classmethod
    def within(cls, outcomes: np.ndarray, centre: float, reach: float) -> OutcomeScale:
        shares = cls(centre, reach, reach).standardized(outcomes)
        shares -= shares.sum() / len(shares)
        return cls(centre, reach, reach * float(shares.dot(shares) / len(shares)) ** 0.5, len(outcomes))

    def standardized(self, outcomes: np.ndarray) -> np.ndarray:
        found = outcomes - self.centre
        np.minimum(np.maximum(found, -self.reach, out=found), self.reach, out=found)
        found /= self.unit or 1.0
        return found


def centre_and_distances(outcomes: np.ndarray) -> tuple[float, np.ndarray]:
    """The median. Outcomes equal to it have no distance, or a rare event among zeros would have no room."""
    if not len(outcomes):
        return 0.0, np.zeros(0)
    ordered = np.sort(outcomes)
    centre = float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
    distances = ordered[ordered != centre] - centre
    return centre, np.abs(distances, out=distances)


def typical_outcomes(history: History) -> np.ndarray:
    """The history's sample, or all of its outcomes if that misses a rare event, which would have no unit."""
    sample = history.sample_outcomes()
    if not len(sample) or sample.min() < sample.max():
        return sample
    outcomes = np.concatenate([log.outcome for log, _ in history.changes(0)])
    return outcomes[~np.isnan(outcomes)]
