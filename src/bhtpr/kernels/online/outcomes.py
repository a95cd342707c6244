"""Learning rewards. Every constant here is estimated from the rewards, so their unit does not matter."""

import math

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.evidence import (
    HYPOTHESES,
    borrowed_fraction,
    fill_likelihoods,
    outcome_belief,
    outcome_log_evidence,
)
from bhtpr.kernels.online.memory import AVERAGED, OUTCOMES, Learner
from bhtpr.kernels.online.planning import COARSE_TOLERANCE


@subroutine
def record_outcome(me: Learner, row: int, reward: float, replaces: float, ends: bool) -> None:
    """Add a reward to a row's running mean and squares, in place of `replaces` unless that is NaN."""
    entry, status = me.rows[row], me.status[0]
    mean = entry.reward
    if math.isnan(replaces):
        entry.outcomes += 1.0
        entry.reward += (reward - mean) / entry.outcomes
        entry.squares += (reward - mean) * (reward - entry.reward)
    else:
        entry.reward += (reward - replaces) / entry.outcomes
        entry.squares = max(
            0.0, entry.squares + (reward - replaces) * (reward - entry.reward + replaces - mean)
        )
    if ends:
        status.best_ending = max(status.best_ending, reward)
    if abs(reward) > 2.0 * status.largest_reward:
        status.largest_reward = abs(reward)
        status.reset_due = True


@subroutine
def prior_reward(me: Learner, study: int, row: int) -> float:
    """A previous study's mean outcome of a row, on the new study's scale."""
    return me.studies[study].offset + me.studies[study].slope * me.study_rows[study, row].reward


@subroutine
def _match_scales(me: Learner, study: int) -> None:
    """Map the old outcome onto the new by matching their mean and spread over the pairs that both saw."""
    status, scales = me.status[0], me.studies[study]
    total = old = new = old_squares = new_squares = old_largest = 0.0
    for row in range(len(me.rows)):
        entry, before = me.rows[row], me.study_rows[study, row]
        if before.outcomes > 0.0:
            old_largest = max(old_largest, abs(before.reward))
            weight = entry.outcomes * before.outcomes / (entry.outcomes + before.outcomes)
            total += weight
            old += weight * before.reward
            new += weight * entry.reward
            old_squares += weight * before.reward**2
            new_squares += weight * entry.reward**2
    if old_squares > 0.0 and new_squares > 0.0:
        # While both outcomes look constant, the sliver of the means that is kept gives the ratio of sizes.
        old_spread = old_squares - (1.0 - 1e-9) * old * old / total
        new_spread = new_squares - (1.0 - 1e-9) * new * new / total
        alike = (old_spread > 1e-6 * old_squares) == (new_spread > 1e-6 * new_squares)
        scales.slope = math.sqrt(new_spread / old_spread if alike else new_squares / old_squares)
    elif old_largest > 0.0:
        scales.slope = (status.largest_reward if status.largest_reward > 0.0 else 1.0) / old_largest
    scales.offset = (new - scales.slope * old) / total if total > 0.0 else 0.0


@subroutine
def _moments(me: Learner, ending_weight: float) -> tuple[float, float, float, float]:
    """Over rows with outcomes: the usual mean, a good one, their variance, and the variance within rows.

    Rows that can end count `ending_weight` each. It also raises `status.scale` to the largest weighted mean.
    """
    status = me.status[0]
    rows = centre = between = within = freedom = 0.0
    highest = -math.inf
    for row in range(len(me.rows)):
        entry = me.rows[row]
        for study in range(-1, len(me.studies)):
            source, mean, count, squares = 1.0, entry.reward, entry.outcomes, entry.squares
            if study >= 0:
                scales, before = me.studies[study], me.study_rows[study, row]
                source, mean, count = scales.trust, prior_reward(me, study, row), before.outcomes
                squares = scales.slope**2 * before.squares
            weight = source * (ending_weight if entry.can_end else 1.0)
            if count > 0.0 and weight > 0.0:
                rows += weight
                between += weight * (rows - weight) / rows * (mean - centre) ** 2
                centre += weight * (mean - centre) / rows
                within += weight * squares
                freedom += weight * max(count - 1.0, 0.0)
                highest = max(highest, mean) if weight > 0.5 else highest
                status.scale = max(status.scale, weight * abs(mean))
    # One imagined row, a whole `scale` from the rest, keeps both variances above zero.
    spread = (between + status.scale**2) / (rows + 1.0)
    deviation = math.sqrt(between / rows) if rows > 0.0 else 0.0
    return centre, max(centre, min(centre + deviation, highest)), spread, (within + spread) / (freedom + 1.0)


