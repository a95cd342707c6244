"""`analyse` against statsmodels' GEE on the same model, and its memory on a million rows.

    python -m benchmarks.analysis

Both start from the same arrays, and choose the rows, weigh them and build the design. `analyse` as a whole
also reads, checks and sorts a frame, which the peer does not.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import statsmodels.api as sm

from bhtpr import Study, analyse
from bhtpr.analysis.final.data import TrialData
from bhtpr.analysis.final.estimators import estimate
from bhtpr.study.analysis_plan import AnalysisPlan

STUDY = """
actions = [0, 1]
columns = {participant = "id", time = "t", action = "a", probability = "p", available = "available"}
state = [{column = "home", levels = [0, 1]}, {column = "steps"}]
reward = {column = "y"}
"""
WITH_PEAK = """
import atexit, bhtpr.cli
atexit.register(lambda: print(*(line for line in open("/proc/self/status") if line.startswith("VmHWM"))))
bhtpr.cli.main()
"""
PLAN = AnalysisPlan(moderators=["home"], controls=["steps"])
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


def whole(study, table):
    return [each[1:3] for each in analyse(study, table, PLAN.moderators, PLAN.controls).effects]


def ours(sample):
    return [each[:2] for each in estimate(sample, 1, "difference").effects]


def peer(sample):
    """With the small-sample correction where MRTAnalysis has it."""
    rows = (sample.probabilities[:, 1] > 0) & ~np.isnan(sample.outcome)
    columns = sample.participant, sample.moderators.values[:, 0], sample.controls.values[:, 0], sample.action
    ids, home, steps, a, p, y = (
        each[rows] for each in (*columns, sample.probabilities[:, 1], sample.outcome)
    )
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
        sample = TrialData(study, table).sample(PLAN)
        np.testing.assert_allclose([ours(sample), whole(study, table)], [peer(sample)] * 2, rtol=1e-6)
        own, other, with_reading = seconds(ours, sample), seconds(peer, sample), seconds(whole, study, table)
        print(
            f"{people:,} x {points}: GEE {1e3 * other:.1f} ms, ours {1e3 * own:.2f} ms ({other / own:.1f}x), "
            f"and {1e3 * with_reading:.1f} ms ({other / with_reading:.1f}x) with reading and checking a frame"
        )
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
        done = subprocess.run(
            [sys.executable, "-c", WITH_PEAK, *line], cwd=folder, check=True, capture_output=True
        )
        taken, peak = time.perf_counter() - started, int(done.stdout.split()[-2])
        print(f"The whole command on {len(table):,} rows: {taken:.1f} s, {peak / 1024:.0f} MB")
