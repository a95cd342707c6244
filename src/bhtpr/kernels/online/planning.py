"""Replanning that does only the work needed to be sure of one state's best actions.

`q` is always exact for the current values V, so a state's Bellman residual is max q - V. Changing a value
pushes the change into the rows that lead there. Residuals too small to matter yet are left pending, and
`backlog` bounds them. With residuals of at most ρ, no q is further from its optimum than ρ times the
expected number of discounted steps left, so planning stops once the best action leads by more than that.

Methods that are not `exact` plan roughly: they leave out the factor for the steps left. Each step
earns `planning_budget` updates of q. While the planner owes some, it backs up only the state that it is in.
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
EXHAUSTED = 50.0  # sweeps that should have shrunk a residual by e^50 leave nothing but rounding


@subroutine
def best_q(me: Learner, state: int) -> float:
    n_actions = np.uint64(me.settings[0].n_actions)
    best, first = -math.inf, np.uint64(state) * n_actions
    for row in range(first, first + n_actions):
        best = max(best, me.q[row])
    return best


@subroutine
def enqueue(me: Learner, state: int) -> None:
    status, entry = me.status[0], me.states[state]
    if not entry.queued:
        entry.queued = True
        entry.next_queued = NONE
        if status.queue_head == NONE:
            status.queue_head = state
        else:
            me.states[status.queue_tail].next_queued = state
        status.queue_tail = state


@subroutine
def _set_value(me: Learner, state: int, value: float, notify: bool) -> None:
    status, entry = me.status[0], me.states[state]
    change = value - entry.value
    entry.value = value
    status.mean_lag += status.mean_share * change
    status.credit -= entry.n_links
    margin = 2.0 * status.backlog
    for slot in range(entry.first_link, entry.first_link + entry.n_links):
        link = me.links[slot]
        before = me.q[link.row]
        after = before + link.weight * change
        me.q[link.row] = after
        # A row that is not the best, before or after, leaves its state's residual as it was.
        if notify:
            source = me.states[link.source]
            if (max(before, after) >= source.value - margin) & (not source.queued):
                enqueue(me, link.source)


@subroutine
def _update_mean(me: Learner) -> None:
    """Rows with a uniform part share one number, the mean worth of arriving anywhere. Bring it up to date."""
    status = me.status[0]
    change, status.mean_lag = status.mean_lag, 0.0
    status.mean_arrival += change
    if status.uses_mean:
        status.credit -= len(me.rows)
        for row in range(len(me.rows)):
            me.q[row] += me.rows[row].uniform_weight * change


@subroutine
def _sweep(me: Learner, threshold: float, sweeps: int, extrapolations: int) -> tuple[int, int]:
    """Gauss-Seidel sweeps, for changes that circulate. When they shrink geometrically, extrapolate.

    The counts run on through all calls of one `settle`, and guarantee that it ends.
    """
    status, discount = me.status[0], me.settings[0].discount
    previous_norm = 0.0
    while True:
        largest = norm = overlap = 0.0
        state = status.active_head
        while state != NONE:
            entry = me.states[state]
            change = best_q(me, state) - entry.value
            largest = max(largest, abs(change))
            norm += change * change
            overlap += change * entry.last_change
            entry.last_change = change
            if abs(change) > 0.01 * threshold:
                _set_value(me, state, entry.value + change, False)
            state = entry.next_active
        _update_mean(me)
        sweeps += 1
        status.credit -= status.active_size
        if sweeps * (1.0 - discount) > EXHAUSTED:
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
                entry = me.states[state]
                _set_value(me, state, entry.value + entry.last_change * ratio / (1.0 - ratio), False)
                state = entry.next_active
            _update_mean(me)
    state = status.active_head
    while state != NONE:
        enqueue(me, state)
        state = me.states[state].next_active
    return sweeps, extrapolations


@subroutine
def settle(me: Learner, threshold: float) -> None:
    """Bring every residual within `threshold`."""
    status = me.status[0]
    if status.backlog > threshold:
        while status.pending_head != NONE:
            me.states[status.pending_head].pending = False
            enqueue(me, status.pending_head)
            status.pending_head = me.states[status.pending_head].next_pending
        status.backlog = 0.0
    backups = sweeps = extrapolations = 0
    while True:
        state = status.queue_head
        if state == NONE and status.uses_mean * abs(status.mean_lag) <= threshold:
            return
        if state == NONE or backups * me.settings[0].n_actions > 2 * status.active_size:
            sweeps, extrapolations = _sweep(me, threshold, sweeps, extrapolations)
            backups, threshold = 0, max(threshold, status.rounding)
            continue
        entry = me.states[state]
        status.queue_head = entry.next_queued
        entry.queued = False
        status.credit -= me.settings[0].n_actions
        best = best_q(me, state)
        residual = best - entry.value
        if abs(residual) > threshold:
            _set_value(me, state, best, True)
            backups += entry.active
        elif residual != 0.0:
            status.backlog = max(status.backlog, abs(residual))
            if not entry.pending:
                entry.pending = True
                entry.next_pending = status.pending_head
                status.pending_head = state


@subroutine
def finest_threshold(me: Learner) -> float:
    settings, scale = me.settings[0], me.status[0].scale
    rounding = max(me.status[0].rounding, 1e-14 * scale / (1.0 - settings.discount))
    return max(rounding, scale * (TIE * (1.0 - settings.discount) / 4 if settings.exact else ROUGH_TOLERANCE))


@subroutine
def _negligible(me: Learner, value: float) -> float:
    """A small part of what one step's delay costs at this value."""
    return 0.1 * (1.0 - me.settings[0].discount) * abs(value - me.status[0].lowest_value)