@subroutine
def summarise_outcomes(me: Learner) -> None:
    """Estimate the size of rewards, how their means vary between rows, and their noise within rows."""
    settings, status = me.settings[0], me.status[0]
    for study in range(len(me.studies) if settings.different_outcome_scales else 0):
        _match_scales(me, study)
    status.scale = status.largest_reward
    _moments(me, 1.0)
    if status.scale == 0.0:
        status.scale = 1.0
    _, _, status.spread, status.ending_noise = _moments(me, 1.0)
    # A prize or a penalty for ending an episode says little about what other steps pay.
    status.centre, status.untried_reward, _, status.noise = _moments(me, 1e-9)
    if settings.model == AVERAGED:
        # Mixture is optimistic by this spread at every step, so an ending must not set even its size.
        scale, status.scale = status.scale, COARSE_TOLERANCE * status.scale
        _moments(me, 1e-9)
        _, _, status.spread, status.noise = _moments(me, 1e-9)
        status.scale = scale


@subroutine
def row_noise(me: Learner, row: int) -> float:
    """The variance of one outcome of a row: as all studies saw it, shrunk towards that of all rows."""
    entry, status, pooled_worth = me.rows[row], me.status[0], me.settings[0].similar_worth
    squares = entry.squares + pooled_worth * (status.ending_noise if entry.can_end else status.noise)
    freedom = max(entry.outcomes - 1.0, 0.0) + pooled_worth
    for study in range(len(me.studies)):
        scales, before = me.studies[study], me.study_rows[study, row]
        squares += scales.trust * scales.slope**2 * before.squares
        freedom += scales.trust * max(before.outcomes - 1.0, 0.0)
    return squares / freedom


@subroutine
def _borrowed_belief(me: Learner, study: int, row: int, fraction: float, noise: float) -> tuple[float, float]:
    """The belief about a row's mean reward given only that fraction of a previous study."""
    status = me.status[0]
    # Mixture's "unrelated" does not take the study's word that a row can end.
    unrelated = fraction == 0.0 and me.settings[0].model == AVERAGED
    ends = me.rows[row].has_ended if unrelated else me.rows[row].can_end
    spread = status.scale**2 if ends else status.spread
    if fraction == 0.0:
        return status.centre, spread
    borrowed = fraction * me.study_rows[study, row].outcomes
    return outcome_belief(status.centre, spread, prior_reward(me, study, row), borrowed, noise)


@subroutine
def reward_belief(me: Learner, study: int, row: int, fraction: float) -> tuple[float, float]:
    """The same after the new data too."""
    noise = row_noise(me, row)
    mean, variance = _borrowed_belief(me, study, row, fraction, noise)
    return outcome_belief(mean, variance, me.rows[row].reward, me.rows[row].outcomes, noise)


@subroutine
def score_outcomes(me: Learner, study: int, state: int) -> None:
    """Recompute a state's log evidence for each hypothesis from its outcomes alone."""
    settings, evidence = me.settings[0], me.study_states[study, state].evidence
    for hypothesis in range(HYPOTHESES):
        evidence[OUTCOMES, hypothesis] = 0.0
    for row in range(state * settings.n_actions, (state + 1) * settings.n_actions):
        entry, seen_before = me.rows[row], me.study_rows[study, row].outcomes
        if entry.outcomes > 0.0 and seen_before > 0.0:
            noise = row_noise(me, row)
            for hypothesis in range(HYPOTHESES):
                fraction = borrowed_fraction(hypothesis, seen_before, settings.similar_worth)
                mean, variance = _borrowed_belief(me, study, row, fraction, noise)
                evidence[OUTCOMES, hypothesis] += outcome_log_evidence(
                    mean, variance, entry.reward, entry.outcomes, noise
                )
    fill_likelihoods(evidence[OUTCOMES], me.study_states[study, state].likelihoods[OUTCOMES])
