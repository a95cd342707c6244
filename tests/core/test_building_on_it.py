"""What researchers add or look at: own tests, several studies, an expert's policy, an agent's beliefs."""

import copy
import subprocess
import sys

import numpy as np
import pytest

import bhtpr
from bhtpr import worlds
from bhtpr.core.methods import METHODS

WORLD = worlds.gridworld(4, slip=0.2)
RIGHT = worlds.previous_study(WORLD)
WRONG = worlds.previous_study(WORLD, corrupted=range(16), corruption="jump")


def trained(method, prior=RIGHT, world=WORLD, episodes=10, **options):
    agent = bhtpr.Agent(world.task, method, prior, **options)
    agent.play(worlds.TabularEnv(world), episodes, seed=0)
    return agent


def future(agent):
    return agent.play(worlds.TabularEnv(WORLD), 8, seed=1).tolist()


@pytest.mark.parametrize("kind", METHODS)
def test_looking_and_copying_change_nothing(kind):
    agent, untouched = trained(METHODS[kind]()), trained(METHODS[kind]())
    policy, _, _, _ = agent.policy, agent.action_values, agent.model, agent.study
    np.testing.assert_allclose(policy[0], agent.copy().decide(0).probabilities)
    np.testing.assert_allclose(policy.sum(axis=1), ~WORLD.terminal)
    assert future(copy.deepcopy(agent)) == future(copy.copy(agent)) == future(agent) == future(untouched)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    "method",
    [
        bhtpr.EpsilonGreedy(),
        bhtpr.EpsilonGreedy(untried="uniform"),
        bhtpr.PowerPrior(),
        bhtpr.Mixture(optimism=0, exploration=0),
    ],
)
def test_action_values_solve_the_model_shown(method, known):
    agent = trained(method, world=WORLD.replace(known_rewards=known), episodes=1)
    if isinstance(method, bhtpr.Mixture) or not known:
        agent = revised(agent)
    expected = bhtpr.solve(agent.model, discount=0.99).q_values
    np.testing.assert_allclose(agent.action_values[:-1], expected[:-1], rtol=1e-5, atol=1e-5)


def revised(agent):
    """Rows lag behind what they share until a revision, which empty episodes bring on."""
    for _ in range(60):
        agent.end_episode()
    agent.observe(0, 1, 0, -1.0)
    return agent


def test_the_model_is_the_counts_posterior_mean():
    agent = trained(bhtpr.PowerPrior(strength=0.5, concentration=2.0))
    masses = (agent.study.counts + 0.5 * RIGHT.counts).toarray()[:-4] + 2.0 / 16
    expected = masses / masses.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(agent.model.transitions.toarray()[:-4], expected)


def halve_where_visited(agent, episode):
    weights = agent.weights
    weights[episode.states] /= 2
    return weights


@pytest.mark.parametrize("method", [bhtpr.BHTPR(), bhtpr.Mixture()])
def test_an_own_test_replaces_the_built_in_one_and_is_saved(method, tmp_path):
    agent = bhtpr.Agent(WORLD.task, method, RIGHT, test=halve_where_visited)
    for state, next_state in [(0, 4), (4, 8)]:
        agent.observe(state, 0, next_state)
    agent.end_episode()
    assert agent.weights[[0, 4, 8]] == pytest.approx([0.25, 0.25, 0.5])
    future(agent)
    agent.save(tmp_path / "agent.npz")
    with pytest.raises(bhtpr.InputError, match="test="):
        bhtpr.Agent.load(tmp_path / "agent.npz")
    loaded = bhtpr.Agent.load(tmp_path / "agent.npz", test=halve_where_visited)
    assert future(loaded) == future(agent)
    np.testing.assert_array_equal(loaded.weights, agent.weights)


@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_own_weights_decide_mixtures_model(weight):
    agent = bhtpr.Agent(WORLD.task, prior=WRONG, test=lambda agent, episode: np.full(16, weight))
    agent.end_episode()
    row = agent.model.transitions.toarray()[0]
    expected = (WRONG.counts.toarray()[0] + 0.1 * np.eye(16)[0]) / 20.1 if weight else np.eye(16)[0]
    np.testing.assert_allclose(row, expected, atol=1e-12)


@pytest.mark.parametrize("result", [None, [0.5], np.full(16, 1.5), np.full(16, np.nan)])
def test_an_own_tests_result_is_checked(result):
    with pytest.raises(bhtpr.InputError, match="test's result"):
        bhtpr.Agent(WORLD.task, prior=RIGHT, test=lambda agent, episode: result).end_episode()


