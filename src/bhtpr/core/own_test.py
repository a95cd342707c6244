"""A researcher's own hypothesis test or weighting rule, in place of the built-in one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from bhtpr.core import checks
from bhtpr.errors import InputError
from bhtpr.kernels.online.evidence import SAME, UNRELATED
from bhtpr.kernels.online.memory import Learner
from bhtpr.kernels.online.model import rebuild


class Episode(NamedTuple):
    """An episode's steps, as parallel arrays. A missing reward is NaN."""

    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    rewards: np.ndarray


# (agent, episode) -> weights, in the shape of `agent.weights`.
type WeightingRule = Callable[[Any, Episode], Any]


def current_episode(learner: Learner) -> Episode:
    path = learner.path[: learner.status["path_length"][0]]
    edges = learner.edges[path["edge"]]
    states, actions = np.divmod(edges["row"].astype(int), learner.settings["n_actions"][0])
    return Episode(states, actions, edges["target"].astype(int), path["reward"].copy())


def checked_weights(weights: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    weights = np.array(checks.shaped(weights, name, shape), np.float64)
    if (outside := ~((weights >= 0) & (weights <= 1))).any():
        at = checks.first(outside)
        raise InputError(f"{name} is {weights[at]} at {list(at)}. Give probabilities, from 0 to 1.")
    return weights


def set_weight(learner: Learner, study: int, state: int, weight: float) -> None:
    """BHTPR follows the study's policy with this probability. Mixture takes it as that of "same"."""
    if learner.states["has_policy"][state]:
        learner.states["log_odds"][state] = logit(weight)
    elif learner.study_states.size:
        weights = learner.study_states["weights"][study, state]
        weights[:, SAME], weights[:, UNRELATED] = weight, 1 - weight
        n_actions = int(learner.settings["n_actions"][0])
        rebuild(learner, state * n_actions, (state + 1) * n_actions)
