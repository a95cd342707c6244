"""Mixture's model: the average over its hypotheses, made optimistic where data are thin or in doubt.

A row (s, a) was tried n times, and n₀ times in the previous study. After t episodes it has the odds

    o = c √(t₀ + t) / (S A (1 + κ n)² (1 + (1 − w_unrelated) min(m, n₀))²)

of an optimistic transition, to the best state, much as in BOLT (Araya-López et al. 2012). With W(s′) the
value of arriving in s′, p the averaged transitions, u their unseen mass and W* the best W,

    Q = R + (Σ p(s′) W(s′) + u W(s) + o W*) / (1 + o)

docs/mixture.md defines every symbol and constant.
"""

import math

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.evidence import SAME, SIMILAR, UNRELATED, borrowed_fraction
from bhtpr.kernels.online.memory import REWARDS, TRANSITIONS, Learner, prior_count
from bhtpr.kernels.online.planning import COARSE_TOLERANCE
from bhtpr.kernels.online.rewards import reward_posterior
from bhtpr.kernels.online.rows import weigh_edges

_TINY = 1e-100  # keeps the odds of a certainty finite
# As a share of the mean reward. Where every step costs the same, the rewards have no spread to go by.
LEAST_MARGIN = 0.1


@subroutine
def arrival_value(learner: Learner, state: int) -> float:
    """W(s): the arrival reward plus the discounted value."""
    return learner.states[state].arrival + learner.settings[0].discount * learner.states[state].value


@subroutine
def best_state(learner: Learner) -> int:
    best = 0
    for state in range(len(learner.states)):
        best = state if arrival_value(learner, state) > arrival_value(learner, best) else best
    return best


@subroutine
def _untried_share(learner: Learner) -> float:
    available = untried = 0
    for entry in learner.rows:
        available += entry.available
        untried += entry.available and entry.total == 0.0
    return untried / max(available, 1)


@subroutine
def _agreement(learner: Learner) -> float:
    """κ: the chance that two tries of a row lead to the same state, with one deterministic row as a prior."""
    rows = agreement = 1.0
    for entry in learner.rows:
        rows += entry.total > 1.0
    for edge in learner.edges[: learner.status[0].n_edges]:
        if edge.count > 1.0:
            total = learner.rows[edge.row].total
            agreement += edge.count * (edge.count - 1.0) / (total * (total - 1.0))
    return agreement / rows


@subroutine
def set_optimism(learner: Learner, best_value: float) -> None:
    """Set the odds and the value of an optimistic transition, and a learned reward's bonus."""
    settings, status = learner.settings[0], learner.status[0]
    episode_offset = min(len(learner.rows), settings.large_world**2 / len(learner.rows))
    status.optimistic_odds = (
        settings.exploration * math.sqrt(episode_offset + status.episodes) / len(learner.rows)
    )
    status.best_value, status.agreement = best_value, _agreement(learner)
    if settings.learns_rewards:
        status.reward_bonus = settings.optimism * math.sqrt(math.log(2.0 + status.episodes))
        # Not the spread of rewards, which a few large penalties widen without promising anything.
        # Where no episode ends, the rewards' level makes no policy better than another.
        level = abs(status.mean_reward) if status.best_terminal_reward > -math.inf else 0.0
        least = max(LEAST_MARGIN * level, COARSE_TOLERANCE * status.scale)
        margin = max(status.untried_reward - status.mean_reward, least)
        # A reward not yet seen may be far larger than any seen, and no state's value holds a terminal reward.
        unseen_reward = margin * (1.0 + status.episodes * _untried_share(learner))
        status.best_value = max(best_value, status.best_terminal_reward) + unseen_reward


@subroutine
def _odds(learner: Learner, study: int, state: int, test: int) -> tuple[float, float]:
    """The odds of same, and of similar, against unrelated."""
    weights = learner.study_states[study, state].weights
    unrelated = max(weights[test, UNRELATED], _TINY)
    return weights[test, SAME] / unrelated, weights[test, SIMILAR] / unrelated


