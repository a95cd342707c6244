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
from bhtpr.kernels.online.mixture import averaged_row, best_state, set_optimism, worth_of
from bhtpr.kernels.online.outcomes import summarise_outcomes
from bhtpr.kernels.online.planning import COARSE_TOLERANCE, settle
from bhtpr.kernels.online.rows import commit_row, optimistic_row, pooled_row
from bhtpr.kernels.online.weights import reweigh_all, reweigh_state


@subroutine
def rebuild(me: Learner, first_row: int, end_row: int) -> None:
    settings = me.settings[0]
    for row in range(first_row, end_row):
        if me.rows[row].available:
            state = row // settings.n_actions
            if settings.model == AVERAGED:
                # Unseen outcomes stay in place: as a teleport they would outweigh a large world's routes.
                reward, unseen = averaged_row(me, state, row)
                stay, uniform = (0.0, unseen) if me.status[0].spreads_unseen else (unseen, 0.0)
            elif settings.model == OPTIMISTIC:
                reward, stay, uniform = optimistic_row(me, row)
            else:
                reward, stay, uniform = pooled_row(me, row)
            commit_row(me, state, row, reward, stay, uniform)


@subroutine
def _bound_values(me: Learner) -> None:
    """From known rewards: their size, and the planner's bound on how many steps a value can have left."""
    status, discount = me.status[0], me.settings[0].discount
    reward = arrival = final_arrival = -math.inf
    largest_reward = largest_arrival = 0.0
    for entry in me.rows:
        if entry.available:
            reward = max(reward, entry.reward)
            largest_reward = max(largest_reward, abs(entry.reward))
    for entry in me.states:
        largest_arrival = max(largest_arrival, abs(entry.arrival))
        if entry.terminal:
            final_arrival = max(final_arrival, entry.arrival)
        else:
            arrival = max(arrival, entry.arrival)
    status.scale = largest_reward + largest_arrival if largest_reward + largest_arrival > 0.0 else 1.0
    status.highest_value = max(
        (reward + arrival) / (1.0 - discount), max(reward + arrival, 0.0) + reward + final_arrival
    )
    if discount > 0.0 and final_arrival > -math.inf and me.settings[0].model != OPTIMISTIC:
        status.ceiling = (final_arrival - arrival) / discount
        status.step_cost = status.ceiling * (1.0 - discount) - reward - arrival
        if me.settings[0].uniform_untried:
            status.step_cost = 0.0


@subroutine
def _reset_values(me: Learner) -> None:
    """Start from below: good news then spreads in one pass, where bad news would take hundreds."""
    status, discount = me.status[0], me.settings[0].discount
    n_actions, lowest = me.settings[0].n_actions, 0.0
    for state in range(len(me.states)):
        best = 0.0 if me.states[state].terminal else -math.inf
        for entry in me.rows[state * n_actions : (state + 1) * n_actions]:
            if entry.available:
                best = max(best, entry.reward)
        lowest = min(lowest, best)
    status.lowest_value = lowest / (1.0 - discount)
    status.mean_arrival = status.mean_lag = status.rounding = 0.0
    for entry in me.states:
        entry.value = 0.0 if entry.terminal else status.lowest_value
        status.mean_arrival += (entry.arrival + discount * entry.value) / len(me.states)


@subroutine
def _best_worth(me: Learner) -> float:
    """The best state's worth in a plan without optimism, which would otherwise feed on itself."""
    status = me.status[0]
    status.reward_bonus = status.surprise_odds = status.mean_arrival = status.mean_lag = 0.0
    for state in range(len(me.states)):
        me.states[state].kept_value = me.states[state].value
        status.mean_arrival += worth_of(me, state) / len(me.states)
    # Staying in place would repeat a guessed reward for ever, and make the least known state the best.
    status.spreads_unseen = me.settings[0].learns_rewards
    rebuild(me, 0, len(me.rows))
    settle(me, COARSE_TOLERANCE * status.scale)
    worth = worth_of(me, best_state(me))
    status.spreads_unseen = status.uses_mean = False
    for entry in me.states:
        entry.value = entry.kept_value
    return worth


