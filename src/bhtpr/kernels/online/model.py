"""Keeping the planner's model in step with the data (Algorithm 1, lines 2 and 14)."""

import math

import numpy as np

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.memory import (
    ATOMS,
    AVERAGED,
    NONE,
    OPTIMISTIC,
    REUSED,
    SAMPLED,
    Learner,
    Sparse,
    add_edge,
)
from bhtpr.kernels.online.mixture import arrival_value, averaged_row, best_state, set_optimism
from bhtpr.kernels.online.planning import COARSE_TOLERANCE, propagate
from bhtpr.kernels.online.rewards import summarise_rewards
from bhtpr.kernels.online.rows import commit_row, optimistic_row, pooled_row
from bhtpr.kernels.online.weights import update_all_weights, update_state_weights


@subroutine
def rebuild(learner: Learner, first_row: int, end_row: int) -> None:
    settings = learner.settings[0]
    for row in range(first_row, end_row):
        if learner.rows[row].available:
            state = row // settings.n_actions
            if settings.model == AVERAGED:
                # Unseen mass stays in place. Spread over all states, it would outweigh real routes.
                reward, unseen = averaged_row(learner, state, row)
                stay, uniform = (0.0, unseen) if learner.status[0].spreads_unseen else (unseen, 0.0)
            elif settings.model == OPTIMISTIC:
                reward, stay, uniform = optimistic_row(learner, row)
            else:
                reward, stay, uniform = pooled_row(learner, row)
            commit_row(learner, state, row, reward, stay, uniform)


@subroutine
def _bound_values(learner: Learner) -> None:
    """From known rewards: their size, and the planner's bound on how many steps a value can have left."""
    status, discount = learner.status[0], learner.settings[0].discount
    reward = arrival = final_arrival = -math.inf
    largest_reward = largest_arrival = 0.0
    for entry in learner.rows:
        if entry.available:
            reward = max(reward, entry.reward)
            largest_reward = max(largest_reward, abs(entry.reward))
    for entry in learner.states:
        largest_arrival = max(largest_arrival, abs(entry.arrival))
        if entry.terminal:
            final_arrival = max(final_arrival, entry.arrival)
        else:
            arrival = max(arrival, entry.arrival)
    status.scale = largest_reward + largest_arrival if largest_reward + largest_arrival > 0.0 else 1.0
    status.highest_value = max(
        (reward + arrival) / (1.0 - discount), max(reward + arrival, 0.0) + reward + final_arrival
    )
    if discount > 0.0 and final_arrival > -math.inf and learner.settings[0].model != OPTIMISTIC:
        status.ceiling = (final_arrival - arrival) / discount
        status.step_cost = status.ceiling * (1.0 - discount) - reward - arrival
        if learner.settings[0].uniform_untried:
            status.step_cost = 0.0


@subroutine
def _reset_values(learner: Learner) -> None:
    """Start from a lower bound: a rise in value spreads in one pass, where a fall would take hundreds."""
    status, discount = learner.status[0], learner.settings[0].discount
    n_actions, lowest = learner.settings[0].n_actions, 0.0
    for state in range(len(learner.states)):
        best = 0.0 if learner.states[state].terminal else -math.inf
        for entry in learner.rows[state * n_actions : (state + 1) * n_actions]:
            if entry.available:
                best = max(best, entry.reward)
        lowest = min(lowest, best)
    status.lowest_value = lowest / (1.0 - discount)
    status.mean_arrival_value = status.pending_mean_change = status.rounding = 0.0
    for entry in learner.states:
        entry.value = 0.0 if entry.terminal else status.lowest_value
        status.mean_arrival_value += (entry.arrival + discount * entry.value) / len(learner.states)


@subroutine
def _best_value(learner: Learner) -> float:
    """W*, from a plan without optimism, since an optimistic W* would raise itself at each refresh."""
    status = learner.status[0]
    status.reward_bonus = status.optimistic_odds = 0.0
    status.mean_arrival_value = status.pending_mean_change = 0.0
    for state in range(len(learner.states)):
        learner.states[state].saved_value = learner.states[state].value
        status.mean_arrival_value += arrival_value(learner, state) / len(learner.states)
    # Staying in place would repeat a guessed reward for ever, and make the least known state the best.
    status.spreads_unseen = learner.settings[0].learns_rewards
    rebuild(learner, 0, len(learner.rows))
    propagate(learner, COARSE_TOLERANCE * status.scale)
    best_value = arrival_value(learner, best_state(learner))
    status.spreads_unseen = status.uses_mean = False
    for entry in learner.states:
        entry.value = entry.saved_value
    return best_value


