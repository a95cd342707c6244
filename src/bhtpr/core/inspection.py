"""What a learner believes. Each function plans in a copy, so that looking never changes what it does."""

import numpy as np
from scipy import sparse

from bhtpr.core.mdp import MDP
from bhtpr.core.prior import Prior
from bhtpr.core.task import Task
from bhtpr.errors import InputError
from bhtpr.kernels.online import memory
from bhtpr.kernels.online.acting import decide
from bhtpr.kernels.online.evidence import HYPOTHESES, SPLITS
from bhtpr.kernels.online.learning import draw_ahead, fill_weights
from bhtpr.kernels.online.memory import Learner
from bhtpr.kernels.online.model import rebuild
from bhtpr.kernels.online.planning import settle
from bhtpr.kernels.online.weights import reweigh_all

MAX_MODEL_ENTRIES = 10**8


def copied(me: Learner) -> Learner:
    return Learner(*(array.copy() if array.flags.writeable else array for array in me))


def _drawn(me: Learner, rng: np.random.Generator) -> Learner:
    """A copy that has made the draws that its next decision would."""
    me = copied(me)
    if me.status["draw_due"][0]:
        draw_ahead(me, rng)
    return me


def weights_of(me: Learner, shape: tuple[int, ...]) -> np.ndarray:
    weights = np.empty(shape)
    fill_weights(me, np.empty(len(SPLITS)), np.atleast_2d(weights))
    return weights


def hypotheses_of(me: Learner, shape: tuple[int, ...]) -> np.ndarray:
    found = np.full((*shape, HYPOTHESES), 1 / HYPOTHESES)
    if len(me.studies):
        me = copied(me)
        reweigh_all(me)
        found = me.study_states["weights"][:, :, memory.TRANSITIONS].reshape(found.shape).copy()
    return found


def policy_of(me: Learner, task: Task, rng: np.random.Generator) -> np.ndarray:
    """(S, A) action probabilities, with zeros in terminal states."""
    me, policy = _drawn(me, rng), np.zeros(task.available.shape)
    credit = me.status["credit"][0]
    for state in np.flatnonzero(~task.terminal).tolist():
        me.status["credit"] = credit
        decide(me, state, (0.0, 0.0, 0.0), policy[state])
    return policy


def action_values_of(me: Learner, task: Task, rng: np.random.Generator) -> np.ndarray:
    """(S, A) optimal action values of the model that it plans in; -inf where there is no action to take."""
    me = _drawn(me, rng)
    discount = me.settings["discount"][0]
    settle(me, 1e-9 * (1 - discount) * me.status["scale"][0])
    # The planner holds the value of repeating an action until the state changes.
    repeated = me.q.reshape(task.available.shape)
    again = discount * me.rows["stay"].reshape(repeated.shape)
    return (1 - again) * repeated + again * np.where(task.terminal, 0.0, repeated.max(axis=1))[:, None]


def _matrix(me: Learner, values: np.ndarray) -> sparse.csr_array:
    edges = me.edges[: len(values)]
    matrix = sparse.csr_array((values, (edges["row"], edges["target"])), (len(me.rows), len(me.states)))
    matrix.eliminate_zeros()
    return matrix


def study_of(me: Learner, task: Task) -> Prior:
    """The learner's own data."""
    counts = _matrix(me, me.edges["count"][: me.status["n_edges"][0]])
    if task.rewards is not None:
        return Prior(counts)
    means, outcomes, squares = (
        me.rows[name].reshape(task.available.shape) for name in ("reward", "outcomes", "squares")
    )
    return Prior(counts, reward_means=means, reward_counts=outcomes, reward_squares=squares)


def model_of(me: Learner, task: Task) -> MDP:
    """Its estimate of the world, without optimism or posterior draws."""
    me = copied(me)
    me.status["reward_bonus"] = me.status["surprise_odds"] = 0.0
    if me.settings["model"][0] != memory.AVERAGED:
        me.settings["model"] = memory.POOLED
    rebuild(me, 0, len(me.rows))
    transitions = _matrix(me, me.edges["weight"][: me.status["n_edges"][0]])
    repeats = 1 / (1 - me.settings["discount"][0] * me.rows["stay"])
    uniform, rows = me.rows["uniform_weight"] / repeats, np.arange(len(me.rows))
    if np.count_nonzero(uniform) * task.n_states > MAX_MODEL_ENTRIES:
        raise InputError(
            f"This method's model leads everywhere, in over {MAX_MODEL_ENTRIES:,} entries. Use agent.study."
        )
    own = (rows, rows // task.n_actions)
    unseen = np.maximum(me.rows["stay"] - transitions[own], 0.0)
    transitions += sparse.csr_array((unseen, own), transitions.shape)
    transitions += sparse.csr_array(uniform[:, None]) @ sparse.csr_array(
        np.full((1, task.n_states), 1 / task.n_states)
    )
    rewards = me.rows["planned_reward"].reshape(task.available.shape)
    parts = ("arrival_rewards", "start", "terminal", "horizon", "available")
    return MDP(transitions, rewards, **{name: getattr(task, name) for name in parts})
