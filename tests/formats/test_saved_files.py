"""What earlier releases stored opens whole. save_format.py made the files."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import bhtpr
from bhtpr import worlds
from bhtpr.experiments.sweeps import SweepResults


@pytest.fixture
def first(tmp_path):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        for member in archive:
            if member.isfile():
                (tmp_path / member.name).parent.mkdir(exist_ok=True)
                (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    return json.loads((tmp_path / "expected.json").read_text())


def test_agents_keep_all_that_they_saw(first, tmp_path):
    for name, expected in first["agents"].items():
        bhtpr.Agent.load(tmp_path / name).save(tmp_path / "again.npz")
        agent = bhtpr.Agent.load(tmp_path / "again.npz")
        assert agent.study.counts.toarray().reshape(9, 4, 9).tolist() == expected["counts"], name
        assert agent.prior.counts.sum() == 8 * 4 * 20
        if name.startswith("mixture"):
            np.testing.assert_allclose(agent.weights[[3, 4]], np.array(expected["weights"])[[3, 4]], atol=0.3)
        else:
            np.testing.assert_allclose(getattr(agent, "weights", []), expected["weights"])
            assert [agent.decide(state).action for state in 3 * list(range(8))] == expected["actions"], name
    method = bhtpr.Agent.load(tmp_path / "mixture-set-True.npz").method
    assert method == bhtpr.Mixture(concentration=0.5, similar_worth=3.0, discount=0.9)


def test_results_and_sweeps_open_and_unchanged_methods_resume(first, tmp_path):
    folder, world = tmp_path / "sweep", worlds.gridworld(3, slip=0.2)
    for results in (
        bhtpr.Results.load(tmp_path / "results.npz"),
        SweepResults(folder).results("grid", "right"),
    ):
        assert {name: values.tolist() for name, values in results.returns.items()} == first["returns"]
        assert results.settings["mixture"]["patience"] == 700

    def resume(methods):
        priors = {"right": worlds.previous_study(world)}
        return bhtpr.sweep({"grid": world}, methods, priors, out=folder, episodes=4, runs=5)

    with pytest.raises(bhtpr.InputError, match="has been replaced"):
        resume({"mixture": bhtpr.Mixture()})
    assert (
        SweepResults(folder).results("grid", "right").returns["mixture"].tolist()
        == first["returns"]["mixture"]
    )
    resumed = resume({"bhtpr": bhtpr.BHTPR(), "new": bhtpr.Mixture()}).results("grid", "right")
    assert resumed.returns["bhtpr"][:3].tolist() == first["returns"]["bhtpr"]
    with closing(sqlite3.connect(folder / "runs.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)


def test_a_function_resumes_a_format_1_sweep_and_is_then_held_to_its_draws(tmp_path):
    with tarfile.open(Path(__file__).with_name("drawn_sweep_format_1.tar.xz")) as archive:
        (tmp_path / "runs.sqlite").write_bytes(archive.extractfile("runs.sqlite").read())
    before = SweepResults(tmp_path).results("grid", "drawn").returns["bhtpr"]

    def resume(edited_run):
        def draw(world, rng):
            run, _ = rng.bit_generator.seed_seq.spawn_key
            return None if run == edited_run else worlds.previous_study(world, rng)

        grid = {"grid": worlds.gridworld(3, slip=0.2)}
        return bhtpr.sweep(grid, bhtpr.BHTPR(), {"drawn": draw}, out=tmp_path, episodes=4, runs=10)

    with pytest.raises(bhtpr.InputError, match="has changed"):
        resume(4)
    np.testing.assert_array_equal(resume(None).results("grid", "drawn").returns["bhtpr"][:8], before)
    with pytest.raises(bhtpr.InputError, match="run 7"):
        resume(7)


@pytest.mark.parametrize("method", [bhtpr.PolicyReuse(greediness=0), bhtpr.BHTPR(), bhtpr.Mixture()])
def test_loading_does_not_depend_on_the_random_stream(method, tmp_path):
    world = worlds.gridworld(4, slip=0.3)
    agent = bhtpr.Agent(world.task, method, worlds.previous_study(world, corrupted=range(8)), seed=1)
    agent.play(worlds.TabularEnv(world), 30, seed=0)
    agent.seed = 2  # Replaying now draws other numbers, as another NumPy might.
    agent.save(tmp_path / "agent.npz")
    loaded = bhtpr.Agent.load(tmp_path / "agent.npz")
    assert loaded._status == agent._status
    first, second = (one.play(worlds.TabularEnv(world), 30, seed=1).tolist() for one in (agent, loaded))
    assert first == second
