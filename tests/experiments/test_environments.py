import gymnasium
import numpy as np
import polars as pl
import pytest

import bhtpr
from bhtpr import worlds


def lake():
    return gymnasium.make("FrozenLake-v1", is_slippery=False)


def logs_of(env, episodes):
    rng, steps = np.random.default_rng(0), []
    for episode in range(episodes):
        state, over = env.reset(seed=episode)[0], False
        while not over:
            action = rng.integers(env.action_space.n)
            next_state, reward, terminated, truncated, _ = env.step(action)
            steps.append((state, action, next_state, reward, terminated))
            state, over = next_state, terminated or truncated
    names = ("state", "action", "next_state", "reward", "terminated")
    return dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))


@pytest.mark.parametrize("method", [bhtpr.Mixture(), bhtpr.BHTPR()])
@pytest.mark.parametrize(("n_states", "marked"), [(16, False), (17, False), (17, True)])
def test_ordinary_logs_hold_beside_the_goal(method, n_states, marked, tmp_path):
    logs = logs_of(lake(), 500)
    columns = [name for name in logs if marked or name != "terminated"]
    lines = [columns, *zip(*(logs[name] for name in columns), strict=True)]
    (tmp_path / "logs.csv").write_text("\n".join(",".join(map(str, line)) for line in lines))
    task = bhtpr.Task.for_environment(lake()) if n_states == 17 else bhtpr.Task(16, 4)
    agent = bhtpr.Agent.for_environment(lake(), method, bhtpr.Prior.from_table(tmp_path / "logs.csv", task))
    assert agent.play(lake(), 40, seed=0)[-10:].mean() > 0.7
    assert agent.weights[14] > 0.5


def test_a_marked_ending_is_told_from_passing_through_the_same_observation():
    task = bhtpr.Task.for_environment(lake())
    prior = bhtpr.Prior.from_transitions(task, [0, 0, 1], [0, 0, 0], [1, 1, 0], terminated=[0, 1, 0])
    assert np.argwhere(prior.counts.toarray()).tolist() == [[0, 1], [0, 16], [4, 0]]
    with pytest.raises(bhtpr.InputError, match=r"Task\.for_environment"):
        bhtpr.Prior.from_transitions(bhtpr.Task(2, 1), [0, 1], [0, 0], [1, 0], terminated=[True, False])


def test_an_environment_with_a_table_has_regret():
    env = gymnasium.make("FrozenLake-v1")
    prior = worlds.logged_study(bhtpr.MDP.from_gymnasium(env), episodes=50)
    methods = {"a": bhtpr.BHTPR(), "b": bhtpr.BHTPR()}
    one, two = (bhtpr.simulate(env, methods, prior, 10, 3, workers=workers) for workers in (1, 2))
    assert one.optimum == pytest.approx(0.744, abs=0.001)
    np.testing.assert_array_equal(one.steps["a"], two.steps["b"])
    assert one.weights["a"].shape == (10, 17)


def test_methods_meet_the_same_starts_with_continuous_observations(tmp_path):
    starts = {}

    class Watched(gymnasium.Wrapper):
        def reset(self, **options):
            observation, info = super().reset(**options)
            starts.setdefault(float(observation[0]), []).append(self)
            return observation, info

    def car():
        env = Watched(gymnasium.make("MountainCar-v0", max_episode_steps=20))
        return gymnasium.wrappers.DiscretizeObservation(env, bins=5)

    results = bhtpr.simulate(car, {"<a>": bhtpr.Mixture(), "b": bhtpr.FixedPolicy()}, episodes=3, runs=2)
    assert [len(envs) for envs in starts.values()] == [2] * 6
    results.save(tmp_path / "results.npz")
    results = bhtpr.Results.load(tmp_path / "results.npz")
    assert results.summary()["total_return"].to_list() == [-60, -60]
    assert "nan" not in str(results)
    assert "<td>&lt;a&gt;</td><td>-60.0 ± 0.0</td>" in results._repr_html_()
    assert results.plot()._repr_png_().startswith(b"\x89PNG")


def test_a_copy_keeps_what_was_changed_after_making_it():
    class Paid(gymnasium.Env, gymnasium.utils.EzPickle):
        observation_space = action_space = gymnasium.spaces.Discrete(1)

        def __init__(self):
            gymnasium.utils.EzPickle.__init__(self)
            self.pay = 1.0

        def reset(self, **options):
            return 0, {}

        def step(self, action):
            return 0, self.pay, True, False, {}

    env = Paid()
    env.pay = 7.0
    assert bhtpr.simulate(env, bhtpr.RMax(), episodes=1, runs=1).returns["r-max"].item() == 7


@pytest.mark.parametrize(
    ("world", "method", "message"),
    [
        (lambda: gymnasium.make("MountainCar-v0"), bhtpr.RMax(), "DiscretizeObservation"),
        (lambda: gymnasium.make("CliffWalking-v1"), bhtpr.RMax(), "max_episode_steps"),
        (lambda: 3, bhtpr.RMax(), "gave a int"),
        (lake, bhtpr.OptimalMix(), "true model"),
    ],
)
def test_what_cannot_be_simulated_is_named(world, method, message):
    with pytest.raises(bhtpr.InputError, match=message):
        bhtpr.simulate(world, method, runs=1)


