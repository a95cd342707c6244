"""Hypotheses about how the effects (δ, β) relate to those of previous studies, and their posterior.

Each hypothesis is a normal prior, so its evidence has a closed form. It combines a shape of the effects,
the set of previous studies that are related to this one, and what has changed since those: nearly nothing,
or in one region a shift of the effect, or a factor on it.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from bhtpr.engine.model.matrices import invert
from bhtpr.engine.model.regions import Regions
from bhtpr.engine.model.regression import Design, Evidence
from bhtpr.errors import InputError
from bhtpr.kernels.cohort.effects import BETA

# A shape takes one standard deviation of each kind, as shares of `plausible_effect`: that of the constant and
# the main terms, that of bends and products relative to it, and that of the whole delayed effect.
SIZES, CURVATURES, DELAY_SIZE = (0.4, 1.5), (0.0, 1.0), 0.8
# That effect is none, fast or slow. Traces share its variance, so that a rate between two is followed too.
DELAYS = DELAY_SIZE**2 * np.array([[0, 0, 0, 0], [1 / 3, 1 / 3, 1 / 3, 0], [0, 0, 1 / 2, 1 / 2]])
RELATED, DRIFT = 0.7, 0.1
# A shift may be large, or a big change in one region would cost a study its trust in all the others.
SHIFT_SIZE = 2.0
# What has changed since the related studies. Half of each change's probability is for "everywhere".
UNCHANGED, SHIFTED, SCALED = 0.4, 0.1, 0.5
# A variance that stands for 0, and keeps every prior invertible.
NO_VARIANCE = 1e-14
MAX_ENTRIES = 3 * 2**24


class Hypotheses(NamedTuple):
    """The last `len(changes)` borrow, and have a variant for every change."""

    means: np.ndarray  # (hypotheses, effects)
    precisions: np.ndarray
    log_weights: np.ndarray  # the log prior, plus half the log determinant of the precision
    related: np.ndarray  # (studies + 1, hypotheses); the last row is for any study
    # A variant adds t × its change to the effects, with t ~ N(centre, 1).
    changes: np.ndarray  # (those that borrow, 2 × regions, effects): the shifts, then the factors
    centres: np.ndarray
    log_odds: np.ndarray  # of each variant against its hypothesis


class Posterior(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    # Probabilities that a study is related with no change, or with a change in each region.
    unchanged: np.ndarray  # (studies + 1,); the last is for any study
    changed: np.ndarray  # (studies + 1, regions)


def shapes(design: Design, plausible: float) -> np.ndarray:
    """(shapes, effects): the prior variances of δ and of each dose's terms."""
    basis, found = design.basis, []
    variables = max(basis.n_variables, 1)
    curvatures = CURVATURES if basis.size > basis.n_main else (0.0,)
    for size, curvature, delay in product(SIZES, curvatures, DELAYS if design.immediate else DELAYS[:1]):
        terms = [1.0] + [1 / variables] * (basis.n_main - 1)
        terms += [curvature**2 * 2 / (variables * (variables + 1))] * (basis.size - basis.n_main)
        found.append(np.append(delay, size**2 * np.tile(terms, design.n_doses)))
    return plausible**2 * np.array(found) + NO_VARIANCE


def hypotheses(
    design: Design, regions: Regions, plausible: float, studies: Sequence[Evidence], pooled: bool
) -> Hypotheses:
    """With `pooled`, every study is related and nothing has changed."""
    variances = shapes(design, plausible)
    (n_shapes, size), sets = variances.shape, _sets(len(studies), pooled)
    zeros, precisions = np.zeros(variances.shape), np.eye(size) / variances[:, :, None]
    drift = np.diag(0 * variances[0] if pooled else DRIFT**2 * variances.max(axis=0))
    found, evidence_of = [], {}
    for related in sets:
        chosen = [each for each, on in zip(studies, related, strict=True) if on]
        precision = sum((each.precision for each in chosen), np.zeros((size, size)))
        shift = sum((each.shift for each in chosen), np.zeros(size))
        means, matrices, fits = _conditioned(zeros, precisions, Evidence(precision, shift))
        fits -= np.log(variances).sum(axis=1) / 2
        evidence_of[related] = total = float(np.logaddexp.reduce(fits))
        # Studies that contradict each other cannot all be related. Agreeing earns them no trust.
        agreement = 0.0
        if len(chosen) > 1 and not pooled:
            alone = [tuple(row) for row in np.eye(len(studies), dtype=bool)[list(related)].tolist()]
            agreement = min(
                total + (len(chosen) - 1) * np.log(n_shapes) - sum(map(evidence_of.__getitem__, alone)), 0
            )
        log_prior = np.log(np.where(related, RELATED, 1 - RELATED)).sum() + agreement + fits - total
        if chosen:
            matrices += drift
            log_prior += np.log(UNCHANGED)
        found.append((means, matrices, log_prior - invert(matrices) / 2))
    means, precisions, log_weights = map(np.concatenate, zip(*found, strict=True))
    related_to = np.repeat([(*related, any(related)) for related in sets], n_shapes, axis=0).T * 1.0
    variants = _variants(design, regions, plausible, means[len(means) if pooled else n_shapes :])
    return Hypotheses(means, precisions, log_weights, related_to, *variants)


