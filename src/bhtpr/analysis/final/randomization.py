"""The test of no effect: the trial against reruns of its own policy, in which every outcome stays put."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhtpr.analysis.final.data import TrialData
from bhtpr.analysis.final.outcome_model import context_terms, residuals_without_actions
from bhtpr.analysis.final.reruns import EXACT, Randomization, Reruns, rank_p_value
from bhtpr.analysis.means import contrast_signs


class ExactTest(NamedTuple):
    p_value: float
    is_exact: bool  # whether the policy, run on the logged actions, gave the logged probabilities
    difference: float  # from those, on average
    observed: float
    reruns: list[float]


class Score:
    """Over doses, the largest weighted difference from no treatment, in its clustered standard errors.

    The residuals use no action, so under the null they are the same in every rerun.
    """

    def __init__(self, data: TrialData) -> None:
        self._participant = data.log.participant
        terms = context_terms(data.study, data.log.features)
        self._residuals = np.nan_to_num(residuals_without_actions(data, terms))

    def __call__(self, trial: Randomization) -> float:
        chances, scores = trial.probabilities, [0.0]
        weighted = self._residuals / np.maximum(chances[np.arange(len(chances)), trial.action], 1e-12)
        for dose in range(1, chances.shape[1]):
            signs = contrast_signs(trial.action, dose)
            sums = np.bincount(self._participant, signs * weighted * (chances[:, [0, dose]] > 0).all(axis=1))
            if (spread := np.linalg.norm(sums - sums.mean())) > 0:
                scores.append(abs(sums.sum()) / spread)
        return float(max(scores))


def exact_test(score: Score, reruns: Reruns, again: Sequence[float]) -> ExactTest:
    observed, is_exact = score(reruns.observed), reruns.difference < EXACT
    return ExactTest(rank_p_value(observed, again), is_exact, reruns.difference, observed, list(again))
