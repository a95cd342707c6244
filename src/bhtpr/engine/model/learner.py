"""The learner behind `mixture`, `pooled` and `no-transfer`, which differ only in what they borrow."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from bhtpr.engine.log import History, Log
from bhtpr.engine.model import borrowing, transitions
from bhtpr.engine.model.basis import Basis, summarized
from bhtpr.engine.model.regression import Design, Evidence, Fit, Products
from bhtpr.engine.model.scale import OutcomeScale
from bhtpr.engine.model.sources import Source, published_source, table_source
from bhtpr.engine.model.transitions import OUTCOME_SUM, OUTCOME_WEIGHT, Counts, Transitions
from bhtpr.engine.policy import Parameters, Policy, State
from bhtpr.kernels.cohort import effects
from bhtpr.study.spec import Study

SHARPNESS = 3.0
# The trial's own features help to set the terms once it has this many rows, or at once with no other.
FEWEST_TO_SET_TERMS = 512
# The previous studies' unit gives way quickly, or a wrong one would drown the new outcomes.
OUTCOMES_TO_SET_UNIT = 10.0


class Sums(NamedTuple):
    """All that the learner keeps of a log, up to `entry`."""

    entry: int
    design: Design
    scale: OutcomeScale
    products: Products
    counts: Counts


class Memory(NamedTuple):
    sums: Sums
    # The arguments of the kernel `advantages`, after the terms and the participants.
    posterior: tuple


def follow(study: Study, sums: Sums | None, history: History, basis: Basis, scale: OutcomeScale) -> Sums:
    """The sums over `history`. They build on `sums` unless the terms or the outcome's scale have changed."""
    if sums is None or sums.design.basis != basis or sums.scale != scale or sums.entry > history.entry:
        design = sums.design if sums and sums.design.basis == basis else Design(study, basis)
        sums = Sums(0, design, scale, Products.empty(design), Counts.empty(study))
    products, counts = sums.products.copied(history.n_participants), sums.counts
    for log, signs in history.changes(sums.entry):
        if scale.unit:
            products.add(sums.design, scale, log, signs)
        if study.n_states > 1 or not study.reward.is_immediate:
            counts = counts.plus(study, scale, log, signs, weighted=True)
    return Sums(history.entry, sums.design, scale, products, counts)


