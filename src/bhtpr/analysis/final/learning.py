"""Did the policy learn? Its probabilities against those of reruns in which there is nothing to learn.

Each question has its own reruns, which keep as much of the estimated effect as it takes for granted.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bhtpr.analysis.final.data import TrialData
from bhtpr.analysis.final.outcome_model import OutcomeModel, coefficients, context_terms
from bhtpr.analysis.final.reruns import EXACT, PolicyReruns, Randomization, RerunOptions, rank_p_value, repeat
from bhtpr.analysis.means import group_means
from bhtpr.engine.growing_log import GrowingLog

BACKFITTING_ROUNDS = 3


class RerunComparison(NamedTuple):
    observed: float
    p_value: float
    reruns: list[float]


class Learning(NamedTuple):
    treatment: RerunComparison  # the mean probability of a dose, against no effect at all; two-sided
    contexts: RerunComparison | None  # its spread across contexts, against one effect in all of them
    people: RerunComparison  # its spread across people, against effects that differ by context alone


class Variation:
    """The three measures of `Learning`, in its order."""

    def __init__(self, data: TrialData) -> None:
        self._study, self._participant = data.study, data.log.participant

    def __call__(self, trial: Randomization) -> list[float]:
        """The spreads are two parts of one additive fit, whose third is the policy in force."""
        rows = np.flatnonzero(trial.followed)
        terms, ones = context_terms(self._study, trial.features[rows], with_doses=True), np.ones(len(rows))

        fits: list[Callable[[np.ndarray], np.ndarray]] = [
            partial(group_means, trial.policy[rows]),
            lambda values: terms @ coefficients(terms, values, ones),
            partial(group_means, self._participant[rows]),
        ]
        variances = np.zeros(len(fits))
        for left in trial.probabilities[rows, 1:].T:
            parts = np.zeros((len(fits), len(rows)))
            for at, fit in list(enumerate(fits)) * BACKFITTING_ROUNDS:
                step = fit(left)
                left, parts[at] = left - step, parts[at] + step
            variances += parts.var(axis=1)
        return [float(1 - trial.probabilities[rows, 0].mean()), *np.sqrt(variances[1:]).tolist()]


class _SpreadsWithEffects:
    """The spread across contexts with the average effect kept, and across people with each context's."""

    def __init__(self, data: TrialData, model: OutcomeModel, reruns: PolicyReruns) -> None:
        self._variation, self._has_contexts, self._action = Variation(data), data.study.state, data.action
        self._reruns, self._effects = reruns, model.effects
        self._average = self._effects[data.randomized].mean(axis=0)

    def __call__(self, rng: np.random.Generator) -> list[float]:
        average = np.broadcast_to(self._average, self._effects.shape)
        contexts = self._keeping(average, rng)[1] if self._has_contexts else 0.0
        return [contexts, self._keeping(self._effects, rng)[2]]

    def _keeping(self, effects: np.ndarray, rng: np.random.Generator) -> list[float]:
        """Of a rerun in which actions have these (rows, actions) effects."""

        def shift(log: GrowingLog, rows: np.ndarray) -> np.ndarray:
            places = self._reruns.in_table[rows]
            return effects[places, log.rows["action"][rows]] - effects[places, self._action[places]]

        return self._variation(self._reruns.draw(rng, shift))


def has_varied(trial: Randomization) -> bool:
    followed = trial.probabilities[trial.followed]
    return len(followed) > 0 and bool(np.ptp(followed, axis=0).max() >= EXACT)


def learning(
    data: TrialData,
    model: OutcomeModel,
    reruns: PolicyReruns,
    options: RerunOptions,
    with_no_effect: Sequence[list[float]],
) -> Learning:
    again = np.array(with_no_effect)
    # Any other outcome has no effect of one decision to keep.
    if data.study.reward.is_immediate:
        spreads = _SpreadsWithEffects(data, model, reruns)
        again[:, 1:] = repeat("Running with nothing to learn", spreads, reruns, options)
    treatment, contexts, people = (
        RerunComparison(observed, rank_p_value(observed, values), values.tolist())
        for observed, values in zip(Variation(data)(reruns.observed), again.T, strict=True)
    )
    either_way = 2 * min(treatment.p_value, rank_p_value(-treatment.observed, -again[:, 0]), 0.5)
    return Learning(treatment._replace(p_value=either_way), contexts if data.study.state else None, people)
