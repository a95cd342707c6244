import gc
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing, suppress
from functools import partial

import numpy as np
import pytest

import bhtpr
from bhtpr import InputError, simulate, sweep, worlds
from bhtpr.experiments.sweeps import SweepResults, batches, cluster, store, vary

WORLDS = {"grid": worlds.gridworld(3, slip=0.2), "river": worlds.riverswim().replace(horizon=10)}
METHODS = {"scratch": bhtpr.EpsilonGreedy(), **vary("paper", bhtpr.BHTPR, epsilon=[0.1, 0.5])}
PRIORS = {"none": None, "drawn": worlds.previous_study}
SETTINGS = {"worlds": WORLDS, "methods": METHODS, "priors": PRIORS, "episodes": 5, "runs": 12, "seed": 1}
FILE = """
episodes = 3
runs = 4
[worlds.grid]
size = 3
[priors.old]
kind = "file"
path = "old.csv"
[methods.paper]
kind = "BHTPR"
decay = 0.8
vary.epsilon = [0.1, 0.5]
"""


def assert_equals_simulate(swept, settings):
    for world_name, world in settings["worlds"].items():
        for prior_name, prior in settings["priors"].items():
            source = (lambda rng, p=prior, w=world: p(w, rng)) if callable(prior) else prior
            size = {name: settings[name] for name in ("episodes", "runs", "seed")}
            expected = simulate(world, settings["methods"], source, **size)
            found = swept.results(world_name, prior_name)
            for field in ("returns", "steps", "mean_weights", "optimum"):
                np.testing.assert_equal(getattr(found, field), getattr(expected, field))
            np.testing.assert_equal(found.weights, {name: w[-1:] for name, w in expected.weights.items()})


def stored_runs(folder):
    with closing(sqlite3.connect(folder / store.FILE_NAME)) as database:
        return database.execute("SELECT count(*) FROM runs").fetchone()[0]


@pytest.fixture
def played(monkeypatch):
    runs, play = [], batches.PairedRun.play

    def counted(self, name, *arguments, **options):
        runs.append((self.number, name))
        return play(self, name, *arguments, **options)

    monkeypatch.setattr(batches.PairedRun, "play", counted)
    return runs


@pytest.fixture
def sweep_file(tmp_path):
    (tmp_path / "old.csv").write_text("state,action,next_state\n0,0,3\n0,3,1\n")
    (tmp_path / "sweep.toml").write_text(FILE)
    return tmp_path / "sweep.toml"


@pytest.mark.parametrize("workers", [1, 3])
def test_a_sweep_equals_simulate(tmp_path, workers):
    swept = sweep(**SETTINGS, out=tmp_path, workers=workers)
    assert_equals_simulate(swept, SETTINGS)
    summary = SweepResults(tmp_path).summary()
    assert summary.height == 12
    row = summary.filter(world="river", prior="drawn", method="paper(epsilon=0.5)")
    assert row["regret"].item() == swept.results("river", "drawn").regret["paper(epsilon=0.5)"].sum(1).mean()


def test_an_interrupted_sweep_resumes_without_redoing_finished_runs(tmp_path, monkeypatch, played):
    add = store.Store.add

    def interrupting(self, batch):
        if len(played) > 50:
            raise KeyboardInterrupt
        add(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(store.Store, "add", interrupting)
        with pytest.raises(KeyboardInterrupt):
            sweep(**SETTINGS, out=tmp_path, workers=1)
    kept = stored_runs(tmp_path)
    assert 0 < kept < 144
    with pytest.raises(InputError, match="not finished"):
        SweepResults(tmp_path).summary()
    played.clear()
    swept = sweep(**SETTINGS, out=tmp_path)
    assert len(played) == 144 - kept
    assert_equals_simulate(swept, SETTINGS)


def test_a_finished_sweep_can_gain_runs_and_methods(tmp_path, played):
    sweep(**SETTINGS, out=tmp_path)
    played.clear()
    larger = SETTINGS | {"runs": 13, "methods": METHODS | {"new": bhtpr.Mixture()}}
    swept = sweep(**larger, out=tmp_path)
    assert len(played) == 4 * (3 + 13)
    assert_equals_simulate(swept, larger)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 2}, "the seed has changed"),
        ({"episodes": 6}, "episodes has changed"),
        ({"runs": 1}, "already holds 2 runs"),
        ({"methods": {"scratch": bhtpr.EpsilonGreedy(decay=0.5)}}, "method 'scratch' has changed"),
        ({"worlds": {"grid": worlds.gridworld(3, slip=0.21)}}, "world 'grid' has changed"),
        ({"worlds": {"grid": WORLDS["grid"].replace(known_rewards=False)}}, "world 'grid' has changed"),
        ({"priors": {"drawn": lambda w, rng: worlds.previous_study(w, rng, samples=3)}}, "study 'drawn'"),
    ],
)
def test_results_of_different_settings_are_not_mixed(tmp_path, changes, message):
    settings = SETTINGS | {"runs": 2}
    sweep(**settings, out=tmp_path)
    with pytest.raises(InputError, match=message):
        sweep(**settings | changes, out=tmp_path)
    assert_equals_simulate(SweepResults(tmp_path), settings)


def test_an_edit_that_shows_in_one_late_run_is_noticed(tmp_path):
    def study(edited_run):
        def draw(world, rng):
            run, _ = rng.bit_generator.seed_seq.spawn_key
            return worlds.previous_study(world, rng, samples=3 if run == edited_run else 20)

        return SETTINGS | {"priors": {"drawn": draw}}

    sweep(**study(None), out=tmp_path)
    with pytest.raises(InputError, match=r"'drawn' in 'grid', as drawn for run 11, has changed"):
        sweep(**study(11) | {"runs": 14}, out=tmp_path)
    assert_equals_simulate(SweepResults(tmp_path), study(None))
    # No stored run saw this edit, so nothing is mixed.
    later = study(12) | {"runs": 14}
    assert_equals_simulate(sweep(**later, out=tmp_path), later)


