"""Whether two studies are the same in some respect, differ, or cannot be told."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from bhtpr.analysis.means import Estimate, Means

type Verdict = Literal["same", "differs", "undecided"]
# The chance of any false `differs` in one family of tests, such as the effects in all the states.
SIGNIFICANCE = 0.025
CONFIDENCE = 0.95  # one-sided, as in two one-sided tests of equivalence


@dataclass(frozen=True)
class EffectComparison:
    """One dose's effect in each study, and the new one's less the previous one's."""

    action: int
    verdict: Verdict
    p_value: float | None
    previous: Estimate | None
    new: Estimate | None
    difference: Estimate | None
    bound: float | None  # on the difference's size, in standard deviations


@dataclass(frozen=True)
class StateDifference:
    """One state's verdict on its baseline or its transitions, with the largest difference that was seen."""

    verdict: Verdict = "undecided"
    p_value: float | None = None
    action: int | None = None
    next_state: int | None = None  # for transitions; the number of states stands for the end of an episode
    previous: float | None = None  # the probability of that next state, or the mean outcome
    new: float | None = None
    bound: float | None = None  # on the difference's size, in probability or in standard deviations


class Contrast(NamedTuple):
    """Tests of two studies' means, which are in standard deviations, as one family."""

    previous: Means
    new: Means
    difference: Means
    p_values: np.ndarray
    bounds: np.ndarray
    verdicts: np.ndarray

    @classmethod
    def of(cls, previous: Means, new: Means, margin: float) -> Contrast:
        difference = new.minus(previous)
        p_values, bounds = difference.p_values(), difference.bounds(CONFIDENCE)
        return cls(previous, new, difference, p_values, bounds, verdicts(p_values, bounds < margin))

    def effects(self, unit: float) -> list[tuple[EffectComparison, ...]]:
        """For means that are (groups, doses), in an outcome with this standard deviation."""
        sides = [each.rescaled(unit) for each in (self.previous, self.new, self.difference)]

        def compared(group: int, dose: int) -> EffectComparison:
            previous, new, difference = (each.at(group, dose) for each in sides)
            p_value, bound = (_known(each[group, dose]) for each in (self.p_values, self.bounds))
            verdict = self.verdicts[group, dose]
            return EffectComparison(dose + 1, verdict, p_value, previous, new, difference, bound)

        n_groups, n_doses = self.verdicts.shape
        return [tuple(compared(group, dose) for dose in range(n_doses)) for group in range(n_groups)]

    def baselines(self, unit: float, centre: float) -> list[StateDifference]:
        means = (each.rescaled(unit, centre).mean for each in (self.previous, self.new))
        return [
            StateDifference(verdict, _known(p_value), 0, None, _known(previous), _known(new), _known(bound))
            for verdict, p_value, previous, new, bound in zip(
                self.verdicts, self.p_values, *means, self.bounds, strict=True
            )
        ]


def verdicts(p_values: np.ndarray, close: np.ndarray, least_p_value: float = 0.0) -> np.ndarray:
    """By Holm's (1979) rule over the p-values that are not NaN. The least that a test can give rejects."""
    tested = np.sort(p_values[~np.isnan(p_values)])
    levels = np.maximum(SIGNIFICANCE / np.arange(len(tested), 0, -1), least_p_value)
    largest = tested[np.logical_and.accumulate(tested <= levels)].max(initial=-1.0)
    return np.select([p_values <= largest, close], ["differs", "same"], "undecided").astype(object)


def overall(parts: Iterable[StateDifference | EffectComparison | None]) -> Verdict:
    found = {part.verdict for part in parts if part}
    return "differs" if "differs" in found else "same" if found == {"same"} else "undecided"


def _known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
