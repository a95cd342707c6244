import numpy as np
import pytest

from bhtpr import InputError, evaluate, solve, worlds

UP, DOWN, LEFT, RIGHT = range(4)


def row(world, state, action):
    chances = world.transitions[[state * world.n_actions + action]].toarray()[0]
    return {int(target): pytest.approx(chances[target]) for target in np.flatnonzero(chances)}


def test_the_papers_grid_takes_eleven_steps_and_one_into_the_goal():
    grid = worlds.gridworld()
    assert (grid.horizon, solve(grid, horizon=150).start_value) == (150, 89)
    assert grid.layout[[0, 1, 48]].tolist() == [[6, 0], [6, 1], [0, 6]]


def test_slip_walls_and_pits():
    grid = worlds.gridworld(4, slip=0.2, walls=[(2, 1)], pits=np.array([9]))
    assert row(grid, 5, RIGHT) == {5: 0.85, 4: 0.05, 1: 0.05, 0: 0.05}
    assert row(grid, 0, UP) == {4: 0.85, 0: 0.1, 1: 0.05}


def test_default_corrupted_regions_are_the_papers():
    correct = np.flatnonzero(~worlds.grid_corruption(worlds.gridworld()))
    assert correct.tolist() == [7 * y + x for y in range(5) for x in range(5)]
    assert np.flatnonzero(~worlds.chain_corruption(worlds.chainworld())).tolist() == list(range(14))


def test_the_person_works_alone_only_near_the_goal():
    # By hand, at discount 0.3, working is worth 9.5, 2.35, 0.205 and then -0.44, against 0 for resting.
    chain = worlds.chainworld()
    for progress in range(1, 9):
        advance = {2 * (progress + 1) + 1: 1.0}
        assert row(chain, 2 * progress, 1) == advance
        assert row(chain, 2 * progress, 0) == (advance if progress >= 6 else {0: 1.0})
    assert solve(chain, horizon=50).start_value == 93


def test_the_person_is_solved_not_scripted():
    assert row(worlds.chainworld(discount=0.9), 2, 0) == {5: 1.0}
    assert row(worlds.chainworld(burden=-5), 2, 1) == {0: 1.0}


def test_resting_and_disengaging():
    chain = worlds.chainworld(move=0.8, disengaged_reward=-10)
    assert row(chain, 7, 0) == {0: 0.8, 4: 0.1, 6: 0.1}
    assert row(chain, 7, 1) == {7: 0.2, 9: 0.8}
    assert evaluate(chain, np.ones(20, dtype=int), horizon=50)[0] == -500


def test_riverswim():
    river = worlds.riverswim()
    assert [row(river, state, 1) for state in (0, 2, 5)] == [
        {0: 0.4, 1: 0.6},
        {1: 0.05, 2: 0.6, 3: 0.35},
        {4: 0.4, 5: 0.6},
    ]
    assert evaluate(river, np.zeros(6, dtype=int), horizon=river.horizon)[0] == pytest.approx(0.1)


def test_random_worlds_follow_their_seed():
    first, again, other = (worlds.random_mdp(seed=seed).transitions for seed in (1, 1, 2))
    assert (first != again).nnz == 0 < (first != other).nnz


def test_icu_sepsis_has_its_published_survival_rates():
    sepsis = worlds.icu_sepsis()
    assert solve(sepsis, discount=1.0).start_value == pytest.approx(0.875, abs=5e-4)
    clinicians = sepsis.start @ evaluate(sepsis, worlds.clinicians_policy(), discount=1.0)
    assert clinicians == pytest.approx(0.78, abs=5e-3)


def test_the_environment_truncates_and_refuses_bad_actions():
    env = worlds.TabularEnv(worlds.gridworld(horizon=2))
    env.reset(seed=0)
    with pytest.raises(InputError, match="Action -1"):
        env.step(-1)
    assert [env.step(UP)[:4] for _ in range(2)] == [(7, -1, False, False), (14, -1, False, True)]
