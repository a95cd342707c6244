"""Mixture's model: the average over its hypotheses, made optimistic where data are thin or in doubt.

After t episodes, with S × A rows, a row tried n times is tilted by optimism × √log(2 + t) posterior
standard deviations, and has odds exploration × √(1 + t) × doubt × surprise_decay^n / (S A) of a surprise:
of leading to the best state. docs/mixture.md has the whole method.
"""

import math

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.evidence import SAME, SIMILAR, UNRELATED, borrowed_fraction
from bhtpr.kernels.online.memory import NONE, OUTCOMES, TRANSITIONS, Learner, prior_count
from bhtpr.kernels.online.outcomes import reward_belief
from bhtpr.kernels.online.rows import weigh_edges

_TINY = 1e-100  # keeps the odds of a certainty finite


@subroutine
def worth_of(me: Learner, state: int) -> float:
    return me.states[state].arrival + me.settings[0].discount * me.states[state].value


@subroutine
def best_state(me: Learner) -> int:
    best = 0
    for state in range(len(me.states)):
        best = state if worth_of(me, state) > worth_of(me, best) else best
    return best


@subroutine
def set_optimism(me: Learner, best_worth: float) -> None:
    """Set the tilt, and the odds and the worth of a surprise, for the episodes so far."""
    settings, status = me.settings[0], me.status[0]
    growth = math.sqrt(1.0 + status.episodes)
    status.tilt = settings.optimism * math.sqrt(math.log(2.0 + status.episodes))
    status.surprise_odds = settings.exploration * growth / len(me.rows)
    status.best_worth = best_worth
    if settings.learns_rewards:
        # A goal's prize is in no state's worth here, and a reward not yet seen may dwarf all that have been.
        status.best_worth = max(status.best_worth, status.best_ending) + growth * math.sqrt(status.spread)


@subroutine
def _tilt_edges(me: Learner, state: int, row: int, tilt: float) -> None:
    """Shift probability towards better next states, raising the mean by `tilt` standard deviations."""
    first, here = me.rows[row].first_edge, worth_of(me, state)
    mass = gains = squares = 0.0
    index = first
    while index != NONE:
        edge = me.edges[index]
        gain = worth_of(me, edge.target) - here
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
        edge.weight *= max(0.0, 1.0 + slope * (worth_of(me, edge.target) - mean))
        tilted += edge.weight
        index = edge.next_in_row
    # A linear tilt keeps the mass, unless it had to stop short of negative probabilities.
    index = first if tilted > mass * (1.0 + 1e-12) else NONE
    while index != NONE:
        me.edges[index].weight *= mass / tilted
        index = me.edges[index].next_in_row


@subroutine
def _odds(me: Learner, study: int, state: int, test: int) -> tuple[float, float]:
    """The odds of same, and of similar, against unrelated."""
    weights = me.study_states[study, state].weights
    unrelated = max(weights[test, UNRELATED], _TINY)
    return weights[test, SAME] / unrelated, weights[test, SIMILAR] / unrelated


@subroutine
def _upper_reward(me: Learner, study: int, row: int, fraction: float) -> float:
    status = me.status[0]
    mean, variance = reward_belief(me, study, row, fraction)
    unseen = fraction == 0.0 and me.rows[row].outcomes == 0.0
    return (status.untried_reward if unseen else mean) + status.tilt * math.sqrt(variance)


@subroutine
def _averaged_reward(me: Learner, state: int, row: int) -> float:
    reward, total_odds = _upper_reward(me, 0, row, 0.0), 1.0
    for study in range(len(me.studies)):
        seen_before, weights = me.study_rows[study, row].outcomes, me.study_states[study, state].weights
        # The mean of a row that can end includes what ending pays, so the more doubtful test decides.
        stricter = me.rows[row].can_end and weights[TRANSITIONS, UNRELATED] > weights[OUTCOMES, UNRELATED]
        odds = _odds(me, study, state, TRANSITIONS if stricter else OUTCOMES)
        for hypothesis in range(UNRELATED if seen_before > 0.0 else 0):
            fraction = borrowed_fraction(hypothesis, seen_before, me.settings[0].similar_worth)
            reward += odds[hypothesis] * _upper_reward(me, study, row, fraction)
            total_odds += odds[hypothesis]
    return reward / total_odds


@subroutine
def _shares(me: Learner, study: int, state: int, row: int) -> tuple[float, float, float]:
    """A study's odds of being related to a row, and what it adds for each new count and each of its own."""
    settings, prior_total = me.settings[0], me.study_rows[study, row].total
    if prior_total == 0.0:
        return 0.0, 0.0, 0.0
    same, similar = _odds(me, study, state, TRANSITIONS)
    own = settings.concentration + me.rows[row].total
    fraction = borrowed_fraction(SIMILAR, prior_total, settings.similar_worth)
    if_same, if_similar = same / (own + prior_total), similar / (own + fraction * prior_total)
    return same + similar, if_same + if_similar, if_same + fraction * if_similar


@subroutine
def averaged_row(me: Learner, state: int, row: int) -> tuple[float, float]:
    """Set a row's edges, and give its reward and the mass of the outcomes not yet seen."""
    settings, status, entry = me.settings[0], me.status[0], me.rows[row]
    reward = _averaged_reward(me, state, row) if settings.learns_rewards else entry.reward
    if entry.first_edge == NONE:  # most rows of a large world, where the rest comes to this
        ordinary = 1.0 / (1.0 + status.surprise_odds)
        return reward + status.best_worth * (1.0 - ordinary), ordinary
    total_odds, per_count = 1.0, 1.0 / (settings.concentration + entry.total)
    for study in range(len(me.studies)):
        related, added, _ = _shares(me, study, state, row)
        total_odds += related
        per_count += added
    per_count /= total_odds

    # A state's other actions can all match while one differs, as when a door has opened.
    least_doubt = settings.concentration / (settings.concentration + settings.similar_worth)
    odds = status.surprise_odds * max(1.0 / total_odds, least_doubt) * settings.surprise_decay**entry.total
    ordinary = 1.0 / (1.0 + odds)
    unseen = ordinary * per_count * settings.concentration
    if len(me.studies) == 0:
        weigh_edges(me, row, ordinary * per_count, 0.0)
    for study in range(len(me.studies)):
        per_prior_count = _shares(me, study, state, row)[2] * ordinary / total_odds
        index = entry.first_edge
        while index != NONE:
            edge = me.edges[index]
            so_far = edge.weight if study > 0 else ordinary * per_count * edge.count
            edge.weight = so_far + per_prior_count * prior_count(me, study, index)
            index = edge.next_in_row

    if settings.learns_rewards and entry.can_end and reward > status.untried_reward:
        # This reward includes a prize for ending, which must not be paid on mass that goes elsewhere.
        reward = status.untried_reward + (reward - status.untried_reward) * (ordinary - unseen)
    elif status.tilt > 0.0:
        _tilt_edges(me, state, row, status.tilt * math.sqrt(per_count / (1.0 + per_count)))
    return reward + status.best_worth * (1.0 - ordinary), unseen
