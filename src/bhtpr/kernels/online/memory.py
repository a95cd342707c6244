"""What a learner holds. Row s*A + a is one state and action; an edge is one next state of a row.

Edges exist only for transitions that were seen, and are chained by row. Each also has a link, in a block
that belongs to its next state, so that a change of that state's value reaches the rows that lead there.
"""

from typing import NamedTuple

import numpy as np

from bhtpr.kernels.online.calls import by_reference, subroutine
from bhtpr.kernels.online.evidence import HYPOTHESES, MULTIPLES, SPLITS

NONE = -1
# Each row's spare edges, which hold no data and can be pointed anywhere. They keep the base measure of
# posterior sampling sparse. They come first in the pool, so last in their row's chain.
ATOMS = 4

# How counts become a model to plan in: by the posterior mean, Mixture's average, a draw, or R-max.
POOLED, AVERAGED, SAMPLED, OPTIMISTIC = 0, 1, 2, 3
# How the chance of following a given policy is set: fixed, by a test, or by policy reuse.
CONSTANT, TESTED, REUSED = 0, 1, 2
# Mixture's two tests.
TRANSITIONS, REWARDS = 0, 1


def _record(
    floats: str = "", integers: str = "", indexes: str = "", pointers: str = "", flags: str = ""
) -> np.dtype:
    """Indexes are unsigned, which spares a test for negative ones. A pointer is negative if it is NONE."""
    groups = ((floats, "f8"), (integers, "i8"), (indexes, "u4"), (pointers, "i4"), (flags, "?"))
    return np.dtype([(name, kind) for names, kind in groups for name in names.split()], align=True)


SETTINGS = _record(
    floats="""discount epsilon decay smoothing pseudocount strength concentration similar_worth
    optimism exploration large_world step_decay greediness known_after max_reward planning_budget""",
    integers="model following n_actions replan_every resample_every",
    flags="""learns_rewards exact uniform_untried equal_exploration fading_pseudocount
    different_outcome_scales own_test""",
)
STATUS = _record(
    floats=" ".join(
        (
            # Acting, and policy reuse's returns.
            "epsilon reuse_chance lowest_return highest_return reuse_mean own_mean",
            # Rewards: their size, the prior of a row's mean, and the variance within rows.
            "scale largest_reward mean_reward untried_reward between_variance noise terminal_noise",
            # The planner's bounds.
            "pending_residual rounding ceiling step_cost lowest_value highest_value budget_left",
            # The value of arriving in a uniformly drawn state.
            "mean_arrival_value pending_mean_change mean_sensitivity",
            # Mixture's optimism.
            "best_value best_terminal_reward optimistic_odds agreement reward_bonus",
        )
    ),
    integers="""steps episodes reuse_episodes path_length n_edges n_links n_atoms active_size
    next_refresh_step next_refresh_episode queue_head queue_tail pending_head active_head stale_head""",
    flags="draw_due reset_due reusing uses_mean spreads_unseen budget_waived",
)
STATE = _record(
    floats="value saved_value arrival last_change log_odds initial_log_odds",
    indexes="first_link n_links",
    pointers="next_queued next_pending next_active",
    flags="terminal has_policy has_counts queued pending active",
)
ROW = _record(
    floats="total uniform_weight stay planned_reward reward n_rewards squares",
    pointers="first_edge next_stale",
    flags="available can_end has_ended stale",
)
EDGE = _record(floats="weight count", indexes="row source target", pointers="cell next_in_row slot")
LINK = _record(floats="weight", indexes="row source")
LINKS_PER_EDGE = 4  # blocks double and are never reused, which at worst takes this much room
STEP = _record(floats="reward log_odds", indexes="edge")
# A previous study: the map of its rewards onto the new ones, its weight in the prior of a row's mean
# reward, each test's posterior over splits, and which of MULTIPLES its test of transitions uses.
STUDY = np.dtype(
    [
        *((name, "f8") for name in ("slope", "offset", "reward_weight")),
        ("splits", "f8", (2, len(SPLITS))),
        ("scratch", "f8", (2, len(SPLITS))),
        ("multiple", "i8"),
        ("unrelated_evidence", "f8", len(MULTIPLES)),  # the log likelihood of all new transitions, for each α
    ]
)
STUDY_ROW = _record(floats="total reward n_rewards squares")
# For each test: the log evidence, the likelihoods over the largest, and the weights that the plan uses.
# The transitions' evidence is against "unrelated", for each α.
STUDY_STATE = np.dtype(
    [
        ("transition_evidence", "f8", (len(MULTIPLES), HYPOTHESES)),
        ("reward_evidence", "f8", HYPOTHESES),
        *((name, "f8", (2, HYPOTHESES)) for name in ("likelihoods", "weights")),
        ("has_counts", "?"),
    ],
    align=True,
)


