import numpy as np
import pytest

import bhtpr
from bhtpr import worlds
from bhtpr.core.learner import run_episodes
from tests.core.algorithm_one import algorithm_one


def restricted_world():
    world = worlds.random_mdp(12, 3, horizon=25, seed=4)
    available = np.random.default_rng(0).random((12, 3)) < 0.6
    available[:, 1] = True
    return world.replace(available=available, terminal=[11], start=np.full(12, 1 / 11) * (np.arange(12) < 11))


WORLDS = {
    "grid": lambda: worlds.gridworld(5, horizon=60),
    "slip": lambda: worlds.gridworld(5, slip=0.3, horizon=60),
    "chain": lambda: worlds.chainworld(move=0.7),
    "recurrent": lambda: worlds.random_mdp(15, 3, horizon=30, seed=1),
    "restricted": restricted_world,
}
METHODS = {
    "default": bhtpr.BHTPR(),
    "literal": bhtpr.BHTPR(pseudocount=0, smoothing=0, equal_exploration=True),
    "uniform": bhtpr.BHTPR(untried="uniform", prior_pseudocount="fixed", initial_weight=0.2, discount=0.95),
    "lazy": bhtpr.BHTPR(replan_every=7),
    "scratch": bhtpr.EpsilonGreedy(),
    "pooled": bhtpr.DirichletPrior(magnitude=0.25),
}


def generators(seed):
    return np.random.default_rng(seed), np.random.default_rng(seed + 100)


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
@pytest.mark.parametrize("build", WORLDS.values(), ids=WORLDS)
def test_agent_and_compiled_loop_follow_the_transcription_step_for_step(build, method):
    world, seed, episodes = build(), 3, 12
    prior = worlds.previous_study(world, seed, corrupted=np.arange(world.n_states) % 3 == 2)
    counts = prior.counts.toarray().reshape(world.n_states, -1, world.n_states)
    agent = bhtpr.Agent(world.task, method, prior, seed)
    returns, weights = [0.0], []
    for event in algorithm_one(world, method, counts, episodes, *generators(seed)):
        if isinstance(event, tuple):
            state, action, probabilities, next_state = event
            decision = agent.decide(state)
            np.testing.assert_allclose(decision.probabilities, probabilities, atol=1e-9)
            assert decision.action == action
            agent.observe(state, action, next_state)
            returns[-1] += world.rewards[state, action] + world.arrival_rewards[next_state]
        else:
            agent.end_episode()
            returns.append(0.0)
            weights.append(event)
    run = run_episodes(world, method, prior, episodes, *generators(seed), record_weights=True)
    np.testing.assert_allclose(run.returns, returns[:-1])
    if method.kind == "bhtpr":
        np.testing.assert_allclose(agent.weights, weights[-1], atol=1e-9)
        np.testing.assert_allclose(run.weights, weights, atol=1e-6)


def one_state_agent(prior_counts, **settings):
    counts = np.zeros((2, 1, 2))
    counts[0, 0] = prior_counts
    task = bhtpr.Task(2, 1, rewards=np.zeros((2, 1)))
    return bhtpr.Agent(task, bhtpr.BHTPR(**settings), bhtpr.Prior.from_counts(counts))


def test_equation_one_by_hand():
    agent = one_state_agent([3, 1], pseudocount=0, smoothing=0)
    for next_state in (0, 0, 1):
        agent.observe(0, 0, next_state)
    agent.end_episode()
    assert agent.weights == pytest.approx([0.140625 / (0.140625 + 4 / 27), 0.0])


def test_default_weight_rises_for_a_right_study_and_recovers_from_a_surprise():
    agent = one_state_agent([20, 0])
    agent.observe(0, 0, 1)
    agent.end_episode()
    assert 0 < agent.weights[0] < 0.1
    for _ in range(200):
        agent.observe(0, 0, 0)
        agent.end_episode()
    assert agent.weights[0] > 0.9


def test_initial_weights_can_differ_by_state():
    world = worlds.gridworld(3)
    initial = np.linspace(0, 1, 9)
    agent = bhtpr.Agent(world.task, bhtpr.BHTPR(initial_weight=initial), worlds.previous_study(world))
    np.testing.assert_allclose(agent.weights[:-1], initial[:-1])
    with pytest.raises(bhtpr.InputError, match="initial_weight has shape"):
        bhtpr.Agent(world.task, bhtpr.BHTPR(initial_weight=[0.5, 0.5]))
