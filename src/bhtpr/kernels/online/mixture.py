"""Mixture's model: the average over its hypotheses, made optimistic where data are thin or in doubt.

A row tried n times is given odds (curiosity × doubt² + boldness × doubt) × novelty^n of leading to the
best state known, where doubt is the probability that the previous study is unrelated to it. Planning then
goes out of its way only for rows where being wrong would change the plan. Boldness grows without bound, so
every row is tested in the end; novelty^n keeps the number of tests logarithmic in time.
"""

import math

from bhtpr.kernels.evidence import (
    HYPOTHESES,
    UNRELATED,
    borrowed_fraction,
    hypothesis_weights,
    log_predictive,
    share_posterior,
)
from bhtpr.kernels.jit import inlined, kernel
from bhtpr.kernels.online.memory import NONE, Learner
from bhtpr.kernels.online.outcomes import reward_belief, score_outcomes
from bhtpr.kernels.online.rows import weigh_edges

NOTICEABLE = 0.02  # a change of weight that is worth rebuilding a state's other rows for
USUAL_ROWS = 200.0  # the size of world at which the next constant and `patience` apply unscaled
CURIOSITY = 0.08
HUNCH = 0.2  # the odds that an untried row follows its action's habits, whatever the previous study says
CAMPAIGN_ODDS, CAMPAIGN_TILT = 4000.0, 3.7
BLIND_DOUBT = 0.8  # past it, a row never tried counts as one that the previous study never saw
LEAST_DOUBT = 0.1  # a state's other actions can all match while one differs, as when a door has opened
LEAST_NOVELTY, MOST_NOVELTY = 0.35, 0.8  # between them it follows the share of rows with several outcomes
# How far a lucky outcome beats the best state known: a share of the gap to the most that known rewards
# allow or, where they are learned, of the largest reward.
UNSEEN_SHARE, UNSEEN_PRIZE = 0.06, 0.1


@kernel
def score_transition(me: Learner, index: int) -> None:
    """Score a transition under each hypothesis, before it is counted."""
    settings, status, edge = me.settings[0], me.status[0], me.edges[index]
    entry = me.rows[edge.row]
    status.retried_rows += entry.total == 1.0
    if edge.count == 0.0 and entry.total > 0.0 and not entry.varies:
        entry.varies = True
        status.varying_rows += 1.0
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
        score_outcomes(me, state)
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


@inlined
def _worth(me: Learner, state: int) -> float:
    return me.states[state].arrival + me.settings[0].discount * me.states[state].value


@kernel
def reweigh_all(me: Learner) -> None:
    """Update the hypotheses' shares, and with them every state's weights."""
    share_posterior(me.evidence[0], me.shares[0])
    if me.settings[0].learns_rewards:
        for state in range(len(me.states)):
            score_outcomes(me, state)
        share_posterior(me.evidence[1], me.shares[1])
    for state in range(len(me.states)):
        reweigh_state(me, state, True)


@kernel
def set_hopes(me: Learner) -> None:
    """Set how bold exploration is, and what a lucky outcome is worth."""
    settings, status = me.settings[0], me.status[0]
    best = -math.inf
    for state in range(len(me.states)):
        best = max(best, _worth(me, state))
    size = len(me.rows) / USUAL_ROWS
    status.curiosity = CURIOSITY / math.sqrt(size) / max(1.0, size / 100.0)
    # A habit is wrong at a world's edges, and in a large world promises a long way round there.
    status.habit_faith = min(1.0, (2.0 / size) ** 1.5)
    # Testing comes as one campaign that peaks at age 1, after which the learner can settle on what it found.
    age = status.episodes / settings.patience / math.sqrt(max(size, 1.0))
    campaign = age**8 / (1.0 + age**12)
    status.boldness = CAMPAIGN_ODDS * campaign + age**4 / (1.0 + age**2)
    status.tilt = settings.optimism * math.sqrt(1.0 + age) + CAMPAIGN_TILT * math.sqrt(campaign)
    if settings.learns_rewards:
        # A prize not yet seen may dwarf every reward that has been, so at its height the hope is for one.
        prize = UNSEEN_PRIZE + math.sqrt(status.boldness) / 2.0 + status.boldness**2 / CAMPAIGN_ODDS
        status.lucky_arrival = best + prize * status.scale
    else:
        status.lucky_arrival = best + UNSEEN_SHARE * max(0.0, status.highest_value - best)
    varying = (status.varying_rows + 1.0) / (status.retried_rows + 1.0)
    status.novelty = min(MOST_NOVELTY, max(LEAST_NOVELTY, 2.0 * varying))


