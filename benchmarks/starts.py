"""A new user's first `demo` and first `inspect`, with nothing compiled, and the second of each.

    python -m benchmarks.starts [demo] [inspect] [--against OTHER/src]

Times are processor time. Each version makes its own example, and has a new, empty cache for each command.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

COMMANDS = {"demo": ["demo"], "inspect": ["inspect", "walks/study.toml", "walks/pilot.csv"]}
SOURCE = Path(__file__).parents[1] / "src"


def first_and_second(arguments: list[str], source: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:

        def seconds(arguments: list[str], cache: str) -> float:
            env = os.environ | {"PYTHONPATH": str(source.resolve()), "NUMBA_CACHE_DIR": f"{folder}/{cache}"}
            line, before = [sys.executable, "-m", "bhtpr", *arguments], sum(os.times()[2:4])
            subprocess.run(line, cwd=folder, env=env, check=True, capture_output=True)
            return sum(os.times()[2:4]) - before

        seconds(["example", "walks"], "unused")
        return seconds(arguments, "cache"), seconds(arguments, "cache")


def main(commands: list[str], against: Path | None) -> None:
    for name in commands:
        first, second = first_and_second(COMMANDS[name], SOURCE)
        print(f"{name}: {first:.1f} s at first, then {second:.1f} s", flush=True)
        if against:
            other, later = first_and_second(COMMANDS[name], against)
            print(f"  {against}: {other:.1f} s, then {later:.1f} s. First against first: {first / other:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=list(COMMANDS), help=f"any of {', '.join(COMMANDS)}")
    parser.add_argument("--against", type=Path, help="the src folder of another version, to time beside this")
    main(**vars(parser.parse_args()))
