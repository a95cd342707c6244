"""The search for the reading that fits the paper best: `python -m bhtpr.experiments.paper.search`.

It is successive halving over random readings, one world at a time. Every method gets the same effort: a
reading's exploration and planning apply to all three, and no setting that only one of them has is searched.
Its seeds are not the one on which `bhtpr reproduce` judges the claims.
"""

import sys
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from bhtpr.experiments.paper.claims import CLAIMS
from bhtpr.experiments.paper.readings import Reading
from bhtpr.experiments.paper.running import Runner
from bhtpr.experiments.paper.verdicts import HOLDS, judge

SPACES: dict[str, dict[str, list[Any]]] = {
    "gridworld": {
        "epsilon": [0.1, 0.2, 0.3, 0.5, 1.0],
        "decay": [0.7, 0.8, 0.9, 0.95],
        "slowdown": [2.0, 4.0],
        "untried": ["stay", "uniform"],
        "samples": [3, 5, 10, 20],
        "corruption": ["uniform", "jump"],
        "short_horizon": [15, 20, 30],
    },
    # Fixed jumps and smaller studies fit the chainworld so much worse that its runs are not spent on them.
    "chainworld": {
        "epsilon": [0.2, 0.5, 1.0],
        "decay": [0.8, 0.9, 0.95],
        "untried": ["stay", "uniform"],
        "samples": [20, 100],
        "penalty": [-10.0, -100.0],
    },
}
# Readings, and runs of each. The chainworld's runs are noisier, and cheaper.
ROUNDS = {"gridworld": ((48, 8), (8, 30), (2, 100)), "chainworld": ((72, 15), (8, 60), (3, 200))}
FIRST_SEED = 1000


def fit(world: str, reading: Reading, runner: Runner, runs: int) -> float:
    """Half a point for each claim whose effect is on the paper's side, and half more if it holds."""
    readings = {world: reading}
    claims = [claim for claim in CLAIMS if claim.arms[0].scenario.world == world]
    runner.run((arm.job(readings) for claim in claims for arm in claim.arms), runs)
    findings = [judge(claim, runner.scores(readings, runs)).deciding for claim in claims]
    on_side = sum(finding.depth > 0 for finding in findings)
    return (on_side + sum(finding.verdict == HOLDS for finding in findings)) / 2


def search(
    world: str,
    space: Mapping[str, Sequence[Any]],
    rounds: Sequence[tuple[int, int]],
    workers: int | None = None,
) -> Reading:
    readings = [Reading(**dict(zip(space, values, strict=True))) for values in product(*space.values())]
    np.random.default_rng(FIRST_SEED).shuffle(readings)
    for seed, (kept, runs) in enumerate(rounds, FIRST_SEED):
        runner = Runner(seed, workers)
        fits = {reading: fit(world, reading, runner, runs) for reading in readings[:kept]}
        readings = sorted(fits, key=fits.__getitem__, reverse=True)
        print(f"{world}: {len(fits)} readings, {runs} runs each, seed {seed}")
        for reading in readings:
            print(
                f"  {fits[reading]:4.1f} ",
                *(f"{name}={getattr(reading, name)}" for name in space),
                flush=True,
            )
    return readings[0]


if __name__ == "__main__":
    for name in sys.argv[1:] or SPACES:
        print(f"{name}: {search(name, SPACES[name], ROUNDS[name])}")
