"""Real installs, from nothing, at both ends of the versions that pyproject.toml allows."""

import os
import shutil
import sys
from contextlib import nullcontext

import pytest

from tests.installed import ROOT, run, run_the_demo_the_tutorial_and_a_trial
from tests.trial.server import empty_database

NEWEST_PYTHON = os.environ.get("BHTPR_TEST_NEWEST_PYTHON")
pytestmark = pytest.mark.skipif(
    not (NEWEST_PYTHON and shutil.which("uv")),
    reason="needs uv and BHTPR_TEST_NEWEST_PYTHON, as .ci/run gives",
)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def into_new_environment(python, *options):
        run("uv", "venv", "--python", python, tmp_path / "venv")
        own = tmp_path / "venv" / "bin" / "python"
        run("uv", "pip", "install", "--python", own, "--requirement", ROOT / "pyproject.toml", *options)
        run("uv", "pip", "install", "--python", own, "--no-deps", ROOT)
        return own

    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return into_new_environment


def test_the_lowest_versions_run_a_trial(install):
    python = install(sys.executable, "--resolution", "lowest-direct", "--all-extras")
    server = os.environ.get("BHTPR_TEST_POSTGRES")
    with empty_database(server) if server else nullcontext("trial.db") as db:
        run_the_demo_the_tutorial_and_a_trial(python, db)


def test_the_newest_python_runs_a_trial(install):
    run_the_demo_the_tutorial_and_a_trial(install(NEWEST_PYTHON, "--extra", "serve"))