@by_reference
class Learner(NamedTuple):
    settings: np.ndarray  # one SETTINGS record
    status: np.ndarray  # one STATUS record
    states: np.ndarray
    rows: np.ndarray
    edges: np.ndarray
    links: np.ndarray
    q: np.ndarray  # (S*A,): the value of repeating an action until the state changes
    path: np.ndarray  # this episode's steps
    policy: np.ndarray  # (S, A): the policy that is followed with probability w(s)
    studies: np.ndarray  # (J,): the previous studies that the model borrows from
    study_rows: np.ndarray  # (J, S*A)
    study_states: np.ndarray  # (J, S), for Mixture
    study_counts: np.ndarray  # (J, cells): an edge's `cell` is its column, or NONE if no study saw it


class Sparse(NamedTuple):
    """A CSR matrix of shape (S*A, S)."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray


@subroutine
def prior_count(learner: Learner, study: int, index: int) -> float:
    """How often a previous study saw the transition of an edge."""
    cell = learner.edges[index].cell
    return 0.0 if cell < 0 else learner.study_counts[study, cell]


@subroutine
def activate(learner: Learner, state: int) -> None:
    """List a state among those whose value depends on other states."""
    status, entry = learner.status[0], learner.states[state]
    if not entry.active:
        entry.active = True
        entry.next_active = status.active_head
        status.active_head = state
        status.active_size += learner.settings[0].n_actions


@subroutine
def unlink_all(learner: Learner) -> None:
    learner.status[0].n_links = 0
    for entry in learner.states:
        entry.n_links = 0


@subroutine
def link_inbound(learner: Learner, index: int) -> None:
    """Give an edge a link, unless it is a self-loop, solved in closed form, or leads to a terminal state."""
    status, edge = learner.status[0], learner.edges[index]
    target = learner.states[edge.target]
    edge.slot = NONE
    if edge.target == edge.source or target.terminal:
        return
    used = np.int64(target.n_links)
    if used == 0 or (used >= 4 and used & (used - 1) == 0):
        for slot in range(used):
            learner.links[status.n_links + slot] = learner.links[target.first_link + slot]
        target.first_link = status.n_links
        status.n_links += max(4, 2 * used)
    link = learner.links[target.first_link + used]
    link.weight, link.row, link.source = 0.0, edge.row, edge.source
    edge.slot = used
    target.n_links += 1


@subroutine
def add_edge(learner: Learner, state: int, row: int, target: int) -> int:
    index = learner.status[0].n_edges
    learner.status[0].n_edges += 1
    edge = learner.edges[index]
    edge.row, edge.source, edge.target = row, state, target
    edge.weight, edge.count, edge.cell = 0.0, 0.0, NONE
    edge.next_in_row = learner.rows[row].first_edge
    learner.rows[row].first_edge = index
    learner.rows[row].can_end |= learner.states[target].terminal
    link_inbound(learner, index)
    activate(learner, state)
    return index


@subroutine
def find_or_add_edge(learner: Learner, state: int, row: int, target: int) -> int:
    index = learner.rows[row].first_edge
    while index >= learner.status[0].n_atoms:
        if learner.edges[index].target == target:
            if learner.edges[index].slot == NONE:
                link_inbound(learner, index)
            return index
        index = learner.edges[index].next_in_row
    return add_edge(learner, state, row, target)