@inlined
def _tilt_edges(me: Learner, state: int, row: int, tilt: float) -> None:
    """Shift probability towards better next states, raising the mean by `tilt` standard deviations."""
    first, here = me.rows[row].first_edge, _worth(me, state)
    mass = gains = squares = 0.0
    index = first
    while index != NONE:
        edge = me.edges[index]
        gain = _worth(me, edge.target) - here
        mass += edge.weight
        gains += edge.weight * gain
        squares += edge.weight * gain * gain
        index = edge.next_in_row
    if mass * squares - gains * gains <= mass * (1e-9 * squares + mass * (1e-6 * me.status[0].scale) ** 2):
        return
    mean, slope = here + gains / mass, tilt * mass / math.sqrt(mass * squares - gains * gains)
    tilted = 0.0
    index = first
    while index != NONE:
        edge = me.edges[index]
        edge.weight *= max(0.05, 1.0 + slope * (_worth(me, edge.target) - mean))
        tilted += edge.weight
        index = edge.next_in_row
    # A linear tilt keeps the mass, unless it had to stop short of negative probabilities.
    index = first if tilted > mass * (1.0 + 1e-12) else NONE
    while index != NONE:
        me.edges[index].weight *= mass / tilted
        index = me.edges[index].next_in_row


@kernel
def _optimistic_reward(me: Learner, state: int, row: int) -> float:
    settings, held = me.settings[0], me.states[state]
    same, similar = held.outcome_same, held.outcome_similar
    if me.rows[row].can_end:
        # Its mean includes what ending pays, so it holds no further than the old chance of ending does.
        related = min(same + similar, held.same + held.similar)
        same = min(same, held.same)
        similar = related - same
    weights = (same, similar, 1.0 - same - similar)
    reward = 0.0
    for hypothesis in range(HYPOTHESES):
        fraction = borrowed_fraction(hypothesis, me.rows[row].prior_outcomes, settings.similar_worth)
        mean, variance = reward_belief(me, row, fraction)
        if me.rows[row].outcomes + fraction * me.rows[row].prior_outcomes == 0.0:
            mean = me.status[0].hope
        reward += weights[hypothesis] * (mean + me.status[0].tilt * math.sqrt(variance))
    return reward


@inlined
def averaged_row(me: Learner, state: int, row: int) -> tuple[float, float, float]:
    settings, status, entry, held = me.settings[0], me.status[0], me.rows[row], me.states[state]
    weights = (held.same, held.similar, max(0.0, 1.0 - held.same - held.similar))
    per_count = per_prior_count = 0.0
    for hypothesis in range(HYPOTHESES):
        fraction = borrowed_fraction(hypothesis, entry.prior_total, settings.similar_worth)
        share = weights[hypothesis] / (settings.concentration + fraction * entry.credited + entry.total)
        per_count += share
        per_prior_count += share * fraction

    doubt = 1.0 if entry.credited == 0.0 else weights[UNRELATED]
    faith = 1.0 if doubt > BLIND_DOUBT else status.habit_faith
    habit = faith * entry.habit
    fading = math.exp(entry.total * math.log(status.novelty))
    curiosity = status.curiosity * doubt**2 * (1.0 - habit)
    odds = (curiosity + status.boldness * max(doubt, LEAST_DOUBT)) * fading
    hunch = HUNCH * fading
    believed = 1.0 / ((1.0 + odds) * (1.0 + hunch * habit))
    unseen = believed * per_count * settings.concentration
    weigh_edges(
        me, row, believed * per_count, believed * per_prior_count, faith * (unseen + believed * hunch)
    )

    reward = _optimistic_reward(me, state, row) if settings.learns_rewards else entry.reward
    if settings.learns_rewards and entry.can_end and reward > status.hope:
        # This reward includes a prize for ending, which must not be paid on mass that is moved elsewhere.
        reward = status.hope + (reward - status.hope) * (believed - unseen)
    else:
        _tilt_edges(me, state, row, status.tilt * math.sqrt(per_count / (1.0 + per_count)))
    reward += status.lucky_arrival * odds / (1.0 + odds)

    # Unseen outcomes that no habit explains stay put. Spread over all states they would be a teleport, which
    # in a large world outweighs every real route. Only a blind step from a good state is charged that risk.
    unexplained = unseen * (1.0 - habit)
    blind = entry.total == 0.0 and doubt > BLIND_DOUBT
    if blind and _worth(me, state) > status.mean_arrival + status.mean_lag:
        return reward, 0.0, unexplained
    return reward, unexplained, 0.0
