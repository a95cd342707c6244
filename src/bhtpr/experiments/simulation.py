"""Many seeded runs of several methods in one world."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from bhtpr.core.checks import takes_arguments, whole_number
from bhtpr.core.learner import Run
from bhtpr.core.mdp import MDP
from bhtpr.core.methods import Method, check_built_in
from bhtpr.core.solve import solve
from bhtpr.errors import InputError
from bhtpr.experiments.environments import Environment, EnvSource
from bhtpr.experiments.own_agents import AgentFactory
from bhtpr.experiments.results import Results
from bhtpr.experiments.runs import PairedRun, PriorSource, mean_of_units, weight_units
from bhtpr.experiments.threads import count_workers, progress_bar, run_on_threads

MAX_RUNS = 10**7
MAX_EPISODES = 10**8  # In all: methods × runs × episodes.
MAX_WEIGHT_HISTORY = 10**7  # Episodes × states. Past it, only the last episode's weights are kept.


def simulate(
    world: MDP | EnvSource,
    methods: Mapping[str, Method | AgentFactory] | Method,
    prior: PriorSource = None,
    episodes: int = 50,
    runs: int = 200,
    seed: int = 0,
    workers: int | None = None,
    progress: bool = True,
) -> Results:
    """Let each method learn for `episodes` episodes, `runs` times over.

    `world` is an MDP, a Gymnasium environment with discrete spaces, or a function that makes one.
    `methods` maps names to built-in methods, or to factories `(task, prior, seed) -> agent` of your own.
    `prior` may be a function of a random generator; it is then drawn once for each run. Run i of every
    method has the same prior and the same stream of the world's draws. A method's results depend neither
    on `workers` (by default, all cores) nor on which other methods are present.
    """
    if isinstance(world, gymnasium.Env) or callable(world):
        if callable(world):
            takes_arguments(world, "The function that makes the environment")
        played: MDP | Environment = Environment(world)
    else:
        check_world(world)
        played = world
    table = played.table if isinstance(played, Environment) else played
    named = named_methods(methods)
    if callable(prior):
        takes_arguments(prior, "The function that draws the prior", "rng")
    episodes, runs, seed = checked_size(episodes, runs, seed, len(named))
    workers = min(count_workers(workers), runs * len(named) + 1)
    keep_history = episodes * played.n_states <= MAX_WEIGHT_HISTORY
    collected = {name: CollectedRuns(runs, episodes) for name in named}
    # Whole runs spare a thread the wait for another's draw of the prior, but a few would leave cores idle.
    groups = [list(named)] if runs >= 8 * workers else [[name] for name in named]

    optimum: list[float] = []

    def play(run: PairedRun, names: list[str], stop: np.ndarray) -> None:
        for name in names:
            if not stop[0]:
                collected[name].add(run.number, run.play(name, named[name], stop, keep_history))
                advance(1)

    def jobs() -> Iterator[Callable[[np.ndarray], None]]:
        yield lambda stop: optimum.append(math.nan if table is None else optimal_return(table))
        for number in range(runs):
            run = PairedRun(played, prior, episodes, seed, number)
            yield from (partial(play, run, names) for names in groups)

    with progress_bar("Simulating", runs * len(named), progress) as advance:
        run_on_threads(jobs(), workers)
    weighted = {name: each for name, each in collected.items() if each.weighted_runs == runs}
    return Results(
        returns={name: each.returns for name, each in collected.items()},
        steps={name: each.steps for name, each in collected.items()},
        weights={name: mean_of_units(each.weight_total, runs) for name, each in weighted.items()},
        mean_weights={name: each.mean_weights for name, each in weighted.items()},
        optimum=optimum[0],
        settings={name: describe(method) for name, method in named.items()},
        seed=seed,
    )


class CollectedRuns:
    """One method's runs, gathered from any thread in any order."""

    def __init__(self, runs: int, episodes: int) -> None:
        self.returns = np.empty((runs, episodes))
        self.steps = np.empty((runs, episodes), dtype=np.int64)
        self.mean_weights = np.empty((runs, episodes), dtype=np.float32)
        self.weight_total: Any = None
        self.weighted_runs = 0
        self._adding = threading.Lock()

    def add(self, number: int, run: Run) -> None:
        self.returns[number], self.steps[number] = run.returns, run.steps
        if run.weights is not None:
            self.mean_weights[number] = run.mean_weights
            units = weight_units(run.weights)
            with self._adding:
                if self.weight_total is None:
                    self.weight_total = np.zeros_like(units)
                if units.shape == self.weight_total.shape:
                    self.weight_total += units
                    self.weighted_runs += 1


def optimal_return(world: MDP) -> float:
    """The best expected return of one episode."""
    return float(solve(world, horizon=world.horizon).start_value)


def describe(method: Method | AgentFactory) -> dict[str, Any]:
    return method.model_dump(mode="json") if isinstance(method, Method) else {"kind": "own"}


def check_world(world: MDP) -> None:
    if not isinstance(world, MDP):
        raise InputError(
            f"The world is a {type(world).__name__}, not an MDP. Make one with bhtpr.MDP, "
            "MDP.from_gymnasium or bhtpr.worlds.make."
        )
    if world.horizon is None:
        raise InputError(
            "The world has no horizon, so an episode might never end. Give it a step limit, "
            "as in world.replace(horizon=200)."
        )


def named_methods(methods: Mapping[str, Method | AgentFactory] | Method) -> dict[str, Any]:
    if isinstance(methods, Method):
        methods = {methods.kind: methods}
    if not isinstance(methods, Mapping) or not methods:
        raise InputError('Give the methods by name, as in {"mixture": bhtpr.Mixture()}.')
    for name, method in methods.items():
        if not isinstance(name, str):
            raise InputError(f"The method name {name!r} is not text. Use a string.")
        if isinstance(method, type) and issubclass(method, Method):
            raise InputError(f"The method {name!r} is a class. Call it: {method.__name__}().")
        if not isinstance(method, Method) and not callable(method):
            raise InputError(
                f"The method {name!r} is a {type(method).__name__}. Give a method such as bhtpr.Mixture(), "
                "or a function (task, prior, seed) that makes a fresh agent for each run."
            )
        if isinstance(method, Method):
            check_built_in(method)
        else:
            takes_arguments(method, f"The function that makes the agent {name!r}", "task", "prior", "seed")
    return dict(methods)


def checked_size(episodes: int, runs: int, seed: int, methods: int) -> tuple[int, int, int]:
    episodes = whole_number(episodes, "episodes", 1, MAX_EPISODES)
    runs = whole_number(runs, "runs", 1, MAX_RUNS)
    if (total := episodes * runs * methods) > MAX_EPISODES:
        raise InputError(
            f"That is {total:,} episodes in all, past the limit of {MAX_EPISODES:,} that results can hold. "
            "Use fewer runs, episodes or methods at a time."
        )
    return episodes, runs, whole_number(seed, "seed", 0, 2**128 - 1)
