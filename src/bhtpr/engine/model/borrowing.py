"""Hypotheses about how the effects (δ, β) relate to those of previous studies, and their posterior.

Each hypothesis is a normal prior, so its evidence has a closed form. It combines a shape of the effects,
the set of previous studies that are related to this one, and what has changed since those: nothing, a
little everywhere, or a lot in one region.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from bhtpr.engine.model.regression import Design, Evidence

# A shape is a size, as a share of `plausible_effect`, with or without bends and products, and delayed effects.
SIZES = (0.25, 1.0)
VARIATION, CURVATURE, DELAYED = 1.0, 0.7, 1.0
RELATED = 0.7
SAME, SIMILAR, REGIONAL = 0.4, 0.3, 0.3
SAME_DRIFT, SIMILAR_DRIFT = 0.05, 0.3


class Hypotheses(NamedTuple):
    means: np.ndarray  # (hypotheses, effects)
    covariances: np.ndarray
    log_priors: np.ndarray
    related: np.ndarray  # (hypotheses, studies)
    regional: np.ndarray  # the hypotheses that each have a variant for every region
    regions: np.ndarray  # (regions, effects): one standard deviation of each region's change


class Posterior(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    # Probabilities that a study is related with no regional change, or with a change in each region.
    unchanged: np.ndarray  # (studies + 1,); the last is for any study
    changed: np.ndarray  # (studies + 1, regions)


def shapes(design: Design, plausible: float) -> np.ndarray:
    """(shapes, effects): the prior variances of δ and of each dose's terms."""
    basis, found = design.basis, []
    variables = max(basis.n_variables, 1)
    curved_terms = variables * (variables + 1) / 2
    for size, curved, delayed in product(SIZES, (0, 1), (0, 1)):
        terms = np.full(basis.size, curved * CURVATURE**2 / curved_terms)
        terms[0], terms[1 : basis.n_main] = 1.0, VARIATION**2 / variables
        later = delayed * design.immediate * DELAYED**2
        found.append((size * plausible) ** 2 * np.append(later, np.tile(terms, design.n_doses)))
    return np.unique(found, axis=0)


def hypotheses(design: Design, plausible: float, studies: Sequence[Evidence], pooled: bool) -> Hypotheses:
    """With `pooled`, every study is related and nothing has changed."""
    variances = shapes(design, plausible)
    priors = variances[:, :, None] * np.eye(variances.shape[1])
    zeros, even = np.zeros(variances.shape), np.full(len(priors), -np.log(len(priors)))
    alone = [_log_sum(_condition(zeros, priors, study)[2] + even) for study in studies]
    found = []
    for related in product((True,) if pooled else (False, True), repeat=len(studies)):
        chosen = np.array(related, bool)
        log_prior = np.log(np.where(chosen, RELATED, 1 - RELATED)).sum()
        if not chosen.any():
            found.append((zeros, priors, log_prior + even, chosen, False))
            continue
        together = Evidence(
            *map(sum, zip(*(s for s, on in zip(studies, related, strict=True) if on), strict=True))
        )
        means, covariances, fits = _condition(zeros, priors, together)
        # Studies that contradict each other cannot all be related. Agreeing earns them no trust.
        agreement = min(_log_sum(fits + even) - np.array(alone) @ chosen, 0)
        log_priors = log_prior + agreement + fits - _log_sum(fits)
        drifts = [(0.0, 1.0)] if pooled else [(SAME_DRIFT, SAME), (SIMILAR_DRIFT, SIMILAR)]
        for drift, share in drifts:
            drifted = covariances + drift**2 * np.diag(variances.max(axis=0))
            found.append((means, drifted, log_priors + np.log(share), chosen, drift == SAME_DRIFT))
    means, covariances, log_priors, related, regional = zip(*found, strict=True)  # type: ignore[assignment]
    regions = design.basis.regions
    return Hypotheses(
        np.concatenate(means),
        np.concatenate(covariances),
        np.concatenate(log_priors),
        np.repeat(related, len(priors), axis=0).reshape(len(found) * len(priors), len(studies)),
        np.flatnonzero(np.repeat(regional, len(priors))),
        plausible * np.column_stack([np.zeros(len(regions)), np.tile(regions, design.n_doses)]),
    )


def posterior(prior: Hypotheses, evidence: Evidence) -> Posterior:
    """The mean and covariance of the mixture over all hypotheses, and how far each study is trusted."""
    means, covariances, fits = _condition(prior.means, prior.covariances, evidence)
    log_weights, regions, at = prior.log_priors + fits, prior.regions, prior.regional
    # A regional change adds one term to the covariance, so it is one more step from its parent's posterior.
    pulls = regions @ evidence.precision
    directions = regions - pulls @ covariances[at]
    variances = 1 / (1 + (directions * pulls).sum(axis=2))
    scores = regions @ evidence.shift - means[at] @ pulls.T
    log_regional = log_weights[at, None] + (np.log(variances) + variances * scores**2) / 2
    log_regional += np.log(REGIONAL / SAME / len(regions))
    total = _log_sum(np.append(log_weights, log_regional))
    weights, regional = np.exp(log_weights - total), np.exp(log_regional - total)

    regional_means = means[at, None] + (variances * scores)[:, :, None] * directions
    all_means = np.concatenate([means, regional_means.reshape(-1, means.shape[1])])
    all_weights, with_variants = np.append(weights, regional), weights.copy()
    with_variants[at] += regional.sum(axis=1)
    mean, directions = all_weights @ all_means, directions.reshape(-1, means.shape[1])
    covariance = (with_variants @ covariances.reshape(len(means), -1)).reshape(covariances.shape[1:])
    covariance += (directions.T * (regional * variances).ravel()) @ directions
    covariance += ((all_means - mean).T * all_weights) @ (all_means - mean)
    related = np.column_stack([prior.related, prior.related.any(axis=1)]).T
    return Posterior(mean, covariance, related @ weights, related[:, at] @ regional)


def _condition(
    means: np.ndarray, covariances: np.ndarray, evidence: Evidence
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each normal prior's posterior mean and covariance, and its log evidence. A prior may be singular."""
    precision, shift = evidence
    growth = np.eye(len(shift)) + covariances @ precision
    after = np.linalg.solve(growth, covariances)
    scores = shift - means @ precision
    steps = (after @ scores[:, :, None])[:, :, 0]
    fits = ((scores * steps + means * (shift + scores)).sum(axis=1) - np.linalg.slogdet(growth)[1]) / 2
    return means + steps, after, fits


def _log_sum(logs: np.ndarray) -> float:
    return float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))
