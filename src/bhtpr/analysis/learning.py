"""What the trial's learner makes of finished studies: its fit, its best actions and its trust."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from bhtpr.engine.engine import limits_of
from bhtpr.engine.log import ROWS_AT_ONCE, Log
from bhtpr.engine.model import transitions
from bhtpr.engine.model.basis import Basis
from bhtpr.engine.model.learner import Sums, follow
from bhtpr.engine.model.regions import Regions
from bhtpr.engine.model.regression import Design
from bhtpr.engine.model.scale import OutcomeScale
from bhtpr.engine.model.spreads import NOISE, OWN_LEVEL
from bhtpr.engine.policies.mixture import MixturePolicy
from bhtpr.engine.policies.no_transfer import NoTransferPolicy
from bhtpr.engine.policy import Policy, State, newcomers
from bhtpr.kernels.cohort import deciding, effects
from bhtpr.study.spec import Study

# A listed state's numbers are averaged over a sample of about this many decisions in all.
DECISIONS_SAMPLED = 4096


class ImpliedPolicy(NamedTuple):
    """For each listed state. All but the first two are (states, actions)."""

    best: np.ndarray  # -1 unless two actions were compared there
    certainty: np.ndarray  # that it is the best for the average participant
    advantage: np.ndarray  # over no treatment, now and later and less the cost, in the outcome's unit
    advantage_sd: np.ndarray
    probabilities: np.ndarray  # what a trial that had collected these data would give a newcomer


class FittedLearner:
    """The learner after one study's log, with nothing borrowed."""

    def __init__(self, study: Study, log: Log) -> None:
        self.study, self.log = study, log
        self._policy = NoTransferPolicy(study, ())
        self._state = _after(self._policy, log)
        self._design = self._state.memory.sums.design
        self.scale: OutcomeScale = self._state.memory.sums.scale

    def effective_sample_size(self) -> float:
        """How many new decisions this study is worth to a trial that starts from it."""
        trial = _Resumed(_unpublished(self.study), self.log, self._state.memory.sums)
        return float(_after(trial, self.log[:0]).parameters["effective_sizes"][0])

    def effects_and_residuals(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each dose's fitted effect on these rows' outcomes, and what the fit leaves, both standardized."""
        design, parameters = self._design, self._state.parameters
        mean = parameters["mean"]
        by_dose = mean[-design.n_doses * design.basis.size :].reshape(design.n_doses, -1)
        fitted, residuals = np.empty((len(self.log), design.n_doses)), np.empty(len(self.log))
        for start in range(0, len(self.log), ROWS_AT_ONCE):
            log = self.log[part := slice(start, start + ROWS_AT_ONCE)]
            # The whole effect is wanted, so nothing that follows a dose may explain its outcome.
            log = replace(log, linked=np.zeros(len(log), bool), ends=np.zeros(len(log), bool))
            terms = design.basis.terms(log.features)
            fitted[part] = terms @ by_dose.T
            residuals[part] = design.rows(log, terms, self.scale) @ np.append(-mean, 1.0)
        fitted, residuals = fitted.take(rows, 0), residuals[rows]
        residuals -= residuals.sum() / max(len(rows), 1)
        if self.study.reward.is_immediate:
            # Each participant's own level, from their other rows, so that it hides none of this row's noise.
            who, variances = self.log.participant[rows], parameters["variances"]
            others = np.bincount(who)[who] - 1 + variances[NOISE] / variances[OWN_LEVEL]
            residuals -= (np.bincount(who, residuals)[who] - residuals) / others
        return fitted, residuals

    def implied_policy(self, listed: Study, state: np.ndarray, doubts: np.ndarray | float) -> ImpliedPolicy:
        """`state` is each row's among those of `listed`, the study with its numbers cut.

        `doubts` are further standard deviations of each state's and dose's effect.
        """
        study, log, parameters = self.study, self.log, self._state.parameters
        features, averages = _situations(study, listed, log)
        own_states = study.states_of(features)
        preferences = self._policy.preferences(self._state, features, own_states, newcomers(len(features)))
        probabilities = averages @ deciding.bounded(preferences, limits_of(study))

        # With no terms of a participant's own, the advantages are those of the average participant.
        mean, covariance, delayed, own, *_ = self._state.memory.posterior
        nobody = own[:0], np.zeros((1, 0)), np.zeros((1, 0, 0)), np.zeros((1, 0, len(mean)))
        terms = averages @ self._design.basis.terms(features)
        means, covariances = effects.advantages(
            terms, newcomers(len(terms)), mean, covariance, delayed, *nobody
        )
        states, actions, within = np.arange(len(terms)), np.arange(study.n_actions), own_states[: len(terms)]
        means += parameters["state_means"][within]
        unit = self.scale.unit or float(parameters["unit"])
        covariances[:, actions, actions] += parameters["state_variances"][within]
        covariances[:, actions[1:], actions[1:]] += doubts**2

        def spread_against(action: np.ndarray) -> np.ndarray:
            variances = covariances[:, actions, actions] - 2 * covariances[states, action]
            return np.sqrt(np.maximum(variances + covariances[states, action, action][:, None], 0))

        compared = np.zeros(means.shape, bool)
        compared.put((state * study.n_actions + log.action)[log.is_comparison], True)
        best = np.where(compared, means, -np.inf).argmax(axis=1)
        # With several doses this product is a little below the chance of beating them all.
        chances = ndtr((means[states, best][:, None] - means) / np.maximum(spread_against(best), 1e-12))
        return ImpliedPolicy(
            best=np.where(compared.sum(axis=1) > 1, best, -1),
            certainty=chances.prod(axis=1, where=actions != best[:, None]),
            advantage=unit * (means - means[:, :1]),
            advantage_sd=unit * spread_against(np.zeros_like(best)),
            probabilities=probabilities,
        )


class ListedMixture(MixturePolicy):
    """Its trust is for each listed state, so it tells the two sides of a cut number apart."""

    def __init__(self, study: Study, previous: Sequence[Log], listed: Study, new: Log) -> None:
        super().__init__(study, previous)
        self._features, self._averages = _situations(study, listed, new)

    def _outside_on(self, basis: Basis) -> np.ndarray:
        return 1 - Regions(basis).holding(self._features) @ self._averages.T


class _Resumed(MixturePolicy):
    """It spares a second pass over a previous study, whose sums are known if the terms are the same."""

    def __init__(self, study: Study, log: Log, sums: Sums) -> None:
        super().__init__(study, [log])
        self._sums = sums

    def _sums_over(self, log: Log, design: Design) -> Sums:
        return follow(self.study, self._sums, log, design, self._sums.scale)


def trust(study: Study, listed: Study, previous: Log, new: Log) -> np.ndarray:
    """For each listed state, the weight on `previous` of a trial that had collected `new`."""
    study, within = _unpublished(study), study.states_of(_features_in(listed))
    if study.n_actions < 2:
        # No trial runs without actions, so only the learner's rule for transitions applies.
        empty, scale = transitions.Counts.empty(study), OutcomeScale()
        counts = (empty.plus(study, scale, log, np.ones(len(log)), weighted=False) for log in (previous, new))
        seen = (transitions.Transitions(each.cells, each.effective()) for each in counts)
        weights = transitions.chance_of_same(study, *seen)[within]
    elif study.has_numbers and study.reward.is_immediate:
        weights = _after(ListedMixture(study, [previous], listed, new), new).parameters["trust"]
    else:
        weights = _after(MixturePolicy(study, [previous]), new).parameters["trust"][within]
    return weights.clip(0, 1)


def _after(policy: Policy, log: Log) -> State:
    return policy.update(policy.start(), log)


def _unpublished(study: Study) -> Study:
    """Without its published estimates, so that all trust is in the one table."""
    return study.model_copy(update={"previous": study.previous.model_copy(update={"published": ()})})


def _situations(study: Study, listed: Study, log: Log) -> tuple[np.ndarray, csr_array]:
    """Features, starting with one row for each listed state, and the matrix that averages them by state."""
    rows = np.flatnonzero(log.is_decision & study.has_numbers)
    if len(rows) > DECISIONS_SAMPLED:
        rows = np.random.default_rng(0).choice(rows, DECISIONS_SAMPLED, replace=False)
    features = np.concatenate([_features_in(listed), log.features[rows]])
    states = listed.states_of(features)
    sampled = states[listed.n_states :]
    counts = np.bincount(sampled, minlength=listed.n_states)
    weights, places = np.append(counts == 0, 1 / counts[sampled]), (states, np.arange(len(states)))
    return features, csr_array((weights, places), shape=(listed.n_states, len(states)))


def _features_in(listed: Study) -> np.ndarray:
    """Features that fall in each state, and lack nothing that a context must hold."""
    features = listed.features_in(np.arange(listed.n_states))
    sent = [variable.column is not None for variable in listed.state]
    return np.where(sent, np.nan_to_num(features), features)
