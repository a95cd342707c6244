import os
import signal
import threading
import time

import numpy as np
import polars as pl
import pytest
from scipy import stats

import bhtpr
from bhtpr import MDP, InputError, Results, simulate, worlds
from bhtpr.core.learner import run_episodes
from bhtpr.experiments import simulation
from bhtpr.experiments.runs import AGENT, PRIOR, WORLD

GRID = worlds.gridworld(4, slip=0.2)
METHODS = {"paper": bhtpr.BHTPR(), "scratch": bhtpr.EpsilonGreedy(), "mixture": bhtpr.Mixture()}


def redrawn(rng):
    return worlds.previous_study(GRID, rng, samples=5, corrupted=[3, 7, 12])


def assert_same(first, second, names):
    for field in ("returns", "steps", "weights", "mean_weights"):
        for name in names:
            np.testing.assert_array_equal(getattr(first, field).get(name), getattr(second, field).get(name))


class Always:
    def __init__(self, action):
        self.action = action

    def decide(self, state):
        return self.action

    def observe(self, state, action, next_state, reward):
        pass

    def end_episode(self):
        pass


@pytest.fixture(scope="module")
def results():
    return simulate(GRID, METHODS, redrawn, episodes=10, runs=24, seed=3, workers=1)


@pytest.mark.parametrize("workers", [2, 3, 7])
def test_results_do_not_depend_on_the_number_of_workers(results, workers):
    assert_same(results, simulate(GRID, METHODS, redrawn, 10, 24, 3, workers), METHODS)


def test_results_depend_on_the_seed_and_not_on_the_other_methods(results):
    alone = {"mixture": METHODS["mixture"]}
    assert_same(results, simulate(GRID, alone, redrawn, 10, 24, seed=3), alone)
    other = simulate(GRID, alone, redrawn, 10, 24, seed=4)
    assert not np.array_equal(other.returns["mixture"], results.returns["mixture"])


def test_results_gather_runs_that_are_seeded_as_documented(results):
    runs = []
    for run in range(24):
        prior, world, agent = (
            np.random.SeedSequence(3, spawn_key=(run, use)) for use in (PRIOR, WORLD, AGENT)
        )
        rngs = np.random.default_rng(int(agent.generate_state(1)[0])), np.random.default_rng(world)
        study = redrawn(np.random.default_rng(prior))
        runs.append(run_episodes(GRID, METHODS["paper"], study, 10, *rngs, record_weights=True))
    weights = np.array([run.weights for run in runs], dtype=float)
    np.testing.assert_array_equal(results.returns["paper"], [run.returns for run in runs])
    np.testing.assert_allclose(results.weights["paper"], weights.mean(axis=0), atol=1e-7)
    assert "scratch" not in results.weights


@pytest.mark.parametrize("runs", [3, 40])
def test_the_prior_is_drawn_once_for_each_run(runs):
    draws = []

    def prior(rng):
        draws.append(rng.random())
        return redrawn(rng)

    simulate(GRID, METHODS, prior, episodes=2, runs=runs, workers=2)
    assert len(draws) == len(set(draws)) == runs


def test_regret_is_against_the_best_return_within_the_horizon():
    # Staying pays 1 a step. Moving pays nothing once and then 3 a step, so 4 steps give 9 at best.
    world = MDP([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[1, 0], [3, 3]], horizon=4)
    agents = {"stay": lambda *_: Always(0), "move": lambda *_: Always(np.int8(1))}
    results = simulate(world, agents, episodes=3, runs=2)
    assert results.optimum == 9
    assert results.regret["stay"].tolist() == [[5, 5, 5]] * 2
    assert results.steps["move"].tolist() == [[4, 4, 4]] * 2
    assert results.difference("stay", "move", "regret") == (15, 15, 15)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(
    "world", [GRID, GRID.replace(known_rewards=False, reward_noise=1.0, start=np.full(16, 1 / 16))]
)
def test_our_agent_run_as_plain_python_equals_the_compiled_path(world, name):
    def wrapped(task, prior, seed):
        return bhtpr.Agent(task, METHODS[name], prior, seed)

    results = simulate(world, {"compiled": METHODS[name], "plain": wrapped}, redrawn, episodes=8, runs=5)
    np.testing.assert_array_equal(results.steps["plain"], results.steps["compiled"])
    np.testing.assert_allclose(results.returns["plain"], results.returns["compiled"], rtol=1e-12)


