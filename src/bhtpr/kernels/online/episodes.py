"""Algorithm 1's two loops, in a simulated world."""

from typing import NamedTuple

import numpy as np

from bhtpr.kernels.jit import allocating_kernel
from bhtpr.kernels.online.acting import choose_action
from bhtpr.kernels.online.calls import subroutine
from bhtpr.kernels.online.learning import draw_ahead, end_episode, fill_weights, observe
from bhtpr.kernels.online.memory import Learner, Sparse
from bhtpr.kernels.online.model import update_model
from bhtpr.kernels.sampling import choose


class World(NamedTuple):
    transitions: Sparse
    rewards: np.ndarray
    arrival_rewards: np.ndarray
    start: np.ndarray
    reward_noise: float


class Record(NamedTuple):
    """What a run writes down. `weights` has a (J, S) slice for each episode, one for the last, or none."""

    returns: np.ndarray
    steps: np.ndarray
    weights: np.ndarray
    mean_weights: np.ndarray


@subroutine
def take_step(world: World, state: int, action: int, rng: np.random.Generator) -> tuple[int, float]:
    transitions = world.transitions
    row = state * world.rewards.shape[1] + action
    first = transitions.indptr[row]
    cell = first + choose(transitions.data[first : transitions.indptr[row + 1]], rng.random())
    next_state = int(transitions.indices[cell])
    reward = world.rewards[state, action] + world.arrival_rewards[next_state]
    if world.reward_noise > 0.0:
        reward += world.reward_noise * rng.standard_normal()
    return next_state, reward


@allocating_kernel
def play_episodes(
    learner: Learner,
    previous: Sparse,
    world: World,
    horizon: int,
    agent_rng: np.random.Generator,
    world_rng: np.random.Generator,
    stop: np.ndarray,
    action_scratch: np.ndarray,
    record: Record,
) -> None:
    update_model(learner)
    for episode in range(len(record.returns)):
        state = choose(world.start, world_rng.random())
        while record.steps[episode] < horizon and not learner.states[state].terminal:
            if stop[0]:
                return
            if learner.status[0].draw_due:
                draw_ahead(learner, agent_rng)
            draws = (agent_rng.random(), agent_rng.random(), agent_rng.random())
            action, _ = choose_action(learner, state, draws, action_scratch, True)
            next_state, reward = take_step(world, state, action, world_rng)
            observe(learner, state, action, next_state, reward)
            record.returns[episode] += reward
            record.steps[episode] += 1
            state = next_state
        end_episode(learner, previous)
        if len(record.weights) > 0:
            weights = record.weights[min(episode, len(record.weights) - 1)]
            fill_weights(learner, weights)
            total = 0.0
            for weight in weights.flat:
                total += weight
            record.mean_weights[episode] = total / weights.size
