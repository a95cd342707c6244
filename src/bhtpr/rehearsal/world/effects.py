"""The effects that the previous study leaves plausible, from the learner's regression.

The prior gives half of its weight to no effect on anyone, so a study with no evidence yields mostly worlds in
which treatment does nothing. In the other half no part of the regression is exactly zero. The learner may bet
that there is no delayed effect, but worlds that shared the bet would hide what it risks.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from bhtpr.analysis.sample_sizes import read_effect
from bhtpr.core.checks import real_number
from bhtpr.engine.model.basis import Basis
from bhtpr.engine.model.borrowing import shapes
from bhtpr.engine.model.learner import follow
from bhtpr.engine.model.regression import Design, Evidence
from bhtpr.engine.model.sources import published_source, table_source
from bhtpr.engine.model.spreads import GRID, OWN_RESPONSE, OWN_SLOPE, OWN_TRACE, SpreadPrior
from bhtpr.errors import InputError
from bhtpr.kernels.cohort import timelines
from bhtpr.kernels.cohort.effects import BETA
from bhtpr.kernels.cohort.timelines import TRACE_DECAY
from bhtpr.rehearsal.world.pilot import Pilot

NO_EFFECT = 0.5
RESPONSES = [OWN_RESPONSE, OWN_SLOPE]
# The share of a delayed effect that is left after each decision point: it lasts for about 2, 5 or 20.
DECAYS = timelines.DECAYS[1:]


class Effects(NamedTuple):
    """Of one world, in the outcome's unit."""

    immediate: np.ndarray  # (terms, doses): β
    spreads: np.ndarray  # the standard deviation of people's own response, and then of each own slope
    delayed: float = 0.0  # δ, what one dose adds to all later outcomes
    delayed_spread: float = 0.0  # the standard deviation of people's own δ
    decay: float = TRACE_DECAY  # λ

    @property
    def are_none(self) -> bool:
        return not (self.immediate.any() or self.spreads.any() or self.delayed or self.delayed_spread)


class EffectPosterior:
    """A mixture of no effect and of normals over (δ, β), one for each shape and decay."""

    def __init__(self, pilot: Pilot) -> None:
        study, log = pilot.study, pilot.whole
        self.basis = Basis.of(study, [pilot.log.features])
        design, scale = Design(study, self.basis), pilot.scale
        self._unit = scale.unit if study.reward.column else 0.0
        source = table_source(design, follow(study, None, log, design, scale).products, scale)
        evidence, self.published = _with_published(pilot, design, source.evidence, self._unit)

        decays = DECAYS if design.immediate else (TRACE_DECAY,)
        components = list(product(decays, _prior_variances(pilot, design)))
        fits = (_conditioned(variances, _at_rate(evidence, decay)) for decay, variances in components)
        means, self._roots, log_odds = zip(*fits, strict=True)
        self._means, self._decays = np.array(means), [decay for decay, _ in components]
        self._spreads, alike = source.spreads if design.immediate else None, 1.0
        if self._spreads is not None:
            # No effect implies that people respond alike. Savage and Dickey's ratio is the evidence for that.
            alike = (self._spreads[RESPONSES, 0] / SpreadPrior().chances[0, RESPONSES, 0]).prod()
        log_priors = np.log([NO_EFFECT * alike + 1e-300, *[(1 - NO_EFFECT) / len(means)] * len(means)])
        self._chances = softmax(log_priors + np.append(0.0, log_odds))

    @property
    def chance_of_none(self) -> float:
        return float(self._chances[0])

    @property
    def mean(self) -> Effects:
        return self._shared_by_all(self._chances[1:] @ self._means)

    def draw(self, rng: np.random.Generator) -> Effects:
        at, size = rng.choice(len(self._chances), p=self._chances) - 1, self._means.shape[1]
        if at < 0:
            return self._shared_by_all(np.zeros(size))
        effects = self._shared_by_all(self._means[at] + self._roots[at] @ rng.standard_normal(size))
        if self._spreads is None:
            return effects
        response, slope, trace = (
            self._unit * rng.choice(GRID, p=self._spreads[kind]) for kind in (*RESPONSES, OWN_TRACE)
        )
        return effects._replace(
            spreads=np.repeat([response, slope], [1, self.basis.n_main - 1]),
            delayed_spread=trace / _share_seen(self._decays[at]),
            decay=self._decays[at],
        )

    def constant(self, sizes: Sequence[float]) -> Effects:
        """These effects of the doses, for everyone and in every state."""
        return Effects(np.outer(np.eye(1, self.basis.size), sizes), np.zeros(self.basis.n_main))

    def _shared_by_all(self, coefficients: np.ndarray) -> Effects:
        delayed, immediate = self._unit * coefficients[0], self._unit * coefficients[1:]
        return Effects(immediate.reshape(-1, self.basis.size).T, np.zeros(self.basis.n_main), float(delayed))


