"""What one previous study says about the effects, from its table or from a published estimate."""

from typing import NamedTuple

import numpy as np

from bhtpr.engine.model.regression import Design, Evidence, MixedModelFit, Products
from bhtpr.engine.model.scale import OutcomeScale
from bhtpr.engine.model.spreads import SpreadPrior
from bhtpr.kernels.cohort.effects import BETA
from bhtpr.study.previous import PublishedEstimate
from bhtpr.study.spec import Study


class StudyEvidence(NamedTuple):
    """All in the study's own `unit`, the standard deviation of its outcome."""

    evidence: Evidence
    unit: float
    variance: float  # of its estimate of a dose's average effect; inf if it has none
    spreads: np.ndarray | None = None  # the posterior of how far its people differ


def table_source(design: Design, products: Products, scale: OutcomeScale) -> StudyEvidence:
    fit, spreads = MixedModelFit.of(design, products, SpreadPrior())
    evidence = fit.evidence
    information = np.diagonal(evidence.precision)[BETA :: design.basis.size].mean()
    return StudyEvidence(evidence, scale.unit, 1 / information if information > 1e-9 else np.inf, spreads)


def published_source(study: Study, design: Design, published: PublishedEstimate) -> StudyEvidence:
    """It speaks only of the constant term, which is the effect averaged over levels and numbers."""
    # Until the trial has outcomes, take the estimate to be of a plausible size.
    size = float(np.hypot(published.estimate, published.standard_error))
    unit = published.outcome_sd or size / study.policy.mixture.plausible_effect
    average = np.zeros(design.size - design.delayed)
    if published.action is None:
        average[BETA :: design.basis.size] = 1 / design.n_doses
    else:
        average[BETA + (study.action_codes.index_of(published.action) - 1) * design.basis.size] = 1.0
    variance = max((published.standard_error / unit) ** 2, 1e-8)
    evidence = Evidence(np.outer(average, average) / variance, average * published.estimate / unit / variance)
    return StudyEvidence(evidence, unit, variance)