@subroutine
def _harmless_residual(me: Learner, state: int) -> float:
    """The largest residual that cannot change which action is best in `state`."""
    settings, status = me.settings[0], me.status[0]
    best = second = -math.inf
    for row in range(state * settings.n_actions, (state + 1) * settings.n_actions):
        second = max(second, min(best, me.q[row]))
        best = max(best, me.q[row])
    lead = best - second - TIE * status.scale
    if math.isinf(lead):
        return math.inf
    if not settings.exact:
        return max(ROUGH_SHARE * lead, _negligible(me, best))
    harmless = lead * (1.0 - settings.discount) / (4.0 if settings.uniform_untried else 2.0)
    # Measured down from `ceiling`, every step costs at least `step_cost`, so a value near the ceiling
    # has few steps left: errors are within ρ / (step_cost - ρ) of the distance from the ceiling.
    if status.step_cost > 0.0 and lead > 0.0 and best < status.ceiling:
        harmless = max(harmless, status.step_cost * lead / (2.0 * (status.ceiling - second)))
    return harmless


@subroutine
def plan_for(me: Learner, state: int) -> None:
    """Make `q` rank the best actions of `state` as the optimal values of the current model do."""
    if not me.states[state].active:
        return
    status = me.status[0]
    credit = status.credit
    in_debt = credit < 0.0
    while not in_debt:
        harmless = max(_harmless_residual(me, state), finest_threshold(me))
        if (
            status.queue_head == NONE
            and max(status.backlog, status.uses_mean * abs(status.mean_lag)) <= harmless
        ):
            break
        # A lead near zero may only be stale, so tighten by stages.
        settle(me, max(0.8 * harmless, status.backlog / 64.0))
    if status.plan_is_free:  # the first after a revision, which has its own schedule
        status.credit, status.plan_is_free = credit, False
    # Rough planning could leave an error in every state of a loop and circle it for ever. Backing up the
    # states that are acted in, as real-time dynamic programming does, wears any such loop down.
    if in_debt or not me.settings[0].exact:
        best = best_q(me, state)
        if abs(best - me.states[state].value) > _negligible(me, best):
            _set_value(me, state, best, True)