def test_a_file_is_known_by_its_contents(sweep_file, tmp_path):
    swept = sweep(sweep_file, out=tmp_path / "out")
    prior = bhtpr.Prior.from_table(tmp_path / "old.csv", worlds.gridworld(3))
    methods = {f"paper(epsilon={e})": bhtpr.BHTPR(epsilon=e, decay=0.8) for e in (0.1, 0.5)}
    settings = {"worlds": {"grid": worlds.gridworld(3)}, "priors": {"old": prior}, "methods": methods}
    assert_equals_simulate(swept, settings | {"episodes": 3, "runs": 4, "seed": 0})
    (tmp_path / "old.csv").write_text("state,action,next_state\n0,0,3\n0,3,2\n")
    with pytest.raises(InputError, match="study 'old' in 'grid' has changed"):
        sweep(sweep_file, out=tmp_path / "out")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("episodes", "episods", 'Did you mean "episodes"'),
        ("runs = 4", "version = 2", "version"),
        ("runs = 4", "runs = ", "not valid TOML"),
        ("path", "pth", r'priors\.old.*Did you mean "path"'),
        ('"file"', '"fiel"', 'Did you mean "file"'),
        ("decay", "decai", r'(?s)methods\.paper.*Did you mean "decay"'),
        ("vary.", "varry.", 'Did you mean "vary"'),
        ("size", "sise", r"worlds\.grid.*sise.*size"),
        ("[0.1, 0.5]", "0.1", "lists of values"),
        ("[0.1, 0.5]", "[]", "Give a list"),
        ("decay", "epsilon", "both set and varied"),
        ("vary.", "", r"write vary\.epsilon"),
        ("old.csv", "gone.csv", r"gone\.csv"),
    ],
)
def test_a_mistake_in_the_file_is_named_before_any_work(sweep_file, tmp_path, old, new, message):
    sweep_file.write_text(FILE.replace(old, new))
    with pytest.raises(InputError, match=message):
        sweep(sweep_file, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_two_sweeps_cannot_share_a_folder(tmp_path):
    with store.connect(tmp_path, writing=True), pytest.raises(InputError, match="is running"):
        sweep(**SETTINGS, out=tmp_path)


def test_a_damaged_store_is_reported_and_left_alone(tmp_path):
    (tmp_path / store.FILE_NAME).write_text("not a database" * 100)
    with pytest.raises(InputError, match="Cannot use"):
        sweep(**SETTINGS, out=tmp_path)
    assert (tmp_path / store.FILE_NAME).read_text() == "not a database" * 100


def test_memory_does_not_grow_with_finished_work(tmp_path, monkeypatch, request):
    # Numba leaves small cycles for each generator, which would count until the next collection.
    request.addfinalizer(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(200)
    monkeypatch.setattr(batches, "MAX_BATCH_RUNS", 10)
    world, peaks = WORLDS["grid"].replace(horizon=1), []
    for runs in (1, 50, 500):
        tracemalloc.start()
        sweep(world, bhtpr.BHTPR(), episodes=1000, runs=runs, out=tmp_path / str(runs), workers=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]  # Holding the runs would take ten times as much.


@pytest.fixture
def scheduler(tmp_path):
    """A real scheduler with two worker processes, all on loopback."""
    distributed = pytest.importorskip("distributed")
    file = tmp_path / "scheduler.json"
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *role, *common, "--scheduler-file", file])
        for role in (["scheduler", "--port", "0"], worker, worker)
    ]
    try:
        with distributed.Client(scheduler_file=str(file), timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            yield json.loads(file.read_text())["address"], client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_dask_gives_the_same_results_though_a_worker_is_killed(scheduler, sweep_file, tmp_path, command):
    address, client, workers = scheduler
    pids, victim = [worker.pid for worker in workers], tmp_path / "victim"

    def fatal(world, rng):
        # Dask decides who gets these runs, so whichever worker is first claims the one death.
        if os.getpid() in pids and world.name == "riverswim":
            with suppress(FileExistsError):
                victim.symlink_to(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
        return worlds.previous_study(world, rng)

    settings = SETTINGS | {"priors": {"drawn": fatal, "none": None}, "runs": 40}
    swept = sweep(**settings, out=tmp_path / "killed", scheduler=client)
    assert workers[pids.index(int(victim.readlink().name))].wait(5) == -signal.SIGKILL
    assert_equals_simulate(swept, settings)
    assert client.status == "running"

    command("sweep", sweep_file, "--out", "there", "--scheduler", address)
    command("sweep", sweep_file, "--out", "here")
    assert (tmp_path / "there/summary.csv").read_text() == (tmp_path / "here/summary.csv").read_text()


def test_an_unreachable_scheduler_is_reported(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Cannot reach"):
            sweep(**SETTINGS, out=tmp_path, scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")


@pytest.mark.parametrize(
    ("method", "prior", "message"),
    [
        (bhtpr.BHTPR(initial_weight=[0.5] * 9), None, "'m' in 'large': initial_weight"),
        (bhtpr.FixedPolicy(probabilities=[0.5, 0.5]), None, "'m' in 'small': probabilities"),
        (bhtpr.BHTPR(), lambda rng: None, r"'p' must take \(world, rng\)"),
    ],
)
def test_what_does_not_fit_is_refused_before_any_run(tmp_path, method, prior, message):
    grids = {"small": worlds.gridworld(3), "large": worlds.gridworld(4)}
    with pytest.raises(InputError, match=message):
        sweep(grids, {"m": method}, {"p": prior}, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
