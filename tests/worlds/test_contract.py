"""What every built-in world promises."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from bhtpr import MDP, InputError, evaluate, solve, worlds

CASES = [(name, {}) for name in worlds.BUILT_IN] + [
    ("gridworld", {"size": 4, "slip": 0.3, "walls": [(1, 1)], "pits": [(2, 2)]}),
    ("chainworld", {"move": 0.7, "disengage": 0.2, "disengaged_reward": -10}),
    ("FrozenLake-v1", {"map_name": "8x8", "horizon": 70}),
]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case[0])
def world(request):
    name, options = request.param
    return worlds.make(name, **options)


def test_rows_are_distributions_and_a_good_policy_beats_a_random_one(world):
    live = np.repeat(~world.terminal, world.n_actions)
    np.testing.assert_allclose(world.transitions.sum(axis=1)[live], 1)
    horizon = min(world.horizon, 50)
    uniform = np.full((world.n_states, world.n_actions), 1 / world.n_actions)
    assert solve(world, horizon=horizon).start_value > world.start @ evaluate(world, uniform, horizon=horizon)


@pytest.mark.filterwarnings("error")
def test_passes_the_gymnasium_checker(world):
    check_env(worlds.TabularEnv(world), skip_render_check=True)


def test_played_returns_match_the_exact_value(world):
    policy = solve(world, discount=0.95).policy
    env = worlds.TabularEnv(world)
    returns = np.zeros(150)
    for episode in range(len(returns)):
        state, done = env.reset(seed=episode)[0], False
        while not done:
            state, reward, terminated, truncated, _ = env.step(policy[state])
            returns[episode] += reward
            done = terminated or truncated
    exact = world.start @ evaluate(world, policy, horizon=world.horizon)
    assert returns.mean() == pytest.approx(exact, abs=1e-9 + 4 * returns.std() / np.sqrt(len(returns)))


def test_survives_a_file_and_gymnasium(world, tmp_path):
    world.save(tmp_path / "world.npz")
    for copy in (worlds.make(tmp_path / "world.npz"), MDP.from_gymnasium(worlds.TabularEnv(world))):
        assert copy.horizon == world.horizon
        assert (copy.transitions != world.transitions).nnz == 0
        np.testing.assert_array_equal(copy.arrival_rewards, world.arrival_rewards)


def test_generated_studies_hold_only_possible_transitions(world):
    for study in (worlds.previous_study(world, 0, samples=3), worlds.logged_study(world, 0, episodes=5)):
        assert study.counts.sum() == study.reward_counts.sum() > 0
        assert (world.transitions[study.counts.nonzero()] > 0).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["bhtpr/Gridworld-v0", "bhtpr/Chainworld-v0"])
def test_registered_environments(name):
    env = gymnasium.make(name, horizon=12)
    check_env(env.unwrapped)
    assert MDP.from_gymnasium(env).horizon == 12


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gridworld", {"size": 1}, "size cannot be 1"),
        ("gridworld", {"size": 10**6}, "size cannot be"),
        ("gridworld", {"slip": float("nan")}, "slip cannot be nan"),
        ("gridworld", {"slipp": 0.1}, "no option 'slipp'.*slip"),
        ("gridworld", {"walls": [(7, 0)]}, "outside the 7x7"),
        ("gridworld", {"pits": [-1]}, "outside the 7x7"),
        ("gridworld", {"walls": [48]}, "goal must stay free"),
        ("chainworld", {"move": 1.5}, "move cannot be 1.5"),
        ("random", {"n_states": 10**9}, "must not exceed"),
        ("gridwrld", {}, "gridworld, chainworld"),
        ("missing/world.npz", {}, "a file"),
        ("FrozenLake-v1", {"map_name": "3x3"}, "map_name"),
        ("CartPole-v1", {}, "(?i)discrete"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises(InputError, match=message):
        worlds.make(name, **options)
