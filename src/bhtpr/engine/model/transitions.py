"""What actions do to the next state, and what that is worth in the long run.

A pair is state * n_actions + action, and a cell is pair * (n_states + 1) + next state, where next state
`n_states` is the end of an episode.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bhtpr.engine.log import Log
from bhtpr.engine.model.scale import OutcomeScale
from bhtpr.errors import InputError
from bhtpr.kernels.cohort.planning import pearson, plan
from bhtpr.kernels.cohort.sums import (
    AVAILABLE,
    COUNT,
    OUTCOME_SUM,
    OUTCOME_WEIGHT,
    POINTS,
    SQUARED_WEIGHT,
    WEIGHT,
    add_counts,
)
from bhtpr.study.spec import Study

DEFAULT_HORIZON, LONGEST_HORIZON = 100, 10_000
MAX_PAIRS = 2_500_000
# No transition counts for more than this many, however unlikely its action was.
MAX_WEIGHT = 10.0
# Equally likely values for the share of states whose transitions are as in a previous study.
SHARES_SAME = np.array([0.1, 0.5, 0.9])


class Counts(NamedTuple):
    cells: np.ndarray  # sorted
    sums: np.ndarray  # (3, cells): the transitions, their weights, and the squares of those
    by_pair: np.ndarray  # (4, states, actions)

    @classmethod
    def empty(cls, study: Study) -> Counts:
        if (pairs := study.n_states * study.n_actions) > MAX_PAIRS:
            raise InputError(
                f"States times actions is {pairs:,}, and a policy holds at most {MAX_PAIRS:,}. Use fewer."
            )
        return cls(np.zeros(0, np.int64), np.zeros((3, 0)), np.zeros((4, study.n_states, study.n_actions)))

    def plus(self, study: Study, scale: OutcomeScale, log: Log, signs: np.ndarray, weighted: bool) -> Counts:
        """If `weighted`, comparisons count as if actions had been equally likely, and other rows do not."""
        if weighted:
            weights = log.is_comparison / np.maximum(study.n_actions * log.propensity, 1 / MAX_WEIGHT)
        else:
            weights = log.is_decision * 1.0
        outcomes = scale.standardized(log.outcome)
        if not study.reward.is_immediate:
            outcomes[~log.ends] = np.nan
        seen = cells_of(study, log)
        moved = (seen >= 0) & (weights > 0)
        cells, sums, by_pair = self.cells, self.sums.copy(), self.by_pair.copy()
        places = _places(cells, seen)
        if not len(cells) or np.count_nonzero(moved & (cells.take(places, mode="clip") != seen)):
            cells = np.union1d(cells, seen[moved])
            sums, places = np.zeros((3, len(cells))), _places(cells, seen)
            sums[:, cells.searchsorted(self.cells)] = self.sums
        places[~moved] = -1
        add_counts(by_pair, sums, places, log.state, log.action, log.available, outcomes, weights, signs)
        if not sums[COUNT].all():
            cells, sums = cells[sums[COUNT] > 0], sums.compress(sums[COUNT] > 0, axis=1)
        return Counts(cells, sums, by_pair)

    def effective(self) -> np.ndarray:
        """Each cell's weighted count, scaled so that a pair's add up to its effective sample size."""
        pairs = self.cells // (self.by_pair.shape[1] + 1)
        weights, squares = self.sums[WEIGHT], self.sums[SQUARED_WEIGHT]
        return weights * np.bincount(pairs, weights)[pairs] / np.bincount(pairs, squares)[pairs]


class Transitions(NamedTuple):
    """Effective counts over sorted cells."""

    cells: np.ndarray
    counts: np.ndarray

    def count_of(self, cells: np.ndarray) -> np.ndarray:
        place = np.searchsorted(self.cells, cells)
        return np.where(np.append(self.cells, -1)[place] == cells, np.append(self.counts, 0.0)[place], 0.0)

    def totals(self, study: Study) -> np.ndarray:
        """For each pair."""
        size = study.n_states * study.n_actions
        return np.bincount(self.cells // (study.n_states + 1), self.counts, size).astype(np.float64)


def cells_of(study: Study, log: Log) -> np.ndarray:
    """Each row's cell, or -1 where the next state is unknown. Only a decision's means anything."""
    following, pairs = log.next_state(study), log.state.astype(np.int64) * study.n_actions + log.action
    return np.where(following < 0, -1, pairs * (study.n_states + 1) + following)


def _places(cells: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Where each of `seen` belongs among the sorted `cells`. Many rows share one search for each cell."""
    if len(cells) and len(seen) > 4 * cells[-1]:
        return cells.searchsorted(np.arange(cells[-1] + 2)).take(seen, mode="clip")
    return cells.searchsorted(seen)