@subroutine
def _upper_reward(learner: Learner, study: int, row: int, fraction: float) -> float:
    status = learner.status[0]
    mean, variance = reward_posterior(learner, study, row, fraction)
    unseen = fraction == 0.0 and learner.rows[row].n_rewards == 0.0
    return (status.untried_reward if unseen else mean) + status.reward_bonus * math.sqrt(variance)


@subroutine
def _averaged_reward(learner: Learner, state: int, row: int) -> float:
    reward, total_odds = _upper_reward(learner, 0, row, 0.0), 1.0
    for study in range(len(learner.studies)):
        seen_before = learner.study_rows[study, row].n_rewards
        weights = learner.study_states[study, state].weights
        # The mean of a row that can end includes the terminal reward, so the stricter test decides.
        stricter = learner.rows[row].can_end and weights[TRANSITIONS, UNRELATED] > weights[REWARDS, UNRELATED]
        odds = _odds(learner, study, state, TRANSITIONS if stricter else REWARDS)
        for hypothesis in range(UNRELATED if seen_before > 0.0 else 0):
            fraction = borrowed_fraction(hypothesis, seen_before, learner.settings[0].similar_worth)
            reward += odds[hypothesis] * _upper_reward(learner, study, row, fraction)
            total_odds += odds[hypothesis]
    return reward / total_odds


@subroutine
def _borrowing(learner: Learner, study: int, state: int, row: int) -> tuple[float, float, float]:
    """A study's odds of being related to a row, and what it adds for each new count and each of its own."""
    settings, prior_total = learner.settings[0], learner.study_rows[study, row].total
    if prior_total == 0.0:
        return 0.0, 0.0, 0.0
    same, similar = _odds(learner, study, state, TRANSITIONS)
    own = settings.concentration + learner.rows[row].total
    fraction = borrowed_fraction(SIMILAR, prior_total, settings.similar_worth)
    if_same, if_similar = same / (own + prior_total), similar / (own + fraction * prior_total)
    return same + similar, if_same + if_similar, if_same + fraction * if_similar


@subroutine
def averaged_row(learner: Learner, state: int, row: int) -> tuple[float, float]:
    """Set a row's edges, and give its reward and the mass of the next states not yet seen."""
    settings, status, entry = learner.settings[0], learner.status[0], learner.rows[row]
    reward = _averaged_reward(learner, state, row) if settings.learns_rewards else entry.reward
    if entry.first_edge < 0:  # no data, as in most rows of a large world: a shortcut
        no_optimism = 1.0 / (1.0 + status.optimistic_odds)
        return reward + status.best_value * (1.0 - no_optimism), no_optimism
    total_odds, per_count, borrowed_tries = 1.0, 1.0 / (settings.concentration + entry.total), 0.0
    for study in range(len(learner.studies)):
        related, added, _ = _borrowing(learner, study, state, row)
        total_odds += related
        per_count += added
        # Even a study that matches in a state's other rows can be wrong in this one, as when a door opens.
        borrowed_tries += related * min(settings.similar_worth, learner.study_rows[study, row].total)
    # In a noisy world a few unlucky tries must not rule a row out.
    tries = (1.0 + status.agreement * entry.total) * (1.0 + borrowed_tries / total_odds)
    no_optimism = 1.0 / (1.0 + status.optimistic_odds / (tries * tries))
    scale = no_optimism / total_odds
    per_count *= scale
    unseen = per_count * settings.concentration

    per_prior_count = scale * _borrowing(learner, 0, state, row)[2] if len(learner.studies) > 0 else 0.0
    weigh_edges(learner, row, per_count, per_prior_count)
    for study in range(1, len(learner.studies)):
        per_prior_count = scale * _borrowing(learner, study, state, row)[2]
        index = entry.first_edge
        while index >= 0:
            learner.edges[index].weight += per_prior_count * prior_count(learner, study, index)
            index = learner.edges[index].next_in_row

    if settings.learns_rewards and entry.can_end and reward > status.untried_reward:
        # This reward includes the terminal reward, which must not be paid on mass that goes elsewhere.
        reward = status.untried_reward + (reward - status.untried_reward) * (no_optimism - unseen)
    return reward + status.best_value * (1.0 - no_optimism), unseen
