"""The outcome's centre and unit, and the fences that bound the influence of a wild value."""

from typing import NamedTuple

import numpy as np

from bhtpr.engine.log import History

# The fences lie FENCE times as far from the median as the most extreme TAIL of the outcomes start.
TAIL, FEWEST_IN_TAIL, FENCE = 0.01, 3, 2.0
# An outcome is pointed out if it is this many times as far as the fence, and there are enough to tell.
WILD, FEWEST_TO_POINT_OUT = 2.0, 10


class OutcomeScale(NamedTuple):
    centre: float = 0.0
    reach: float = 0.0  # from the centre to either fence
    unit: float = 0.0  # the standard deviation within the fences; 0 until outcomes differ
    size: float = 0.0

    @classmethod
    def of(cls, outcomes: np.ndarray) -> "OutcomeScale":
        if not len(outcomes):
            return cls()
        ordered = np.sort(outcomes)
        centre = float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
        # Those at the median are left out, or a rare event among zeros would have no room.
        distances = np.abs(ordered[ordered != centre] - centre)
        if not len(distances):
            return cls(centre, size=len(outcomes))
        tail = min(max(FEWEST_IN_TAIL, int(TAIL * len(distances))), len(distances))
        # The farthest lie at the two ends.
        ends = distances if len(distances) <= 2 * tail else np.append(distances[:tail], distances[-tail:])
        reach = FENCE * float(np.sort(ends)[-tail])
        unit = reach * float(((ordered - centre).clip(-reach, reach) / reach).std())
        return cls(centre, reach, unit, len(outcomes))

    def standardized(self, outcomes: np.ndarray) -> np.ndarray:
        return (outcomes - self.centre).clip(-self.reach, self.reach) / (self.unit or 1.0)

    def is_wild(self, outcomes: np.ndarray) -> np.ndarray:
        enough = self.size >= FEWEST_TO_POINT_OUT and self.reach > 0
        return enough & (np.abs(outcomes - self.centre) > WILD * self.reach)

    @property
    def explanation(self) -> str:
        low, high = self.centre - self.reach, self.centre + self.reach
        return f"In learning, no outcome counts as below {low:.4g} or above {high:.4g}."


def typical_outcomes(history: History) -> np.ndarray:
    """The history's sample, or all of its outcomes if that misses a rare event, which would be fenced out."""
    sample = history.sample_outcomes()
    if not len(sample) or sample.min() < sample.max():
        return sample
    outcomes = np.concatenate([log.outcome for log, _ in history.changes(0)])
    return outcomes[~np.isnan(outcomes)]
