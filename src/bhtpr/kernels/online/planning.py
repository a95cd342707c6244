"""Replanning that does only the work needed to be sure of one state's best actions.

`q` is always exact for the current values V, so a state's Bellman residual is max q - V. Changing a value
pushes the change into the rows that lead there. Residuals too small to matter yet are left pending, and
`pending_residual` bounds them. With residuals of at most ρ, no q is further from its optimum than ρ times the
expected number of discounted steps left, so planning stops once the best action leads by more than that.

Methods that are not `exact` plan roughly: they leave out the factor for the steps left. Each step
allows `planning_budget` more updates of q. Over budget, the planner backs up only the current state.
"""

import math

import numpy as np

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.memory import NONE, Learner

TIE = 1e-9  # of the largest reward: actions closer than this are equally good
ROUGH_TOLERANCE = 1e-6  # of the largest reward: enough where the model is itself a guess or a draw
COARSE_TOLERANCE = 1e-3  # of the largest reward: enough for a plan that only measures optimism
ROUGH_SHARE = 0.5  # of the best action's lead: the residual that rough planning leaves
MAX_EXTRAPOLATIONS = 40
MAX_LOG_CONTRACTION = 50.0  # what is left of a residual that should have shrunk by e^50 is rounding


@subroutine
def best_q(learner: Learner, state: int) -> float:
    n_actions = np.uint64(learner.settings[0].n_actions)
    best, first = -math.inf, np.uint64(state) * n_actions
    for row in range(first, first + n_actions):
        best = max(best, learner.q[row])
    return best


@subroutine
def enqueue(learner: Learner, state: int) -> None:
    status, entry = learner.status[0], learner.states[state]
    if not entry.queued:
        entry.queued = True
        entry.next_queued = NONE
        if status.queue_head == NONE:
            status.queue_head = state
        else:
            learner.states[status.queue_tail].next_queued = state
        status.queue_tail = state


@subroutine
def _set_value(learner: Learner, state: int, value: float, notify: bool) -> None:
    status, entry = learner.status[0], learner.states[state]
    change = value - entry.value
    entry.value = value
    status.pending_mean_change += status.mean_sensitivity * change
    status.budget_left -= entry.n_links
    margin = 2.0 * status.pending_residual
    for slot in range(entry.first_link, entry.first_link + entry.n_links):
        link = learner.links[slot]
        before = learner.q[link.row]
        after = before + link.weight * change
        learner.q[link.row] = after
        # A row that is not the best, before or after, leaves its state's residual as it was.
        if notify:
            source = learner.states[link.source]
            if (max(before, after) >= source.value - margin) & (not source.queued):
                enqueue(learner, link.source)


@subroutine
def _update_mean(learner: Learner) -> None:
    """Rows with a uniform part share one number, the mean value of arriving anywhere. Update it."""
    status = learner.status[0]
    change, status.pending_mean_change = status.pending_mean_change, 0.0
    status.mean_arrival_value += change
    if status.uses_mean:
        status.budget_left -= len(learner.rows)
        for row in range(len(learner.rows)):
            learner.q[row] += learner.rows[row].uniform_weight * change


@subroutine
def _sweep(learner: Learner, threshold: float, sweeps: int, extrapolations: int) -> tuple[int, int]:
    """Gauss-Seidel sweeps, for changes that circulate. When they shrink geometrically, extrapolate.

    The counts run on through all calls of one `propagate`, and guarantee that it ends.
    """
    status, discount = learner.status[0], learner.settings[0].discount
    previous_norm = 0.0
    while True:
        largest = norm = overlap = 0.0
        state = status.active_head
        while state != NONE:
            entry = learner.states[state]
            change = best_q(learner, state) - entry.value
            largest = max(largest, abs(change))
            norm += change * change
            overlap += change * entry.last_change
            entry.last_change = change
            if abs(change) > 0.01 * threshold:
                _set_value(learner, state, entry.value + change, False)
            state = entry.next_active
        _update_mean(learner)
        sweeps += 1
        status.budget_left -= status.active_size
        if sweeps * (1.0 - discount) > MAX_LOG_CONTRACTION:
            status.rounding = 2.0 * max(largest, threshold, status.rounding)
        if largest <= max(threshold, status.rounding):
            break
        ratio = min(overlap / previous_norm, discount) if previous_norm > 0.0 else 0.0
        misfit = 1.0 - overlap * overlap / (norm * previous_norm) if ratio > 0.5 else 1.0
        previous_norm = norm
        if misfit < 0.25 * (1.0 - ratio) ** 2 and extrapolations < MAX_EXTRAPOLATIONS:
            extrapolations, sweeps, previous_norm = extrapolations + 1, 0, 0.0
            state = status.active_head
            while state != NONE:
                entry = learner.states[state]
                _set_value(learner, state, entry.value + entry.last_change * ratio / (1.0 - ratio), False)
                state = entry.next_active
            _update_mean(learner)
    state = status.active_head
    while state != NONE:
        enqueue(learner, state)
        state = learner.states[state].next_active
    return sweeps, extrapolations


