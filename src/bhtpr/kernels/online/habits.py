"""Mixture's base measure, learned from the data: how far each action usually moves the state's number.

Where states are numbered along a grid or a chain, an action does much the same everywhere. Its habits then
predict pairs never tried, and single out the previous study's odd transitions, which are believed only as
far as such claims have been coming true. Where no step recurs there are no habits, and nothing changes.
"""

from bhtpr.kernels.jit import inlined, kernel
from bhtpr.kernels.online.memory import ATOMS, NONE, Learner, link_inbound, unlink_all

CHANCE_ROWS = 0.5  # left out of a step's tally, as some step is the commonest even by chance
RAREST_HABIT = 0.03
TRIES_THAT_COUNT = 5.0  # so that one much-used row cannot decide for all the others
LEAST_CREDENCE = 0.01


@kernel
def _tally_steps(me: Learner, action: int) -> float:
    """Add up the rows' distributions over next state minus state. Returns the rows' total weight."""
    n_states, rows = len(me.states), 0.0
    for step in range(len(me.tally)):
        me.tally[step] = 0.0
    for state in range(n_states):
        entry = me.rows[state * me.settings[0].n_actions + action]
        trust = me.states[state].same + me.states[state].similar
        observed = entry.total + trust * entry.prior_total
        if observed > 0.0:
            weight = 1.0 if entry.total > 0.0 else trust
            rows += weight
            index, per_count = entry.first_edge, weight / observed
            while index >= me.status[0].n_atoms:
                edge = me.edges[index]
                me.tally[edge.target - state + n_states] += per_count * (
                    edge.count + trust * edge.prior_count
                )
                index = edge.next_in_row
    return rows


@kernel
def _adopt_habits(me: Learner, action: int) -> None:
    """Point an action's atoms at its commonest steps, and end each row's chain after the last such atom."""
    n_states, n_actions = len(me.states), me.settings[0].n_actions
    rows = _tally_steps(me, action)
    me.tally[n_states] = 0.0  # staying put is what a row does by default
    for rank in range(ATOMS):
        commonest = 0
        for step in range(len(me.tally)):
            if me.tally[step] > me.tally[commonest]:
                commonest = step
        habitual = me.tally[commonest] - CHANCE_ROWS > RAREST_HABIT * rows
        share = (me.tally[commonest] - CHANCE_ROWS) / rows
        me.tally[commonest] = 0.0
        for state in range(n_states):
            entry, target = me.rows[state * n_actions + action], state + commonest - n_states
            if entry.available:
                index = entry.first_atom - rank
                edge = me.edges[index]
                edge.target, edge.habit = (
                    (target, share) if habitual and 0 <= target < n_states else (state, 0.0)
                )
                edge.next_in_row = NONE
                if habitual and rank > 0:
                    me.edges[index + 1].next_in_row = index
                entry.habit = edge.habit + (entry.habit if rank > 0 else 0.0)


@inlined
def _is_odd(me: Learner, index: int) -> bool:
    edge = me.edges[index]
    entry = me.rows[edge.row]
    odd = entry.habit > 0.0 and edge.target != edge.source
    for rank in range(ATOMS):
        odd &= me.edges[entry.first_atom - rank].target != edge.target
    return odd


@kernel
def _credence(me: Learner) -> float:
    """How far to believe odd transitions: the square of how often they happened over how often promised."""
    promised = happened = 1.0
    for index in range(me.status[0].n_atoms, me.status[0].n_edges):
        edge = me.edges[index]
        entry = me.rows[edge.row]
        if entry.total > 0.0 and edge.prior_count > 0.0 and _is_odd(me, index):
            tries = min(entry.total, TRIES_THAT_COUNT)
            promised += tries * edge.prior_count / entry.prior_total
            happened += tries * edge.count / entry.total
    credence = min(1.0, happened / promised) ** 2
    return credence if credence >= LEAST_CREDENCE else 0.0


@kernel
def learn_habits(me: Learner) -> None:
    """Every row must be rebuilt afterwards, as its atoms, credited counts and links all change."""
    for action in range(me.settings[0].n_actions):
        _adopt_habits(me, action)
    credence = _credence(me)
    unlink_all(me)
    for entry in me.rows:
        entry.credited = 0.0
    for index in range(me.status[0].n_edges):
        edge = me.edges[index]
        edge.credited = edge.prior_count * (credence if credence < 1.0 and _is_odd(me, index) else 1.0)
        me.rows[edge.row].credited += edge.credited
        edge.slot = NONE
        if edge.count + edge.credited + edge.habit > 0.0:
            link_inbound(me, index)
