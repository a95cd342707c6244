"""Missing outcomes among the randomized decisions: how many, and weights that make up for them."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bhtpr.analysis.final.data import TrialData
from bhtpr.analysis.final.estimators import Sample
from bhtpr.analysis.final.outcome_model import context_terms, earlier_mean
from bhtpr.study.sandwich import standardized

PERIODS = 6
LEAST_CHANCE, RIDGE, NEWTON_STEPS = 0.05, 1.0, 25


class MissingCount(NamedTuple):
    action: str
    decisions: int
    missing: int
    period: str | None = None  # a range of decision numbers


def missing_counts(
    data: TrialData, outcome: np.ndarray, rows: np.ndarray, period: str | None = None
) -> list[MissingCount]:
    actions, size = data.action[rows], data.study.n_actions
    totals = np.bincount(actions, minlength=size)
    missing = np.bincount(actions, np.isnan(outcome[rows]), size)
    named = zip(data.study.action_names, totals, missing, strict=True)
    return [MissingCount(name, int(total), int(count), period) for name, total, count in named]


def missing_over_time(data: TrialData) -> list[MissingCount]:
    periods = data.decision_number.groups(data.awaited, PERIODS)
    return [each for label, rows in periods for each in missing_counts(data, data.outcome, rows, label)]


def observation_weights(data: TrialData, sample: Sample) -> np.ndarray:
    """One over the chance that the outcome is seen, from a logistic regression for each action.

    Its terms are the state, the moderators and controls, the time, and the participant's earlier outcomes
    and how often those were seen.
    """
    seen, weights, who = ~np.isnan(data.outcome), np.ones(len(data.log)), data.log.participant
    if seen[data.awaited].all() or not seen.any():
        return weights
    columns = [context_terms(data.study, data.log.features, True)[:, 1:], data.decision_number.values]
    columns += [sample.moderators.values, sample.controls.values]
    if data.study.reward.at != "episode_end":
        columns.append(earlier_mean(who, data.outcome - data.outcome[seen].mean()))
        columns.append(earlier_mean(who, seen - seen.mean()))
        columns.append(np.append(True, seen[:-1]) | (data.decision_number.values == 0))
    for action in range(data.study.n_actions):
        rows = np.flatnonzero(data.awaited & (data.action == action))
        if seen[rows].any() and not seen[rows].all():
            terms = np.column_stack([each[rows] for each in columns])
            known = ~np.isnan(terms)
            terms = np.where(known, terms, np.nansum(terms, axis=0) / known.sum(axis=0).clip(1))
            weights[rows] = 1 / _logistic_chances(standardized(terms)[0], seen[rows]).clip(LEAST_CHANCE)
    return weights


def _logistic_chances(terms: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Fitted chances from (rows, terms), by Newton's method, with a ridge on all but the constant."""
    slopes, ridge = np.zeros(terms.shape[1]), np.append(0.0, np.full(terms.shape[1] - 1, RIDGE))
    for _ in range(NEWTON_STEPS):
        chances = expit(terms @ slopes)
        curvature = (terms.T * (chances * (1 - chances))) @ terms + np.diag(ridge)
        step = np.linalg.solve(curvature, (seen - chances) @ terms - ridge * slopes)
        slopes += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-8:
            break
    return expit(terms @ slopes)
