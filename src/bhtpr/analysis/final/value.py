"""What adapting was worth: the trial's probabilities against other ones, with the past held as it happened.

The quantity is the mean over decision points of Σ_doses (π - π₀) τ, for the true effect τ of that decision.
Each estimate's error has mean 0 given all earlier data of everyone, so their squares add up to its variance
whatever the learner did.
"""

from typing import Any, NamedTuple

import numpy as np

from bhtpr.analysis.final.data import TrialData
from bhtpr.analysis.final.outcome_model import OutcomeModel
from bhtpr.errors import InputError
from bhtpr.study.sandwich import Effect, degrees_of_freedom, first_rows


class Value(NamedTuple):
    """All for each randomized decision."""

    against: Any  # each dose's probability, or the column that holds it
    gain: Effect  # in the outcome
    net_gain: Effect  # less the cost of the extra doses
    extra_doses: float


def other_probabilities(data: TrialData, against: Any) -> np.ndarray:
    """(rows, doses), of the policy to compare with."""
    other = data.dose_probabilities(against, "against")[data.randomized]
    own = data.log.probabilities[data.randomized]
    if np.isnan(other).any():
        raise InputError(
            f"against is {against!r}, which lacks a value for some randomized decisions. Fill them in."
        )
    if (other[own[:, 1:] == 0] > 0).any():
        raise InputError(
            "The policy under `against` gives a dose where the trial never could. Set it to 0 there."
        )
    return other


def value_of_adapting(
    data: TrialData, model: OutcomeModel, weights: np.ndarray, against: Any
) -> Value | None:
    """None if the two policies are the same. `weights` make up for missing outcomes."""
    rows, study = data.randomized, data.study
    moved = data.log.probabilities[rows, 1:] - other_probabilities(data, against)
    if np.abs(moved).max() < 1e-9:
        return None
    moved = np.column_stack([-moved.sum(axis=1), moved])
    errors = moved[np.arange(len(moved)), data.action[rows]] * (model.errors * weights)[rows]
    gains = (moved * model.effects[rows]).sum(axis=1) + errors
    freedom = np.inf
    if study.reward.at == "episode_end":
        # An episode's decisions share one outcome, so their errors are not independent.
        errors = np.add.reduceat(errors - errors.mean(), first_rows(data.log.participant[rows]))
        freedom = degrees_of_freedom(len(errors), 1)
    gain, error = gains.mean(), float(np.linalg.norm(errors)) / len(gains)
    net = gain - (moved @ study.costs).mean()
    return Value(
        against, Effect.of(gain, error, freedom), Effect.of(net, error, freedom), -float(moved[:, 0].mean())
    )
