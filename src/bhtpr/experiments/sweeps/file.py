"""The sweep file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from bhtpr.core.mdp import MDP
from bhtpr.core.methods import Method
from bhtpr.errors import InputError
from bhtpr.experiments.recipes import Recipe, make_method, make_world, recipe_from
from bhtpr.experiments.sweeps.plan import SweepPlan, checked_plan, vary
from bhtpr.files.settings import Settings, did_you_mean, load_settings

type Tables = dict[str, dict[str, Any]]


class SweepFile(Settings):
    version: Literal[1] = 1
    episodes: PositiveInt | None = None
    runs: PositiveInt | None = None
    seed: NonNegativeInt | None = None
    worlds: Tables = Field(min_length=1)
    priors: Tables = Field({"none": {"kind": "none"}}, min_length=1)
    methods: Tables = Field(min_length=1)


def read_plan(path: Path, overrides: dict[str, int]) -> SweepPlan:
    """A table's `kind` defaults to its name, and paths are relative to the file."""
    file = load_settings(SweepFile, path)

    def world(settings: dict[str, Any]) -> MDP:
        kind = settings.pop("kind")
        saved = path.parent / str(kind)
        return make_world(saved if saved.is_file() else str(kind), settings)

    def prior(settings: dict[str, Any]) -> Recipe:
        if "path" in settings:
            settings["path"] = str(path.parent / str(settings["path"]))
        return recipe_from(settings, "previous study")

    methods: dict[str, Method] = _expand(file.methods, make_method, f"{path}, methods")
    priors = _expand(file.priors, prior, f"{path}, priors")
    worlds = _expand(file.worlds, world, f"{path}, worlds")
    size = file.model_dump(include={"episodes", "runs", "seed"}, exclude_none=True)
    return checked_plan(worlds, methods, priors, **size | overrides)


def _expand[Built](tables: Tables, build: Callable[[dict[str, Any]], Built], place: str) -> dict[str, Built]:
    built: dict[str, Built] = {}
    for name, table in tables.items():
        try:
            built |= _variants(name, table, build)
        except InputError as error:
            raise InputError(f"{place}.{name}: {error}") from None
    return built


def _variants[Built](
    name: str, table: dict[str, Any], build: Callable[[dict[str, Any]], Built]
) -> dict[str, Built]:
    fixed = dict(table)
    axes = fixed.pop("vary", {})
    if not isinstance(axes, dict) or not all(isinstance(axis, list) for axis in axes.values()):
        raise InputError("vary holds lists of values to try, as in vary.epsilon = [0.1, 0.5].")
    for key, value in fixed.items():
        if isinstance(value, dict) and (hint := did_you_mean(key, ["vary"])):
            raise InputError(f"unknown key {key!r}.{hint}")
    if both := fixed.keys() & axes.keys():
        raise InputError(f"{min(both)} is both set and varied. Remove one.")
    try:
        return vary(name, lambda **options: build({"kind": name} | fixed | options), **axes)
    except InputError as error:
        for key, value in fixed.items():
            if isinstance(value, list) and key in str(error):
                raise InputError(f"{error} To try each of its values, write vary.{key}.") from None
        raise