def _sets(n_studies: int, pooled: bool) -> list[tuple[bool, ...]]:
    """Which studies are related. Smaller sets come first."""
    return sorted(product((True,) if pooled else (False, True), repeat=n_studies), key=sum)


def check_size(design: Design, n_studies: int) -> None:
    """Each study doubles the hypotheses, and each of those holds matrices over the effects."""
    n_shapes, size = shapes(design, 1.0).shape
    if 2**n_studies * n_shapes * size * max(size, 2 * len(Regions(design.basis))) > MAX_ENTRIES:
        raise InputError(
            f"With this many actions and features, {n_studies} previous studies are too many to weigh one by "
            "one. Leave out the least relevant, join similar ones in one table, or use fewer features."
        )


def _variants(
    design: Design, regions: Regions, plausible: float, means: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `changes`, `centres` and `log_odds` for hypotheses with these means. No change touches δ."""
    count, size = len(regions), design.basis.size
    changes = np.zeros((len(means), 2, count, means.shape[1]))
    if len(means):
        changes[:, 0, :, BETA:] = np.tile(
            regions.parts_of(SHIFT_SIZE * plausible * np.eye(1, size))[0], design.n_doses
        )
        parts = regions.parts_of(means[:, BETA:].reshape(-1, size)).reshape(len(means), -1, count, size)
        changes[:, 1, :, BETA:] = parts.transpose(0, 2, 1, 3).reshape(len(means), count, -1)
    shares = np.array([0.5, *[0.5 / (count - 1)] * (count - 1)]) if count > 1 else np.ones(1)
    log_odds = np.log(np.outer([SHIFTED, SCALED], shares).ravel() / UNCHANGED)
    # With t centred on -1 the factor 1 + t is standard normal: the effect may have faded, or turned round.
    return changes.reshape(len(means), 2 * count, means.shape[1]), np.repeat([0.0, -1.0], count), log_odds


def posterior(prior: Hypotheses, evidence: Evidence) -> Posterior:
    """The mean and covariance of the mixture over all hypotheses, and how far each study is trusted."""
    means, covariances, fits = _conditioned(prior.means, prior.precisions, evidence)
    (count, size), first, changes = means.shape, len(means) - len(prior.changes), prior.changes
    # A change adds one term, t, to its hypothesis, so its posterior is one step from that without it.
    pulls = (changes.reshape(-1, size) @ evidence.precision).reshape(changes.shape)
    directions = changes - pulls @ covariances[first:]
    information = np.maximum(1 + np.vecdot(directions, pulls), 1)
    scores = prior.centres + np.matvec(changes, evidence.shift - means[first:] @ evidence.precision)
    steps, fits = scores / information, fits + prior.log_weights
    gains = (scores * steps - prior.centres**2 - np.log(information)) / 2 + prior.log_odds
    gains += fits[first:, None]
    top = max(fits.max(), gains.max(initial=-np.inf))
    unchanged, changed = np.exp(fits - top), np.exp(gains - top)
    shares = unchanged.copy()
    shares[first:] += changed.sum(axis=1)

    total, weighted = shares.sum(), changed * steps
    moved, flat = np.vecmat(weighted, directions), directions.reshape(-1, size)
    whole = shares[:, None] * means
    whole[first:] += moved
    mean = whole.sum(axis=0) / total
    squares = (shares @ covariances.reshape(count, -1)).reshape(size, size) + whole.T @ means
    squares += means[first:].T @ moved + (flat.T * (changed / information + weighted * steps).ravel()) @ flat
    by_study, half = prior.related[:, first:] @ changed / total, len(prior.centres) // 2
    trust = prior.related @ unchanged / total, by_study[:, :half] + by_study[:, half:]
    return Posterior(mean, squares / total - mean[:, None] * mean, *trust)


def _conditioned(
    means: np.ndarray, precisions: np.ndarray, evidence: Evidence
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each normal prior's posterior mean and covariance, and its log evidence less ½ log |its precision|."""
    covariances, scores = precisions + evidence.precision, evidence.shift - means @ evidence.precision
    log_determinants = invert(covariances)
    steps = np.matvec(covariances, scores)
    fits = np.vecdot(steps + means, scores) + means @ evidence.shift - log_determinants
    return means + steps, covariances, fits / 2
