"""Posterior sampling: plan in one model drawn from the posterior (Osband, Russo and Van Roy 2013)."""

import math

import numpy as np

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.memory import NONE, Learner, link_inbound, prior_count, unlink_all
from bhtpr.kernels.online.rewards import reward_posterior
from bhtpr.kernels.online.rows import commit_row

NEGLIGIBLE = 1e-6


@subroutine
def _draw_row(learner: Learner, row: int, rng: np.random.Generator) -> None:
    """Gamma draws for the next states seen; for the uniform part, a stick broken over the row's atoms."""
    settings, n_atoms = learner.settings[0], learner.status[0].n_atoms
    mass = 0.0
    index = learner.rows[row].first_edge
    while index >= n_atoms:
        edge = learner.edges[index]
        edge.weight = rng.standard_gamma(edge.count + prior_count(learner, 0, index))
        mass += edge.weight
        index = edge.next_in_row
    stick = rng.standard_gamma(settings.concentration) if mass > 0.0 else 1.0
    mass += stick
    while index >= 0:
        edge = learner.edges[index]
        edge.weight = stick
        if stick > NEGLIGIBLE * mass:
            edge.target = int(rng.random() * len(learner.states))
            if edge.next_in_row != NONE:
                edge.weight *= 1.0 - rng.random() ** (1.0 / settings.concentration)
        stick -= edge.weight
        index = edge.next_in_row
    index = learner.rows[row].first_edge
    while index >= 0:
        edge = learner.edges[index]
        edge.weight /= mass
        edge.slot = NONE
        if edge.weight > 0.0:
            link_inbound(learner, index)
        index = edge.next_in_row


@subroutine
def draw_model(learner: Learner, rng: np.random.Generator) -> None:
    settings = learner.settings[0]
    unlink_all(learner)
    for row in range(len(learner.rows)):
        if learner.rows[row].available:
            _draw_row(learner, row, rng)
            reward = learner.rows[row].reward
            if settings.learns_rewards:
                mean, variance = reward_posterior(learner, 0, row, settings.strength)
                reward = mean + math.sqrt(variance) * rng.standard_normal()
            commit_row(learner, row // settings.n_actions, row, reward, 0.0, 0.0)
