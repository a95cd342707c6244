"""Mixture's model: the average over its hypotheses, made optimistic where data are thin or in doubt.

After t episodes, with S × A rows, a row tried n times has odds exploration × √(S A + t) / (S A (1 + n)²) of
a surprise: of leading to the best state. Tries count for less in a noisy world, and a previous study,
however large, divides the odds by at most (1 + similar_worth)². docs/mixture.md has the whole method.
"""

import math

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.evidence import SAME, SIMILAR, UNRELATED, borrowed_fraction
from bhtpr.kernels.online.memory import OUTCOMES, TRANSITIONS, Learner, prior_count
from bhtpr.kernels.online.outcomes import reward_belief
from bhtpr.kernels.online.planning import COARSE_TOLERANCE
from bhtpr.kernels.online.rows import weigh_edges

# In rows. Beyond it the first odds fall faster, or they would outweigh a far goal's discounted prize.
LARGE_WORLD = 2000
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
def _untried_share(me: Learner) -> float:
    available = untried = 0
    for entry in me.rows:
        available += entry.available
        untried += entry.available and entry.total == 0.0
    return untried / max(available, 1)


@subroutine
def _agreement(me: Learner) -> float:
    """The chance that two tries of a row lead to the same state, averaged with one imagined certain row."""
    rows = agreement = 1.0
    for entry in me.rows:
        rows += entry.total > 1.0
    for edge in me.edges[: me.status[0].n_edges]:
        if edge.count > 1.0:
            total = me.rows[edge.row].total
            agreement += edge.count * (edge.count - 1.0) / (total * (total - 1.0))
    return agreement / rows


@subroutine
def set_optimism(me: Learner, best_worth: float) -> None:
    """Set the odds and the worth of a surprise, and a learned reward's bonus, for the episodes so far."""
    settings, status = me.settings[0], me.status[0]
    head_start = min(len(me.rows), LARGE_WORLD**2 / len(me.rows))
    status.surprise_odds = settings.exploration * math.sqrt(head_start + status.episodes) / len(me.rows)
    status.best_worth, status.agreement = best_worth, _agreement(me)
    if settings.learns_rewards:
        status.reward_bonus = settings.optimism * math.sqrt(math.log(2.0 + status.episodes))
        # Not the spread of rewards, which a few large penalties widen without promising anything.
        upside = max(status.untried_reward - status.centre, COARSE_TOLERANCE * status.scale)
        # A reward not yet seen may dwarf all that have been, and a goal's prize is in no state's worth.
        unseen_reward = upside * (1.0 + status.episodes * _untried_share(me))
        status.best_worth = max(best_worth, status.best_ending) + unseen_reward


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
    return (status.untried_reward if unseen else mean) + status.reward_bonus * math.sqrt(variance)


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
def _borrowing(me: Learner, study: int, state: int, row: int) -> tuple[float, float, float]:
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
    if entry.first_edge < 0:  # most rows of a large world, where the rest comes to this
        ordinary = 1.0 / (1.0 + status.surprise_odds)
        return reward + status.best_worth * (1.0 - ordinary), ordinary
    total_odds, per_count, borrowed_tries = 1.0, 1.0 / (settings.concentration + entry.total), 0.0
    for study in range(len(me.studies)):
        related, added, _ = _borrowing(me, study, state, row)
        total_odds += related
        per_count += added
        # Even a study that matches in a state's other rows can be wrong in this one, as when a door opens.
        borrowed_tries += related * min(settings.similar_worth, me.study_rows[study, row].total)
    # In a noisy world a few unlucky tries must not rule a row out.
    tries = (1.0 + status.agreement * entry.total) * (1.0 + borrowed_tries / total_odds)
    ordinary = 1.0 / (1.0 + status.surprise_odds / (tries * tries))
    scale = ordinary / total_odds
    per_count *= scale
    unseen = per_count * settings.concentration

    per_prior_count = scale * _borrowing(me, 0, state, row)[2] if len(me.studies) > 0 else 0.0
    weigh_edges(me, row, per_count, per_prior_count)
    for study in range(1, len(me.studies)):
        per_prior_count = scale * _borrowing(me, study, state, row)[2]
        index = entry.first_edge
        while index >= 0:
            me.edges[index].weight += per_prior_count * prior_count(me, study, index)
            index = me.edges[index].next_in_row

    if settings.learns_rewards and entry.can_end and reward > status.untried_reward:
        # This reward includes a prize for ending, which must not be paid on mass that goes elsewhere.
        reward = status.untried_reward + (reward - status.untried_reward) * (ordinary - unseen)
    return reward + status.best_worth * (1.0 - ordinary), unseen
