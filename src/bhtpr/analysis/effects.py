"""A dose's effect on the outcome, in any group of decisions, from the learner's regression.

The learner draws its fitted effect τ̂ towards zero, and shares it among states. Its residual r undoes both:

    score = τ̂ + r (1{dose} / π_dose - 1{no treatment} / π_0)

has the true effect as its mean, right fit or wrong (augmented inverse probability weighting: Robins,
Rotnitzky and Zhao 1994). An estimate is a mean of scores. Everything is in the outcome's standard deviations.

Where an outcome was pulled in that may be real, there are two readings, and an interval covers both.
"""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from bhtpr.analysis.learning import FittedLearner
from bhtpr.analysis.means import Groups, Means, contrast_signs
from bhtpr.engine.log import Log
from bhtpr.engine.model.basis import TRIMMED
from bhtpr.engine.model.scale import FENCE, OutcomeScale
from bhtpr.engine.model.transitions import MAX_WEIGHT
from bhtpr.engine.model.wild import may_be_real
from bhtpr.engine.propensities import grouped
from bhtpr.study.spec import Study

FEWEST_WITH_EACH_ACTION = 5
RANGES = 6


class EffectCurve(NamedTuple):
    """The effect against one number."""

    name: str
    medians: np.ndarray  # of the number, in each of its ranges
    effects: Means  # (ranges, doses)
    slopes: Means  # (doses,): the change in the effect for each unit of the number

    def rescaled(self, unit: float) -> EffectCurve:
        return self._replace(effects=self.effects.rescaled(unit), slopes=self.slopes.rescaled(unit))


class EffectScores:
    """Of every comparison that has an outcome."""

    def __init__(self, fitted: FittedLearner) -> None:
        log, self._study, self._scale = fitted.log, fitted.study, fitted.scale
        self._log, self._rows = log, np.flatnonzero(log.is_comparison & ~np.isnan(log.outcome))
        self._participant, self._action = log.participant[self._rows], log.action[self._rows]
        effects, residuals = fitted.effects_and_residuals(self._rows)
        signs = contrast_signs(self._action[:, None], np.arange(1, self._study.n_actions))
        signs /= log.propensity[self._rows, None]
        self._scores = [effects + residuals[:, None] * signs]
        for cut in _cut_off(self._study, log, self._scale, self._rows):
            self._scores.append(self._scores[0] + (cut - cut.mean())[:, None] * signs)
        untreated, treated = np.hsplit(log.probabilities.take(self._rows, 0), [1])
        # Every row counts alike, however noisy, or the average would depend on the probabilities.
        self._weights = 1.0 * ((untreated > 0) & (treated > 0))

    def average(self) -> Means:
        """(1, doses)"""
        return self._means(np.zeros(len(self._rows), np.int64), 1, self._scores)

    def by_state(self, state: np.ndarray, n_states: int) -> Means:
        """(states, doses), given every row's state."""
        return self._means(state[self._rows], n_states, self._scores)

    def doubts(self, state: np.ndarray, n_states: int) -> np.ndarray:
        """(states, doses): how far the outcomes that may be real would move each effect, counted in full."""
        if len(self._scores) == 1:
            return np.zeros((n_states, self._weights.shape[1]))
        return np.nan_to_num(
            self._means(state[self._rows], n_states, [self._scores[1] - self._scores[0]]).mean
        )

    def curves(self) -> list[EffectCurve]:
        found = []
        for column, variable in enumerate(self._study.state):
            values = self._log.features[self._rows, column]
            if variable.is_number and (known := ~np.isnan(values)).any():
                values = values.clip(*np.quantile(values[known], [TRIMMED, 1 - TRIMMED]))
                if np.ptp(values[known]):
                    found.append(self._curve(variable.title, values, known))
        return found

    def _curve(self, name: str, values: np.ndarray, known: np.ndarray) -> EffectCurve:
        # Rows where a derived number is not yet known make one more group, which is left out.
        ranges = np.where(known, grouped(values, RANGES), RANGES)
        seen = np.flatnonzero(np.bincount(ranges, minlength=RANGES)[:RANGES])
        effects = Means(*(each[seen] for each in self._means(ranges, RANGES + 1, self._scores)))
        largest = np.abs(values[known]).max()  # Divided out first, so that no square overflows.
        spread = float(largest) * float((values[known] / largest).std())
        weights = self._weights * known[:, None]
        weights /= np.maximum(weights.sum(axis=0), 1e-300)
        units = np.nan_to_num(values / spread)[:, None]
        units = units - (weights * units).sum(axis=0)
        factors = units / np.maximum((weights * units**2).sum(axis=0), 1e-12)
        products = [factors * (each - (weights * each).sum(axis=0)) for each in self._scores]
        slopes = self._means(~known * 1, 2, products)
        medians = np.array([np.median(values[ranges == each]) for each in seen])
        return EffectCurve(name, medians, effects, Means(*(each[0] for each in slopes)).rescaled(1 / spread))

    def _means(self, group: np.ndarray, size: int, readings: list[np.ndarray]) -> Means:
        groups, columns = Groups(group, size, self._participant), []
        for dose, weights in enumerate(self._weights.T, start=1):
            counts = np.array([groups.counts((self._action == each) & (weights > 0)) for each in (0, dose)])
            values = (each[:, dose - 1] for each in readings)
            means = _covering(groups, values, weights, _least_error(self._scale, counts))
            columns.append(means._replace(mean=np.where(counts.all(axis=0), means.mean, np.nan)))
        return Means.stacked(columns)


def baselines(study: Study, log: Log, scale: OutcomeScale, state: np.ndarray, n_states: int) -> Means:
    """Each state's mean outcome without treatment, whoever was treated more often."""
    rows = np.flatnonzero(log.is_decision & (log.action == 0) & ~np.isnan(log.outcome))
    groups, weights = Groups(state[rows], n_states, log.participant[rows]), log.propensity[rows]
    least = _least_error(scale, groups.counts(np.ones(len(rows), bool))[None])
    outcomes = scale.standardized(log.outcome[rows])
    readings = [outcomes, *(outcomes + cut for cut in _cut_off(study, log, scale, rows))]
    return _covering(groups, readings, 1 / np.maximum(weights, 1 / MAX_WEIGHT), least)


def _cut_off(study: Study, log: Log, scale: OutcomeScale, rows: np.ndarray) -> Iterator[np.ndarray]:
    """What the fences took from those of these rows' outcomes that may be real, if there are any."""
    if (real := may_be_real(study, log, scale)[rows]).any():
        outcomes = log.outcome[rows]
        yield np.where(
            real, (outcomes - scale.centre) / (scale.unit or 1.0) - scale.standardized(outcomes), 0
        )


def _covering(
    groups: Groups, readings: Iterable[np.ndarray], weights: np.ndarray, least: np.ndarray
) -> Means:
    return reduce(Means.covering, (groups.means(each, weights, least) for each in readings))


def _least_error(scale: OutcomeScale, counts: np.ndarray) -> np.ndarray:
    """Equal outcomes in a small sample prove little: allow for one more extreme one with each action."""
    extreme = scale.reach / FENCE / scale.unit if scale.unit else 1.0
    return extreme * np.sqrt(
        (1 / np.where(counts >= FEWEST_WITH_EACH_ACTION, counts, np.nan) ** 2).sum(axis=0)
    )
