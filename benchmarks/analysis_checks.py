"""How often the analysis is right, over many adaptive trials.

    python -m benchmarks.analysis_checks {intervals,exact,learning} [--trials N] [--people N ...] [SCENARIO
    ...]

Each trial is a `Cohort` with the default learner and a pilot. The method was developed on `--seed 0`.
"""

import argparse
from typing import NamedTuple
from zlib import crc32

import numpy as np
import polars as pl
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from bhtpr import Cohort, Study, analyse

POINTS, POINTS_BETWEEN_UPDATES, PILOT_PEOPLE, MEMORY = 60, 4, 10, 0.8
AVAILABLE, SEEN = 0.85, 0.9
STUDY = Study.from_text("""
    actions = [0, 1]
    columns = {participant = "id", time = "t", action = "a", probability = "p", available = "available"}
    state = [{column = "x"}]
    reward = {column = "y"}
""")


class Scenario(NamedTuple):
    """In units of the noise. The last two multiply the recent share of decision points with a dose."""

    effect: float = 0.0
    spread: float = 0.0  # between people's effects
    slope: float = 0.0  # of the effect on x
    burden: float = 0.0  # taken from the outcome
    habituation: float = 0.0  # taken from the effect


SCENARIOS = {
    "no effect": Scenario(),
    "people differ": Scenario(spread=0.3),
    "burden": Scenario(effect=0.2, burden=0.3),
    "habituation": Scenario(effect=0.6, burden=0.3, habituation=0.6),
    "effect builds up": Scenario(effect=-0.3, habituation=-0.6),
    "same for all": Scenario(effect=0.2),
    "context matters": Scenario(slope=0.2),
}


def play(scenario, people, rng, cohort=None):
    """The table at probability ½ or by the cohort, the true average effect, and the true gain over ½."""
    level, own = 0.6 * rng.standard_normal(people), scenario.spread * rng.standard_normal(people)
    ids, load, points, truths = np.arange(people), np.zeros(people), [], []
    for time in range(POINTS):
        x, available, draws = rng.standard_normal(people), rng.random(people) < AVAILABLE, rng.random(people)
        actions, chance = available * (draws < 0.5), available * 0.5
        if cohort:
            batch = cohort.decide(ids, time, {"x": x}, available, draws)
            actions, chance = batch.actions, batch.probabilities[:, 1]
        common = scenario.effect - scenario.habituation * load
        effect = common + own + scenario.slope * x
        y = level + 0.4 * x - scenario.burden * load + actions * effect + rng.standard_normal(people)
        y[rng.random(people) > SEEN] = np.nan
        load = MEMORY * load + (1 - MEMORY) * actions
        truths.append(np.column_stack([common, (chance - 0.5) * effect])[available])
        if not cohort:
            points.append(
                pl.DataFrame(
                    {
                        "id": ids,
                        "t": time,
                        "x": x,
                        "available": available,
                        "a": 1 * actions,
                        "p": chance,
                        "y": y,
                    }
                )
            )
            continue
        cohort.record_outcomes(ids, time, y)
        if (time + 1) % POINTS_BETWEEN_UPDATES == 0:
            cohort.update()
    return cohort or pl.concat(points), *np.concatenate(truths).mean(axis=0)


def trials(name, people, count, seed):
    key = [seed, crc32(name.encode()), people]
    pilot = play(SCENARIOS[name], PILOT_PEOPLE, np.random.default_rng(key))[0]
    for number in range(count):
        yield play(SCENARIOS[name], people, np.random.default_rng([*key, number + 1]), Cohort(STUDY, pilot))


def intervals(name, played):
    """Percentages of trials. The true effect is the mean over all of them, as in a repeat of the trial."""
    rows = []
    for cohort, effect, gain in played:
        found = analyse(STUDY, cohort, controls=["x"], reruns=40, workers=1, progress=False)
        (average,), value = found.effects, found.value.gain
        null = average
        if name == "burden":
            null = analyse(STUDY, cohort, ["x"], reruns=40, workers=1, progress=False).effects[1]
        reach = stdtrit(average.degrees_of_freedom, 0.975) * np.array(
            [average.clustered_standard_error, average.standard_error]
        )
        refitted = found.main.intervals != "clustered"
        rows.append(
            [
                average.estimate,
                effect,
                *reach,
                refitted,
                null.p_value <= 0.05,
                value.low <= gain <= value.high,
            ]
        )
    estimate, own, usual, ours, *shares = np.array(rows).T
    covers = [
        abs(estimate - own.mean()) <= usual,
        abs(estimate - own.mean()) <= ours,
        abs(estimate - own) <= ours,
    ]
    names = (
        "usual covers",
        "ours covers",
        "ours covers this trial's",
        "refitted",
        "true null rejected",
        "value covers",
    )
    found = dict(zip(names, np.mean([*covers, *shares], axis=1), strict=True))
    return {
        key: share for key, share in found.items() if "null" not in key or not SCENARIOS[name].habituation
    }


def exact(_, played):
    """With 19 reruns, the level is 5% exactly."""
    tests = [
        analyse(STUDY, cohort, reruns=19, seed=number, workers=1, progress=False).exact_test
        for number, (cohort, *_) in enumerate(played)
    ]
    return {"rejected": np.mean([each.p_value <= 0.05 for each in tests])}


def learning(_, played):
    found = [
        analyse(STUDY, cohort, reruns=19, seed=number, workers=1, progress=False).learning
        for number, (cohort, *_) in enumerate(played)
    ]
    return {
        name: np.mean([getattr(each, name).p_value <= 0.05 for each in found])
        for name in ("contexts", "people")
    }


CHECKS = {
    "intervals": (
        intervals,
        2000,
        ["no effect", "people differ", "burden", "habituation", "effect builds up"],
    ),
    "exact": (exact, 2000, ["no effect"]),
    "learning": (learning, 100, ["no effect", "same for all", "context matters", "people differ"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("scenarios", nargs="*")
    parser.add_argument("--trials", type=int)
    parser.add_argument("--people", type=int, nargs="+", default=[30, 100])
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    check, count, scenarios = CHECKS[options.check]
    threadpool_limits(1)
    for name in options.scenarios or scenarios:
        for people in options.people:
            found = check(name, trials(name, people, options.trials or count, options.seed))
            print(
                f"{name}, {people} people:",
                ", ".join(f"{key} {share:.1%}" for key, share in found.items()),
                flush=True,
            )