def next_states(env, study):
    return bhtpr.Agent.for_environment(env, prior=study).prior.counts.indices.tolist()


def without_a_table(env):
    return gymnasium.wrappers.TransformReward(env, float)


@pytest.mark.parametrize("n_states", [48, 49, None])
def test_unmarked_logs_end_only_where_the_table_says(n_states):
    env = gymnasium.make("CliffWalking-v1", max_episode_steps=100)
    task = bhtpr.Task(n_states, 4) if n_states else bhtpr.Task.for_environment(env)
    cut_short = bhtpr.Prior.from_transitions(task, [36], [0], [24])
    assert next_states(env, cut_short) == [24]
    with_the_goal = bhtpr.Prior.from_transitions(task, [35, 36], [2, 0], [47, 24])
    assert next_states(env, with_the_goal) == [48, 24]


def test_logs_that_cross_a_new_hole_did_not_end_there():
    logs = bhtpr.Prior.from_transitions(bhtpr.Task(16, 4), [4, 5, 6], [2, 2, 2], [5, 6, 7])
    assert next_states(lake(), logs) == [5, 6, 16]


def test_logs_need_marks_where_no_table_tells():
    env, step = without_a_table(lake()), pl.DataFrame({"state": [14], "action": [2], "next_state": [15]})
    with pytest.raises(bhtpr.InputError, match="`terminated` column"):
        bhtpr.Prior.from_table(step, bhtpr.Task.for_environment(env))
    with pytest.raises(bhtpr.InputError, match="`terminated` column"):
        bhtpr.simulate(env, bhtpr.BHTPR(), bhtpr.Prior.from_table(step, bhtpr.Task(16, 4)), runs=1)
    marked = bhtpr.Prior.from_table(
        step.with_columns(done=True), bhtpr.Task.for_environment(env), terminated="done"
    )
    assert next_states(env, marked) == [16]
    assert next_states(env, bhtpr.Prior.from_policy([0] * 16, 4)) == []


def test_a_study_with_a_state_for_ended_may_say_that_no_episode_ended():
    env, step = without_a_table(lake()), ([0], [2], [1])
    earlier = bhtpr.Agent.for_environment(env)
    earlier.observe(0, 2, 1, 0.0)
    marked = bhtpr.Prior.from_transitions(earlier.task, *step, terminated=[False])
    for study in (
        earlier.study,
        marked,
        bhtpr.Prior.from_transitions(bhtpr.Task(17, 4, terminal=[16]), *step),
    ):
        assert next_states(env, study) == [1]


def test_an_old_hole_is_not_taken_for_the_goal():
    world = bhtpr.MDP.from_gymnasium(lake())
    logs = bhtpr.Prior.from_transitions(world, [0], [2], [1], terminated=[True])
    assert logs.counts.indices.tolist() == [1]
    cliff = bhtpr.MDP.from_gymnasium(gymnasium.make("CliffWalking-v1"))
    assert bhtpr.Prior.from_transitions(cliff, [24], [1], [25], terminated=[True]).counts.indices == [25]


@pytest.mark.parametrize("kind", ["from 1", "compound"])
def test_logs_are_numbered_as_the_agent_numbers_what_it_sees(kind):
    space, change = {
        "from 1": (gymnasium.spaces.Discrete(16, start=1), lambda cell: cell + 1),
        "compound": (gymnasium.spaces.MultiDiscrete([4, 4]), lambda cell: divmod(cell, 4)),
    }[kind]
    env = gymnasium.wrappers.TransformObservation(lake(), change, space)
    task = bhtpr.Task.for_environment(env)
    shifted = gymnasium.wrappers.TransformAction(
        env, lambda action: action - 1, gymnasium.spaces.Discrete(4, start=1)
    )
    assert [task.logged_action(3), bhtpr.Task.for_environment(shifted).logged_action(4)] == [3, 4]
    logged = task.logged_state if kind == "compound" else int
    steps = {"state": [4, 14], "action": [1, 2], "next_state": [8, 15], "terminated": [False, True]}
    steps |= {name: [logged(change(cell)) for cell in steps[name]] for name in ("state", "next_state")}
    counts = bhtpr.Prior.from_table(pl.DataFrame(steps), task).counts.tocoo()
    assert (counts.row.tolist(), counts.col.tolist()) == ([4 * 4 + 1, 14 * 4 + 2], [8, 16])
    with pytest.raises(bhtpr.InputError, match=r"logged_state"):
        bhtpr.Prior.from_table(pl.DataFrame(steps | {"state": ["(1, 0)", "(3, 2)"]}), task)


def test_a_policy_needs_no_row_for_ended():
    policy = bhtpr.FixedPolicy(probabilities=np.full((16, 4), 0.25))
    assert bhtpr.Agent.for_environment(lake(), policy).decide(0).probabilities.tolist() == [0.25] * 4