@subroutine
def _refresh_mixture(learner: Learner) -> bool:
    """Update the weights and the optimism, and say whether W* is a terminal reward."""
    status, best = learner.status[0], best_state(learner)
    update_all_weights(learner)
    # A terminal state's W does not depend on optimism, so if it is the best there is nothing to solve.
    known = learner.states[best].terminal and (
        not status.reset_due or arrival_value(learner, best) >= status.highest_value
    )
    best_value = arrival_value(learner, best) if known else _best_value(learner)
    set_optimism(learner, best_value)
    rebuild(learner, 0, len(learner.rows))
    if not known:
        # W* is compared with the values' level, which rough planning lets drift.
        propagate(learner, COARSE_TOLERANCE * status.scale)
    return known or status.best_terminal_reward >= best_value


@subroutine
def _refresh(learner: Learner) -> None:
    """Re-estimate what all rows share, and rebuild them. A new size of reward also resets the values."""
    settings, status = learner.settings[0], learner.status[0]
    budget_left = status.budget_left
    if settings.learns_rewards:
        summarise_rewards(learner)
        status.highest_value = max(settings.max_reward, 2.0 * status.scale) / (1.0 - settings.discount)
    if status.reset_due:
        _reset_values(learner)
        status.draw_due |= settings.model == SAMPLED
    wait = status.steps
    if settings.model == AVERAGED:
        # An error in an estimated W* recurs over the whole discounted future, so refresh sooner.
        wait = wait if _refresh_mixture(learner) else wait // 3
    elif settings.model != SAMPLED:
        rebuild(learner, 0, len(learner.rows))
    status.budget_left, status.budget_waived = max(budget_left, 0.0), True
    status.reset_due = False
    # A refresh visits every row and edge, so the waits grow to keep its cost per step small.
    size = status.n_edges + len(learner.rows) * (settings.model == AVERAGED)
    status.next_refresh_step = status.steps + 2 + max(wait, size // 100)
    status.next_refresh_episode = status.episodes + 50 + status.episodes // 10


@subroutine
def update_model(learner: Learner) -> None:
    """Rebuild the rows that have new data and, when a refresh is due, every row."""
    settings, status = learner.settings[0], learner.status[0]
    grown = status.steps >= status.next_refresh_step or status.episodes >= status.next_refresh_episode
    if status.reset_due or (grown and (settings.learns_rewards or settings.model == AVERAGED)):
        _refresh(learner)
    while status.stale_head != NONE:
        row = status.stale_head
        status.stale_head = learner.rows[row].next_stale
        learner.rows[row].stale = False
        state = row // settings.n_actions
        if settings.model == AVERAGED and update_state_weights(learner, state, False):
            rebuild(learner, state * settings.n_actions, (state + 1) * settings.n_actions)
        elif settings.model != SAMPLED:
            rebuild(learner, row, row + 1)


@subroutine
def load_model(
    learner: Learner,
    rewards: np.ndarray,
    arrival_rewards: np.ndarray,
    terminal: np.ndarray,
    available: np.ndarray,
    previous: Sparse,
) -> None:
    """Fill a zeroed learner from the task, and from the sum of the previous studies' counts."""
    settings, status = learner.settings[0], learner.status[0]
    status.queue_head = status.pending_head = status.active_head = status.stale_head = NONE
    status.epsilon, status.best_terminal_reward = settings.epsilon, -math.inf
    status.budget_left = math.inf if math.isinf(settings.planning_budget) else 0.0
    status.mean_sensitivity = settings.discount / len(learner.states)
    status.reset_due = True
    status.draw_due = settings.following == REUSED
    for state in range(len(learner.states)):
        entry = learner.states[state]
        entry.terminal, entry.arrival = terminal[state], arrival_rewards[state]
        for action in range(settings.n_actions):
            row = state * settings.n_actions + action
            learner.rows[row].first_edge = NONE
            learner.rows[row].available = available[state, action] and not entry.terminal
            learner.rows[row].reward = rewards[state, action]
            learner.q[row] = -math.inf
    for row in range(len(learner.rows) if settings.model == SAMPLED else 0):
        for _ in range(ATOMS * learner.rows[row].available):
            add_edge(learner, row // settings.n_actions, row, row // settings.n_actions)
    status.n_atoms = status.n_edges
    for row in range(len(learner.rows)):
        state = row // settings.n_actions
        for cell in range(previous.indptr[row], previous.indptr[row + 1]):
            if learner.rows[row].available and previous.data[cell] > 0.0:
                learner.states[state].has_counts = True
                if len(learner.studies) > 0:
                    learner.edges[add_edge(learner, state, row, previous.indices[cell])].cell = cell
                for study in range(len(learner.studies)):
                    learner.study_rows[study, row].total += learner.study_counts[study, cell]
                    if settings.model == AVERAGED and learner.study_counts[study, cell] > 0.0:
                        learner.study_states[study, state].has_counts = True
    if not settings.learns_rewards:
        _bound_values(learner)
