"""Turning a row's model into the planner's terms, and the models of the paper's methods and of R-max."""

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.memory import NONE, Learner, activate, prior_count
from bhtpr.kernels.online.planning import enqueue
from bhtpr.kernels.online.rewards import prior_reward


@subroutine
def weigh_edges(learner: Learner, row: int, per_count: float, per_prior_count: float) -> None:
    index = learner.rows[row].first_edge
    while index >= 0:
        edge = learner.edges[index]
        borrowed = prior_count(learner, 0, index) if per_prior_count > 0.0 else 0.0
        edge.weight = per_count * edge.count + per_prior_count * borrowed
        index = edge.next_in_row


@subroutine
def commit_row(learner: Learner, state: int, row: int, reward: float, stay: float, uniform: float) -> None:
    """Set `q` from a row whose edges hold probabilities; `stay` and `uniform` are the mass they lack.

    Returning to the same state is solved in closed form, so `q` never depends on its own state's value.
    """
    discount, entry = learner.settings[0].discount, learner.rows[row]
    value = reward + stay * learner.states[state].arrival + uniform * learner.status[0].mean_arrival_value
    index = entry.first_edge
    while index >= 0:
        edge = learner.edges[index]
        target = learner.states[edge.target]
        value += edge.weight * target.arrival
        if edge.target == state:
            stay += edge.weight
        else:
            value += edge.weight * discount * target.value
        index = edge.next_in_row
    repeats = 1.0 / (1.0 - discount * stay)
    index = entry.first_edge
    while index >= 0:
        edge = learner.edges[index]
        if edge.slot != NONE:
            learner.links[learner.states[edge.target].first_link + edge.slot].weight = (
                edge.weight * discount * repeats
            )
        index = edge.next_in_row
    entry.uniform_weight, entry.stay, entry.planned_reward = uniform * repeats, stay, reward
    if uniform > 0.0:
        learner.status[0].uses_mean = True
        activate(learner, state)
    learner.q[row] = value * repeats
    enqueue(learner, state)


@subroutine
def pooled_row(learner: Learner, row: int) -> tuple[float, float, float]:
    """The posterior mean of Dirichlet(α/S + strength N_prior + N): with α = strength = 0, the MLE."""
    settings, entry = learner.settings[0], learner.rows[row]
    borrows = len(learner.studies) > 0
    reward = entry.reward
    if settings.learns_rewards:
        borrowed = settings.strength * learner.study_rows[0, row].n_rewards if borrows else 0.0
        reward = entry.reward if entry.n_rewards + borrowed > 0.0 else learner.status[0].untried_reward
        if borrowed > 0.0:
            reward += (prior_reward(learner, 0, row) - reward) * borrowed / (entry.n_rewards + borrowed)
    prior_total = learner.study_rows[0, row].total if borrows else 0.0
    mass = entry.total + settings.strength * prior_total + settings.concentration
    if mass == 0.0:
        return (reward, 0.0, 1.0) if settings.uniform_untried else (reward, 1.0, 0.0)
    weigh_edges(learner, row, 1.0 / mass, settings.strength / mass)
    return reward, 0.0, settings.concentration / mass


@subroutine
def optimistic_row(learner: Learner, row: int) -> tuple[float, float, float]:
    """R-max: a pair has the highest possible value until it has been tried often enough."""
    if learner.rows[row].total >= learner.settings[0].known_after:
        return pooled_row(learner, row)
    weigh_edges(learner, row, 0.0, 0.0)
    return learner.status[0].highest_value, 0.0, 0.0
