"""The scale to learn with: a tail that several rows of several participants share is data, and not a fault.

Every outcome of the log is counted by its distance from the median, in steps of √2. The counts follow new
and corrected rows exactly, and the steps keep the scale from changing, and the learner from starting again,
at every new record.
"""

import math
from typing import NamedTuple

import numpy as np

from bhtpr.engine.log import History, Log
from bhtpr.engine.model.scale import (
    FENCE,
    SHARING_PARTICIPANTS,
    SHARING_ROWS,
    OutcomeScale,
    centre_and_distances,
    typical_outcomes,
)
from bhtpr.kernels.cohort.tails import DISTANCES, add_steps, highest_reached
from bhtpr.study.spec import Study


def counted_outcomes(study: Study, log: Log) -> np.ndarray:
    """An episode's outcome counts once: its other rows get NaN."""
    return log.outcome if study.reward.is_immediate else np.where(log.ends, log.outcome, np.nan)


class Tails(NamedTuple):
    """Of a log up to `entry`."""

    entry: int
    sample: np.ndarray  # the typical outcomes, which set the next two
    centre: float
    median_distance: float  # 0 until outcomes differ
    counts: np.ndarray  # of the rows at each step
    farthest: np.ndarray  # each participant's highest step
    within_fences: OutcomeScale  # the sample's

    @classmethod
    def of(cls, study: Study, history: History, last: Tails | None = None) -> Tails:
        """They build on `last` unless the sample has changed."""
        sample = typical_outcomes(history)
        if last is None or last.entry > history.entry or last.sample.tobytes() != sample.tobytes():
            last = cls._empty(sample)
        if not last.median_distance:
            return last
        counts, farthest = last.counts.copy(), np.zeros(max(history.n_participants, len(last.farthest)), int)
        farthest[: len(last.farthest)] = last.farthest
        for log, signs in history.changes(last.entry):
            outcomes = counted_outcomes(study, log)
            add_steps(counts, farthest, outcomes, last.centre, last.median_distance, log.participant, signs)
        if np.count_nonzero(farthest[: len(last.farthest)] < last.farthest):
            # Someone's farthest outcome was corrected, and only the log knows their next one.
            return cls.of(study, history)
        tails = last._replace(entry=history.entry, counts=counts, farthest=farthest)
        if (reach := tails.reach) == last.within_fences.reach:
            return tails
        return tails._replace(within_fences=OutcomeScale.within(sample, last.centre, reach))

    @property
    def reach(self) -> float:
        """Of the fences, which are set by the farthest outcomes that enough rows and participants share."""
        people = np.bincount(self.farthest).astype(np.float64)
        shared = min(
            highest_reached(self.counts, SHARING_ROWS), highest_reached(people, SHARING_PARTICIPANTS)
        )
        return FENCE * self.median_distance * float(DISTANCES[shared])

    @property
    def scale(self) -> OutcomeScale:
        """The sample's unit is doubled or halved until it is within a factor of 2 of the whole log's."""
        scale = self.within_fences
        if not scale.unit:
            return scale
        distances = np.minimum(DISTANCES, scale.reach / self.median_distance)
        whole = self.median_distance * math.sqrt((self.counts * distances).dot(distances) / self.counts.sum())
        return scale._replace(unit=scale.unit * 2.0 ** math.trunc(math.log2(whole / scale.unit)))

    @classmethod
    def _empty(cls, sample: np.ndarray) -> Tails:
        centre, distances = centre_and_distances(sample)
        distances.sort()
        median = float(distances[(len(distances) - 1) // 2]) if len(distances) else 0.0
        scale = OutcomeScale(centre, size=len(sample))
        return cls(0, sample, centre, median, np.zeros(len(DISTANCES)), np.zeros(0, int), scale)
