"""Learning rewards. Every constant here is estimated from the rewards, so their unit does not matter."""

import math

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.evidence import (
    HYPOTHESES,
    borrowed_fraction,
    fill_likelihoods,
    normal_log_evidence,
    normal_posterior,
)
from bhtpr.kernels.online.memory import AVERAGED, REWARDS, Learner
from bhtpr.kernels.online.planning import COARSE_TOLERANCE


@subroutine
def record_reward(learner: Learner, row: int, reward: float, replaces: float, ends: bool) -> None:
    """Add a reward to a row's running mean and squares, in place of `replaces` unless that is NaN."""
    entry, status = learner.rows[row], learner.status[0]
    mean = entry.reward
    if math.isnan(replaces):
        entry.n_rewards += 1.0
        entry.reward += (reward - mean) / entry.n_rewards
        entry.squares += (reward - mean) * (reward - entry.reward)
    else:
        entry.reward += (reward - replaces) / entry.n_rewards
        entry.squares = max(
            0.0, entry.squares + (reward - replaces) * (reward - entry.reward + replaces - mean)
        )
    if ends:
        status.best_terminal_reward = max(status.best_terminal_reward, reward)
    if abs(reward) > 2.0 * status.largest_reward:
        status.largest_reward = abs(reward)
        status.reset_due = True


@subroutine
def prior_reward(learner: Learner, study: int, row: int) -> float:
    """A previous study's mean reward of a row, on the new study's scale."""
    scales = learner.studies[study]
    return scales.offset + scales.slope * learner.study_rows[study, row].reward


@subroutine
def _match_scales(learner: Learner, study: int) -> None:
    """Map the old rewards onto the new by matching their mean and spread over the pairs that both saw."""
    status, scales = learner.status[0], learner.studies[study]
    total = old = new = old_squares = new_squares = old_largest = 0.0
    for row in range(len(learner.rows)):
        entry, before = learner.rows[row], learner.study_rows[study, row]
        if before.n_rewards > 0.0:
            old_largest = max(old_largest, abs(before.reward))
            weight = entry.n_rewards * before.n_rewards / (entry.n_rewards + before.n_rewards)
            total += weight
            old += weight * before.reward
            new += weight * entry.reward
            old_squares += weight * before.reward**2
            new_squares += weight * entry.reward**2
    if old_squares > 0.0 and new_squares > 0.0:
        # If both rewards look constant, the 1e-9 of the means that is kept gives the ratio of sizes.
        old_spread = old_squares - (1.0 - 1e-9) * old * old / total
        new_spread = new_squares - (1.0 - 1e-9) * new * new / total
        alike = (old_spread > 1e-6 * old_squares) == (new_spread > 1e-6 * new_squares)
        scales.slope = math.sqrt(new_spread / old_spread if alike else new_squares / old_squares)
    elif old_largest > 0.0:
        scales.slope = (status.largest_reward if status.largest_reward > 0.0 else 1.0) / old_largest
    scales.offset = (new - scales.slope * old) / total if total > 0.0 else 0.0


@subroutine
def _moments(learner: Learner, terminal_weight: float) -> tuple[float, float, float, float]:
    """Over rows with rewards: the mean, an untried row's mean, and the variances between and within rows.

    Rows that can end count `terminal_weight` each. It raises `status.scale` to the largest weighted mean.
    """
    status = learner.status[0]
    rows = centre = between = within = freedom = 0.0
    highest = -math.inf
    for row in range(len(learner.rows)):
        entry = learner.rows[row]
        for study in range(-1, len(learner.studies)):
            source, mean, count, squares = 1.0, entry.reward, entry.n_rewards, entry.squares
            if study >= 0:
                scales, before = learner.studies[study], learner.study_rows[study, row]
                source = scales.reward_weight
                mean, count = prior_reward(learner, study, row), before.n_rewards
                squares = scales.slope**2 * before.squares
            weight = source * (terminal_weight if entry.can_end else 1.0)
            if count > 0.0 and weight > 0.0:
                rows += weight
                between += weight * (rows - weight) / rows * (mean - centre) ** 2
                centre += weight * (mean - centre) / rows
                within += weight * squares
                freedom += weight * max(count - 1.0, 0.0)
                highest = max(highest, mean) if weight > 0.5 else highest
                status.scale = max(status.scale, weight * abs(mean))
    # One pseudo-row, a whole `scale` from the rest, keeps both variances above zero.
    spread = (between + status.scale**2) / (rows + 1.0)
    deviation = math.sqrt(between / rows) if rows > 0.0 else 0.0
    return centre, max(centre, min(centre + deviation, highest)), spread, (within + spread) / (freedom + 1.0)


