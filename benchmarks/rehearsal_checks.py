"""Whether a rehearsal tells the truth: about pilots with no effect, and about trials that are then run.

    python -m benchmarks.rehearsal_checks placebo|calibration [--data ../shared/data] [--seed 2] [--pilots N]

Only the case `right` is simulated, which is the one that makes promises.
"""

import argparse
from pathlib import Path
from zlib import crc32

import numpy as np
import polars as pl

from benchmarks.learner.beds import World
from benchmarks.learner.scenarios import pilot_of, play, study_of, worlds
from bhtpr import Study
from bhtpr.rehearsal.design import TrialDesign, read_tables
from bhtpr.rehearsal.findings import SIGNIFICANCE, Difference, share_interval
from bhtpr.rehearsal.primary import DoseResult
from bhtpr.rehearsal.results import NEGLIGIBLE_SHARE
from bhtpr.rehearsal.trials import RunRequest, TrialResult, TrialSimulator

PLACEBO_SIZES = ((5, 40), (10, 70), (20, 84), (40, 84), (70, 140))  # people, decision points
PLANNED, PLACEBO_RUNS, CALIBRATION_RUNS = (60, 84), 20, 39
LEARNERS = ("no-transfer", "pooled", "bhtpr", "mixture")


def promises(study, pilot, size, methods, runs, seed, enrolment=None):
    """Each method's gain over a fixed probability, and every method's power."""
    tables = read_tables(study, pilot)
    design = TrialDesign.of(study, tables[0], *size, enrolment, None, seed, False)
    simulator, arms = TrialSimulator(study, tables, design), [("right", each) for each in ("fixed", *methods)]
    found = np.array(
        [[row[4:] for row in simulator.run(RunRequest(run, size[0], arms))] for run in range(runs)]
    )
    columns = dict(zip((*TrialResult._fields, *DoseResult._fields), found.T, strict=True))
    net = columns["outcome"] - columns["cost"]
    negligible = NEGLIGIBLE_SHARE * study.margins.effect * simulator.population.pilot.sd
    gains = [Difference.of(each - net[0], negligible) for each in net[1:]]
    return gains, (columns["p_value"] < SIGNIFICANCE).mean(axis=1)


def placebo(data, seed, pilots):
    rng, kinds = np.random.default_rng(seed), {}
    for people, points in PLACEBO_SIZES:
        world = World((0.0,) * 6, pilot_people=people, pilot_points=points, skewed=people % 20 > 0)
        kinds[f"{people} × {points}"] = study_of(world, "mixture"), lambda world=world: pilot_of(world, rng)
    if data:
        folder = data / "oralytics_pilot"
        real = pl.read_csv(next(folder.glob("*.csv")))
        kinds["Oralytics, redrawn"] = (
            Study.load(folder / "study.toml"),
            lambda: real.with_columns(action=(rng.random(len(real)) < real["prob"].to_numpy()).astype(int)),
        )
    found = {name: [] for name in kinds}
    for number in range(pilots or 102):
        study, draw = kinds[name := list(kinds)[number % len(kinds)]]
        gains, power = promises(study, draw(), PLANNED, LEARNERS, PLACEBO_RUNS, seed + number)
        found[name].append((any(gain.verdict == "better" for gain in gains), power[0], power[-1]))
    print("pilot: how many; told that some learner is `better`; mean power, fixed and mixture")
    for name, rows in (found | {"all": [row for each in found.values() for row in each]}).items():
        better, fixed, mixture = np.array(rows).T
        print(f"  {name}: {len(rows)}; {better.sum():.0f}; {fixed.mean():.1%}, {mixture.mean():.1%}")
    clear = World((0.2, 0, 0, 0, 0, 0), pilot_people=40)
    found = [
        promises(study_of(clear, "mixture"), pilot_of(clear, rng), PLANNED, ["mixture"], PLACEBO_RUNS, number)
        for number in range(10)
    ]
    better = sum(gains[0].verdict == "better" for gains, _ in found)
    power = np.mean([each[-1] for _, each in found])
    print(f"With an effect of 0.2 noise SD in pilots of 40 × 84: {better} of 10 `better`, power {power:.0%}")


def calibration(data, seed, pilots):
    everywhere = []
    print("bed: gains within the 95% range, below it, above it; mean predicted and realised; mean width")
    for name, world in worlds("held out" if seed else "tuning", data).items():
        rows = []
        for number in range(pilots or 50):
            key = f"rehearsed {name} {seed} {number}"
            # The pilot that `play` draws from this key.
            pilot = pilot_of(world, np.random.default_rng(crc32(key.encode())).spawn(1)[0])
            size = world.people, world.points
            (gain,), _ = promises(
                study_of(world, "mixture"), pilot, size, ["mixture"], CALIBRATION_RUNS, number, 0
            )
            _, doses, outcome = np.subtract(
                *(play(world, "right", each, key) for each in ("mixture", "fixed"))
            )[:3]
            rows.append((gain.mean, gain.range_low, gain.range_high, outcome - world.cost * doses))
        mean, low, high, realised = np.array(rows).T
        everywhere += list(held := (low <= realised) & (realised <= high))
        print(
            f"  {name}: {held.sum()}, {(realised < low).sum()}, {(realised > high).sum()}; "
            f"{mean.mean():.3f}, {realised.mean():.3f}; {(high - low).mean():.3f}",
            flush=True,
        )
    print("  all: {:.0%} ({:.0%} to {:.0%})".format(*share_interval(np.array(everywhere))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["placebo", "calibration"])
    parser.add_argument("--data", type=Path, help="the folder that holds the Oralytics data")
    parser.add_argument("--seed", type=int, default=2, help="0 uses the beds that the learner was tuned on")
    parser.add_argument("--pilots", type=int, help="in all, or for each bed")
    options = parser.parse_args()
    {"placebo": placebo, "calibration": calibration}[options.check](
        options.data, options.seed, options.pilots
    )
