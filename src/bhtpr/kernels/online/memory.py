"""What a learner holds. Row s*A + a is one state and action; an edge is one next state of a row.

Edges exist only for transitions that were seen, and are chained by row. Each also has a link, in a block
that belongs to its next state, so that a change of that state's value reaches the rows that lead there.
"""

from typing import NamedTuple

import numpy as np

from bhtpr.kernels.jit import kernel

NONE = -1
# Each row's spare edges, which hold no data and can be pointed anywhere. They keep the base measures of
# Mixture and of posterior sampling sparse. They come first in the pool, so last in their row's chain.
ATOMS = 4

# How counts become a model to plan in.
POOLED, AVERAGED, SAMPLED, OPTIMISTIC = 0, 1, 2, 3
# How the chance of following a given policy is set.
CONSTANT, TESTED, REUSED = 0, 1, 2


def _record(floats: str = "", integers: str = "", indexes: str = "", flags: str = "") -> np.dtype:
    groups = ((floats, "f8"), (integers, "i8"), (indexes, "i4"), (flags, "?"))
    return np.dtype([(name, kind) for names, kind in groups for name in names.split()], align=True)


SETTINGS = _record(
    floats="""discount epsilon decay smoothing pseudocount strength concentration similar_worth
    optimism patience step_decay greediness known_after max_reward""",
    integers="model advice n_actions replan_every resample_every",
    flags="""learns_rewards exact uniform_untried equal_exploration fading_pseudocount
    different_outcome_scales""",
)
STATUS = _record(
    floats=" ".join(
        (
            "epsilon reuse_chance lowest_return highest_return reuse_mean own_mean",  # acting
            "scale largest_reward trust centre hope spread noise ending_noise",  # rewards
            "prior_slope prior_offset",  # the previous study's outcome on the new one's scale
            "backlog rounding ceiling step_cost lowest_value highest_value",  # the planner's bounds
            "mean_arrival mean_lag mean_share",  # the worth of a uniformly drawn next state
            "lucky_arrival curiosity habit_faith boldness novelty tilt retried_rows varying_rows",  # Mixture
        )
    ),
    integers="""steps episodes reuse_episodes path_length n_edges n_links n_atoms active_size
    next_revision_step next_revision_episode queue_head queue_tail pending_head active_head stale_head""",
    flags="draw_due reset_due reusing uses_mean",
)
STATE = _record(
    floats="value arrival last_move log_odds same similar outcome_same outcome_similar",
    indexes="first_link n_links next_queued next_pending next_active",
    flags="terminal advised queued pending active",
)
ROW = _record(
    floats="""total prior_total credited uniform_weight habit reward outcomes squares
    prior_reward prior_outcomes prior_squares""",
    indexes="first_edge first_atom next_stale",
    flags="available can_end varies stale",
)
EDGE = _record(floats="weight count prior_count credited habit", indexes="row source target next_in_row slot")
LINK = _record(floats="weight", indexes="row source")
LINKS_PER_EDGE = 4  # blocks double and are never reused, which at worst takes this much room
STEP = _record(floats="reward log_odds", indexes="edge")


class Learner(NamedTuple):
    settings: np.ndarray  # one SETTINGS record
    status: np.ndarray  # one STATUS record
    states: np.ndarray
    rows: np.ndarray
    edges: np.ndarray
    links: np.ndarray
    q: np.ndarray  # (S*A,): the value of repeating an action until the state changes
    path: np.ndarray  # this episode's steps
    advice: np.ndarray  # (S, A): the policy that is followed with probability w(s)
    evidence: np.ndarray  # (2, S, 3): Mixture's log evidence from transitions, and from outcomes
    tally: np.ndarray  # (2S,): scratch for Mixture's habits
    shares: np.ndarray  # (2, len(SHARES)): its posteriors over the hypotheses' shares


class Sparse(NamedTuple):
    """A CSR matrix of shape (S*A, S)."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray


@kernel
def activate(me: Learner, state: int) -> None:
    """List a state among those whose value depends on other states."""
    status, entry = me.status[0], me.states[state]
    if not entry.active:
        entry.active = True
        entry.next_active = status.active_head
        status.active_head = state
        status.active_size += me.settings[0].n_actions


@kernel
def unlink_all(me: Learner) -> None:
    me.status[0].n_links = 0
    for entry in me.states:
        entry.n_links = 0


@kernel
def link_inbound(me: Learner, index: int) -> None:
    """Give an edge a link. A state's links to itself are solved in closed form, and ends never move."""
    status, edge = me.status[0], me.edges[index]
    target = me.states[edge.target]
    edge.slot = NONE
    if edge.target == edge.source or target.terminal:
        return
    used = target.n_links
    if used == 0 or (used >= 4 and used & (used - 1) == 0):
        for slot in range(used):
            me.links[status.n_links + slot] = me.links[target.first_link + slot]
        target.first_link = status.n_links
        status.n_links += max(4, 2 * used)
    link = me.links[target.first_link + used]
    link.weight, link.row, link.source = 0.0, edge.row, edge.source
    edge.slot = used
    target.n_links += 1


@kernel
def add_edge(me: Learner, state: int, row: int, target: int) -> int:
    index = me.status[0].n_edges
    me.status[0].n_edges += 1
    edge = me.edges[index]
    edge.row, edge.source, edge.target = row, state, target
    edge.weight = edge.credited = edge.habit = edge.count = edge.prior_count = 0.0
    edge.next_in_row = me.rows[row].first_edge
    me.rows[row].first_edge = index
    me.rows[row].can_end |= me.states[target].terminal
    link_inbound(me, index)
    activate(me, state)
    return index


@kernel
def find_or_add_edge(me: Learner, state: int, row: int, target: int) -> int:
    index = me.rows[row].first_edge
    while index >= me.status[0].n_atoms:
        if me.edges[index].target == target:
            if me.edges[index].slot == NONE:
                link_inbound(me, index)
            return index
        index = me.edges[index].next_in_row
    return add_edge(me, state, row, target)
