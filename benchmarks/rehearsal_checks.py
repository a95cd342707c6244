"""Whether a rehearsal tells the truth: about pilots with no effect, and about trials that are then run.

    python -m benchmarks.rehearsal_checks placebo|calibration|power [--data FOLDER] [--seed 2] [--pilots N]

Only the case `right` is simulated, which is the one that makes promises.
"""

import argparse
from pathlib import Path
from zlib import crc32

import numpy as np
import polars as pl
from scipy.special import stdtrit

from benchmarks.comparing import plain_study, table_of
from benchmarks.learner.beds import World
from benchmarks.learner.scenarios import pilot_of, play, study_of, worlds
from bhtpr import Study
from bhtpr.rehearsal.design import TrialDesign, read_tables
from bhtpr.rehearsal.findings import SIGNIFICANCE, TARGET_POWER, Difference, share_interval
from bhtpr.rehearsal.primary import DoseResult
from bhtpr.rehearsal.results import NEGLIGIBLE_SHARE
from bhtpr.rehearsal.trials import RunRequest, TrialResult, TrialSimulator
from bhtpr.rehearsal.world.population import Population

PLACEBO_SIZES = ((5, 40), (10, 70), (20, 84), (40, 84), (70, 140))  # people, decision points
PLANNED, PLACEBO_RUNS, CALIBRATION_RUNS = (60, 84), 20, 39
LEARNERS = ("no-transfer", "pooled", "bhtpr", "mixture")
POWER_PILOTS, POWER_SIZES, POWER_PLANNED, POINTS = ((10, 40), (40, 84)), np.arange(5, 161), 40, 84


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


def multiplied(draw, mean, effect):
    return effect, lambda rng, action: draw(rng, action.shape) * (1 + action * effect / mean)


def shifted(draw, effect):
    return effect, lambda rng, action: draw(rng, action.shape) + action * effect


def log_normal(sigma, effect):
    return multiplied(lambda rng, shape: rng.lognormal(0, sigma, shape), np.exp(sigma**2 / 2), effect)


def among_people(rng, shape):
    return rng.lognormal(0, 0.7, (shape[0], 1)) * rng.lognormal(0, 1, shape)


# Each has an effect that gives about 80% power at the planned size, and the outcomes for some actions.
OUTCOMES = {
    "log-normal, σ = 1": log_normal(1, 0.23),
    "log-normal, σ = 1.5": log_normal(1.5, 0.95),
    "log-normal, σ = 2": log_normal(2, 5.5),
    "log-normal, σ = 1.5, effect added": shifted(lambda rng, shape: rng.lognormal(0, 1.5, shape), 0.83),
    "log-normal, people differ": multiplied(among_people, np.exp(0.745), 0.42),
    "0 four times in five, else log-normal": multiplied(
        lambda rng, shape: (rng.random(shape) < 0.2) * rng.lognormal(0, 1, shape), 0.2 * np.exp(0.5), 0.14
    ),
    "gamma, shape 0.5": multiplied(lambda rng, shape: rng.gamma(0.5, 1, shape), 0.5, 0.076),
    "Weibull, shape 0.5": multiplied(lambda rng, shape: rng.weibull(0.5, shape), 2, 0.5),
    "Pareto, index 2.5": multiplied(lambda rng, shape: rng.pareto(2.5, shape), 2 / 3, 0.14),
    "negative binomial": (0.39, lambda rng, action: rng.poisson(rng.gamma(0.3, (2 + 0.39 * action) / 0.3))),
    "t, 3 degrees of freedom": shifted(lambda rng, shape: rng.standard_t(3, shape), 0.168),
    "normal": shifted(lambda rng, shape: rng.normal(size=shape), 0.1),
    "normal, and 1 in 100 is 30 more": shifted(
        lambda rng, shape: rng.normal(size=shape) + 30 * (rng.random(shape) < 0.01), 0.31
    ),
    "normal, and 1 in 1,000 is 60 more": shifted(
        lambda rng, shape: rng.normal(size=shape) + 60 * (rng.random(shape) < 0.001), 0.22
    ),
    "binary": (0.041, lambda rng, action: 1.0 * (rng.random(action.shape) < 0.2 + 0.041 * action)),
}