@subroutine
def summarise_rewards(learner: Learner) -> None:
    """Estimate the size of rewards, how their means vary between rows, and their noise within rows."""
    settings, status = learner.settings[0], learner.status[0]
    for study in range(len(learner.studies) if settings.different_outcome_scales else 0):
        _match_scales(learner, study)
    status.scale = status.largest_reward
    _moments(learner, 1.0)
    if status.scale == 0.0:
        status.scale = 1.0
    _, _, status.between_variance, status.terminal_noise = _moments(learner, 1.0)
    # A terminal reward says little about what other steps pay.
    status.mean_reward, status.untried_reward, _, status.noise = _moments(learner, 1e-9)
    if settings.model == AVERAGED:
        # Mixture is optimistic by this spread at every step, so terminal rewards must not set its size.
        scale, status.scale = status.scale, COARSE_TOLERANCE * status.scale
        _moments(learner, 1e-9)
        _, _, status.between_variance, status.noise = _moments(learner, 1e-9)
        status.scale = scale


@subroutine
def row_noise(learner: Learner, row: int) -> float:
    """The variance of one reward of a row: as all studies saw it, shrunk towards that of all rows."""
    entry, status, pooled_count = learner.rows[row], learner.status[0], learner.settings[0].similar_worth
    squares = entry.squares + pooled_count * (status.terminal_noise if entry.can_end else status.noise)
    freedom = max(entry.n_rewards - 1.0, 0.0) + pooled_count
    for study in range(len(learner.studies)):
        scales, before = learner.studies[study], learner.study_rows[study, row]
        squares += scales.reward_weight * scales.slope**2 * before.squares
        freedom += scales.reward_weight * max(before.n_rewards - 1.0, 0.0)
    return squares / freedom


@subroutine
def _borrowed_posterior(
    learner: Learner, study: int, row: int, fraction: float, noise: float
) -> tuple[float, float]:
    """The mean and variance of a row's mean reward, given only that fraction of a previous study."""
    status = learner.status[0]
    # Mixture's "unrelated" ignores that the study saw a row end.
    unrelated = fraction == 0.0 and learner.settings[0].model == AVERAGED
    ends = learner.rows[row].has_ended if unrelated else learner.rows[row].can_end
    spread = status.scale**2 if ends else status.between_variance
    if fraction == 0.0:
        return status.mean_reward, spread
    borrowed = fraction * learner.study_rows[study, row].n_rewards
    return normal_posterior(status.mean_reward, spread, prior_reward(learner, study, row), borrowed, noise)


@subroutine
def reward_posterior(learner: Learner, study: int, row: int, fraction: float) -> tuple[float, float]:
    """The posterior mean and variance of a row's mean reward, given the new data too."""
    noise = row_noise(learner, row)
    mean, variance = _borrowed_posterior(learner, study, row, fraction, noise)
    return normal_posterior(mean, variance, learner.rows[row].reward, learner.rows[row].n_rewards, noise)


@subroutine
def score_rewards(learner: Learner, study: int, state: int) -> None:
    """Recompute a state's log evidence for each hypothesis from its rewards alone."""
    settings, evidence = learner.settings[0], learner.study_states[study, state].reward_evidence
    for hypothesis in range(HYPOTHESES):
        evidence[hypothesis] = 0.0
    for row in range(state * settings.n_actions, (state + 1) * settings.n_actions):
        entry, seen_before = learner.rows[row], learner.study_rows[study, row].n_rewards
        if entry.n_rewards > 0.0 and seen_before > 0.0:
            noise = row_noise(learner, row)
            for hypothesis in range(HYPOTHESES):
                fraction = borrowed_fraction(hypothesis, seen_before, settings.similar_worth)
                mean, variance = _borrowed_posterior(learner, study, row, fraction, noise)
                evidence[hypothesis] += normal_log_evidence(
                    mean, variance, entry.reward, entry.n_rewards, noise
                )
    fill_likelihoods(evidence, learner.study_states[study, state].likelihoods[REWARDS])
