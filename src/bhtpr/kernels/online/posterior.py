"""Posterior sampling: plan in one model drawn from the posterior."""

import math

import numpy as np

from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.memory import NONE, Learner, link_inbound, prior_count, unlink_all
from bhtpr.kernels.online.outcomes import reward_belief
from bhtpr.kernels.online.rows import commit_row

NEGLIGIBLE = 1e-6


@subroutine
def _draw_row(me: Learner, row: int, rng: np.random.Generator) -> None:
    """Gamma draws for the next states seen; for the uniform part, a stick broken over the row's atoms."""
    settings, n_atoms = me.settings[0], me.status[0].n_atoms
    mass = 0.0
    index = me.rows[row].first_edge
    while index >= n_atoms:
        edge = me.edges[index]
        edge.weight = rng.standard_gamma(edge.count + prior_count(me, 0, index))
        mass += edge.weight
        index = edge.next_in_row
    stick = rng.standard_gamma(settings.concentration) if mass > 0.0 else 1.0
    mass += stick
    while index >= 0:
        edge = me.edges[index]
        edge.weight = stick
        if stick > NEGLIGIBLE * mass:
            edge.target = int(rng.random() * len(me.states))
            if edge.next_in_row != NONE:
                edge.weight *= 1.0 - rng.random() ** (1.0 / settings.concentration)
        stick -= edge.weight
        index = edge.next_in_row
    index = me.rows[row].first_edge
    while index >= 0:
        edge = me.edges[index]
        edge.weight /= mass
        edge.slot = NONE
        if edge.weight > 0.0:
            link_inbound(me, index)
        index = edge.next_in_row


@subroutine
def draw_model(me: Learner, rng: np.random.Generator) -> None:
    settings = me.settings[0]
    unlink_all(me)
    for row in range(len(me.rows)):
        if me.rows[row].available:
            _draw_row(me, row, rng)
            reward = me.rows[row].reward
            if settings.learns_rewards:
                mean, variance = reward_belief(me, 0, row, settings.strength)
                reward = mean + math.sqrt(variance) * rng.standard_normal()
            commit_row(me, row // settings.n_actions, row, reward, 0.0, 0.0)
