"""What a learner believes. Each function plans in a copy, so that looking never changes what it does."""

import numpy as np
from scipy import sparse

from bhtpr.core.mdp import MDP
from bhtpr.core.prior import Prior
from bhtpr.core.task import Task
from bhtpr.errors import InputError
from bhtpr.kernels.online import memory
from bhtpr.kernels.online.acting import decide
from bhtpr.kernels.online.evidence import HYPOTHESES
from bhtpr.kernels.online.learning import draw_ahead, fill_weights
from bhtpr.kernels.online.memory import Learner
from bhtpr.kernels.online.model import rebuild
from bhtpr.kernels.online.planning import propagate
from bhtpr.kernels.online.weights import update_all_weights

MAX_MODEL_ENTRIES = 10**8


def copied(learner: Learner) -> Learner:
    return Learner(*(array.copy() if array.flags.writeable else array for array in learner))


def _drawn(learner: Learner, rng: np.random.Generator) -> Learner:
    """A copy that has made the draws that its next decision would."""
    learner = copied(learner)
    if learner.status["draw_due"][0]:
        draw_ahead(learner, rng)
    return learner


def weights_of(learner: Learner, shape: tuple[int, ...]) -> np.ndarray:
    weights = np.empty(shape)
    fill_weights(learner, np.atleast_2d(weights))
    return weights


def hypotheses_of(learner: Learner, shape: tuple[int, ...]) -> np.ndarray:
    found = np.full((*shape, HYPOTHESES), 1 / HYPOTHESES)
    if len(learner.studies):
        learner = copied(learner)
        update_all_weights(learner)
        found = learner.study_states["weights"][:, :, memory.TRANSITIONS].reshape(found.shape).copy()
    return found


def policy_of(learner: Learner, task: Task, rng: np.random.Generator) -> np.ndarray:
    """(S, A) action probabilities, with zeros in terminal states."""
    learner, policy = _drawn(learner, rng), np.zeros(task.available.shape)
    budget_left = learner.status["budget_left"][0]
    for state in np.flatnonzero(~task.terminal).tolist():
        learner.status["budget_left"] = budget_left
        decide(learner, state, (0.0, 0.0, 0.0), policy[state])
    return policy


def action_values_of(learner: Learner, task: Task, rng: np.random.Generator) -> np.ndarray:
    """(S, A) optimal action values of the model that it plans in; -inf where there is no action to take."""
    learner = _drawn(learner, rng)
    discount = learner.settings["discount"][0]
    propagate(learner, 1e-9 * (1 - discount) * learner.status["scale"][0])
    # The planner holds the value of repeating an action until the state changes.
    repeated = learner.q.reshape(task.available.shape)
    again = discount * learner.rows["stay"].reshape(repeated.shape)
    return (1 - again) * repeated + again * np.where(task.terminal, 0.0, repeated.max(axis=1))[:, None]


def _matrix(learner: Learner, values: np.ndarray) -> sparse.csr_array:
    edges = learner.edges[: len(values)]
    matrix = sparse.csr_array(
        (values, (edges["row"], edges["target"])), (len(learner.rows), len(learner.states))
    )
    matrix.eliminate_zeros()
    return matrix


def study_of(learner: Learner, task: Task) -> Prior:
    """The learner's own data."""
    counts = _matrix(learner, learner.edges["count"][: learner.status["n_edges"][0]])
    if task.rewards is not None:
        return Prior(counts)
    means, n_rewards, squares = (
        learner.rows[name].reshape(task.available.shape) for name in ("reward", "n_rewards", "squares")
    )
    return Prior(counts, reward_means=means, reward_counts=n_rewards, reward_squares=squares)


def model_of(learner: Learner, task: Task) -> MDP:
    """Its estimate of the world, without optimism or posterior draws."""
    learner = copied(learner)
    learner.status["reward_bonus"] = learner.status["optimistic_odds"] = 0.0
    if learner.settings["model"][0] != memory.AVERAGED:
        learner.settings["model"] = memory.POOLED
    rebuild(learner, 0, len(learner.rows))
    transitions = _matrix(learner, learner.edges["weight"][: learner.status["n_edges"][0]])
    repeats = 1 / (1 - learner.settings["discount"][0] * learner.rows["stay"])
    uniform, rows = learner.rows["uniform_weight"] / repeats, np.arange(len(learner.rows))
    if np.count_nonzero(uniform) * task.n_states > MAX_MODEL_ENTRIES:
        raise InputError(
            f"This method's model leads everywhere, in over {MAX_MODEL_ENTRIES:,} entries. Use agent.study."
        )
    own = (rows, rows // task.n_actions)
    unseen = np.maximum(learner.rows["stay"] - transitions[own], 0.0)
    transitions += sparse.csr_array((unseen, own), transitions.shape)
    transitions += sparse.csr_array(uniform[:, None]) @ sparse.csr_array(
        np.full((1, task.n_states), 1 / task.n_states)
    )
    rewards = learner.rows["planned_reward"].reshape(task.available.shape)
    parts = ("arrival_rewards", "start", "terminal", "horizon", "available")
    return MDP(transitions, rewards, **{name: getattr(task, name) for name in parts})
