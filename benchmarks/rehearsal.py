"""A rehearsal of 100 participants × 200 decisions, 200 runs, through the command, against its 60 s target.

It includes start-up, reading, all cases and methods, the three other sample sizes, and the report.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bhtpr.study.example import write_example

TARGET_SECONDS = 60


def timed(study: Path, previous: Path, *options: str) -> tuple[float, float]:
    """Seconds on the clock, and of processor time."""
    command = [sys.executable, "-m", "bhtpr", "rehearse", str(study), str(previous), "--decisions", "200"]
    started, used = time.perf_counter(), os.times().children_user
    subprocess.run([*command, *options], cwd=study.parent, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started, os.times().children_user - used


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        study, pilot, _ = write_example(folder)
        timed(study, pilot, "--runs", "2")  # Compiles the kernels.
        one, two = (timed(study, pilot, "--workers", workers) for workers in ("1", "2"))
    print("Rehearsal of the example study (6 states, 2 actions)")
    print(f"  one worker:  {one[0]:5.1f} s ({one[1]:.1f} s of processor time)")
    print(f"  two workers: {two[0]:5.1f} s ({two[1]:.1f} s), {one[0] / two[0]:.2f}x one")
    print(f"  {TARGET_SECONDS / two[0]:.1f}x as fast as the target of {TARGET_SECONDS} s on two cores")


if __name__ == "__main__":
    main()
