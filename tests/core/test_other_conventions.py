"""Inputs in the forms that other libraries take get a remedy, and the remedy works."""

import numpy as np
import pytest
from scipy import sparse

from bhtpr import MDP, InputError, Task, evaluate, solve

TRANSITIONS = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))
WORLD = MDP(TRANSITIONS, np.zeros((3, 2)), horizon=2)


def test_a_sparse_matrix_for_each_action():
    matrices = [sparse.csr_array(TRANSITIONS[:, action]) for action in range(2)]
    with pytest.raises(InputError, match="hstack"):
        MDP(matrices, WORLD.rewards)
    world = MDP(sparse.hstack(matrices).reshape(-1, 3), WORLD.rewards)
    assert world.transitions.toarray() == pytest.approx(TRANSITIONS.reshape(6, 3))


@pytest.mark.parametrize(("shape", "remedy"), [((3,), "arrival_rewards"), ((3, 2, 3), "their means")])
def test_rewards_of_states_or_of_transitions(shape, remedy):
    with pytest.raises(InputError, match=remedy):
        MDP(TRANSITIONS, np.ones(shape))


def test_infinite_costs_for_unavailable_actions():
    rewards = np.array([[1, 2], [1, -np.inf], [1, 2]])
    with pytest.raises(InputError, match=r"state 1, action 1.*available="):
        MDP(TRANSITIONS, rewards)
    assert solve(MDP(TRANSITIONS, rewards, available=rewards > -np.inf), 0.0).policy.tolist() == [1, 0, 1]


def test_a_solution_in_place_of_its_policy():
    with pytest.raises(InputError, match="not as a Solution"):
        evaluate(WORLD, solve(WORLD))


def test_an_array_without_axes_is_a_number():
    assert Task(np.array(3), 2).n_states == 3