def check_units(pilot: Pilot, n_tables: int, effect: Any) -> None:
    """Simulated outcomes are in the first table's unit. If it is the only study, that is the other unit."""
    study = pilot.study
    if (
        study.policy.same_outcome_scale
        or not study.reward.column
        or n_tables + len(study.previous.published) > 1
    ):
        return
    # With a standard deviation of 0, only what was given in the outcome's unit is left.
    in_unit = effect is not None and any(stated_effects(pilot, effect, 0.0))
    if in_unit or study.costs.any():
        other = "give the effect in standard deviations, such as 0.1sd" if in_unit else "remove the cost"
        raise InputError(
            f"The {'effect' if in_unit else 'cost'} is in this study's unit, and the previous table is in "
            "another (same_outcome_scale = false). Convert the table's outcome to this study's unit, or "
            f"{other}."
        )


def stated_effects(pilot: Pilot, effect: Any, sd: float) -> list[float]:
    """One for each dose, in the outcome's unit, from numbers or from text such as "0.1sd" or "2, 3.5"."""
    study, doses = pilot.study, pilot.study.n_actions - 1
    if not study.reward.column:
        raise InputError("An effect cannot be stated with a reward table, which says what actions are worth.")
    parts = effect.split(",") if isinstance(effect, str) else effect
    parts = list(parts) if isinstance(parts, list | tuple | np.ndarray) else [parts]
    if len(parts) not in (1, doses):
        raise InputError(f"effect has {len(parts)} values. Give one, or one for each dose ({doses}).")
    reach, sizes = float(np.ptp(pilot.outcome[pilot.scored])), []
    for part in parts:
        if isinstance(part, str):
            try:
                part = read_effect(part, sd)
            except ValueError:
                raise InputError(
                    f"effect is {effect!r}. Give a number in the outcome's unit, such as 2.5, or in standard "
                    "deviations, such as 0.1sd."
                ) from None
        name = "effect, which cannot exceed the range of the previous study's outcomes,"
        sizes.append(real_number(part, name, -reach, reach))
    return sizes * (doses // len(sizes))


def _with_published(
    pilot: Pilot, design: Design, evidence: Evidence, unit: float
) -> tuple[Evidence, list[int]]:
    """Published estimates speak for the doses that the table never tried. Also returns those doses."""
    study, (precision, shift), doses = pilot.study, evidence, []
    for dose in (each for each in pilot.untried if each and unit):
        for published in study.previous.published:
            if published.action is None or study.action_codes.index_of(published.action) == dose:
                of_dose = published.model_copy(update={"action": study.actions[dose]})
                source = published_source(study, design, of_dose)
                more = source.evidence.rescaled(source.unit / unit if study.policy.same_outcome_scale else 1)
                precision, shift = precision + more.precision, shift + more.shift
                doses.append(dose)
    return Evidence(precision, shift), sorted(set(doses))


def _prior_variances(pilot: Pilot, design: Design) -> np.ndarray:
    """(shapes, effects): the learner's shapes that have a δ, and the same with no moderators."""
    plausible = pilot.study.policy.mixture.plausible_effect
    # An episode's doses share its outcome.
    plausible /= pilot.longest_episode**0.5 if pilot.paid_at_end else 1
    delayed, immediate = np.split(shapes(design, plausible), [BETA], axis=1)
    moderated = np.insert(immediate, 0, delayed.sum(axis=1).max(), axis=1)
    is_average = np.append(True, np.arange(moderated.shape[1] - 1) % design.basis.size == 0)
    return np.unique(np.concatenate([moderated, moderated * is_average]), axis=0)


def _at_rate(evidence: Evidence, decay: float) -> Evidence:
    """About (δ, β), if the trace with this decay carries the whole delayed effect."""
    kept = np.r_[timelines.DECAYS.index(decay), BETA : len(evidence.shift)]
    return Evidence(evidence.precision[np.ix_(kept, kept)], evidence.shift[kept])


def _share_seen(decay: float) -> float:
    """The slope on the slowest trace alone, for a delayed effect of 1 that fades at this rate instead."""
    return (1 - decay) * (1 + DECAYS[-1]) / (1 - DECAYS[-1] * decay)


def _conditioned(variances: np.ndarray, evidence: Evidence) -> tuple[np.ndarray, np.ndarray, float]:
    """The posterior's mean and a root of its covariance, and the log Bayes factor against no effect."""
    sds = np.sqrt(variances)
    lower = np.linalg.cholesky(np.eye(len(sds)) + sds[:, None] * evidence.precision * sds)
    root = sds[:, None] * np.linalg.inv(lower).T
    whitened = root.T @ evidence.shift
    return root @ whitened, root, float(whitened @ whitened / 2 - np.log(np.diag(lower)).sum())
