"""Reading a study's table, against a bare Polars read of the same CSV.

    python -m benchmarks.reading [--rows N] [TABLE ...]

Each reader runs in a process of its own. Times leave out imports, and memory is the whole process's peak.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

DECISIONS = 200
STUDY = """
actions = [0, 1]
columns = {participant = "id", time = "time", action = "action", available = "available"}
state = [{column = "home", levels = [0, 1]}, {column = "steps", cuts = [2.0, 4.0]}]
reward = {column = "outcome"}
"""
MEASURE = """
import json, sys, time
{imports}
study, table = sys.argv[1:]
wall, cpu = time.perf_counter(), time.process_time()
{job}
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([wall, cpu, int(peak) * 1024]))
"""
READERS = {
    "polars.read_csv": ("import polars", "polars.read_csv(table)"),
    "inspect, counts only": ("from bhtpr import inspect", "inspect(study, table, policy=False)"),
    "inspect, with policy": (
        "from bhtpr import inspect; import bhtpr.analysis.effects",
        "inspect(study, table)",
    ),
}


def typical(rows):
    rng, row = np.random.default_rng(0), np.arange(rows)
    available = rng.random(rows) < 0.8
    return pl.DataFrame(
        {
            "id": row // DECISIONS,
            "time": row % DECISIONS,
            "available": available.astype(np.int8),
            "action": (available & (rng.random(rows) < 0.5)).astype(np.int8),
            "home": rng.integers(0, 2, rows, np.int8),
            "steps": rng.normal(3, 2, rows).round(6),
            "outcome": pl.Series(rng.normal(3, 2, rows).round(6)).set(
                pl.Series(rng.random(rows) < 0.05), None
            ),
        }
    ).with_columns(id=pl.format("p+{}@example.org", "id"))


def narrow(rows):
    """The hardest case for memory: about 20 bytes a row."""
    return typical(rows).with_columns(
        pl.col("id").str.extract(r"([0-9]+)"), pl.col("steps", "outcome").abs().cast(pl.Int8)
    )


def timestamped(rows):
    hours = pl.col("time") // 2 * 24 + 8 + pl.col("time") % 2 * 10
    moment = pl.datetime(2025, 1, 1) + pl.duration(hours=hours, seconds=pl.int_range(rows).hash() % 1800)
    return typical(rows).with_columns(time=moment.cast(pl.Datetime("ms")))


TABLES = {
    "typical": typical,
    "narrow": narrow,
    "by-time": lambda rows: typical(rows).sort("time", maintain_order=True),
    "shuffled": lambda rows: typical(rows).sample(fraction=1, shuffle=True, seed=0),
    "timestamps": timestamped,
}


def measure(reader, study, table):
    imports, job = READERS[reader]
    line = [sys.executable, "-c", MEASURE.format(imports=imports, job=job), study, table]
    runs = [json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout) for _ in range(2)]
    return np.min(runs, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("tables", nargs="*", default=list(TABLES), metavar="TABLE", help=", ".join(TABLES))
    options = parser.parse_args()
    print(f"{options.rows:,} rows. Target for counting: 5x the time of polars.read_csv.")
    with tempfile.TemporaryDirectory() as folder:
        study, table = Path(folder, "study.toml"), Path(folder, "table.csv")
        study.write_text(STUDY)
        for name in options.tables:
            TABLES[name](options.rows).write_csv(table, datetime_format="%Y-%m-%d %H:%M:%S")
            size, results = (
                table.stat().st_size,
                {reader: measure(reader, study, table) for reader in READERS},
            )
            print(f"{name}, {size / 1e6:.0f} MB")
            bare_wall, bare_cpu, _ = results["polars.read_csv"]
            for reader, (wall, cpu, peak) in results.items():
                times = f"{wall:6.2f} s {wall / bare_wall:4.1f}x   CPU {cpu:5.2f} s {cpu / bare_cpu:4.1f}x"
                print(f"  {reader:24}{times}   memory {peak / size:4.1f}x the file", flush=True)


if __name__ == "__main__":
    main()
