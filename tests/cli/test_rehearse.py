import json
import os
import signal
import subprocess
import sys
import time

import polars as pl
import psutil
import pytest
from bhtpr.study.observations import Observations
from bhtpr.study.policy import implied_policy

from bhtpr.study.example import PILOT_EFFECTS, write_example
from bhtpr.study.reading import read_records
from bhtpr.study.spec import Study

SMALL = ["rehearse", "study.toml", "pilot.csv", "--participants", 20, "--decisions", 20, "--runs", 5]


@pytest.fixture(autouse=True)
def example(tmp_path):
    return write_example(tmp_path)


def test_the_example_holds_its_stated_effects(example):
    study = Study.load(example[0])
    implied = implied_policy(study, Observations.from_records(study, read_records(study, example[1])))
    assert implied.best.tolist() == (PILOT_EFFECTS > 0).ravel().tolist()


def test_the_example_never_overwrites(command, tmp_path):
    command("example", "new/folder")
    assert pl.read_csv(tmp_path / "new/folder/pilot.csv").equals(pl.read_csv(tmp_path / "pilot.csv"))
    (tmp_path / "study.toml").write_text("mine")
    assert "already exists" in command("example", ".", status=1).stderr
    assert (tmp_path / "study.toml").read_text() == "mine"


def test_it_prints_a_summary_and_writes_a_page(command, tmp_path):
    printed = " ".join(command(*SMALL).stdout.split())
    assert "cannot tell the methods apart" in printed
    assert "False positives" in printed
    assert "W001" not in printed + (tmp_path / "bhtpr-output/rehearsal.html").read_text()


def test_json_is_all_that_is_printed(command):
    found = json.loads(command(*SMALL, "--sizes", "10, 30", "--json", "--out", "page.html").stdout)
    assert list(found["cases"]) == ["right", "partly-wrong", "effect-gone", "reversed"]
    assert len(found["cases"]["right"]["methods"]) == 5
    assert {row["participants"] for row in found["power"]} == {10, 20, 30}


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
def test_ctrl_c_ends_it_cleanly(command, tmp_path):
    command(*SMALL, "--json")  # Compiles the kernels.
    line = [sys.executable, "-m", "bhtpr", *SMALL[:3], "--runs", "100000"]
    with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and psutil.Process(process.pid).cpu_times().user < 4:
                time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=20)
        finally:
            process.kill()
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert not (tmp_path / "bhtpr-output/rehearsal.html").exists()