class EffectLearner(Policy):
    version = 2
    borrows: ClassVar[Literal["never", "always", "if they agree"]]

    def __init__(self, study: Study, previous: Sequence[Log]) -> None:
        super().__init__(study, () if self.borrows == "never" else previous)
        self._published = () if self.borrows == "never" or study.reward.table else study.previous.published
        self._previous_sums = lru_cache(4)(self._previous_sums_on)
        self._sources = lru_cache(4)(self._sources_on)
        self._hypotheses = lru_cache(4)(self._hypotheses_on)
        self._places = lru_cache(4)(self._places_on)
        settings = study.policy.mixture
        # One decision can claim only its share of an outcome that is paid once an episode.
        share = 1 - transitions.discount_of(study) if study.reward.at == "episode_end" else 1.0
        self._least_variance = (settings.negligible_effect * share) ** 2
        self._plausible = settings.plausible_effect if study.reward.column else 0.0

    def update(self, state: State, history: History) -> State:
        study, basis = self.study, self._basis(history)
        scale = OutcomeScale.of(history.sample_outcomes())
        sums = follow(study, state.memory and state.memory.sums, history, basis, scale)
        fit, sources = Fit.of(sums.design, sums.products), self._sources(basis)
        unit = self._unit(scale, sources)
        # The regression works in the new outcomes' own unit, and all else in `unit`.
        ratio = scale.unit / unit if scale.unit else 1.0
        belief = borrowing.posterior(self._hypotheses(basis, unit), fit.evidence.rescaled(ratio))
        mean, covariance = fit.with_baseline(belief.mean / ratio, belief.covariance / ratio**2)
        later, later_variances, same_transitions = self._through_states(sums, unit)
        trust = belief.unchanged[:, None] + belief.changed @ self._places(basis)
        if not study.reward.is_immediate and self.previous:
            by_study = np.ones(trust.shape)
            by_study[: len(self.previous)], by_study[-1] = same_transitions, np.max(same_transitions, axis=0)
            trust = np.minimum(trust, by_study) if study.reward.column else by_study
        now = np.array(study.known_rewards or np.zeros(study.n_actions)) - study.costs
        parameters = {
            "factors": basis.factors,
            "pairs": basis.pairs,
            "scale": np.array(scale),
            "unit": np.array(unit),
            "variances": fit.variances,
            "mediation": fit.mediation,
            "mean": mean,
            "covariance": covariance[np.triu_indices(len(mean))],
            "state_means": (later + (now / unit if unit else 0.0)) / ratio,
            "state_variances": later_variances / ratio**2,
            "trust": trust[-1],
            "study_trust": trust[:-1].mean(axis=1),
            "effective_sizes": trust[:-1].mean(axis=1) * self._full_sizes(sources, unit),
        }
        return State(parameters, _memory(sums, fit, parameters))

    def restore(self, state: State, history: History, parameters: Parameters) -> State:
        basis, scale = (
            Basis(parameters["factors"], parameters["pairs"]),
            OutcomeScale(*parameters["scale"].tolist()),
        )
        sums = follow(self.study, state.memory and state.memory.sums, history, basis, scale)
        fit = Fit(sums.design, sums.products, parameters["variances"], parameters["mediation"])
        return State(parameters, _memory(sums, fit, parameters))

    def preferences(
        self, state: State, features: np.ndarray, states: np.ndarray, participants: np.ndarray
    ) -> np.ndarray:
        (sums, posterior), parameters = state.memory, state.parameters
        found = effects.advantages(sums.design.basis.terms(features), participants, *posterior)
        by_state = parameters["state_means"], parameters["state_variances"]
        return effects.preferences(*found, states, *by_state, self._least_variance, SHARPNESS)

    @cached_property
    def _previous_features(self) -> list[np.ndarray]:
        return [summarized(log.features) for log in self.previous]

    def _basis(self, history: History) -> Basis:
        own = history.sample_features()
        enough = len(own) >= FEWEST_TO_SET_TERMS or not self.previous
        return Basis.of(self.study, self._previous_features + [own] * enough)

    def _previous_sums_on(self, basis: Basis) -> list[Sums]:
        return [
            follow(self.study, None, log, basis, OutcomeScale.of(log.sample_outcomes()))
            for log in self.previous
        ]

    def _sources_on(self, basis: Basis) -> list[Source]:
        design = Design(self.study, basis)
        tables = [table_source(each.design, each.products, each.scale) for each in self._previous_sums(basis)]
        return tables + [published_source(self.study, design, each) for each in self._published]

    def _unit(self, scale: OutcomeScale, sources: Sequence[Source]) -> float:
        """The outcome's standard deviation, or 0 if nothing tells of it yet."""
        known = [each.unit for each in sources if each.unit and self.study.policy.same_outcome_scale]
        if self.study.reward.table or not known:
            return transitions.known_unit(self.study) or scale.unit
        old = float(np.exp(np.log(known).mean()))
        return (
            scale.unit * (old / scale.unit) ** np.exp(-scale.size / OUTCOMES_TO_SET_UNIT)
            if scale.unit
            else old
        )

    def _ratio(self, old_unit: float, unit: float) -> float:
        """What turns a previous study's standardized effects into the trial's."""
        same = self.study.policy.same_outcome_scale and old_unit and unit
        return float(np.clip(old_unit / unit, 1e-6, 1e6)) if same else 1.0

    def _hypotheses_on(self, basis: Basis, unit: float) -> borrowing.Hypotheses:
        studies: list[Evidence] = [
            each.evidence.rescaled(self._ratio(each.unit, unit)) for each in self._sources(basis)
        ]
        return borrowing.hypotheses(
            Design(self.study, basis), self._plausible, studies, self.borrows == "always"
        )

    def _places_on(self, basis: Basis) -> np.ndarray:
        """(regions, states): the share of each state that lies outside each region."""
        terms = basis.terms(self.study.features_in(np.arange(self.study.n_states)))
        outside = 1.0 * (np.abs(basis.regions @ terms.T) < 1e-9)
        outside[basis.regions[:, basis.n_main :].any(axis=1)] = 0.5
        return outside

    def _full_sizes(self, sources: Sequence[Source], unit: float) -> list[float]:
        """For each study, how many new decisions at probability ½ would tell as much of the average effect."""
        if self.study.reward.table:
            return [float(log.is_comparison.sum()) for log in self.previous]
        drift = 0.0 if self.borrows == "always" else borrowing.SAME_DRIFT * self._plausible
        return [4 / (each.variance * self._ratio(each.unit, unit) ** 2 + drift**2) for each in sources]

    def _through_states(self, sums: Sums, unit: float) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Each action's effect through the next state, its variance, and each study's weight by state."""
        study, everywhere = self.study, np.ones(self.study.n_states)
        earlier = self._previous_sums(sums.design.basis)
        new, *old = (Transitions(each.counts.cells, each.counts.effective()) for each in (sums, *earlier))
        always = self.borrows == "always"
        weights = [everywhere if always else transitions.chance_of_same(study, each, new) for each in old]
        seen = transitions.merged(study, [new, *old], [everywhere, *weights]) if old else new
        if np.isinf(worth := transitions.pooling_worth(study, seen)):
            return np.zeros(sums.counts.by_pair.shape[1:]), np.zeros(sums.counts.by_pair.shape[1:]), weights
        by_pair = _centred(sums.counts.by_pair, sums.scale.unit / unit if unit else 1.0)
        for each in earlier:
            # The previous outcomes only stand in, to value states, until the trial has its own.
            borrowed = _centred(each.counts.by_pair, self._ratio(each.scale.unit, unit))
            sizes = borrowed[[OUTCOME_WEIGHT, OUTCOME_WEIGHT, transitions.POINTS, transitions.POINTS]]
            by_pair += borrowed * np.minimum(study.policy.mixture.similar_worth / (sizes + 1e-300), 1)
        means, variances = transitions.future_values(study, seen, by_pair, unit, worth)
        return means - means[:, :1], variances, weights


def _centred(by_pair: np.ndarray, ratio: float) -> np.ndarray:
    """With outcomes measured from their own study's mean, times `ratio`."""
    by_pair, weights = by_pair.copy(), by_pair[OUTCOME_WEIGHT]
    by_pair[OUTCOME_SUM] -= weights * by_pair[OUTCOME_SUM].sum() / max(weights.sum(), 1)
    by_pair[OUTCOME_SUM] *= ratio
    return by_pair


def _memory(sums: Sums, fit: Fit, parameters: Parameters) -> Memory:
    design, mean = sums.design, parameters["mean"]
    covariance, (rows, columns) = np.empty((design.size, design.size)), np.triu_indices(design.size)
    covariance[rows, columns] = covariance[columns, rows] = parameters["covariance"]
    return Memory(sums, (mean, covariance, design.delayed, design.own, *fit.own_terms(mean)))
