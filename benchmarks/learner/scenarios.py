"""The scenarios, and one simulated trial of each method in one of them.

The learner's constants were chosen on TUNING alone. HELD_OUT has other worlds, other people and other seeds.
"""

from pathlib import Path
from zlib import crc32

import numpy as np
import polars as pl

from benchmarks.learner.beds import Oralytics, World
from benchmarks.learner.recipes import BOUNDS, RECIPES, Recipe
from bhtpr import Cohort, Study

POINTS_A_DAY = 2


def worlds(half: str, data: Path | None) -> dict[str, World | Oralytics]:
    if half == "tuning":
        found: dict[str, World | Oralytics] = {
            "alike": World((0.08, -0.05, 0.12, 0, 0, 0), cost=0.05),
            "differ": World((0.1, 0, -0.1, 0.05, 0, 0.05), spread=0.2, cost=0.05),
            "burden": World((0.2, 0.05, 0.1, 0, 0.05, 0), spread=0.05, burden=0.3, shows_dosage=True),
        }
    else:
        found = {
            "alike": World((0.12, 0.06, 0, -0.08, 0.1, 0), cost=0.08, people=42, points=120, skewed=True),
            "differ": World(
                (0.06, 0.08, 0.08, 0, 0, 0), spread=0.25, cost=0.04, people=30, points=180, pilot_people=20
            ),
            "burden": World(
                (0.15, -0.08, 0, 0.1, 0, 0.05), burden=0.25, memory=0.88, people=40, available=0.8
            ),
        }
    return found | (
        {"Oralytics": Oralytics(data / "oralytics_test_bed", int(half != "tuning"))} if data else {}
    )


def study_of(world: World | Oralytics, method: str) -> Study:
    variables = "".join(
        f'[[state]]\ncolumn = "{name}"\n' + ("levels = [0, 1]\n" if name in ("evening", "opened") else "")
        for name in world.features()
    )
    return Study.from_text(f"""
        actions = [0, 1]
        horizon = {world.points}
        columns = {{participant = "id", time = "t", action = "a", probability = "p", available = "available"}}
        reward = {{column = "y", cost = {world.cost}}}
        policy = {{method = "{method}"}}
        {variables}
    """)


def pilot_of(world: World | Oralytics, rng: np.random.Generator) -> pl.DataFrame:
    """A trial at probability ½ in the world as it was."""
    bed, points = world.bed("right", rng, pilot=True), []
    for time in range(world.pilot_points):
        context, available = bed.context()
        actions = available * (rng.random(bed.people) < 0.5).astype(int)
        logged = {"id": np.arange(bed.people), "available": available, "a": actions, "p": 0.5 * available}
        points.append(logged | context | {"t": np.full(bed.people, time), "y": bed.respond(actions)})
    return pl.DataFrame({name: np.concatenate([point[name] for point in points]) for name in points[0]})


def play(world: World | Oralytics, change: str, method: str, key: str) -> tuple[float, float, float]:
    """The regret, the share of decision points with a dose, and the mean outcome. `key` names the seed."""
    pilot_rng, people_rng, draws_rng = np.random.default_rng(crc32(key.encode())).spawn(3)
    pilot, bed = pilot_of(world, pilot_rng), world.bed(change, people_rng)
    people, totals = np.arange(bed.people), np.zeros(3)
    kind = method.removeprefix("recipe: ")
    recipe = (
        Recipe(kind, pilot, world.features(), bed.people, world.cost)
        if kind != method and kind in RECIPES
        else None
    )
    cohort = None if recipe else Cohort(study_of(world, method), pilot)
    for time in range(world.points):
        (context, available), draws = bed.context(), draws_rng.random(bed.people)
        if recipe:
            chance = available * recipe.probabilities(context)
            actions = (draws >= 1 - chance).astype(int)
            recipe.record(available, actions, chance, outcomes := bed.respond(actions))
        else:
            batch = cohort.decide(people, time, context, available, draws)
            actions, chance = batch.actions, batch.probabilities[:, 1]
            cohort.record_outcomes(people, time, outcomes := bed.respond(actions))
        if time % POINTS_A_DAY == POINTS_A_DAY - 1:
            (recipe or cohort).update()
        best = available * np.where(bed.gain > 0, BOUNDS[1], BOUNDS[0])
        totals += [((best - chance) * bed.gain).mean(), actions.mean(), outcomes.mean()]
    return tuple(totals / world.points)
