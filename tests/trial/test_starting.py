"""A server has every kernel before it listens, so that no request waits for a compiler."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from numba.core.dispatcher import Dispatcher

from bhtpr import Trial
from bhtpr.trial.service.app import create_app
from bhtpr.trial.service.keys import Keys
from bhtpr.trial.service.running import app_from_environment
from tests.trial.designs import METHODS
from tests.trial.save_format import DESIGNS, previous_of
from tests.trial.server import KEY
from tests.trial.test_migration import load

NEW = [*DESIGNS[:6], *(replace(each, numbers=True) for each in DESIGNS[:6])]
MIGRATED = DESIGNS[:3]


def loaded_kernels():
    modules = [module for name, module in sys.modules.items() if name.startswith("bhtpr.kernels")]
    kernels = [each for module in modules for each in vars(module).values() if isinstance(each, Dispatcher)]
    return {f"{each.__name__}{signature}" for each in kernels for signature in each.signatures}


def use_everything(design, db):
    from fastapi.testclient import TestClient

    trial, asked = Trial(db, keep_schedule=False), {"participant": "new", "time": design.time(0)}
    with TestClient(create_app(trial, Keys(KEY)), headers={"Authorization": f"Bearer {KEY}"}) as http:
        design.run(trial, range(100, 106), people=3)
        for method in METHODS:
            trial.amend(method=method, run_in=1 + METHODS.index(method), bounds=(0.1, 0.9))
        trial.amend(method="mixture")
        http.post("/v1/decisions", json=asked | {"context": {"week": 0}}).raise_for_status()
        if design.reward != "table":
            http.post("/v1/outcomes", json=asked | {"reward": 1}).raise_for_status()
        http.post("/v1/withdrawals", json={"participant": "new"}).raise_for_status()
        trial.erase("person-0")
        for path in ("updates", "pause", "pause/fallback", "resume"):
            http.post(f"/v1/{path}").raise_for_status()
        for path in ("/v1/status", "/v1/participants", "/health", *["/report"] * (design is NEW[0])):
            http.get(path).raise_for_status()


def test_no_study_method_or_request_needs_a_kernel_that_the_start_did_not_load(tmp_path):
    for number, design in enumerate(NEW):
        Trial.create(design.study(), previous_of(design), db=tmp_path / f"{number}.db").close()
    for number, design in enumerate(MIGRATED, len(NEW)):
        load(design, f"{tmp_path}/{number}.db")
    # In a new process, where nothing else has loaded a kernel.
    line = [sys.executable, "-m", "tests.trial.test_starting", tmp_path]
    env = os.environ | {"BHTPR_DB": f"{tmp_path}/0.db", "BHTPR_API_KEY": KEY}
    done = subprocess.run(line, cwd=Path(__file__).parents[2], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    app_from_environment()
    at_start = loaded_kernels()
    assert "matplotlib.font_manager" in sys.modules
    for number, design in enumerate(NEW + MIGRATED):
        use_everything(design, f"{sys.argv[1]}/{number}.db")
    assert loaded_kernels() == at_start, "\n".join(loaded_kernels() - at_start)
