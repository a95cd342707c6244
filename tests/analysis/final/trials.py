"""Small trials with known effects."""

import numpy as np
import polars as pl

from bhtpr import Cohort, Study

COLUMNS = 'columns = {participant = "id", time = "t", action = "a", probability = "p", available = "on"}'


def study_of(text="", actions="[0, 1]", reward='column = "y"', state='{column = "x"}'):
    return Study.from_text(
        f"actions = {actions}\n{COLUMNS}\nreward = {{{reward}}}\nstate = [{state}]\n{text}"
    )


def table_of(people=20, points=15, seed=0, effect=0.3, probability=None):
    """The probability follows x, which also drives the outcome, so a plain comparison is confounded."""
    rng, size = np.random.default_rng(seed), people * points
    x, w, on = rng.normal(size=size), rng.normal(3, 2, size), rng.random(size) < 0.85
    p = np.full(size, probability) if probability else np.where(x > 0, 0.7, 0.35)
    a = on & (rng.random(size) < p)
    y = rng.normal(size=people).repeat(points) + x + 0.2 * w + a * effect + rng.normal(size=size)
    columns = {"id": np.arange(people).repeat(points), "t": np.tile(np.arange(points), people)}
    place = rng.choice(["work", "home", "out"], size)
    return pl.DataFrame(columns | {"x": x, "w": w, "place": place, "on": on, "p": p, "a": 1 * a, "y": y})


def cohort_of(effect, people=20, points=24, seed=0, study=None, previous=None):
    """`effect(x, person, recent doses)` is what a dose adds. Also returns the true gain over ½."""
    rng, cohort = np.random.default_rng(seed), Cohort(study or study_of(), previous, seed=seed)
    ids, recent, gains = np.arange(people), np.full(people, 0.5), []
    for time in range(points):
        x = rng.normal(size=people)
        batch = cohort.decide(ids, time, {"x": x}, rng.random(people) < 0.9)
        true = effect(x, ids, recent) + 0 * x
        cohort.record_outcomes(ids, time, 0.5 * x + (batch.actions > 0) * true + rng.normal(size=people))
        gains += list(((0.5 - batch.probabilities[:, 0]) * true)[batch.available])
        recent = 0.8 * recent + 0.2 * (batch.actions > 0)
        if time % 6 == 5:
            cohort.update()
    return cohort, np.mean(gains)
