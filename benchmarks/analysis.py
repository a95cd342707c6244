"""`analyse` against statsmodels' GEE on the same model, and its memory on a million rows.

    python -m benchmarks.analysis

Both start from a frame in memory. The peer's time includes building its weights and design, but no checks.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import statsmodels.api as sm

from bhtpr import Study, analyse

STUDY = """
actions = [0, 1]
columns = {participant = "id", time = "t", action = "a", probability = "p", available = "available"}
state = [{column = "home", levels = [0, 1]}, {column = "steps"}]
reward = {column = "y"}
"""
SIZES = (37, 210), (100, 140), (300, 300), (2000, 500)


def table_of(people, points):
    rng, size = np.random.default_rng(people), people * points
    home, steps, available = rng.random(size) < 0.4, rng.normal(size=size), rng.random(size) < 0.8
    p = 0.3 + 0.3 * home
    a = available & (rng.random(size) < p)
    y = np.where(rng.random(size) < 0.05, np.nan, steps + a * 0.2 * home + rng.normal(size=size))
    ids, t = np.divmod(np.arange(size), points)
    columns = {"id": ids, "t": t, "home": 1 * home, "steps": steps, "available": 1 * available}
    return pl.DataFrame(columns | {"p": p, "a": 1 * a, "y": y}, nan_to_null=True)


def ours(study, table):
    return [each[1:3] for each in analyse(study, table, ["home"], ["steps"], reruns=0).effects]


def peer(_, table):
    """With the small-sample correction where MRTAnalysis has it."""
    rows = table.filter(pl.col("available") == 1).drop_nulls()
    ids, home, steps, p, a, y = rows.select("id", "home", "steps", "p", "a", "y").to_numpy().T
    roots = np.sqrt(0.5 / np.where(a, p, 1 - p))
    design = np.column_stack([a - 0.5, (a - 0.5) * home, np.ones(len(a)), home, steps]) * roots[:, None]
    fit = sm.GEE(y * roots, design, ids).fit(cov_type="bias_reduced" if ids.max() < 50 else "robust")
    return np.column_stack([fit.params, fit.bse])[:2]


def seconds(job, *arguments):
    taken = []
    for _ in range(5):
        started = time.perf_counter()
        job(*arguments)
        taken.append(time.perf_counter() - started)
    return min(taken)


if __name__ == "__main__":
    study = Study.from_text(STUDY)
    for people, points in SIZES:
        table = table_of(people, points)
        np.testing.assert_allclose(ours(study, table), peer(study, table), rtol=1e-6)
        own, other = (seconds(job, study, table) for job in (ours, peer))
        print(f"{people:,} x {points}: {1e3 * own:.1f} ms, GEE {1e3 * other:.1f} ms, {other / own:.1f}x")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.toml").write_text(STUDY)
        table.write_csv(Path(folder, "table.csv"))
        line = [
            "analyse",
            "study.toml",
            "table.csv",
            "--moderator",
            "home",
            "--control",
            "steps",
            "--lag",
            "1",
        ]
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "bhtpr", *line], cwd=folder, check=True, capture_output=True)
        taken, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        print(f"The whole command on {len(table):,} rows: {taken:.1f} s, {peak / 1024:.0f} MB")
