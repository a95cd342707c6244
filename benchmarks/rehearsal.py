"""The tutorial's rehearsal through the command, how its time grows, and what rarer updates cost in accuracy.

    python -m benchmarks.rehearsal [time] [workers] [growth] [updates] [--against OTHER/src]

The command's times include start-up, reading, the search for a size, and the report.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from bhtpr import rehearse
from bhtpr.study.example import write_example

PARTICIPANTS, PAIRED_RUNS = 60, 20
PARTS = ("time", "workers", "growth", "updates")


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


def main(parts: Sequence[str] = PARTS, against: Path | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        study, pilot, _ = write_example(folder)
        timed(study, pilot, "--runs", "2")  # Compiles the kernels.
        if {"time", "workers"} & set(parts):
            one = timed(study, pilot, "--workers", "1")
            print(f"Rehearsal of the example study: {PARTICIPANTS} participants, 84 decisions, 200 runs")
            print(f"  one worker:  {one[0]:5.1f} s ({one[1]:.1f} s of processor time)")
            if against:
                timed(study, pilot, "--runs", "2", source=against)
                other = timed(study, pilot, "--workers", "1", source=against)
                print(
                    f"  the other source: {other[1]:.1f} s of the processor; this is {one[1] / other[1]:.1f}x"
                )
            if "workers" in parts:
                two = timed(study, pilot, "--workers", "2")
                print(f"  two workers: {two[0]:5.1f} s ({two[1]:.1f} s), {one[0] / two[0]:.2f}x one")
        if "growth" in parts:
            compare_sizes(study, pilot)
        if "updates" in parts:
            compare_schedules(study, pilot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--against", type=Path, help="the src folder of another version, to time beside this")
    main(**vars(parser.parse_args()))
