"""What every install must be able to do, in a folder outside the checkout."""

import subprocess
from pathlib import Path

import polars as pl
import pytest

from tests.test_docs import examples
from tests.trial.server import Server

ROOT = Path(__file__).parents[1]
PEOPLE, POINTS = 4, 6
SHORTER = {"rehearse": ("--runs", 2, "--workers", 1), "analyse": ("--reruns", 2)}


def run(*line):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def run_the_demo_the_tutorial_and_a_trial(python, db="trial.db"):
    """In the current folder, with an empty NUMBA_CACHE_DIR."""
    bhtpr = (python, "-m", "bhtpr")
    assert "amend" in run(*bhtpr, "trial", "--help").stdout
    assert "Compiling" in run(*bhtpr, "demo", "--runs", "2").stderr
    assert "Compiling" not in run(*bhtpr, "demo", "--runs", "2").stderr
    for arguments in examples(ROOT / "docs" / "tutorial.md"):
        run(*bhtpr, *arguments, *SHORTER.get(arguments[0], ()))
    run_a_trial(bhtpr, db)


def run_a_trial(bhtpr, db):
    run(*bhtpr, "trial", "create", "walks/study.toml", "--previous", "walks/pilot.csv", "--db", db)
    answers = []
    with Server(db, Path("server.log"), command=(*bhtpr, "serve")) as server:
        for time in range(POINTS):
            context = {"slot": ("morning", "evening")[time % 2], "minutes_before": 5 * time}
            for person in range(PEOPLE):
                answer = server.decide(f"p{person}", time, context).raise_for_status().json()
                outcome = {"participant": f"p{person}", "time": time, "reward": person + time}
                server.http.post("/v1/outcomes", json=outcome).raise_for_status()
                dosed, chance = int(answer["action"] == "prompt"), answer["probabilities"][1]
                answers.append((f"p{person}", time, dosed, chance, person + time))
            assert server.http.post("/v1/updates").json() == {"policy": time + 1}
        assert "<html" in server.http.get("/report").text
        assert "/v1/decisions" in server.http.get("/openapi.json").json()["paths"]

    replay = run(*bhtpr, "trial", "replay", "--db", db).stdout
    assert f"{POINTS + 1} policies and {PEOPLE * POINTS} decisions" in replay
    run(*bhtpr, "trial", "export", "--db", db, "--out", "log.csv")
    exported = pl.read_csv("log.csv")["participant", "time", "action", "probability", "reward"].rows()
    assert exported == [pytest.approx(each) for each in sorted(answers)]
