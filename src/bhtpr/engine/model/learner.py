"""The learner behind `mixture`, `pooled` and `no-transfer`, which differ only in what they borrow."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain, islice
from statistics import geometric_mean
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from bhtpr.engine.log import History, Log
from bhtpr.engine.model import borrowing, transitions
from bhtpr.engine.model.basis import Basis, summarized
from bhtpr.engine.model.future import Future, TransitionEvidence, through_states
from bhtpr.engine.model.regions import Regions
from bhtpr.engine.model.regression import Design, MixedModelFit, Products
from bhtpr.engine.model.scale import OutcomeScale
from bhtpr.engine.model.sources import StudyEvidence, published_source, table_source
from bhtpr.engine.model.spreads import SpreadPrior
from bhtpr.engine.model.tails import Tails
from bhtpr.engine.model.transitions import Counts
from bhtpr.engine.policy import Parameters, Policy, State
from bhtpr.kernels.cohort import effects
from bhtpr.study.spec import Study

SHARPNESS = 6.0
SAME_SPREAD = 0.5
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
    # The features that set the terms, to see whether they have changed.
    features: np.ndarray | None = None
    tails: Tails | None = None


class PreviousEvidence(NamedTuple):
    """The previous studies in one set of terms. Tables come first, and then published estimates."""

    design: Design
    regions: Regions
    tables: list[tuple[TransitionEvidence, float]]  # each with its outcomes' standard deviation
    sources: list[StudyEvidence]
    spreads: SpreadPrior
    unit: float  # the mean of their outcomes' standard deviations, or 0 if that tells nothing of the trial's


class _ReadOnce:
    """A history that keeps changes of one piece, since both the tails and the sums follow them."""

    def __init__(self, history: History) -> None:
        self.entry, self.n_participants, self._history = history.entry, history.n_participants, history
        self.sample_features, self.sample_outcomes = history.sample_features, history.sample_outcomes
        self._kept: dict[int, list[tuple[Log, np.ndarray]]] = {}

    def changes(self, since: int) -> Iterator[tuple[Log, np.ndarray]]:
        if since in self._kept:
            return iter(self._kept[since])
        pieces = self._history.changes(since)
        if len(first := list(islice(pieces, 2))) < 2:
            self._kept[since] = first
        return chain(first, pieces)


def follow(study: Study, sums: Sums | None, history: History, design: Design, scale: OutcomeScale) -> Sums:
    """The sums over `history`. They build on `sums` unless the terms or the outcome's scale have changed."""
    if sums is None or sums.design.basis != design.basis or sums.scale != scale or sums.entry > history.entry:
        sums = Sums(0, design, scale, Products.empty(design), Counts.empty(study))
    products, counts = sums.products.copied(history.n_participants), sums.counts
    for log, signs in history.changes(sums.entry):
        if scale.unit:
            products.add(sums.design, scale, log, signs)
        if study.n_states > 1 or not study.reward.is_immediate:
            counts = counts.plus(study, scale, log, signs, weighted=True)
    return Sums(history.entry, sums.design, scale, products, counts)


