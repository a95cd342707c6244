"""The tutorial's rehearsal through the command, and what its rarer updates cost in accuracy.

The times include start-up, reading, all cases and methods, the three other sample sizes, and the report.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bhtpr import rehearse
from bhtpr.study.example import write_example

PARTICIPANTS, RUNS, PAIRED_RUNS = 60, 200, 50


def timed(study: Path, previous: Path, *options: str) -> tuple[float, float]:
    """Seconds on the clock, and of processor time."""
    command = [sys.executable, "-m", "bhtpr", "rehearse", str(study), str(previous)]
    command += ["--participants", str(PARTICIPANTS)]
    started, used = time.perf_counter(), os.times().children_user
    subprocess.run([*command, *options], cwd=study.parent, check=True, stdout=subprocess.DEVNULL)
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


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        study, pilot, _ = write_example(folder)
        timed(study, pilot, "--runs", "2")  # Compiles the kernels.
        one, two = (timed(study, pilot, "--runs", str(RUNS), "--workers", count) for count in ("1", "2"))
        print(f"Rehearsal of the example study: {PARTICIPANTS} participants, 84 decisions, {RUNS} runs")
        print(f"  one worker:  {one[0]:5.1f} s ({one[1]:.1f} s of processor time)")
        print(f"  two workers: {two[0]:5.1f} s ({two[1]:.1f} s), {one[0] / two[0]:.2f}x one")
        compare_schedules(study, pilot)


if __name__ == "__main__":
    main()
