"""Simulated people for the learner's benchmark.

A bed has `context()`, which gives the next decision point's columns, and `respond(actions)`, which gives
the outcomes. `gain` is each person's true worth of a dose now, less its cost, and the regret of a
probability is measured against the bound that this gain favours. All randomness is drawn whatever the
actions are, so methods meet the same people.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit, ndtri, pdtr

CHANGES = ("right", "new baseline", "partly wrong", "effect gone", "reversed")


@dataclass(frozen=True)
class World:
    """Outcomes in units of the noise. `effect` weighs (1, evening, x, w, |x| - 0.8, x × evening)."""

    effect: tuple[float, ...]
    spread: float = 0.0  # of each person's own response; that of their own slopes is half of it
    burden: float = 0.0  # what a dose takes from all later outcomes together
    memory: float = 0.8  # how slowly that fades
    cost: float = 0.0
    people: int = 36
    points: int = 140
    pilot_people: int = 30
    pilot_points: int = 84
    available: float = 0.9
    skewed: bool = False
    shows_dosage: bool = False

    def features(self) -> list[str]:
        return ["evening", "x", "w"] + ["dosage"] * self.shows_dosage

    def bed(self, change: str, rng: np.random.Generator, pilot: bool = False) -> Synthetic:
        return Synthetic(self, change, rng, self.pilot_people if pilot else self.people)


class Synthetic:
    def __init__(self, world: World, change: str, rng: np.random.Generator, people: int) -> None:
        self.world, self.change, self.rng, self.people, self.time = world, change, rng, people, 0
        self.level = 0.6 * rng.standard_normal(people)
        self.own = world.spread * rng.standard_normal((people, 4)) * [1, 0.5, 0.5, 0.5]
        self.x, self.drift = rng.standard_normal(people), np.zeros(people)
        self.load, self.dosage = np.zeros(people), np.zeros(people)

    def context(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        rng, people, evening = self.rng, self.people, self.time % 2
        self.x = 0.5 * self.x + 0.75**0.5 * rng.standard_normal(people)
        self.drift = 0.9 * self.drift + 0.1 * rng.standard_normal(people)
        x, w, side = self.x, rng.standard_normal(people), np.full(people, 2.0 * evening - 1)
        terms = np.column_stack([np.ones(people), side, x, w, np.abs(x) - 0.8, x * side])
        sign = {"effect gone": 0, "reversed": -1, "partly wrong": 1 - 2 * evening}.get(self.change, 1)
        self.effect = sign * (terms @ self.world.effect + (terms[:, :4] * self.own).sum(axis=1))
        self.baseline = self.level + self.drift + 0.4 * x + 0.2 * side + 0.15 * w**2
        if self.change == "new baseline":
            self.baseline += 1.0 - 0.6 * x + 0.3 * w
        self.gain = self.effect - self.world.burden - self.world.cost
        columns = {"evening": np.full(people, evening), "x": 50 + 10 * x, "w": w, "dosage": self.dosage}
        return {name: columns[name] for name in self.world.features()}, rng.random(
            people
        ) < self.world.available

    def respond(self, actions: np.ndarray) -> np.ndarray:
        world, rng = self.world, self.rng
        noise = (
            (rng.gamma(2, size=self.people) - 2) / 2**0.5
            if world.skewed
            else rng.standard_normal(self.people)
        )
        outcomes = self.baseline + actions * self.effect - world.burden * self.load + noise
        self.load = world.memory * self.load + (1 - world.memory) * actions
        self.dosage, self.time = 0.9 * self.dosage + 0.1 * actions, self.time + 1
        return outcomes


@dataclass(frozen=True)
class Oralytics:
    """Models of the 72 people in the Oralytics trial, from the folder `oralytics_test_bed`."""

    folder: Path
    half: int
    cost: float = 12.0
    people: int = 36
    points: int = 140
    pilot_people: int = 20
    pilot_points: int = 70

    def features(self) -> list[str]:
        return ["evening", "brushing", "prompts", "opened"]

    def bed(self, change: str, rng: np.random.Generator, pilot: bool = False) -> Brushers:
        table = pl.read_csv(self.folder / "people.csv")[self.half :: 2]
        return Brushers(
            table[rng.integers(len(table), size=self.pilot_people if pilot else self.people)],
            change,
            rng,
            self.cost,
        )


class Brushers:
    LONGEST = 180

    def __init__(self, table: pl.DataFrame, change: str, rng: np.random.Generator, cost: float) -> None:
        self.change, self.rng, self.cost, self.people, self.time = change, rng, cost, len(table), 0
        parts = ("Base.Bern", "Adv.Bern", "Base.Poisson", "Adv.Poisson")
        self.weights = np.stack([table.select(pl.selectors.ends_with(part)).to_numpy() for part in parts])
        self.opens, self.opened = table["app_open_prob"].to_numpy(), np.zeros(len(table))
        self.past: list[np.ndarray] = []
        self.recent = np.zeros((2, len(table)))

    def context(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        (day, evening), ones = divmod(self.time, 2), np.ones(self.people)
        if self.past and (not evening or day == 0):
            window = np.array(self.past[:-15:-1])
            weights = (13 / 14) ** np.arange(14) if len(window) == 14 else None
            self.recent = np.average(window, axis=0, weights=weights)
        if not evening and day:
            self.opened = 1.0 * (self.rng.random(self.people) < self.opens)
        brushing, prompts = (self.recent[0] - 90.5) / 89.5, 2 * self.recent[1] - 1
        weekend, week = (day % 7 > 4) * ones, (day + 1 - 35.5) / 34.5 * ones
        state = np.column_stack([evening * ones, brushing, prompts, self.opened, weekend, ones, week])
        skips, fewer_skips, length, longer = (self.weights * state).sum(axis=2)
        if self.change == "new baseline":
            skips, length = skips + 0.5, length - 0.15
        # (action, person)
        self.chances = 1 - expit(np.array([skips, skips + np.minimum(fewer_skips, 0)]))
        self.rates = np.exp(np.array([length, length + np.maximum(longer, 0)]).clip(max=7))
        order = {"effect gone": [0, 0], "reversed": [1, 0], "partly wrong": [evening, 1 - evening]}
        self.chances, self.rates = (
            each[order.get(self.change, [0, 1])] for each in (self.chances, self.rates)
        )
        below = pdtr(self.LONGEST - 1, self.rates), pdtr(self.LONGEST, self.rates)
        means = self.chances * (self.rates * below[0] + self.LONGEST * (1 - below[1]))
        self.gain = means[1] - means[0] - self.cost
        return {
            "evening": evening * ones,
            "brushing": brushing,
            "prompts": prompts,
            "opened": self.opened,
        }, ones > 0

    def respond(self, actions: np.ndarray) -> np.ndarray:
        taken, (first, second) = (actions, np.arange(self.people)), self.rng.random((2, self.people))
        rates = self.rates[taken]
        # The normal approximation keeps each person's draw the same under either action.
        seconds = (rates + np.sqrt(rates) * ndtri(second)).round().clip(0, self.LONGEST)
        outcomes = (first < self.chances[taken]) * seconds
        self.past.append(np.array([outcomes, actions]))
        self.time += 1
        return outcomes
