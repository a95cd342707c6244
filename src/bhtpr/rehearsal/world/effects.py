"""The effects that the previous study leaves plausible, from the learner's regression.

The prior gives half of its weight to no effect on anyone. The rest is shared among the learner's shapes, with
or without moderators, and with people who differ or not. So a study with no evidence yields mostly worlds in
which treatment does nothing.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from bhtpr.core.checks import real_number
from bhtpr.engine.model.basis import Basis
from bhtpr.engine.model.borrowing import shapes
from bhtpr.engine.model.learner import follow
from bhtpr.engine.model.regression import Design, Evidence
from bhtpr.engine.model.scale import OutcomeScale
from bhtpr.engine.model.sources import published_source, table_source
from bhtpr.engine.model.spreads import GRID, OWN_RESPONSE, OWN_SLOPE, SpreadPrior
from bhtpr.errors import InputError
from bhtpr.rehearsal.world.pilot import Pilot

NO_EFFECT = 0.5
RESPONSES = [OWN_RESPONSE, OWN_SLOPE]


class Effects(NamedTuple):
    """Of one world, in the outcome's unit."""

    immediate: np.ndarray  # (terms, doses): β
    delayed: float  # δ
    spreads: np.ndarray  # the standard deviation of people's own response, and then of each own slope

    @property
    def are_none(self) -> bool:
        return not (self.immediate.any() or self.delayed or self.spreads.any())


class EffectPosterior:
    def __init__(self, pilot: Pilot) -> None:
        study, log = pilot.study, pilot.whole
        self.basis = Basis.of(study, [pilot.log.features])
        design, scale = Design(study, self.basis), OutcomeScale.of(log.sample_outcomes())
        self._unit = scale.unit if study.reward.column else 0.0
        source = table_source(design, follow(study, None, log, design, scale).products, scale)
        evidence, self.published = _with_published(pilot, design, source.evidence, self._unit)

        plausible = study.policy.mixture.plausible_effect
        # An episode's doses share its outcome.
        plausible /= pilot.longest_episode**0.5 if pilot.paid_at_end else 1
        moderated = shapes(design, plausible)
        is_average = np.append(True, np.arange(moderated.shape[1] - 1) % self.basis.size == 0)
        priors = np.unique(np.concatenate([moderated, moderated * is_average]), axis=0)
        means, self._roots, log_odds = zip(*(_conditioned(each, evidence) for each in priors), strict=True)
        self._means = np.array(means)
        self._spreads, self._chance_alike = None, 0.5
        if design.immediate and source.spreads is not None:
            self._spreads = source.spreads[RESPONSES]
            # Savage and Dickey's ratio: the evidence that people's responses do not differ.
            alike = (self._spreads[:, 0] / SpreadPrior().chances[0, RESPONSES, 0]).prod()
            self._chance_alike = alike / (1 + alike)
        # No effect implies that people are alike, which otherwise has even odds.
        none = NO_EFFECT * 2 * self._chance_alike + 1e-300
        log_priors = np.log([none, *[(1 - NO_EFFECT) / len(means)] * len(means)])
        self._chances = softmax(log_priors + np.append(0.0, log_odds))

    @property
    def chance_of_none(self) -> float:
        return float(self._chances[0])

    @property
    def mean(self) -> Effects:
        return self._effects(self._chances[1:] @ self._means, np.zeros(2))

    def draw(self, rng: np.random.Generator) -> Effects:
        shape = rng.choice(len(self._chances), p=self._chances) - 1
        if shape < 0:
            return self._effects(np.zeros(self._means.shape[1]), np.zeros(2))
        drawn = self._means[shape] + self._roots[shape] @ rng.standard_normal(self._means.shape[1])
        if self._spreads is None or rng.random() < self._chance_alike:
            return self._effects(drawn, np.zeros(2))
        return self._effects(drawn, np.array([rng.choice(GRID, p=each) for each in self._spreads]))

    def constant(self, sizes: Sequence[float]) -> Effects:
        """These effects of the doses, for everyone and in every state."""
        return Effects(np.outer(np.eye(1, self.basis.size), sizes), 0.0, np.zeros(self.basis.n_main))

    def _effects(self, coefficients: np.ndarray, spreads: np.ndarray) -> Effects:
        delayed, immediate = self._unit * coefficients[0], self._unit * coefficients[1:]
        own = self._unit * np.repeat(spreads, [1, self.basis.n_main - 1])
        return Effects(immediate.reshape(-1, self.basis.size).T, float(delayed), own)


def stated_effects(pilot: Pilot, effect: Any) -> list[float]:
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
            text, in_sds = re.subn(r"sd\s*$", "", part, flags=re.IGNORECASE)
            try:
                part = float(text) * (pilot.sd if in_sds else 1)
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


def _conditioned(variances: np.ndarray, evidence: Evidence) -> tuple[np.ndarray, np.ndarray, float]:
    """The posterior's mean and a root of its covariance, and the log Bayes factor against no effect."""
    sds = np.sqrt(variances)
    lower = np.linalg.cholesky(np.eye(len(sds)) + sds[:, None] * evidence.precision * sds)
    root = sds[:, None] * np.linalg.inv(lower).T
    whitened = root.T @ evidence.shift
    return root @ whitened, root, float(whitened @ whitened / 2 - np.log(np.diag(lower)).sum())
