"""Every command and every method, warm, at the usual size and at ten times it. Times include start-up."""

import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import bhtpr
from bhtpr import worlds
from bhtpr.core.methods import METHODS
from bhtpr.study.example import PILOT_EFFECTS, walking_study, write_example
from bhtpr.trial.messages import DecisionRequest, OutcomeRequest

COMMANDS = [
    "--help",
    "demo --runs {runs}",
    "run FrozenLake-v1 --previous logged --runs {runs}",
    "sweep sweep.toml --runs {runs}",
    "init old.csv",
    "inspect walks/study.toml old.csv",
    "compare walks/study.toml old.csv new.csv",
    "rehearse walks/study.toml old.csv --runs 10 --participants {people}",
    "trial create walks/study.toml --previous old.csv --db other.db",
    *(
        f"trial {name} --db trial.db"
        for name in ("status", "update", "report", "replay", "export --out log.csv")
    ),
]
SWEEP = "[worlds.gridworld]\nvary.slip = [0.0, 0.2]\n[priors.generated]\n[methods.mixture]\n[methods.bhtpr]\n"


def prepare(folder, people):
    """Two studies of that many people, and a trial in which each has had 84 decisions."""
    study, *_ = write_example(folder / "walks")
    (folder / "sweep.toml").write_text(SWEEP)
    for seed, name in enumerate(("old.csv", "new.csv"), start=10):
        walking_study(people, PILOT_EFFECTS, seed).write_csv(folder / name)
    rng = np.random.default_rng(0)
    with bhtpr.Trial.create(study, folder / "old.csv", db=folder / "trial.db", keep_schedule=False) as trial:
        for point in range(84):
            context = {"slot": ("morning", "evening")[point % 2], "minutes_before": int(rng.integers(30))}
            who = [{"participant": f"p{person}", "time": point} for person in range(people)]
            trial.answer([DecisionRequest(**one, context=context) for one in who])
            trial.answer([OutcomeRequest(**one, reward=rng.gamma(4, 4)) for one in who])
            trial.update()


def command_seconds(size):
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), people=size)
        for command in COMMANDS:
            arguments = shlex.split(command.format(runs=size, people=size))
            started = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "bhtpr", *arguments], cwd=folder, check=True, capture_output=True
            )
            yield time.perf_counter() - started


def steps_per_second(method, size):
    world = worlds.gridworld(size, slip=0.2)
    prior = worlds.logged_study(world, episodes=20)
    bhtpr.simulate(world, method, prior, episodes=1, runs=1)
    started, steps, seed = time.perf_counter(), 0, 0
    while (seconds := time.perf_counter() - started) < 0.5:
        seed += 1
        results = bhtpr.simulate(world, method, prior, runs=4, seed=seed, workers=1, progress=False)
        steps += results.steps[method.kind].sum()
    return steps / seconds


def main():
    list(command_seconds(4))  # Compiles the kernels.
    print("seconds for 40 and 400 runs or participants")
    for command, usual, large in zip(COMMANDS, list(command_seconds(40)), command_seconds(400), strict=True):
        name = " ".join(command.split()[: 1 + command.startswith("trial")])
        print(f"  {name:20}{usual:8.2f}{large:8.2f}")
    print("steps per second on one core, in grids of 49 and 484 states with a logged previous study")
    for kind, build in METHODS.items():
        print(f"  {kind:20}" + "".join(f"{steps_per_second(build(), size):12,.0f}" for size in (7, 22)))


if __name__ == "__main__":
    main()