def n_next_states(study: Study) -> int:
    return study.n_states + (study.reward.at == "episode_end")


def discount_of(study: Study) -> float:
    return 1 - 1 / min(study.horizon or DEFAULT_HORIZON, LONGEST_HORIZON)


def chance_of_same(study: Study, old: Transitions, new: Transitions) -> np.ndarray:
    """For each state, the posterior probability that both studies share its Dirichlet rows."""
    mass, width = study.policy.mixture.concentration, study.n_states + 1

    def gain(prior: np.ndarray | float, counts: np.ndarray) -> np.ndarray:
        return gammaln(prior + counts) - gammaln(prior)

    base, totals = mass / n_next_states(study), new.totals(study)
    by_cell = gain(base + old.count_of(new.cells), new.counts) - gain(base, new.counts)
    by_pair = gain(mass, totals) - gain(mass + old.totals(study), totals)
    ratios = np.bincount(new.cells // (width * study.n_actions), by_cell, study.n_states)
    same = np.log(SHARES_SAME)[:, None] + ratios + by_pair.reshape(study.n_states, -1).sum(axis=1)
    either = np.logaddexp(same, np.log1p(-SHARES_SAME)[:, None])
    fits = either.sum(axis=1)
    return np.exp(fits - np.logaddexp.reduce(fits)) @ np.exp(same - either)


def merged(study: Study, studies: Sequence[Transitions], weights: Sequence[np.ndarray]) -> Transitions:
    """The studies' counts added up, each state's times that study's weight there."""
    cells, place = np.unique(np.concatenate([each.cells for each in studies]), return_inverse=True)
    per_state = (study.n_states + 1) * study.n_actions
    counts = [
        each.counts * weight[each.cells // per_state] for each, weight in zip(studies, weights, strict=True)
    ]
    total = np.bincount(place, np.concatenate(counts), len(cells)).astype(np.float64)
    return Transitions(cells[total > 1e-12], total[total > 1e-12])


def pooling_worth(study: Study, seen: Transitions) -> float:
    """How many transitions a state's pooled row is worth to each action's: inf unless actions clearly matter.

    It is the moment estimate of a Dirichlet's mass from Pearson's X², less two of its standard deviations.
    """
    statistic, freedom, most = pearson(*seen, study.n_states, study.n_actions)
    excess = statistic - freedom - 2 * (2 * freedom) ** 0.5
    return max((most - freedom) / excess - 1, 0.0) if excess > 1e-9 else np.inf


def mean_rewards(study: Study, by_pair: np.ndarray, unit: float) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's reward less its cost, and each state's reward if the episode ends there, in `unit`s."""
    weights, sums = by_pair[OUTCOME_WEIGHT], by_pair[OUTCOME_SUM]
    sums = sums - weights * sums.sum() / max(weights.sum(), 1)
    # One more observation draws each state's mean to the whole study's, and each pair's to its state's.
    by_state, none = sums.sum(axis=1) / (weights.sum(axis=1) + 1), np.zeros(study.n_states)
    costs = study.costs / unit if unit else np.zeros(study.n_actions)
    if (known := study.known_rewards) is not None:
        return (np.array(known) - np.mean(known)) / unit - costs, none
    if study.reward.is_immediate:
        return (sums + by_state[:, None]) / (weights + 1) - costs, none
    return none[:, None] - costs, by_state


def known_unit(study: Study) -> float:
    """The unit of a study whose rewards are a known table, and else 0."""
    return (float(np.std(known)) or 1.0) if (known := study.known_rewards) else 0.0


def future_values(
    study: Study, seen: Transitions, by_pair: np.ndarray, unit: float, worth: float
) -> tuple[np.ndarray, np.ndarray]:
    """(states, actions): the posterior mean and variance of the value of what follows each pair."""
    mass, totals = study.policy.mixture.concentration, seen.totals(study).reshape(study.n_states, -1)
    by_state = totals.sum(axis=1, keepdims=True)
    pooled = worth * (by_state > 0)
    row_mass = totals + pooled + mass
    shares = np.stack([1 / row_mass, pooled / row_mass / (by_state + 1e-300), mass / row_mass], axis=2)
    availability = (by_pair[AVAILABLE].sum(axis=1) + 1) / (by_pair[POINTS].sum(axis=1) + 1)
    means, squares = plan(
        *np.divmod(seen.cells, study.n_states + 1),
        seen.counts,
        shares,
        *mean_rewards(study, by_pair, unit),
        availability,
        np.array(study.policy.limits(study.n_actions)[0]),
        discount_of(study),
        study.reward.at == "episode_end",
    )
    return means, np.maximum(squares - means**2, 0) / (row_mass + 1)
