"""Choosing an action (Algorithm 1, lines 7 to 12), and the probability of each."""

import numpy as np

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.memory import AVERAGED, REUSED, Learner
from bhtpr.kernels.online.planning import TIE, best_q, plan_for
from bhtpr.kernels.policy_test import weight_of
from bhtpr.kernels.sampling import choose

FOLLOWED, GREEDY, EXPLORED = 0, 1, 2


@subroutine
def _chances(learner: Learner, state: int) -> tuple[float, float, float]:
    """The chance of following the given policy, and of exploring when it is followed and when it is not."""
    settings, status = learner.settings[0], learner.status[0]
    entry = learner.states[state]
    weight = 0.0 if entry.log_odds == -np.inf else weight_of(entry.log_odds)
    if settings.model == AVERAGED and weight > 0.0:
        # In a state that it knows nothing of, Mixture has no better guess than the expert's.
        tries = 0.0
        for row in range(state * settings.n_actions, (state + 1) * settings.n_actions):
            tries += learner.rows[row].total
        weight = weight if tries > 0.0 else 1.0
    if settings.following == REUSED:
        weight *= status.reuse_chance
    return weight, status.epsilon if settings.equal_exploration else 0.0, status.epsilon


@subroutine
def _add_policy(learner: Learner, state: int, source: int, chance: float, probabilities: np.ndarray) -> None:
    n_actions = len(probabilities)
    if source == FOLLOWED:
        for action in range(n_actions):
            probabilities[action] += chance * learner.policy[state, action]
        return
    # Unavailable actions have a q of minus infinity, so neither threshold admits them.
    threshold = np.finfo(np.float64).min
    if source == GREEDY:
        threshold = best_q(learner, state) - TIE * learner.status[0].scale
    candidates = 0
    for action in range(n_actions):
        candidates += learner.q[state * n_actions + action] >= threshold
    for action in range(n_actions):
        if learner.q[state * n_actions + action] >= threshold:
            probabilities[action] += chance / candidates


@subroutine
def choose_action(
    learner: Learner, state: int, draws: tuple[float, float, float], scratch: np.ndarray, lazy: bool
) -> tuple[int, int]:
    """The action and its source. The three uniform draws decide b, exploring, and the action.

    If `lazy`, planning is put off unless the action depends on it. That cannot change an exact plan.
    """
    weight, epsilon_following, epsilon = _chances(learner, state)
    source = FOLLOWED if draws[0] < weight else GREEDY
    if draws[1] < (epsilon_following if source == FOLLOWED else epsilon):
        source = EXPLORED
    if source == GREEDY or not (lazy and learner.settings[0].exact):
        plan_for(learner, state)
    for action in range(len(scratch)):
        scratch[action] = 0.0
    _add_policy(learner, state, source, 1.0, scratch)
    return choose(scratch, draws[2]), source


@subroutine
def _fill_probabilities(learner: Learner, state: int, probabilities: np.ndarray) -> None:
    """The probability of each action, over all three draws and over ties."""
    weight, epsilon_following, epsilon = _chances(learner, state)
    chances = (
        weight * (1.0 - epsilon_following),
        (1.0 - weight) * (1.0 - epsilon),
        weight * epsilon_following + (1.0 - weight) * epsilon,
    )
    for action in range(len(probabilities)):
        probabilities[action] = 0.0
    for source in range(len(chances)):
        if chances[source] > 0.0:
            _add_policy(learner, state, source, chances[source], probabilities)


@subroutine
def decide(
    learner: Learner, state: int, draws: tuple[float, float, float], probabilities: np.ndarray
) -> tuple[int, int]:
    choice = choose_action(learner, state, draws, probabilities, False)
    _fill_probabilities(learner, state, probabilities)
    return choice
