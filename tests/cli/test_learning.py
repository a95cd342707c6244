import sys

import gymnasium
import numpy as np
import polars as pl
import pytest

import bhtpr
from bhtpr import Results, cli, evaluate, worlds
from bhtpr.experiments.intervals import mean_interval

TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi-"))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command in this process, which spares each test the start-up. It gives the results or the error."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["bhtpr", "run", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return capsys.readouterr().err if ending.value.code else Results.load("bhtpr-output/results.npz")

    return call


def test_the_demo_trusts_the_study_only_where_it_is_right(command, tmp_path):
    done = command("demo", "--runs", 10)
    results = Results.load(tmp_path / "bhtpr-output/results.npz")
    assert all(name in done.stdout for name in results.methods)
    assert "Simulating" not in done.stderr
    assert results.optimum == pytest.approx(89)  # Eleven steps at -1, then the goal.
    assert results.difference("Mixture", "Epsilon-greedy").low > 0
    wrong, weights = worlds.grid_corruption(worlds.gridworld())[:-1], results.weights["Mixture"][-1, :-1]
    assert weights[wrong].mean() < 0.5 < weights[~wrong].mean()
    for name in ("learning-curves.png", "trust-map.png"):
        assert (tmp_path / "bhtpr-output" / name).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "options", "least"),
    [
        ("FrozenLake-v1", ["--previous", "logged", "--episodes", 300], 0.5),  # Optimal 0.74, random 0.01.
        # Optimal -13. It still tests the cliff now and then, and one fall would decide a mean of three runs.
        ("CliffWalking-v1", ["--previous", "generated", "--learn-rewards", "--runs", 100], -25),
        (TAXI, ["--episodes", 600], 0),  # Optimal 7.9, random about -770.
    ],
)
def test_it_learns_gymnasiums_worlds(run, name, options, least):
    results = run(name, "-m", "mixture", "--runs", 3, *options)
    assert results.summary()["final_return"].item() > least


def test_it_learns_icu_sepsis_from_a_csv_of_logged_transitions(run):
    pytest.importorskip("icu_sepsis")
    world = worlds.icu_sepsis()
    # Every treatment is logged 300 times. The clinicians' own logs hold too few of most to improve on them.
    logs = worlds.previous_study(world, samples=300).counts.tocoo()
    pairs, after = logs.coords
    table = {"State": pairs // 25, "Dose": pairs % 25, "Next State": after, "Count": logs.data}
    pl.DataFrame(table).write_csv("logs.csv")
    results = run("icu-sepsis", "-m", "mixture", "--previous", "logs.csv", "--columns", "action=Dose")
    clinicians = world.start @ evaluate(world, worlds.clinicians_policy(), horizon=world.horizon)
    assert mean_interval(results.returns["mixture"].mean(axis=1)).low > clinicians


def test_settings_and_saved_files_reach_the_simulation(run, tmp_path):
    world = worlds.gridworld(3, slip=0.1)
    prior = worlds.previous_study(world, corrupted=[4])
    world.save("world.saved")
    prior.save("prior.saved")
    text = "BHTPR:epsilon=0.2, untried=uniform,equal-exploration=True,initial_weight=[0,0,0,1,1,1,1,1,0.5]"
    method = bhtpr.BHTPR(
        epsilon=0.2, untried="uniform", equal_exploration=True, initial_weight=[0, 0, 0, 1, 1, 1, 1, 1, 0.5]
    )
    expected = bhtpr.simulate(world.replace(horizon=9, known_rewards=False), method, prior, 4, 3, 5)
    common = ["-m", text, "--horizon", 9, "--learn-rewards", "--episodes", 4, "--runs", 3, "--seed", 5]
    for name in ("world.saved", "gridworld:size=3,slip=0.1"):
        results = run(name, "--previous", "prior.saved", *common)
        np.testing.assert_array_equal(results.returns[text], expected.returns["bhtpr"])
    assert (tmp_path / "bhtpr-output/trust-map.png").exists()
    run("world.saved", "--runs", 1, "--episodes", 1)
    assert not (tmp_path / "bhtpr-output/trust-map.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "not a built-in world"),
        (["gridworld:sise=3"], "sise"),
        (["gridworld:size"], "key=value"),
        (["gridworld", "-m", "best"], "no method 'best'"),
        (["gridworld", "-m", "bhtpr:epsilon=2"], "epsilon"),
        (["gridworld", "--previous", "gone.csv"], "gone.csv is not a file"),
        (["gridworld", "--previous", "generated:sample=3"], 'Did you mean "samples"'),
        (["gridworld", "--previous", "generated:corrupted=[49]"], "49"),
        (["gridworld", "--columns", "state=s"], "--previous"),
        (["gridworld", "--runs", 0], "runs"),
        (["gridworld", "--runs", 10**5, "--out", "file/inside"], "Cannot write to the folder"),
    ],
)
def test_mistakes_are_named(run, tmp_path, arguments, message):
    (tmp_path / "file").touch()
    assert message in run(*arguments)


def test_a_world_from_a_table_and_methods_by_class_name(run, tmp_path):
    (tmp_path / "w.csv").write_text("state,action,next_state,probability,reward\n0,0,1,1,2\n0,1,1,1,5\n")
    results = run("w.csv:terminal=[1]", "-m", "DirichletPrior", "-m", "RMax", "--runs", 2)
    assert results.optimum == 5
    assert [settings["kind"] for settings in results.settings.values()] == ["dirichlet", "r-max"]


def test_it_says_what_it_read_from_a_log(run, tmp_path, capsys):
    (tmp_path / "log.csv").write_text("state,action,next_state,r\n0,0,3,1\n0,3,1,1\n")
    run("gridworld:size=3", "--previous", "log.csv", "--runs", 1, "--episodes", 1)
    assert "2 transitions, and no rewards" in capsys.readouterr().out