@subroutine
def propagate(learner: Learner, threshold: float) -> None:
    """Bring every residual within `threshold`."""
    status = learner.status[0]
    if status.pending_residual > threshold:
        while status.pending_head != NONE:
            learner.states[status.pending_head].pending = False
            enqueue(learner, status.pending_head)
            status.pending_head = learner.states[status.pending_head].next_pending
        status.pending_residual = 0.0
    backups = sweeps = extrapolations = 0
    while True:
        state = status.queue_head
        if state == NONE and status.uses_mean * abs(status.pending_mean_change) <= threshold:
            return
        if state == NONE or backups * learner.settings[0].n_actions > 2 * status.active_size:
            sweeps, extrapolations = _sweep(learner, threshold, sweeps, extrapolations)
            backups, threshold = 0, max(threshold, status.rounding)
            continue
        entry = learner.states[state]
        status.queue_head = entry.next_queued
        entry.queued = False
        status.budget_left -= learner.settings[0].n_actions
        best = best_q(learner, state)
        residual = best - entry.value
        if abs(residual) > threshold:
            _set_value(learner, state, best, True)
            backups += entry.active
        elif residual != 0.0:
            status.pending_residual = max(status.pending_residual, abs(residual))
            if not entry.pending:
                entry.pending = True
                entry.next_pending = status.pending_head
                status.pending_head = state


@subroutine
def finest_threshold(learner: Learner) -> float:
    settings, scale = learner.settings[0], learner.status[0].scale
    rounding = max(learner.status[0].rounding, 1e-14 * scale / (1.0 - settings.discount))
    return max(rounding, scale * (TIE * (1.0 - settings.discount) / 4 if settings.exact else ROUGH_TOLERANCE))


@subroutine
def _negligible(learner: Learner, value: float) -> float:
    """A small part of what one step's delay costs at this value."""
    return 0.1 * (1.0 - learner.settings[0].discount) * abs(value - learner.status[0].lowest_value)


@subroutine
def _residual_tolerance(learner: Learner, state: int) -> float:
    """The largest residual that cannot change which action is best in `state`."""
    settings, status = learner.settings[0], learner.status[0]
    best = second = -math.inf
    for row in range(state * settings.n_actions, (state + 1) * settings.n_actions):
        second = max(second, min(best, learner.q[row]))
        best = max(best, learner.q[row])
    lead = best - second - TIE * status.scale
    if math.isinf(lead):
        return math.inf
    if not settings.exact:
        return max(ROUGH_SHARE * lead, _negligible(learner, best))
    tolerance = lead * (1.0 - settings.discount) / (4.0 if settings.uniform_untried else 2.0)
    # Measured down from `ceiling`, every step costs at least `step_cost`, so a value near the ceiling
    # has few steps left: errors are within ρ / (step_cost - ρ) of the distance from the ceiling.
    if status.step_cost > 0.0 and lead > 0.0 and best < status.ceiling:
        tolerance = max(tolerance, status.step_cost * lead / (2.0 * (status.ceiling - second)))
    return tolerance


@subroutine
def plan_for(learner: Learner, state: int) -> None:
    """Make `q` rank the best actions of `state` as the optimal values of the current model do."""
    if not learner.states[state].active:
        return
    status = learner.status[0]
    budget_left = status.budget_left
    over_budget = budget_left < 0.0
    while not over_budget:
        tolerance = max(_residual_tolerance(learner, state), finest_threshold(learner))
        if (
            status.queue_head == NONE
            and max(status.pending_residual, status.uses_mean * abs(status.pending_mean_change)) <= tolerance
        ):
            break
        # A lead near zero may only be stale, so tighten by stages.
        propagate(learner, max(0.8 * tolerance, status.pending_residual / 64.0))
    if status.budget_waived:  # the first after a refresh, which has its own schedule
        status.budget_left, status.budget_waived = budget_left, False
    # Rough planning could leave an error in every state of a loop and circle it for ever. Backing up the
    # states that are acted in, as real-time dynamic programming does, breaks any such loop.
    if over_budget or not learner.settings[0].exact:
        best = best_q(learner, state)
        if abs(best - learner.states[state].value) > _negligible(learner, best):
            _set_value(learner, state, best, True)