@subroutine
def _revise_mixture(me: Learner) -> bool:
    """Update the weights and the optimism, and say whether the best worth is the prize of an ending."""
    status, best = me.status[0], best_state(me)
    reweigh_all(me)
    # A terminal state's worth owes nothing to optimism, so if it is the best there is nothing to solve.
    known = me.states[best].terminal and (not status.reset_due or worth_of(me, best) >= status.highest_value)
    best_worth = worth_of(me, best) if known else _best_worth(me)
    set_optimism(me, best_worth)
    rebuild(me, 0, len(me.rows))
    if not known:
        # Surprises are compared with the values' level, which rough planning lets drift.
        settle(me, COARSE_TOLERANCE * status.scale)
    return known or status.best_ending >= best_worth


@subroutine
def _revise(me: Learner) -> None:
    """Re-estimate what all rows share, and rebuild them. A new size of reward also resets the values."""
    settings, status = me.settings[0], me.status[0]
    credit = status.credit
    if settings.learns_rewards:
        summarise_outcomes(me)
        status.highest_value = max(settings.max_reward, 2.0 * status.scale) / (1.0 - settings.discount)
    if status.reset_due:
        _reset_values(me)
        status.draw_due |= settings.model == SAMPLED
    wait = status.steps
    if settings.model == AVERAGED:
        # An error in an estimated best worth is repeated over the whole discounted future, so mend it sooner.
        wait = wait if _revise_mixture(me) else wait // 3
    elif settings.model != SAMPLED:
        rebuild(me, 0, len(me.rows))
    status.credit, status.plan_is_free = max(credit, 0.0), True
    status.reset_due = False
    # Ever more rarely, and never more often than its cost warrants.
    size = status.n_edges + len(me.rows) * (settings.model == AVERAGED)
    status.next_revision_step = status.steps + 2 + max(wait, size // 100)
    status.next_revision_episode = status.episodes + 50 + status.episodes // 10


@subroutine
def update_model(me: Learner) -> None:
    """Rebuild the rows that have new data and, when a revision is due, every row."""
    settings, status = me.settings[0], me.status[0]
    grown = status.steps >= status.next_revision_step or status.episodes >= status.next_revision_episode
    if status.reset_due or (grown and (settings.learns_rewards or settings.model == AVERAGED)):
        _revise(me)
    while status.stale_head != NONE:
        row = status.stale_head
        status.stale_head = me.rows[row].next_stale
        me.rows[row].stale = False
        state = row // settings.n_actions
        if settings.model == AVERAGED and reweigh_state(me, state, False):
            rebuild(me, state * settings.n_actions, (state + 1) * settings.n_actions)
        elif settings.model != SAMPLED:
            rebuild(me, row, row + 1)


@subroutine
def load_model(
    me: Learner,
    rewards: np.ndarray,
    arrival_rewards: np.ndarray,
    terminal: np.ndarray,
    available: np.ndarray,
    previous: Sparse,
) -> None:
    """Fill a zeroed learner from the task, and from the sum of the previous studies' counts."""
    settings, status = me.settings[0], me.status[0]
    status.queue_head = status.pending_head = status.active_head = status.stale_head = NONE
    status.epsilon, status.best_ending = settings.epsilon, -math.inf
    status.credit = math.inf if math.isinf(settings.planning_budget) else 0.0
    status.mean_share = settings.discount / len(me.states)
    status.reset_due = True
    status.draw_due = settings.following == REUSED
    for state in range(len(me.states)):
        entry = me.states[state]
        entry.terminal, entry.arrival = terminal[state], arrival_rewards[state]
        for action in range(settings.n_actions):
            row = state * settings.n_actions + action
            me.rows[row].first_edge = NONE
            me.rows[row].available = available[state, action] and not entry.terminal
            me.rows[row].reward = rewards[state, action]
            me.q[row] = -math.inf
    for row in range(len(me.rows) if settings.model == SAMPLED else 0):
        for _ in range(ATOMS * me.rows[row].available):
            add_edge(me, row // settings.n_actions, row, row // settings.n_actions)
    status.n_atoms = status.n_edges
    for row in range(len(me.rows)):
        state = row // settings.n_actions
        for cell in range(previous.indptr[row], previous.indptr[row + 1]):
            if me.rows[row].available and previous.data[cell] > 0.0:
                me.states[state].has_counts = True
                if len(me.studies) > 0:
                    me.edges[add_edge(me, state, row, previous.indices[cell])].cell = cell
                for study in range(len(me.studies)):
                    me.study_rows[study, row].total += me.study_counts[study, cell]
                    if settings.model == AVERAGED and me.study_counts[study, cell] > 0.0:
                        me.study_states[study, state].has_counts = True
    if not settings.learns_rewards:
        _bound_values(me)