@pytest.mark.parametrize("action", [-1, 4, 1.0, None, "up", 2])
def test_an_own_agents_bad_action_is_named(action):
    world = GRID.replace(available=np.tile([True, True, False, True], (16, 1)))
    with pytest.raises(InputError, match=rf"'mine' chose {action!r} in state 0.*\[0, 1, 3\]"):
        simulate(world, {"mine": lambda *_: Always(action)}, runs=2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"world": GRID.replace(horizon=None)}, r"replace\(horizon"),
        ({"world": GRID.task}, "not an MDP"),
        ({"methods": {}}, "by name"),
        ({"methods": {"a": bhtpr.Mixture}}, r"Mixture\(\)"),
        ({"methods": {"a": Always(0)}}, "fresh agent"),
        ({"methods": {"a": lambda *_: 3}}, "no decide"),
        ({"prior": np.ones((16, 4, 16))}, "from_counts"),
        ({"prior": lambda rng: 3}, "from_counts"),
        ({"prior": worlds.previous_study(worlds.gridworld(3))}, "9 states"),
        ({"runs": 0}, "runs"),
        ({"episodes": 2.5}, "episodes"),
        ({"seed": -1}, "seed"),
        ({"workers": 0}, "workers"),
        ({"runs": 10**6, "episodes": 10**6}, "limit"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        simulate(**{"world": GRID, "methods": METHODS, "runs": 2} | changes)


def test_a_large_history_of_weights_is_cut_to_the_last_episode(results, monkeypatch):
    monkeypatch.setattr(simulation, "MAX_WEIGHT_HISTORY", 100)
    cut = simulate(GRID, METHODS, redrawn, 10, 24, 3)
    np.testing.assert_array_equal(cut.weights["paper"], results.weights["paper"][-1:])


@pytest.mark.parametrize("method", [bhtpr.BHTPR(), lambda *_: Always(0)])
def test_ctrl_c_ends_one_long_run_at_once(results, method):
    endless = worlds.riverswim().replace(horizon=10**5)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        simulate(endless, {"long": method}, episodes=10**5, runs=1)
    while any(thread.name.startswith("bhtpr-worker") for thread in threading.enumerate()):
        assert time.monotonic() - began < 10
        time.sleep(0.01)


def test_the_summary_and_the_table_agree_with_scipy(results):
    table = results.table()
    assert table.shape == (3 * 24 * 10, 7)
    row = table.filter(method="paper", run=5, episode=2).row(0, named=True)
    assert (row["return"], row["steps"]) == (results.returns["paper"][5, 2], results.steps["paper"][5, 2])
    totals = table.pivot("method", index="run", values="regret", aggregate_function="sum").sort("run")
    expected = stats.ttest_rel(totals["mixture"], totals["scratch"]).confidence_interval()
    summary = results.summary(against="scratch").filter(pl.col("method") == "mixture").row(0, named=True)
    assert (summary["extra_regret_low"], summary["extra_regret_high"]) == pytest.approx(expected)
    assert summary["regret"] == pytest.approx(totals["mixture"].mean())
    for call in (lambda: results.summary("nobody"), lambda: results.difference("paper", "mixture", "joy")):
        with pytest.raises(InputError, match="Choose from"):
            call()


def test_results_save_and_load(results, tmp_path):
    results.save(tmp_path / "results")
    loaded = Results.load(tmp_path / "results")
    assert_same(results, loaded, METHODS)
    assert (loaded.optimum, loaded.settings, loaded.seed) == (results.optimum, results.settings, 3)
    assert loaded.methods == list(METHODS)
    (tmp_path / "cut").write_bytes((tmp_path / "results").read_bytes()[:-99])
    with pytest.raises(InputError, match="damaged"):
        Results.load(tmp_path / "cut")


def test_functions_with_the_wrong_arguments_are_named():
    grid = worlds.gridworld(3)
    with pytest.raises(InputError, match=r"must take \(rng\)"):
        simulate(grid, bhtpr.BHTPR(), prior=lambda world, rng: None)
    with pytest.raises(InputError, match=r"'mine' must take \(task, prior, seed\)"):
        simulate(grid, {"mine": lambda task: None})


@pytest.mark.parametrize(
    ("reward", "shown"), [(0, "0"), (2, "2.00"), (2e-15, "2.00e-15"), (2e30, "2.00e+30")]
)
def test_printed_results_show_the_final_return_at_any_scale(reward, shown):
    world = bhtpr.MDP([[[1]]], [[reward]], horizon=1)
    text = str(simulate(world, {"[red]": bhtpr.FixedPolicy()}, episodes=1, runs=1))
    assert ["[red]", "0", shown] in map(str.split, text.splitlines())
