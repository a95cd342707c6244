"""Turning a row's model into the planner's terms, and the models of the paper's methods and of R-max."""

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.memory import NONE, Learner, activate, prior_count
from bhtpr.kernels.online.outcomes import prior_reward
from bhtpr.kernels.online.planning import enqueue


@subroutine
def weigh_edges(me: Learner, row: int, per_count: float, per_prior_count: float) -> None:
    index = me.rows[row].first_edge
    while index >= 0:
        edge = me.edges[index]
        borrowed = prior_count(me, 0, index) if per_prior_count > 0.0 else 0.0
        edge.weight = per_count * edge.count + per_prior_count * borrowed
        index = edge.next_in_row


@subroutine
def commit_row(me: Learner, state: int, row: int, reward: float, stay: float, uniform: float) -> None:
    """Set `q` from a row whose edges hold probabilities; `stay` and `uniform` are the mass they lack.

    Returning to the same state is solved in closed form, so `q` never depends on its own state's value.
    """
    discount, entry = me.settings[0].discount, me.rows[row]
    worth = reward + stay * me.states[state].arrival + uniform * me.status[0].mean_arrival
    index = entry.first_edge
    while index >= 0:
        edge = me.edges[index]
        target = me.states[edge.target]
        worth += edge.weight * target.arrival
        if edge.target == state:
            stay += edge.weight
        else:
            worth += edge.weight * discount * target.value
        index = edge.next_in_row
    repeats = 1.0 / (1.0 - discount * stay)
    index = entry.first_edge
    while index >= 0:
        edge = me.edges[index]
        if edge.slot != NONE:
            me.links[me.states[edge.target].first_link + edge.slot].weight = edge.weight * discount * repeats
        index = edge.next_in_row
    entry.uniform_weight, entry.stay, entry.planned_reward = uniform * repeats, stay, reward
    if uniform > 0.0:
        me.status[0].uses_mean = True
        activate(me, state)
    me.q[row] = worth * repeats
    enqueue(me, state)


@subroutine
def pooled_row(me: Learner, row: int) -> tuple[float, float, float]:
    """The posterior mean of Dirichlet(α/S + strength N_prior + N): with α = strength = 0, the MLE."""
    settings, entry = me.settings[0], me.rows[row]
    borrows = len(me.studies) > 0
    reward = entry.reward
    if settings.learns_rewards:
        borrowed = settings.strength * me.study_rows[0, row].outcomes if borrows else 0.0
        reward = entry.reward if entry.outcomes + borrowed > 0.0 else me.status[0].untried_reward
        if borrowed > 0.0:
            reward += (prior_reward(me, 0, row) - reward) * borrowed / (entry.outcomes + borrowed)
    prior_total = me.study_rows[0, row].total if borrows else 0.0
    mass = entry.total + settings.strength * prior_total + settings.concentration
    if mass == 0.0:
        return (reward, 0.0, 1.0) if settings.uniform_untried else (reward, 1.0, 0.0)
    weigh_edges(me, row, 1.0 / mass, settings.strength / mass)
    return reward, 0.0, settings.concentration / mass


@subroutine
def optimistic_row(me: Learner, row: int) -> tuple[float, float, float]:
    """R-max: a pair is worth the most that anything can be until it has been tried often enough."""
    if me.rows[row].total >= me.settings[0].known_after:
        return pooled_row(me, row)
    weigh_edges(me, row, 0.0, 0.0)
    return me.status[0].highest_value, 0.0, 0.0
