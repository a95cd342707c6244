import json
import os
import signal
import subprocess
import sys
import time

import polars as pl
import psutil
import pytest

from bhtpr.study.example import PILOT_EFFECTS, write_example
from bhtpr.study.protocol import method_names

SMALL = ["rehearse", "study.toml", "pilot.csv", "--participants", 20, "--decisions", 20, "--runs", 2]


@pytest.fixture(autouse=True)
def example(tmp_path):
    return write_example(tmp_path)


def test_the_example_holds_its_stated_effects(example):
    rows = pl.read_csv(example[1]).filter(available="yes")
    means = (pl.col("minutes_after").filter(message=sent).mean() for sent in ("prompt", "none"))
    states = {"evening": pl.col("slot") == "evening", "earlier": (pl.col("minutes_before") // 10).clip(0, 2)}
    effects = rows.group_by(**states).agg(effect=next(means) - next(means)).sort(*states)["effect"]
    assert (effects > 0).to_list() == (PILOT_EFFECTS > 0).ravel().tolist()


def test_the_example_never_overwrites(command, tmp_path):
    command("example", "new/folder")
    assert pl.read_csv(tmp_path / "new/folder/pilot.csv").equals(pl.read_csv(tmp_path / "pilot.csv"))
    (tmp_path / "study.toml").write_text("mine")
    assert "already exists" in command("example", ".", status=1).stderr
    assert (tmp_path / "study.toml").read_text() == "mine"


def test_it_prints_a_summary_and_writes_a_page(command, tmp_path):
    printed = " ".join(command(*SMALL).stdout.split())
    assert printed.startswith("Method: Use ")
    assert "False positives" in printed
    assert "W001" not in printed + (tmp_path / "bhtpr-output/rehearsal.html").read_text()


def test_json_is_all_that_is_printed(command):
    options = ["--sizes", "10, 30", "--previous", "second-site.csv", "--all-updates", "--effect", "2"]
    found = json.loads(command(*SMALL, *options, "--json", "--out", "page.html").stdout)
    assert (found["all_updates"], found["effect"]) == (True, [2])
    assert (found["previous"]["name"], found["previous"]["others"]) == ("pilot.csv", ["second-site.csv"])
    assert list(found["cases"])[:4] == ["right", "partly-wrong", "effect-gone", "reversed"]
    assert set(found["cases"]["right"]["methods"]) == set(method_names())
    assert {row["participants"] for row in found["power"]} == {10, 20, 30}


def test_sample_size_needs_no_files(command):
    options = ["--decisions", 210, "--probability", 0.4, "--availability", 0.5]
    assert command("sample-size", "--effect", 0.1, *options).stdout.startswith("34 participants")
    assert command("sample-size", "--effect", "0.1sd", *options).stdout.startswith("34 participants")
    assert "risk ratio" in command("sample-size", *options, status=1).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sizes", "ten"], "whole numbers"),
        (["--out", "pilot.csv"], ".html"),
        (["--out", "pilot.csv/a.html"], "folder"),
    ],
)
def test_bad_options_are_refused_before_any_work(command, options, message):
    done = command(*SMALL, *options, status=1)
    assert message in done.stderr
    assert not done.stdout


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("worked", [0.2, 2.5], ids=["as workers start", "as they work"])
def test_ctrl_c_ends_it_and_its_workers_cleanly(tmp_path, worked):
    line = [sys.executable, "-m", "bhtpr", *map(str, SMALL[:-1]), "50000", "--workers", "2"]
    with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            children = []
            while process.poll() is None and not any(each.cpu_times().user > worked for each in children):
                time.sleep(0.05)
                children = psutil.Process(process.pid).children()
            os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
            _, errors = process.communicate(timeout=20)
        finally:
            process.kill()
    assert process.returncode == 130, errors
    assert "Traceback" not in errors
    assert "Warning" not in errors
    assert not (tmp_path / "bhtpr-output/rehearsal.html").exists()
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(children, 2)[1])


@pytest.mark.parametrize(("cause", "status"), [("KeyboardInterrupt", 130), ("ValueError", 1)])
def test_ctrl_c_as_a_kernel_returns_is_no_crash(cause, status):
    script = f"""
from bhtpr import cli
def interrupted(**_):
    inner = SystemError()
    inner.__cause__ = {cause}()
    raise SystemError from inner
cli.app = interrupted
cli.main()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (status, status == 1)
