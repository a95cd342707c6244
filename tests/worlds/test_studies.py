import numpy as np
import pytest

from bhtpr import MDP, InputError, solve, worlds

GRID = worlds.gridworld(3, slip=0.3)


def test_samples_follow_the_world_and_the_shift():
    study = worlds.previous_study(GRID, 0, samples=20_000, corrupted=[4], shift=0.25)
    expected = GRID.transitions.toarray()
    expected[16:20] = 0.75 * expected[16:20] + 0.25 / 9
    expected[32:] = 0
    np.testing.assert_allclose(study.counts.toarray() / 20_000, expected, atol=0.015)


def test_a_jump_fixes_one_next_state_for_each_pair():
    counts = worlds.previous_study(GRID, 0, corrupted=np.ones(9, bool), corruption="jump").counts
    assert counts.data.tolist() == [20] * 32
    assert len(set(counts.indices)) > 4


def test_outcomes_are_the_rewards_that_the_study_saw():
    study = worlds.previous_study(GRID, 1)
    arrived = study.counts.toarray()[:32, 8].reshape(8, 4) / 20
    np.testing.assert_allclose(study.reward_means[:8], 101 * arrived - 1)
    np.testing.assert_allclose(study.reward_squares[:8], 20 * 101**2 * arrived * (1 - arrived), atol=1e-9)


def test_reward_noise_has_the_right_mean_and_spread():
    noisy = worlds.random_mdp(1000).replace(reward_noise=2.0)
    study = worlds.previous_study(noisy, 0, samples=5)
    assert (study.reward_means - noisy.rewards).var() == pytest.approx(4 / 5, rel=0.1)
    assert (study.reward_squares / 4).mean() == pytest.approx(4, rel=0.05)


def test_logs_follow_the_policy_and_stop_at_the_goal():
    grid = worlds.gridworld()
    counts = worlds.logged_study(grid, 0, policy=solve(grid, discount=0.9).policy, episodes=100).counts
    assert counts.data.tolist() == [100] * 12


def test_logs_follow_a_random_policy_and_the_horizon():
    river = worlds.riverswim()
    visits = worlds.logged_study(river, 0, policy=np.tile([0.2, 0.8], (6, 1)), episodes=500).reward_counts
    assert visits.sum() == 500 * 20
    assert visits[:, 1].sum() / visits.sum() == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("generate", [worlds.previous_study, worlds.logged_study])
def test_unavailable_actions_are_never_sampled_and_seeds_repeat(generate):
    available = np.array([[True, False], [True, True]])
    world = MDP(np.full((2, 2, 2), 0.5), np.zeros((2, 2)), available=available)
    study = generate(world, 3)
    np.testing.assert_array_equal(study.reward_counts > 0, available)
    assert (study.counts != generate(world, np.random.default_rng(3)).counts).nnz == 0


@pytest.mark.parametrize(
    ("generate", "options", "message"),
    [
        (worlds.previous_study, {"corrupted": [9]}, "corrupted"),
        (worlds.previous_study, {"corrupted": [-1]}, "corrupted"),
        (worlds.previous_study, {"corruption": "noise"}, "'uniform' or 'jump'"),
        (worlds.previous_study, {"samples": 10**9}, "Lower samples"),
        (worlds.logged_study, {"policy": np.zeros((9, 4))}, "policy"),
        (worlds.logged_study, {"policy": np.full(9, 4)}, "policy"),
        (worlds.logged_study, {"episodes": 10**12}, "Lower episodes"),
    ],
)
def test_bad_options_are_named(generate, options, message):
    with pytest.raises(InputError, match=message):
        generate(GRID, 0, **options)
