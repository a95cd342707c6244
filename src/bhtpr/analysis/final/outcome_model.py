"""A rough model of the outcome. It only makes other estimates more precise: none needs it to be right."""

from itertools import chain, combinations, islice
from typing import NamedTuple

import numpy as np

from bhtpr.analysis.final.data import TrialData
from bhtpr.analysis.final.terms import Variable, of_state
from bhtpr.analysis.means import contrast_signs
from bhtpr.study.sandwich import first_rows, standardized
from bhtpr.study.spec import Study

MOST_TERMS, MOST_LEVELS, ROWS_FOR_EACH_TERM, MOST_CELLS, FARTHEST = 60, 8, 50, 10**7, 3.0
# A participant's own level counts as if they had this many more outcomes at the common one.
LEVEL_PRIOR = 2.0


def context_terms(study: Study, features: np.ndarray, with_doses: bool = False) -> np.ndarray:
    """As far as the limits allow: a constant, main terms, bends and products of two, as the learner has.

    Recent treatment is left out unless `with_doses`, so that no draw can change them.
    """
    most = min(MOST_TERMS, len(features) // ROWS_FOR_EACH_TERM, MOST_CELLS // len(features))
    kept = [at for at, each in enumerate(study.state) if with_doses or each.recent != "treatment"]
    candidates = ((at, each) for at in kept for each in _columns(of_state(study.state[at], features[:, at])))
    mains = list(islice(candidates, most))  # each with its state variable
    terms = standardized(features[:, :0], *(each[:, None] for _, each in mains), spare=most - len(mains))[0]
    clipped = terms[:, 1 : 1 + len(mains)]
    np.clip(clipped, -FARTHEST, FARTHEST, out=clipped)
    columns = [(at, each) for (at, _), each in zip(mains, clipped.T, strict=True)]
    bends = (np.abs(each) for at, each in columns if study.state[at].is_number)
    products = (one * other for (at, one), (to, other) in combinations(columns, 2) if at != to)
    size = 1 + len(mains)
    for each in islice(chain(bends, products), most - len(mains)):
        terms[:, size] = each - each.mean()
        size += 1
    return terms[:, :size]


def _columns(variable: Variable) -> list[np.ndarray]:
    known = ~np.isnan(variable.values)
    if not variable.levels:
        return [np.where(known, variable.values, variable.values[known].mean() if known.any() else 0.0)]
    counts = np.bincount(variable.values[known].astype(int))
    commonest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MOST_LEVELS)]
    return [variable.values == level for level in commonest[1:]]


def coefficients(terms: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted least squares. Rows of weight 0 may hold NaN."""
    weighted = terms.T * weights
    return np.linalg.lstsq(weighted @ terms, weighted @ np.nan_to_num(values), rcond=1e-10)[0]


def earlier_mean(participant: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Of each participant's known values before each row, drawn towards 0."""
    starts, both = first_rows(participant), np.column_stack([np.nan_to_num(values), ~np.isnan(values)])
    sums = np.cumsum(both, axis=0) - both
    sums -= np.repeat(sums[starts], np.diff(starts, append=len(values)), axis=0)
    return sums[:, 0] / (sums[:, 1] + LEVEL_PRIOR)


def residuals_without_actions(data: TrialData, terms: np.ndarray) -> np.ndarray:
    """What the context and the participant's earlier outcomes leave unexplained; NaN if missing."""
    residuals = data.outcome - terms @ coefficients(terms, data.outcome, ~np.isnan(data.outcome))
    if data.study.reward.at == "episode_end":
        return residuals
    return residuals - earlier_mean(data.log.participant, residuals)


class OutcomeModel(NamedTuple):
    terms: np.ndarray  # (rows, terms)
    used: np.ndarray  # the randomized decisions that have an outcome
    by_action: np.ndarray  # (terms, actions)
    errors: np.ndarray  # the residual over the probability of the action taken, or 0 if not used
    action: np.ndarray

    @classmethod
    def of(cls, data: TrialData) -> OutcomeModel:
        log, terms = data.log, context_terms(data.study, data.log.features)
        used = data.randomized & ~np.isnan(data.outcome) & (log.propensity > 0)
        weights = np.divide(1.0, log.propensity, out=np.zeros(len(log)), where=used)
        arms = (weights * (data.action == each) for each in range(data.study.n_actions))
        by_action = np.column_stack([coefficients(terms, data.outcome, each) for each in arms])
        residuals = data.outcome - (terms * by_action.T[data.action]).sum(axis=1)
        if data.study.reward.at != "episode_end":
            residuals -= earlier_mean(log.participant, residuals)
        return cls(terms, used, by_action, np.nan_to_num(residuals) * weights, data.action)

    @property
    def effects(self) -> np.ndarray:
        """(rows, actions): each action's effect in that context, against no treatment."""
        return self.terms @ (self.by_action - self.by_action[:, :1])

    def predicted(self, values: np.ndarray) -> np.ndarray:
        """Every row's fitted value, from least squares on the terms over the used rows."""
        return self.terms @ coefficients(self.terms, values, self.used)

    def contrast(self, dose: int) -> np.ndarray:
        """The doubly robust pseudo-outcome, whose mean given the past is that decision's true effect.

        It is augmented inverse probability weighting (Robins, Rotnitzky and Zhao 1994).
        """
        signs = contrast_signs(self.action, dose)
        return self.terms @ (self.by_action[:, dose] - self.by_action[:, 0]) + signs * self.errors
