"""What each action is worth through the next state, from the trial's transitions and the borrowed ones."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhtpr.engine.model import transitions
from bhtpr.engine.model.transitions import Counts, Transitions
from bhtpr.kernels.cohort.sums import OUTCOME_SUM, OUTCOME_WEIGHT, POINTS
from bhtpr.study.spec import Study


class TransitionEvidence:
    """What a study's counts say of transitions. A previous study's are worked out once."""

    def __init__(self, study: Study, counts: Counts) -> None:
        self.by_pair, self.transitions = counts.by_pair, Transitions(counts.cells, counts.effective())
        self._study = study

    @cached_property
    def pooling_worth(self) -> float:
        return transitions.pooling_worth(self._study, self.transitions)


# With what turns the study's standardized outcomes into the trial's unit.
type Scaled = tuple[TransitionEvidence, float]


class Future(NamedTuple):
    means: np.ndarray  # (states, actions), above that of no treatment
    variances: np.ndarray
    same: list[np.ndarray]  # for each previous study and state, the chance that its transitions still hold


def through_states(
    study: Study, new: Scaled, previous: Sequence[Scaled], unit: float, pooled: bool
) -> Future:
    nothing, everywhere = np.zeros((study.n_states, study.n_actions)), np.ones(study.n_states)
    studies = [each.transitions for each, _ in (new, *previous)]
    # Then the effect model says all, and trust does not depend on transitions.
    if study.reward.is_immediate and all(each.pooling_worth == np.inf for each, _ in (new, *previous)):
        return Future(nothing, nothing, [])
    same = [
        everywhere if pooled else transitions.chance_of_same(study, old, studies[0]) for old in studies[1:]
    ]
    seen = transitions.merged(study, studies, [everywhere, *same]) if previous else studies[0]
    if not study.reward.is_immediate:
        # Rewards come through the transitions, so taking the actions' for alike would leave only the cost.
        worth = 0.0
    elif (worth := transitions.pooling_worth(study, seen) if previous else new[0].pooling_worth) == np.inf:
        return Future(nothing, nothing, same)
    by_pair = _centred(*new)
    for each in previous:
        # The previous outcomes only stand in, to value states, until the trial has its own.
        borrowed = _centred(*each)
        sizes = borrowed[[OUTCOME_WEIGHT, OUTCOME_WEIGHT, POINTS, POINTS]]
        by_pair += borrowed * np.minimum(study.policy.mixture.similar_worth / (sizes + 1e-300), 1)
    means, variances = transitions.future_values(study, seen, by_pair, unit, worth)
    return Future(means - means[:, :1], variances, same)


def _centred(seen: TransitionEvidence, ratio: float) -> np.ndarray:
    """The sums by pair, with outcomes measured from their own study's mean, times `ratio`."""
    by_pair, weights = seen.by_pair.copy(), seen.by_pair[OUTCOME_WEIGHT]
    by_pair[OUTCOME_SUM] -= weights * by_pair[OUTCOME_SUM].sum() / max(weights.sum(), 1)
    by_pair[OUTCOME_SUM] *= ratio
    return by_pair
