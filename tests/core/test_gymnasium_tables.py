import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from bhtpr import MDP, InputError, evaluate, solve, worlds

TAXI = max(name for name in gymnasium.registry if name.startswith("Taxi-"))


class TableEnv(gymnasium.Env):
    def __init__(self, table):
        self.P = table
        self.observation_space = gymnasium.spaces.Discrete(len(table))
        self.action_space = gymnasium.spaces.Discrete(len(table[0]))


def table_values(table, discount, steps):
    """Backward induction straight on Gymnasium's table."""
    values = [0.0] * len(table)
    for _ in range(steps):
        values = [
            max(
                sum(
                    p * (reward + discount * values[after] * (not ends))
                    for p, after, reward, ends in outcomes
                )
                for outcomes in table[state].values()
            )
            for state in range(len(table))
        ]
    return np.array(values)


@pytest.mark.parametrize(
    ("name", "options", "n_states", "horizon"),
    [
        ("FrozenLake-v1", {}, 16, 100),
        ("FrozenLake8x8-v1", {"reward_schedule": (10, -3, -0.1)}, 64, 200),
        ("CliffWalking-v1", {}, 48, None),
        ("CliffWalking-v1", {"is_slippery": True}, 48, None),
        (TAXI, {}, 500, 200),
        (TAXI, {"is_rainy": True}, 500, 200),
    ],
)
def test_values_match_the_environments_own_table(name, options, n_states, horizon):
    env = gymnasium.make(name, **options)
    world = MDP.from_gymnasium(env)
    assert (world.n_states, world.horizon) == (n_states, horizon)
    compared = ~world.terminal
    expected = table_values(env.unwrapped.P, 0.97, 30)
    assert solve(world, 0.97, 30).values[compared] == pytest.approx(expected[compared], abs=1e-10)


@pytest.mark.parametrize(
    ("name", "value"),
    [("FrozenLake-v1", 14 / 17), ("FrozenLake8x8-v1", 1), ("CliffWalking-v1", -13), (TAXI, 7.93)],
)
def test_undiscounted_values_are_attained(name, value):
    world = MDP.from_gymnasium(gymnasium.make(name))
    solution = solve(world, 1)
    assert solution.start_value == pytest.approx(value)
    assert world.start @ evaluate(world, solution.policy, horizon=20_000) == pytest.approx(value)


def test_known_rewards_do_not_point_at_the_goal():
    lake = MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    assert not lake.rewards.any()
    assert lake.arrival_rewards.tolist() == [0] * 15 + [1]
    assert lake.layout[6].tolist() == [1, 2]
    taxi = MDP.from_gymnasium(gymnasium.make(TAXI))
    assert taxi.rewards.max() <= 0
    assert taxi.arrival_rewards[taxi.arrival_rewards != 0].tolist() == [21] * 4


def test_a_state_entered_both_ways_gets_a_terminal_copy():
    table = {
        0: {0: [(0.5, 1, 1.0, False), (0.25, 1, 4.0, True), (0.25, 1, 8.0, True)]},
        1: {0: [(1.0, 0, 2.0, False)]},
    }
    world = MDP.from_gymnasium(TableEnv(table), start=0)
    assert world.terminal.tolist() == [False, False, True]
    assert solve(world, 1).values == pytest.approx([9, 11, 0])


def test_taxi_is_over_once_the_passenger_is_delivered_unless_it_starts_there():
    env = gymnasium.make(TAXI)
    world = MDP.from_gymnasium(env)
    delivered = [passenger == goal for *_, passenger, goal in map(env.unwrapped.decode, range(500))]
    assert world.terminal.tolist() == delivered
    with pytest.raises(InputError, match=r"state 20.*from_gymnasium\(env, start="):
        world.replace(start=20)
    expected = table_values(env.unwrapped.P, 1, 30)
    assert solve(MDP.from_gymnasium(env, start=20), 1, 30).start_value == expected[20]
    assert solve(world.replace(start=16), 1, 30).start_value == expected[16]


@pytest.mark.parametrize("seed", range(40))
def test_any_start_gives_the_tables_value(seed):
    rng = np.random.default_rng(seed)
    table = {
        state: {0: [(1.0, int(rng.integers(8)), rng.normal(), rng.random() < 0.3)]} for state in range(8)
    }
    world, expected = MDP.from_gymnasium(TableEnv(table), start=0), table_values(table, 1, 10)
    for state in range(8):
        if not world.terminal[state]:
            moved = world.replace(start=state)
        else:
            moved = MDP.from_gymnasium(TableEnv(table), start=state)
        assert solve(moved, 1, 10).start_value == pytest.approx(expected[state])


def test_the_tightest_time_limit_is_the_horizon():
    env = gymnasium.make("FrozenLake-v1")
    assert MDP.from_gymnasium(wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(env, 500))).horizon == 100
    assert MDP.from_gymnasium(wrappers.TimeLimit(env, 5)).horizon == 5
    assert MDP.from_gymnasium(env.unwrapped).horizon is None
    assert MDP.from_gymnasium(env, horizon=7).horizon == 7


def test_our_own_environments_give_their_world_back():
    grid = worlds.gridworld(4, slip=0.2)
    world = MDP.from_gymnasium(wrappers.TimeLimit(worlds.TabularEnv(grid), 9))
    assert world.horizon == 9
    assert np.array_equal(world.arrival_rewards, grid.arrival_rewards)


def lake():
    return gymnasium.make("FrozenLake-v1")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: wrappers.TransformReward(lake(), abs), "TransformReward"),
        (lambda: wrappers.FlattenObservation(lake()), "FlattenObservation"),
        (lambda: wrappers.TimeLimit(wrappers.StickyAction(lake(), 0.5), 9), "StickyAction"),
        (lambda: gymnasium.make("CartPole-v1"), "no transition table"),
        (lambda: gymnasium.make(TAXI, fickle_passenger=True), "fickle"),
        (lambda: "FrozenLake-v1", "gymnasium.make"),
        (lambda: TableEnv({0: {0: [(1.0, 0, 0, False)]}}), "Pass start="),
    ],
)
def test_what_a_table_cannot_describe_is_refused(build, message):
    with pytest.raises(InputError, match=message):
        MDP.from_gymnasium(build())


@pytest.mark.parametrize(
    "outcome", [(1.0, 5, 0, False), (-1.0, 0, 0, False), (1.0, 0, np.nan, False), (1.0, 0)]
)
def test_a_bad_entry_is_named(outcome):
    with pytest.raises(InputError, match=r"P\[0\]\[1\]"):
        MDP.from_gymnasium(TableEnv({0: {0: [(1.0, 0, 0, False)], 1: [outcome]}}), start=0)
