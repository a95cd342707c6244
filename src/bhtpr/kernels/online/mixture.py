"""Mixture's model: the average over its hypotheses, made optimistic where data are thin or in doubt."""

import math

from bhtpr.kernels.evidence import (
    HYPOTHESES,
    borrowed_fraction,
    hypothesis_weights,
    log_predictive,
    share_posterior,
)
from bhtpr.kernels.jit import kernel
from bhtpr.kernels.online.memory import NONE, Learner
from bhtpr.kernels.online.outcomes import reward_belief, test_outcomes
from bhtpr.kernels.online.rows import weigh_edges

NOTICEABLE = 0.02  # a change of weight that is worth rebuilding a state's other rows for


@kernel
def test_transition(me: Learner, index: int) -> None:
    """Score a transition under each hypothesis, before it is counted."""
    settings, status, edge = me.settings[0], me.status[0], me.edges[index]
    entry = me.rows[edge.row]
    if entry.total == 1.0:
        status.retries += 1.0
        status.novel_retries += edge.count == 0.0
    if entry.prior_total > 0.0:
        for hypothesis in range(HYPOTHESES):
            fraction = borrowed_fraction(hypothesis, entry.prior_total, settings.similar_worth)
            cell = settings.concentration / len(me.states) + fraction * edge.prior_count + edge.count
            mass = settings.concentration + fraction * entry.prior_total + entry.total
            me.evidence[0, edge.source, hypothesis] += log_predictive(cell, mass, 1.0)


@kernel
def reweigh_state(me: Learner, state: int, always: bool) -> bool:
    """Adopt a state's current weights for planning if they have moved noticeably, and say so."""
    entry = me.states[state]
    same, similar, _ = hypothesis_weights(me.evidence[0, state], me.shares[0])
    outcome_same = outcome_similar = 0.0
    if me.settings[0].learns_rewards:
        test_outcomes(me, state)
        outcome_same, outcome_similar, _ = hypothesis_weights(me.evidence[1, state], me.shares[1])
    moved = max(
        abs(same - entry.same),
        abs(similar - entry.similar),
        abs(outcome_same - entry.outcome_same),
        abs(outcome_similar - entry.outcome_similar),
    )
    if moved < NOTICEABLE and not always:
        return False
    entry.same, entry.similar = same, similar
    entry.outcome_same, entry.outcome_similar = outcome_same, outcome_similar
    return True


@kernel
def revise_mixture(me: Learner) -> None:
    """Update what all states share: the hypotheses' shares, and how bold exploration is."""
    settings, status = me.settings[0], me.status[0]
    share_posterior(me.evidence[0], me.shares[0])
    if settings.learns_rewards:
        for state in range(len(me.states)):
            test_outcomes(me, state)
        share_posterior(me.evidence[1], me.shares[1])
    best = -math.inf
    for state in range(len(me.states)):
        entry = me.states[state]
        best = max(best, entry.arrival + settings.discount * entry.value)
        reweigh_state(me, state, True)
    status.lucky_arrival = best + (settings.x4 * status.scale if settings.learns_rewards else 0.0)
    age = status.episodes / settings.patience
    status.boldness = settings.x0 / len(me.states) + age**settings.x6
    status.tilt = settings.optimism * math.sqrt(1.0 + age)
    status.novelty = min(settings.x2, settings.x3 * (status.novel_retries + 0.2) / (status.retries + 1.0))


@kernel
def _tilt_edges(me: Learner, row: int, tilt: float) -> None:
    """Shift probability towards better next states, raising the mean by `tilt` standard deviations."""
    discount, first = me.settings[0].discount, me.rows[row].first_edge
    mass = mean = squares = 0.0
    index = first
    while index != NONE:
        edge = me.edges[index]
        if edge.weight > 0.0:
            gap = me.states[edge.target].arrival + discount * me.states[edge.target].value - mean
            mass += edge.weight
            mean += gap * edge.weight / mass
            squares += gap * gap * edge.weight * (mass - edge.weight) / mass
        index = edge.next_in_row
    if squares <= mass * (1e-6 * me.status[0].scale) ** 2:
        return
    slope = tilt / math.sqrt(squares / mass)
    tilted = 0.0
    index = first
    while index != NONE:
        edge = me.edges[index]
        gap = me.states[edge.target].arrival + discount * me.states[edge.target].value - mean
        edge.weight *= max(0.05, 1.0 + slope * gap)
        tilted += edge.weight
        index = edge.next_in_row
    index = first
    while index != NONE:
        me.edges[index].weight *= mass / tilted
        index = me.edges[index].next_in_row


@kernel
def _optimistic_reward(me: Learner, state: int, row: int) -> float:
    settings, held = me.settings[0], me.states[state]
    weights = (held.outcome_same, held.outcome_similar, 1.0 - held.outcome_same - held.outcome_similar)
    reward = 0.0
    for hypothesis in range(HYPOTHESES):
        fraction = borrowed_fraction(hypothesis, me.rows[row].prior_outcomes, settings.similar_worth)
        mean, variance = reward_belief(me, row, fraction)
        reward += weights[hypothesis] * (mean + me.status[0].tilt * math.sqrt(variance))
    return reward


@kernel
def averaged_row(me: Learner, state: int, row: int) -> tuple[float, float, float]:
    settings, status, entry, held = me.settings[0], me.status[0], me.rows[row], me.states[state]
    weights = (held.same, held.similar, max(0.0, 1.0 - held.same - held.similar))
    per_count = per_prior_count = luck = 0.0
    for hypothesis in range(HYPOTHESES):
        fraction = borrowed_fraction(hypothesis, entry.prior_total, settings.similar_worth)
        share = weights[hypothesis] / (settings.concentration + fraction * entry.prior_total + entry.total)
        per_count += share
        per_prior_count += share * fraction
    doubt = 1.0 if entry.prior_total == 0.0 else max(weights[2], settings.x1)
    luck = status.boldness * doubt * status.novelty**entry.total
    luck /= 1.0 + luck
    weigh_edges(me, row, per_count * (1.0 - luck), per_prior_count * (1.0 - luck))
    _tilt_edges(me, row, status.tilt * math.sqrt(per_count / (1.0 + per_count)))
    reward = _optimistic_reward(me, state, row) if settings.learns_rewards else entry.reward
    unseen = per_count * settings.concentration * (1.0 - luck)
    return reward + luck * status.lucky_arrival, unseen * (1.0 - settings.x5), unseen * settings.x5
