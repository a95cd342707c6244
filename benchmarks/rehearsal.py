"""The tutorial's rehearsal through the command, how its time grows, and what rarer updates cost in accuracy.

    python -m benchmarks.rehearsal [command] [workers] [growth] [updates] [--against OTHER/src]

The command's times include start-up, reading, the search for a size, and the report.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bhtpr import rehearse
from bhtpr.study.example import write_example

PARTICIPANTS, PAIRED_RUNS = 60, 20
PARTS = ("command", "workers", "growth", "updates")


def timed(study: Path, previous: Path, *options: str, source: Path | None = None) -> tuple[float, float]:
    """Seconds on the clock, and of processor time."""
    command = [sys.executable, "-m", "bhtpr", "rehearse", str(study), str(previous)]
    command += ["--participants", str(PARTICIPANTS)]
    env = os.environ | ({"PYTHONPATH": str(source.resolve())} if source else {})
    started, used = time.perf_counter(), os.times().children_user
    subprocess.run([*command, *options], cwd=study.parent, env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started, os.times().children_user - used


def compare_schedules(study: Path, previous: Path) -> None:
    rare, exact = (
        rehearse(study, previous, participants=PARTICIPANTS, runs=PAIRED_RUNS, sizes=[], all_updates=every)
        for every in (False, True)
    )
    print(f"Gain over a fixed probability by default / with --all-updates, on the same {PAIRED_RUNS} runs")
    for case in ("right", "partly-wrong", "reversed"):
        gains = (
            f"{method} "
            + " / ".join(f"{each.difference(case, method, 'fixed').mean:+.3f}" for each in (rare, exact))
            for method in rare.methods[1:]
        )
        print(f"  {case}: {', '.join(gains)}")


def compare_sizes(study: Path, previous: Path) -> None:
    def seconds(**changes: int) -> float:
        options, started = {"participants": 100, "decisions": 100, "runs": 2} | changes, time.process_time()
        rehearse(study, previous, sizes=[], workers=1, **options)
        return time.process_time() - started

    seconds()  # Loads the kernels.
    base = seconds()
    print(f"100 participants, 100 decisions and 2 runs: {base:.1f} s of processor time. With ten times the")
    for name, value in (("participants", 1000), ("decisions", 1000), ("runs", 20)):
        print(f"  {name}: {seconds(**{name: value}) / base:.1f}x")


def time_command(study: Path, previous: Path, against: Path | None) -> None:
    timed(study, previous, "--runs", "2")  # Compiles the kernels.
    one = timed(study, previous, "--workers", "1")
    print(f"The tutorial's command: {one[0]:.1f} s on one worker ({one[1]:.1f} s of processor time)")
    if against:
        # An older version may know no [analysis].
        text, study = study.read_text(), study.with_name("older.toml")
        study.write_text(text.partition("[analysis]")[0])
        timed(study, previous, "--runs", "2", source=against)
        other = timed(study, previous, "--workers", "1", source=against)
        print(f"  {against}: {other[1]:.1f} s of processor time; this takes {one[1] / other[1]:.1f}x as long")
    else:
        two = timed(study, previous, "--workers", "2")
        print(f"  on two: {two[0]:.1f} s ({two[1]:.1f} s), {one[0] / two[0]:.2f}x as fast")


def compare_workers(study: Path, previous: Path) -> None:
    rehearse(study, previous, participants=10, runs=2, sizes=[])  # Loads the kernels.
    seconds, found = [], []
    for workers in (1, 2):
        started = time.perf_counter()
        found.append(rehearse(study, previous, participants=PARTICIPANTS, workers=workers).trials)
        seconds.append(time.perf_counter() - started)
    print(f"The same from Python: {seconds[0]:.1f} s on one worker and {seconds[1]:.1f} s on two")
    print(f"  {seconds[0] / seconds[1]:.2f}x as fast; the same trials: {found[0].equals(found[1])}")


def main(parts: Sequence[str], against: Path | None) -> None:
    measures = partial(time_command, against=against), compare_workers, compare_sizes, compare_schedules
    with tempfile.TemporaryDirectory() as folder:
        study, pilot, _ = write_example(folder)
        for part in parts:
            measures[PARTS.index(part)](study, pilot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--against", type=Path, help="the src folder of another version, to time beside this")
    main(**vars(parser.parse_args()))