def power_by_size(rng, outcomes, trials):
    """At each of POWER_SIZES, with a probability of ½ and a t test of the participants' contrasts."""
    found, n = [], POWER_SIZES
    critical = stdtrit(n - 1, SIGNIFICANCE / 2)
    for _ in range(trials):
        action = rng.integers(2, size=(n[-1], POINTS))
        y = outcomes(rng, action)
        contrast, excess = ((action - 0.5) * y).sum(axis=1), (action - 0.5).sum(axis=1)
        sums = (y.mean(axis=1), contrast, excess, contrast**2, contrast * excess, excess**2)
        level, c, e, cc, ce, ee = np.cumsum(sums, axis=1)[:, n - 1] / n
        mean = c - level * e
        variance = cc - 2 * level * ce + level**2 * ee - mean**2
        found.append((n - 1) * mean**2 > critical**2 * variance)
    return np.mean(found, axis=0)


def rehearsed_outcomes(table, effect):
    """Each call is in a new world. With a fixed probability, the engine is not needed."""
    study = plain_study(1)
    population = Population(study, read_tables(study, table)[0], effect=effect)
    untreated = population.outcomes.within(population.by_row - population.added)[population.pilot.first_rows]

    def outcomes(rng, action):
        world = population.draw_world(rng)
        means = rng.choice(untreated, (len(action), 1), p=world.weights) + action * world.effects.immediate[0]
        return world.outcomes.draw(means, rng.random((2, *action.shape)))

    return outcomes


def power_errors(generator, name, shape, truth, pilots):
    """For each pilot: predicted less true power as planned, and the true power at the advised size."""
    (effect, outcomes), found = OUTCOMES[name], []
    for rng in generator.spawn(pilots):
        action = rng.integers(2, size=shape)
        table = table_of(s=0, a=action, p=0.5, y=outcomes(rng, action))
        predicted = power_by_size(rng, rehearsed_outcomes(table, effect), 100)
        advised = min(np.count_nonzero(predicted < TARGET_POWER), len(truth) - 1)
        found.append(((predicted - truth)[POWER_PLANNED - POWER_SIZES[0]], truth[advised]))
    return np.transpose(found)


def power(data, seed, pilots, names=OUTCOMES, shapes=POWER_PILOTS):
    print(f"outcome; true power; for pilots of {shapes}: the error's mean and SD, and at the advised size")
    print("the mean true power and the share of pilots for which it is under 70%")
    for name in names:
        key = seed, crc32(name.encode())
        truth = power_by_size(np.random.default_rng(key), OUTCOMES[name][1], 3000)
        line = f"{name:38}{truth[POWER_PLANNED - POWER_SIZES[0]]:4.0%}"
        for shape in shapes:
            errors, reached = power_errors(
                np.random.default_rng([*key, *shape]), name, shape, truth, pilots or 30
            )
            line += f" | {100 * errors.mean():+3.0f} ± {100 * errors.std():2.0f}"
            line += f" {reached.mean():4.0%} {np.mean(reached < 0.7):4.0%}"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    checks = {"placebo": placebo, "calibration": calibration, "power": power}
    parser.add_argument("check", choices=checks)
    parser.add_argument("--data", type=Path, help="the folder that holds the Oralytics data")
    parser.add_argument("--seed", type=int, default=2, help="0 uses the beds that the learner was tuned on")
    parser.add_argument("--pilots", type=int, help="in all, or for each bed or kind of pilot")
    options = parser.parse_args()
    checks[options.check](options.data, options.seed, options.pilots)
