"""Worlds and previous studies described by settings, as `bhtpr run` and sweep files give them."""

import zipfile
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, StrictInt

from bhtpr import worlds
from bhtpr.core.checks import state_mask
from bhtpr.core.mdp import MDP
from bhtpr.core.methods import METHODS, Method, Probability, method_from
from bhtpr.core.prior import Prior
from bhtpr.core.solve import solve
from bhtpr.errors import InputError
from bhtpr.experiments.runs import PriorSource
from bhtpr.files.settings import Settings, did_you_mean, validate_settings

PAPERS_CORRUPTION = {"gridworld": worlds.grid_corruption, "chainworld": worlds.chain_corruption}
USUAL_CORRUPTED_SHARE = 0.3
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
_KINDS_BY_CLASS = {method.__name__.lower(): kind for kind, method in METHODS.items()}


def make_world(name: str | Path, options: dict[str, Any]) -> MDP:
    """`worlds.make` or `MDP.from_table`. Every world takes `known_rewards` and `reward_noise`."""
    changes = {key: options[key] for key in ("known_rewards", "reward_noise") if key in options}
    if not isinstance(changes.get("known_rewards", True), bool):
        raise InputError(f"known_rewards is {changes['known_rewards']!r}. Give true or false.")
    build = MDP.from_table if Path(name).suffix.lower() in _TABLE_SUFFIXES else worlds.make
    world = build(name, **{key: value for key, value in options.items() if key not in changes})
    return world.replace(**changes) if changes else world


def spelled_kind(text: object) -> str:
    """The kind of a method or a previous study, however its letter case and hyphens were typed."""
    return str(text).lower().replace("_", "-")


def make_method(settings: dict[str, Any]) -> Method:
    """The kind may also be the name of the method's class."""
    kind = spelled_kind(settings["kind"])
    return method_from(settings | {"kind": _KINDS_BY_CLASS.get(kind.replace("-", ""), kind)})


class Recipe(Settings):
    """No previous study. Subclasses say how to get one for a world."""

    def source(self, world: MDP) -> PriorSource:
        return None

    def wrong_states(self, world: MDP) -> np.ndarray | None:
        """A mask of where the study is wrong, if that is known."""
        return None


class Generated(Recipe):
    """Samples of every pair, redrawn for each run, and wrong in the `corrupted` states."""

    samples: NonNegativeInt = 20
    corrupted: Probability | list[Annotated[StrictInt, Field(ge=0)]] | None = None
    corruption: Literal["uniform", "jump"] = "uniform"
    shift: Probability = 1.0

    def source(self, world: MDP) -> PriorSource:
        options: dict[str, Any] = self.model_dump() | {"corrupted": self.wrong_states(world)}
        return partial(worlds.previous_study, world, **options)

    def wrong_states(self, world: MDP) -> np.ndarray:
        if isinstance(self.corrupted, list):
            return state_mask(self.corrupted, "corrupted", world.n_states)
        if self.corrupted is None and world.name in PAPERS_CORRUPTION:
            return PAPERS_CORRUPTION[world.name](world)
        share = USUAL_CORRUPTED_SHARE if self.corrupted is None else self.corrupted
        # One fixed order, so that every run has the same wrong states and a larger share holds a smaller.
        return np.random.default_rng(0).permutation(world.n_states) < round(share * world.n_states)


class Logged(Recipe):
    """The logs of a behaviour policy in the true world, redrawn for each run."""

    episodes: NonNegativeInt = 100
    optimal_share: Probability = 0.5

    def source(self, world: MDP) -> PriorSource:
        choices = world.available.sum(axis=1, keepdims=True)
        policy = (1 - self.optimal_share) * world.available / np.maximum(choices, 1)
        policy[np.arange(world.n_states), solve(world, discount=0.99).policy] += self.optimal_share
        return partial(worlds.logged_study, world, policy=policy * (choices > 0), episodes=self.episodes)


class Columns(Settings):
    state: str | None = None
    action: str | None = None
    next_state: str | None = None
    reward: str | None = None
    count: str | None = None


class FromFile(Recipe):
    """A table of logged transitions, or a prior saved with `Prior.save`."""

    path: str
    columns: Columns = Columns()

    def source(self, world: MDP) -> PriorSource:
        if zipfile.is_zipfile(self.path) and (zipfile.Path(self.path) / "header.npy").exists():
            prior = Prior.load(self.path)
            prior.check_fits(world)
            return prior
        return Prior.from_table(self.path, world, **self.columns.model_dump(exclude_none=True))


RECIPES: dict[str, type[Recipe]] = {
    "none": Recipe,
    "generated": Generated,
    "logged": Logged,
    "file": FromFile,
}


def recipe_from(settings: dict[str, Any], place: str) -> Recipe:
    options = dict(settings)
    kind = spelled_kind(options.pop("kind"))
    if kind not in RECIPES:
        hint = did_you_mean(kind, RECIPES) or f" Set kind to one of: {', '.join(RECIPES)}."
        raise InputError(f"{place}: there is no kind {kind!r}.{hint}")
    return validate_settings(RECIPES[kind], options, place)