class EffectLearner(Policy):
    borrows: ClassVar[Literal["never", "always", "if they agree"]]
    is_recursive = False

    def __init__(self, study: Study, previous: Sequence[Log]) -> None:
        super().__init__(study, () if self.borrows == "never" else previous)
        self.version = 2 if study.reward.is_immediate else 3
        self._published = () if self.borrows == "never" or study.reward.table else study.previous.published
        self._earlier, self._priors = lru_cache(4)(self._earlier_on), lru_cache(8)(self._priors_on)
        self._outside = lru_cache(4)(self._outside_on)
        settings = study.policy.mixture
        # An episode's decisions share its outcome: effects add up in its mean, and squares in its spread.
        share = 1 - transitions.discount_of(study) if study.reward.at == "episode_end" else 1.0
        self._least_variance = (settings.negligible_effect * share) ** 2
        self._plausible = settings.plausible_effect * share**0.5 if study.reward.column else 0.0
        self._known_unit = transitions.known_unit(study)
        self._known = np.array(study.known_rewards or np.zeros(study.n_actions)) - study.costs
        if self.borrows != "always" and (n_studies := len(self.previous) + len(self._published)) > 1:
            # As if every number varied already, so that no trial is refused halfway.
            widest = Basis.of(study, [np.outer([0.0, 1.0], np.ones(len(study.state)))])
            borrowing.check_size(Design(study, widest), n_studies)

    def update(self, state: State, history: History) -> State:
        last: Memory | None = state.memory
        history, features = _ReadOnce(history), history.sample_features()
        is_same = last and last.features is not None and last.features.tobytes() == features.tobytes()
        basis = last.sums.design.basis if last and is_same else self._basis(features)
        tails = Tails.of(self.study, history, last and last.tails)
        earlier, scale = self._earlier(basis), tails.scale
        sums = follow(self.study, last and last.sums, history, earlier.design, scale)
        fit, _ = MixedModelFit.of(sums.design, sums.products, earlier.spreads)

        # The regression works in the new outcomes' own unit, and all else in `unit`.
        unit = self._unit(scale, earlier.unit)
        ratio = scale.unit / unit if scale.unit else 1.0
        hypotheses, full_sizes = self._priors(basis, unit if earlier.unit else 0.0)
        belief = borrowing.posterior(hypotheses, fit.evidence.rescaled(ratio))
        mean, covariance = fit.with_baseline(belief.mean / ratio, belief.covariance / ratio**2)
        tables = [(seen, self._ratio(old_unit, unit)) for seen, old_unit in earlier.tables]
        new = TransitionEvidence(self.study, sums.counts), ratio
        future = through_states(self.study, new, tables, unit, self.borrows == "always")
        trust = self._trust(basis, belief, future)
        by_study = trust[:-1].sum(axis=1) / trust.shape[1]
        parameters = {
            "factors": basis.factors,
            "pairs": basis.pairs,
            "scale": np.array(scale),
            "unit": np.array(unit),
            "variances": fit.variances,
            "mediation": np.asarray(fit.mediation),
            "mean": mean,
            "covariance": sums.design.packed(covariance),
            "state_means": (future.means + (self._known / unit if unit else 0.0)) / ratio,
            "state_variances": future.variances / ratio**2,
            "trust": trust[-1],
            "study_trust": by_study,
            "effective_sizes": by_study * full_sizes,
        }
        return State(parameters, Memory(sums, _posterior(fit, parameters), features, tails))

    def restore(self, state: State, history: History, parameters: Parameters) -> State:
        design = Design(self.study, Basis(parameters["factors"], parameters["pairs"]))
        scale = OutcomeScale(*parameters["scale"].tolist())
        sums = follow(self.study, state.memory and state.memory.sums, history, design, scale)
        fit = MixedModelFit(sums.design, sums.products, parameters["variances"], parameters["mediation"])
        return State(parameters, Memory(sums, _posterior(fit, parameters)))

    def preferences(
        self, state: State, features: np.ndarray, states: np.ndarray, participants: np.ndarray
    ) -> np.ndarray:
        (sums, posterior, *_), parameters = state.memory, state.parameters
        found = effects.advantages(sums.design.basis.terms(features), participants, *posterior)
        by_state = parameters["state_means"], parameters["state_variances"]
        return effects.preferences(*found, states, *by_state, self._least_variance, SHARPNESS)

    @cached_property
    def _previous_features(self) -> list[np.ndarray]:
        return [summarized(self.study, log.features) for log in self.previous]

    @cached_property
    def _previous_basis(self) -> Basis:
        return Basis.of(self.study, self._previous_features)

    def _basis(self, features: np.ndarray) -> Basis:
        """The previous studies' terms, unless the trial's own features call for others."""
        if self.previous and len(features) < FEWEST_TO_SET_TERMS:
            return self._previous_basis
        basis = Basis.of(self.study, [*self._previous_features, features])
        return self._previous_basis if self.previous and self._previous_basis.is_near(basis) else basis

    def _earlier_on(self, basis: Basis) -> PreviousEvidence:
        study, design = self.study, Design(self.study, basis)
        sums = [self._sums_over(log, design) for log in self.previous]
        sources = [table_source(design, each.products, each.scale) for each in sums]
        sources += [published_source(study, design, each) for each in self._published]
        spreads = [each.spreads for each in sources if each.spreads is not None]
        prior = SpreadPrior.after(spreads, 1.0 if self.borrows == "always" else SAME_SPREAD)
        units = [each.unit for each in sources if each.unit and study.policy.same_outcome_scale]
        tables = [(TransitionEvidence(study, each.counts), each.scale.unit) for each in sums]
        return PreviousEvidence(
            design, Regions(basis), tables, sources, prior, geometric_mean(units) if units else 0.0
        )

    def _sums_over(self, log: Log, design: Design) -> Sums:
        return follow(self.study, None, log, design, Tails.of(self.study, log).scale)

    def _unit(self, scale: OutcomeScale, old: float) -> float:
        """About the outcome's standard deviation, or 0 if nothing tells of it yet."""
        if self._known_unit or not (old and scale.unit):
            return self._known_unit or scale.unit or old
        # It moves in steps of √2, so that the priors are seldom built again.
        steps = 2 * math.log2(scale.unit / old) * -math.expm1(-scale.size / OUTCOMES_TO_SET_UNIT)
        return old * 2 ** (round(steps) / 2)

    def _ratio(self, old_unit: float, unit: float) -> float:
        """What turns a previous study's standardized effects into the trial's."""
        same = self.study.policy.same_outcome_scale and old_unit and unit
        return min(max(old_unit / unit, 1e-3), 1e3) if same else 1.0

    def _priors_on(self, basis: Basis, unit: float) -> tuple[borrowing.Hypotheses, np.ndarray]:
        """Also how many new decisions at probability ½ would match each study's precision."""
        earlier, pooled = self._earlier(basis), self.borrows == "always"
        scaled = [(each, self._ratio(each.unit, unit)) for each in earlier.sources]
        studies = [each.evidence.rescaled(ratio) for each, ratio in scaled]
        drift = 0.0 if pooled else borrowing.DRIFT * max(borrowing.SIZES) * self._plausible
        sizes = [4 / (each.variance * ratio**2 + drift**2) for each, ratio in scaled]
        if self.study.reward.table:
            sizes = [float(log.is_comparison.sum()) for log in self.previous]
        found = borrowing.hypotheses(earlier.design, earlier.regions, self._plausible, studies, pooled)
        return found, np.array(sizes)

    def _outside_on(self, basis: Basis) -> np.ndarray:
        """(regions, states): the share of each state that lies outside each region."""
        return 1 - Regions(basis).holding(self.study.features_in(np.arange(self.study.n_states)))

    def _trust(self, basis: Basis, belief: borrowing.Posterior, future: Future) -> np.ndarray:
        """(studies + 1, states): the probability that a study still holds there. The last is for any."""
        if len(belief.unchanged) == 1:
            return np.zeros((1, self.study.n_states))
        trust = belief.unchanged[:, None] + belief.changed @ self._outside(basis)
        if self.study.reward.is_immediate or not self.previous:
            return trust
        same = np.ones(trust.shape)
        same[: len(self.previous)], same[-1] = future.same, np.max(future.same, axis=0)
        return np.minimum(trust, same) if self.study.reward.column else same


def _posterior(fit: MixedModelFit, parameters: Parameters) -> tuple:
    design, mean = fit.design, parameters["mean"]
    return mean, design.unpacked(parameters["covariance"]), design.delayed, design.own, *fit.own_terms(mean)
