"""What a sweep is to run, and the fingerprints that tell whether stored runs came from the same."""

import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from bhtpr import __version__
from bhtpr.core.agent import Agent
from bhtpr.core.checks import takes_arguments
from bhtpr.core.mdp import MDP
from bhtpr.core.methods import BHTPR, FixedPolicy, Method
from bhtpr.core.prior import Prior
from bhtpr.core.studies import Studies
from bhtpr.errors import InputError
from bhtpr.experiments.recipes import Recipe
from bhtpr.experiments.runs import PriorSource, draw_prior
from bhtpr.experiments.simulation import check_world, checked_size, named_methods

type SweepPrior = Prior | Recipe | Callable[[MDP, np.random.Generator], Prior] | None

MAX_COMBINATIONS = 100_000
# The draws that are tried before any work. A user's own function is also compared on every stored run.
FINGERPRINTED_DRAWS = 5
_WORLD_PARTS = (
    "transitions rewards arrival_rewards start terminal available horizon known_rewards reward_noise"
)
_PRIOR_PARTS = "counts policy proximal_rewards reward_means reward_counts reward_squares"


def vary[Built](name: str, build: Callable[..., Built], /, **axes: Iterable[Any]) -> dict[str, Built]:
    """`build` called with every combination of the axes, under names such as "paper(epsilon=0.1)"."""
    if not axes:
        return {name: build()}
    values = {}
    for key, axis in axes.items():
        values[key] = [] if isinstance(axis, str) or not isinstance(axis, Iterable) else list(axis)
        if not values[key]:
            raise InputError(f"{name}: {key} is {axis!r}. Give a list of the values to try.")
    _check_count(math.prod(map(len, values.values())))
    built = {}
    for combination in itertools.product(*values.values()):
        options = dict(zip(values, combination, strict=True))
        label = ", ".join(f"{key}={value}" for key, value in options.items())
        built[f"{name}({label})"] = build(**options)
    return built


@dataclass(frozen=True)
class SweepScenario:
    world_name: str
    prior_name: str
    world: MDP
    source: PriorSource
    from_function: bool

    @property
    def label(self) -> str:
        return f"the previous study {self.prior_name!r} in {self.world_name!r}"


@dataclass(frozen=True)
class SweepPlan:
    worlds: Mapping[str, MDP]
    priors: Mapping[str, SweepPrior]
    methods: Mapping[str, Method]
    episodes: int
    runs: int
    seed: int

    def scenarios(self) -> Iterator[SweepScenario]:
        """Built one at a time, since a previous study read from a file can be large."""
        for world_name, world in self.worlds.items():
            for prior_name, prior in self.priors.items():
                if isinstance(prior, Recipe):
                    source = prior.source(world)
                else:
                    source = partial(prior, world) if callable(prior) else prior
                yield SweepScenario(world_name, prior_name, world, source, callable(prior))

    def fingerprints(self) -> dict[str, str]:
        """By what each describes. Making them also tries every previous study in every world."""
        prints = {
            "the version of bhtpr": __version__,
            "episodes": str(self.episodes),
            "the seed": str(self.seed),
        }
        for name, method in self.methods.items():
            prints[f"the method {name!r}"] = fingerprint(method)
        for name, world in self.worlds.items():
            prints[f"the world {name!r}"] = _digest([world], _WORLD_PARTS)
        for scenario in self.scenarios():
            recipe = self.priors[scenario.prior_name]
            # A file is known by its contents alone, so that it may move.
            settings = recipe.model_dump_json(exclude={"path"}) if isinstance(recipe, Recipe) else ""
            try:
                prints[scenario.label] = settings + _digest(self._first_draws(scenario), _PRIOR_PARTS)
            except InputError as error:
                raise InputError(f"With {scenario.label}: {error}") from None
        return prints

    def _first_draws(self, scenario: SweepScenario) -> Iterator[Prior]:
        for run in range(FINGERPRINTED_DRAWS if callable(scenario.source) else 1):
            if (prior := draw_prior(scenario.source, self.seed, run)) is not None:
                prior = _one_study(prior)
                prior.check_fits(scenario.world)
                yield prior


def _one_study(prior: Studies) -> Prior:
    if not isinstance(prior, Prior):
        raise InputError("A sweep takes one study at a time. Give a list of them to simulate.")
    return prior


def study_fingerprint(prior: Studies) -> str:
    return _digest([] if prior is None else [_one_study(prior)], _PRIOR_PARTS)


def fingerprint(method: Method) -> str:
    return json.dumps(method.model_dump(mode="json"), sort_keys=True)


def checked_plan(
    worlds: Any, methods: Any, priors: Any, episodes: int = 50, runs: int = 200, seed: int = 0
) -> SweepPlan:
    worlds = {worlds.name: worlds} if isinstance(worlds, MDP) else worlds
    priors = {"none": None} if priors is None else priors
    for what, named in (("worlds", worlds), ("priors", priors)):
        if not isinstance(named, Mapping) or not named or not all(isinstance(name, str) for name in named):
            raise InputError(f"Give the {what} as a dictionary from names to {what}, with at least one.")
    for name, world in worlds.items():
        try:
            check_world(world)
        except InputError as error:
            raise InputError(f"{name!r}: {error}") from None
    for name, prior in priors.items():
        if callable(prior):
            takes_arguments(prior, f"The function that draws the prior {name!r}", "world", "rng")
    methods = named_methods(methods)
    for name, method in methods.items():
        if not isinstance(method, Method):
            raise InputError(
                f"{name!r} is your own agent, and a resumed sweep could not tell whether its code had "
                "changed. Run it with simulate: with the same seed, its runs pair with the sweep's."
            )
    _check_count(len(worlds) * len(priors) * len(methods))
    for name, method in methods.items():
        _check_fit(name, method, worlds)
    return SweepPlan(worlds, priors, methods, *checked_size(episodes, runs, seed, methods=1))


def _check_fit(name: str, method: Method, worlds: Mapping[str, MDP]) -> None:
    """Only settings for each state or action can suit one world and not another."""
    if isinstance(method, FixedPolicy) or (isinstance(method, BHTPR) and np.ndim(method.initial_weight)):
        for world_name, world in worlds.items():
            try:
                Agent(world.task, method)
            except InputError as error:
                raise InputError(f"With the method {name!r} in {world_name!r}: {error}") from None


def _check_count(combinations: int) -> None:
    if combinations > MAX_COMBINATIONS:
        raise InputError(
            f"The sweep has {combinations:,} combinations, past the limit of {MAX_COMBINATIONS:,}. Split it."
        )


def _digest(values: Iterable[object], parts: str) -> str:
    digest = hashlib.sha256()
    for value in values:
        for name in parts.split():
            part = getattr(value, name)
            for piece in (part.indptr, part.indices, part.data) if sparse.issparse(part) else (part,):
                is_array = isinstance(piece, np.ndarray)
                digest.update(repr((name, piece.shape if is_array else piece)).encode())
                digest.update(np.ascontiguousarray(piece).data if is_array else b"")
    return digest.hexdigest()
