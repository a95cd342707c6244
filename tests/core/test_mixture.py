import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import dirichlet_multinomial

import bhtpr
from benchmarks.regret import calibration, convergence
from bhtpr import worlds
from bhtpr.kernels.evidence import SHARES


def total_regret(world, method, prior, episodes=50, runs=10):
    results = bhtpr.simulate(world, {"it": method}, prior, episodes, runs, seed=5, workers=1)
    return results.regret["it"].sum(axis=1).mean()


@pytest.mark.parametrize("seed", range(5))
def test_weights_equal_a_direct_dirichlet_multinomial_calculation(seed):
    rng, n_states = np.random.default_rng(seed), 6
    old = rng.poisson(rng.choice([0.0, 0.3, 4.0], (n_states, 2, 1)), (n_states, 2, n_states))
    method = bhtpr.Mixture(concentration=0.7, similar_worth=3.0)
    task = bhtpr.Task(n_states, 2, rewards=rng.random((n_states, 2)))
    agent, new = bhtpr.Agent(task, method, bhtpr.Prior.from_counts(old)), np.zeros_like(old)
    for step in rng.integers([n_states, 2, 3], size=(60, 3)):
        agent.observe(*step)
        new[tuple(step)] += 1

    similar = np.minimum(1, 3.0 / np.maximum(old.sum(axis=2, keepdims=True), 1))
    rows = [
        dirichlet_multinomial.logpmf(new, 0.7 / n_states + d * old, new.sum(axis=2)) for d in (1, similar, 0)
    ]
    joint = SHARES[:, None, :] * np.exp(np.sum(rows, axis=2).T)
    shares = softmax(np.log(joint.sum(axis=2)).sum(axis=1))
    expected = np.einsum("g,gsk->sk", shares, joint / joint.sum(axis=2, keepdims=True))
    np.testing.assert_allclose(agent.hypotheses, expected, rtol=1e-9)
    np.testing.assert_allclose(agent.weights, expected[:, 0] * old.any(axis=(1, 2)), rtol=1e-9)


def test_weights_are_calibrated_on_worlds_from_its_own_prior():
    claimed, observed, error = calibration.reliability(*calibration.weights_and_truths(800, seed=0), n_bins=4)
    assert error.max() < 0.03
    assert (np.abs(claimed - observed) < 4 * error).all()


@pytest.mark.parametrize(
    "name",
    [
        "grid; false pits",
        "walls; open doors shown shut",
        "grid; false shortcuts and dead ends",
        "chain; hidden routes",
        "long RiverSwim; none",
    ],
)
def test_it_ends_at_the_optimum_whatever_the_prior(name):
    for case in (case for case in convergence.CASES if case.name == name):
        assert (convergence.shortfalls(case, bhtpr.Mixture(), range(3)) <= 0.01).all()


def test_it_uses_a_right_study_and_survives_a_wrong_one():
    world = worlds.gridworld(slip=0.1)
    alone = total_regret(world, bhtpr.Mixture(use_prior=False), None)
    assert total_regret(world, bhtpr.Mixture(), worlds.previous_study(world)) < alone / 4
    wrong = worlds.previous_study(world, corrupted=range(49), corruption="jump")
    assert total_regret(world, bhtpr.Mixture(), wrong) < 1.5 * alone


@pytest.mark.parametrize("corruption", ["uniform", "jump"])
def test_prizes_of_endings_that_never_come_are_not_borrowed(corruption):
    world = worlds.gridworld(6, slip=0.1).replace(known_rewards=False)
    wrong = worlds.previous_study(world, corrupted=range(36), corruption=corruption)
    assert total_regret(world, bhtpr.Mixture(), wrong) < 300


def test_an_actions_habit_predicts_a_pair_never_tried():
    """Along a line, action 1 has always stepped forward and action 0 back."""
    task = bhtpr.Task(12, 2, rewards=np.full((12, 2), -1.0), terminal=[11])
    agent = bhtpr.Agent(task, bhtpr.Mixture())
    for _ in range(3):
        for state in range(1, 5):
            agent.observe(state, 0, state - 1)
            agent.observe(state, 1, state + 1)
    assert agent.decide(8).probabilities[1] == 1


def test_rough_planning_does_not_circle():
    world = worlds.gridworld(9, walls=[(x, 2) for x in range(8)] + [(x, 6) for x in range(1, 9)])

    def wrong(rng):
        return worlds.previous_study(world, rng, corrupted=range(81), corruption="jump")

    steps = bhtpr.simulate(world, {"it": bhtpr.Mixture()}, wrong, 20, 40, workers=1).steps["it"]
    assert steps[:, -1].max() < world.horizon / 2


def test_a_large_world_is_not_mistaken_for_one_with_teleports():
    world = worlds.gridworld(100)
    results = bhtpr.simulate(world, {"it": bhtpr.Mixture()}, worlds.previous_study(world), 3, 1)
    assert results.steps["it"].max() < 1.2 * 198


def bandit_study(means, noise=1.0):
    """One state, whose two actions end the episode, each seen 200 times."""
    counts = np.zeros((2, 2, 2))
    counts[0, :, 1] = 200
    squares = np.full((2, 2), 199 * noise**2)
    return bhtpr.Prior.from_counts(counts, reward_means=[means, [0, 0]], reward_squares=squares)


def bandit():
    transitions = np.zeros((2, 2, 2))
    transitions[..., 1] = 1
    return bhtpr.MDP(
        transitions, [[1.0, 2.0], [0, 0]], terminal=[1], horizon=1, known_rewards=False, reward_noise=1.0
    )


def test_outcomes_are_borrowed_only_while_they_agree():
    def wrong_choices(method, prior):
        results = bhtpr.simulate(bandit(), {"it": method}, prior, 100, 200, workers=1)
        return results.regret["it"].sum(axis=1).mean()

    assert wrong_choices(bhtpr.Mixture(), bandit_study([1.0, 2.0])) < 4
    # The transitions agree in both cases, so only the outcomes can expose this study.
    reversed_study = bandit_study([4.0, -1.0])
    assert wrong_choices(bhtpr.Mixture(), reversed_study) < 60
    assert wrong_choices(bhtpr.DirichletPrior(epsilon=0), reversed_study) > 90


def test_an_outcome_on_another_scale_is_still_of_use():
    world = worlds.random_mdp(20, seed=8).replace(known_rewards=False, reward_noise=0.1)
    rescaled = world.replace(rewards=1000 * world.rewards - 3000, reward_noise=100.0)
    prior = worlds.previous_study(rescaled)
    told = total_regret(world, bhtpr.Mixture(different_outcome_scales=True), prior)
    assert told < 0.6 * total_regret(world, bhtpr.Mixture(), prior)