def test_simulate_records_an_own_agents_weights():
    class Regression(bhtpr.Agent):
        weights = np.full(16, -3.0)

    methods = {
        "built-in": bhtpr.BHTPR(),
        "own": lambda task, prior, seed: bhtpr.Agent(task, bhtpr.BHTPR(), prior, seed),
        "other": lambda task, prior, seed: Regression(task),
    }
    results = bhtpr.simulate(WORLD, methods, WRONG, episodes=5, runs=3)
    np.testing.assert_allclose(results.weights["own"], results.weights["built-in"], atol=1e-6)
    np.testing.assert_allclose(results.mean_weights["own"], results.mean_weights["built-in"], atol=1e-6)
    assert "other" not in results.weights


def test_a_subclass_may_change_defaults_but_not_behaviour():
    class Greedy(bhtpr.EpsilonGreedy):
        epsilon: float = 0.0

    class Decides(bhtpr.BHTPR):
        def decide(self, state):
            return 0

    class Novel(bhtpr.Method):
        kind: str = "novel"

    assert future(trained(Greedy())) == future(trained(bhtpr.EpsilonGreedy(epsilon=0)))
    for method, message in [(Decides(), "adds decide to BHTPR"), (Novel(), "not a built-in")]:
        with pytest.raises(bhtpr.InputError, match=message):
            bhtpr.simulate(WORLD, method)
        with pytest.raises(bhtpr.InputError, match=message):
            bhtpr.Agent(WORLD.task, method)


@pytest.mark.parametrize("known", [True, False])
def test_each_study_has_the_weights_that_it_would_have_alone(known, tmp_path):
    task, rng = WORLD.replace(known_rewards=known).task, np.random.default_rng(0)
    agents = [bhtpr.Agent(task, prior=prior) for prior in ([RIGHT, WRONG], RIGHT, WRONG)]
    for state, action in rng.integers([15, 4], size=(300, 2)):
        next_state = rng.choice(16, p=WORLD.transitions[[4 * state + action]].toarray()[0])
        for agent in agents:
            agent.observe(state, action, next_state, -1.0)
    agents[0].save(tmp_path / "agent.npz")
    both = bhtpr.Agent.load(tmp_path / "agent.npz")
    np.testing.assert_allclose(both.weights, [agents[1].weights, agents[2].weights])
    np.testing.assert_allclose(both.hypotheses[1], agents[2].hypotheses)
    assert both.weights[1].max() < 0.01
    assert both.hypotheses[0, :15, 2].max() < 0.1


def test_studies_that_are_each_half_right_make_one_that_is_right(tmp_path):
    world = worlds.random_mdp(30, seed=3)
    halves = [worlds.previous_study(world, corrupted=range(k, 30, 2), corruption="jump") for k in (0, 1)]
    both, *each = (bhtpr.simulate(world, bhtpr.Mixture(), prior, 20, 30) for prior in (halves, *halves))
    assert both.regret["mixture"].mean() < 0.8 * min(one.regret["mixture"].mean() for one in each)
    both.save(tmp_path / "results.npz")
    assert bhtpr.Results.load(tmp_path / "results.npz").weights["mixture"].shape == (20, 2, 30)


def test_other_methods_pool_a_list():
    world = WORLD.replace(known_rewards=False)
    steps = np.random.default_rng(0).integers([15, 4, 16, 9], size=(400, 4)).T
    whole, *parts = (
        bhtpr.Prior.from_transitions(world, *steps[:, i:j]) for i, j in [(0, 400), (0, 90), (90, 400)]
    )
    first, second = (bhtpr.Agent(world.task, bhtpr.DirichletPrior(), prior).model for prior in (whole, parts))
    np.testing.assert_allclose(first.transitions.toarray(), second.transitions.toarray())
    np.testing.assert_allclose(first.rewards, second.rewards)


@pytest.mark.parametrize("method", [bhtpr.BHTPR(), bhtpr.Mixture()])
def test_a_good_expert_helps_and_a_bad_one_is_dropped(method):
    world = worlds.gridworld(slip=0.1)
    q = bhtpr.solve(world, discount=0.99).q_values
    experts = [bhtpr.Prior.from_policy(actions, 4) for actions in (q.argmax(axis=1), q.argmin(axis=1))]
    good, bad, none = (bhtpr.simulate(world, {"it": method}, one, 200, 20) for one in (*experts, None))
    assert good.regret["it"][:, :3].mean() < 0.5 * none.regret["it"][:, :3].mean()
    # The median, as BHTPR can settle on a poor route once its ε has gone.
    assert np.median(bad.regret["it"][:, -50:].mean(axis=1)) < 1
    assert bad.weights["it"][-1, 0] < 0.05 < 0.4 < good.weights["it"][-1].mean()


def test_other_peoples_generated_functions_still_compile():
    program = """
import numba, bhtpr.kernels.jit
made = eval("lambda x: 2 * x", {})
assert made.__module__ is None
print(numba.njit(made)(21))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("42\n", "")
