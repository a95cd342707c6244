"""Learning rewards. Every constant here is estimated from the rewards, so their unit does not matter."""

import math

from bhtpr.kernels.evidence import (
    HYPOTHESES,
    WRONG_EVERYWHERE,
    borrowed_fraction,
    outcome_belief,
    outcome_log_evidence,
)
from bhtpr.kernels.jit import kernel
from bhtpr.kernels.online.memory import AVERAGED, Learner

POOLED_NOISE_WORTH = 2.0  # observations


@kernel
def record_outcome(me: Learner, row: int, reward: float, replaces: float) -> None:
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
    if abs(reward) > 2.0 * status.largest_reward:
        status.largest_reward = abs(reward)
        status.reset_due = True


@kernel
def prior_reward(me: Learner, row: int) -> float:
    """The previous study's mean outcome of a row, on the new study's scale."""
    return me.status[0].prior_offset + me.status[0].prior_slope * me.rows[row].prior_reward


@kernel
def _match_scales(me: Learner) -> None:
    """Map the old outcome onto the new by matching their mean and spread over the pairs that both saw."""
    status = me.status[0]
    total = old = new = old_squares = new_squares = old_largest = 0.0
    for entry in me.rows:
        if entry.prior_outcomes > 0.0:
            old_largest = max(old_largest, abs(entry.prior_reward))
            weight = entry.outcomes * entry.prior_outcomes / (entry.outcomes + entry.prior_outcomes)
            total += weight
            old += weight * entry.prior_reward
            new += weight * entry.reward
            old_squares += weight * entry.prior_reward**2
            new_squares += weight * entry.reward**2
    if old_squares > 0.0 and new_squares > 0.0:
        # While both outcomes look constant, the sliver of the means that is kept gives the ratio of sizes.
        old_spread = old_squares - (1.0 - 1e-9) * old * old / total
        new_spread = new_squares - (1.0 - 1e-9) * new * new / total
        alike = (old_spread > 1e-6 * old_squares) == (new_spread > 1e-6 * new_squares)
        status.prior_slope = math.sqrt(new_spread / old_spread if alike else new_squares / old_squares)
    elif old_largest > 0.0:
        status.prior_slope = (status.largest_reward if status.largest_reward > 0.0 else 1.0) / old_largest
    status.prior_offset = (new - status.prior_slope * old) / total if total > 0.0 else 0.0


@kernel
def _moments(me: Learner, ending_weight: float) -> tuple[float, float, float, float]:
    """Over rows with outcomes: the usual mean, a good one, their variance, and the variance within rows."""
    status = me.status[0]
    rows = centre = between = within = freedom = 0.0
    highest = -math.inf
    for row in range(len(me.rows)):
        entry = me.rows[row]
        for source, mean, count, squares in (
            (1.0, entry.reward, entry.outcomes, entry.squares),
            (
                status.trust,
                prior_reward(me, row),
                entry.prior_outcomes,
                status.prior_slope**2 * entry.prior_squares,
            ),
        ):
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


@kernel
def summarise_outcomes(me: Learner) -> None:
    """Estimate the size of rewards, how their means vary between rows, and their noise within rows."""
    settings, status = me.settings[0], me.status[0]
    if settings.different_outcome_scales:
        _match_scales(me)
    status.trust = min(settings.strength, 1.0)
    if settings.model == AVERAGED:
        status.trust *= 1.0 - me.shares[1, WRONG_EVERYWHERE]
    status.scale = status.largest_reward
    _moments(me, 1.0)
    if status.scale == 0.0:
        status.scale = 1.0
    _, _, status.spread, status.ending_noise = _moments(me, 1.0)
    # A prize or a penalty for ending an episode says little about what other steps pay.
    status.centre, status.hope, _, status.noise = _moments(me, 1e-9)


@kernel
def row_noise(me: Learner, row: int) -> float:
    """The variance of one outcome of a row: as both studies saw it, shrunk towards that of all rows."""
    entry, status = me.rows[row], me.status[0]
    pooled = status.ending_noise if entry.can_end else status.noise
    squares = entry.squares + status.trust * status.prior_slope**2 * entry.prior_squares
    freedom = max(entry.outcomes - 1.0, 0.0) + status.trust * max(entry.prior_outcomes - 1.0, 0.0)
    return (squares + POOLED_NOISE_WORTH * pooled) / (freedom + POOLED_NOISE_WORTH)


@kernel
def borrowed_belief(me: Learner, row: int, fraction: float) -> tuple[float, float]:
    """The belief about a row's mean reward given only that fraction of the previous study."""
    entry, status = me.rows[row], me.status[0]
    borrowed = fraction * entry.prior_outcomes
    spread = status.scale**2 if entry.can_end else status.spread
    return outcome_belief(status.centre, spread, prior_reward(me, row), borrowed, row_noise(me, row))


@kernel
def reward_belief(me: Learner, row: int, fraction: float) -> tuple[float, float]:
    """The same after the new data too."""
    mean, variance = borrowed_belief(me, row, fraction)
    return outcome_belief(mean, variance, me.rows[row].reward, me.rows[row].outcomes, row_noise(me, row))


@kernel
def score_outcomes(me: Learner, state: int) -> None:
    """Recompute a state's log evidence for each hypothesis from its outcomes alone."""
    settings = me.settings[0]
    for hypothesis in range(HYPOTHESES):
        evidence = 0.0
        for row in range(state * settings.n_actions, (state + 1) * settings.n_actions):
            entry = me.rows[row]
            if entry.outcomes > 0.0 and entry.prior_outcomes > 0.0:
                fraction = borrowed_fraction(hypothesis, entry.prior_outcomes, settings.similar_worth)
                mean, variance = borrowed_belief(me, row, fraction)
                noise = row_noise(me, row)
                evidence += outcome_log_evidence(mean, variance, entry.reward, entry.outcomes, noise)
        me.evidence[1, state, hypothesis] = evidence
