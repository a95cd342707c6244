import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import bhtpr
from bhtpr import worlds
from bhtpr.core.learner import run_episodes, sample_start, sample_step
from bhtpr.core.methods import METHODS
from bhtpr.core.spaces import Numbering

KINDS = [kind for kind in METHODS if kind != "optimal-mix"]


def steps_of(agent, world, rng, state, count):
    decisions = []
    for _ in range(count):
        decision = agent.decide(state)
        next_state, reward = sample_step(world, state, decision.action, rng)
        agent.observe(state, decision.action, next_state, reward)
        decisions.append((decision.action, decision.source, *decision.probabilities))
        state = next_state
        if world.terminal[state]:
            agent.end_episode()
            state = 0
    return state, decisions


def setting(known):
    world = worlds.gridworld(5, slip=0.3).replace(known_rewards=known, reward_noise=0.5)
    return world, worlds.previous_study(world, corrupted=range(15, 25))


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_agent_continues_identically(kind, known, tmp_path):
    world, prior = setting(known)
    agent = bhtpr.Agent(world.task, METHODS[kind](), prior, seed=4)
    state, _ = steps_of(agent, world, np.random.default_rng(0), 0, 700)
    agent.save(tmp_path / "agent.npz")
    loaded = bhtpr.Agent.load(tmp_path / "agent.npz")
    first, second = (steps_of(one, world, np.random.default_rng(1), state, 200) for one in (agent, loaded))
    assert first == second


@pytest.mark.parametrize("kind", KINDS)
def test_an_agent_acts_as_the_compiled_loop_does(kind):
    world, prior = setting(known=False)
    agent, rng, returns = bhtpr.Agent(world.task, METHODS[kind](), prior, 7), np.random.default_rng(8), []
    for _ in range(20):
        state, rewards = sample_start(world, rng.random()), []
        while not world.terminal[state] and len(rewards) < world.horizon:
            action = agent.decide(state).action
            next_state, reward = sample_step(world, state, action, rng)
            agent.observe(state, action, next_state, reward)
            state, rewards = next_state, [*rewards, reward]
        agent.end_episode()
        returns.append(sum(rewards))
    run = run_episodes(world, METHODS[kind](), prior, 20, np.random.default_rng(7), np.random.default_rng(8))
    np.testing.assert_allclose(run.returns, returns)


@pytest.mark.parametrize("equal", [True, False])
def test_logged_probabilities_match_observed_frequencies(equal):
    world, prior = setting(known=True)
    agent = bhtpr.Agent(world.task, bhtpr.BHTPR(decay=0.99, equal_exploration=equal), prior)
    _, decisions = steps_of(agent, world, np.random.default_rng(0), 0, 30_000)
    chances = np.array([decision[2:] for decision in decisions])
    taken = np.eye(4)[[decision[0] for decision in decisions]]
    assert {decision[1] for decision in decisions} == {"prior", "online", "explore"}
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    for low, high in [(0, 0.05), (0.05, 0.3), (0.3, 0.7), (0.7, 1.1)]:
        band = (low <= chances) & (chances < high)
        deviation = np.sqrt((chances * (1 - chances))[band].sum())
        assert abs((taken - chances)[band].sum()) < 4 * deviation


@pytest.mark.parametrize("ends", [True, False])
@pytest.mark.parametrize("method", [bhtpr.Mixture(), bhtpr.BHTPR(decay=0.97)])
def test_an_outcome_at_the_episodes_end_is_learned_from(method, ends):
    """Three steps along a line; the outcome counts how often action 1 was taken."""
    task = bhtpr.Task(16, 2, terminal=range(12, 16) if ends else ())
    agent, outcomes = bhtpr.Agent(task, method), []
    for _ in range(1500):
        state = 0
        for _ in range(3):
            action = agent.decide(state).action
            agent.observe(state, action, state + 4 + action, reward=0.0)
            state += 4 + action
        agent.end_episode(reward=state % 4)
        outcomes.append(state % 4)
    assert np.mean(outcomes[-50:]) > 2.8


def test_a_missing_reward_is_not_a_zero():
    agent = bhtpr.Agent(bhtpr.Task(2, 2, terminal=[1]), bhtpr.EpsilonGreedy(epsilon=0))
    for action, reward in [(0, 2.0), (0, None), (0, None), (1, 1.5)]:
        agent.observe(0, action, 1, reward)
    assert agent.decide(0).action == 0
    with pytest.raises(bhtpr.InputError, match="pass reward="):
        agent.observe(0, 0, 1)


def test_it_plays_tabular_and_compound_environments():
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
    agent = bhtpr.Agent(bhtpr.MDP.from_gymnasium(lake).task)
    assert agent.play(lake, 60, seed=0)[-10:].mean() == 1
    cards = gymnasium.make("Blackjack-v1")
    # Random play loses about 0.39 a hand, and perfect play about 0.04.
    assert bhtpr.Agent.for_environment(cards).play(cards, 12_000, seed=0)[-4000:].mean() > -0.2


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([[2, 3], [1, 2]], start=[[1, 0], [5, -1]]),
        spaces.Dict(a=spaces.MultiBinary(2), b=spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)])),
    ],
)
def test_discrete_spaces_are_numbered_one_to_one(space):
    numbering = Numbering(space)
    values = [numbering.value(number) for number in range(numbering.size)]
    assert all(space.contains(value) for value in values)
    assert [numbering.number(value) for value in values] == list(range(numbering.size))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent: agent.decide(-1), "state must be a whole number from 0 to 2"),
        (lambda agent: agent.decide(0.5), "state must be"),
        (lambda agent: agent.decide(2), "State 2 is terminal"),
        (lambda agent: agent.observe(0, 2, 1, 0.0), "action must be"),
        (lambda agent: agent.observe(0, 0, 3, 0.0), "next_state must be"),
        (lambda agent: agent.observe(1, 1, 0, 0.0), "Action 1 is not available in state 1"),
        (lambda agent: agent.observe(0, 0, 1, float("nan")), "reward must be"),
        (lambda agent: agent.end_episode(1.0), "no steps"),
        (lambda agent: agent.play(gymnasium.make("CartPole-v1"), 1), "not discrete"),
        (lambda agent: bhtpr.Agent(agent.task, prior=bhtpr.Prior.from_policy([0], 2)), "has 1 states"),
        (lambda agent: bhtpr.Agent(worlds.gridworld()), "world.task"),
    ],
)
def test_bad_input_never_reaches_a_kernel(call, message):
    agent = bhtpr.Agent(bhtpr.Task(3, 2, terminal=[2], available=[[1, 1], [1, 0], [1, 1]]))
    with pytest.raises(bhtpr.InputError, match=message):
        call(agent)


def test_kernels_release_the_generators_they_are_given():
    world, rng = worlds.gridworld(3), np.random.default_rng(0)
    run_episodes(world, bhtpr.PosteriorSampling(), None, 2, rng, rng)
    held = sys.getrefcount(rng)
    run_episodes(world, bhtpr.PosteriorSampling(), None, 2, rng, rng)
    sample_step(world, 0, 0, rng)
    assert sys.getrefcount(rng) == held


def test_an_agent_saved_in_format_one_still_opens():
    agent = bhtpr.Agent.load(Path(__file__).with_name("agent_format_1.npz"))
    assert agent.weights == pytest.approx([0.140625 / (0.140625 + 4 / 27), 0.0])
