"""One run of a rehearsal: a new world, the trials in it, and what each of them came to."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bhtpr.engine.engine import Engine, Learned
from bhtpr.engine.policy import policy_class
from bhtpr.engine.summary import trust_in
from bhtpr.engine.tables import FinishedStudy
from bhtpr.rehearsal.design import Timetable, TrialDesign
from bhtpr.rehearsal.driver import run_trials
from bhtpr.rehearsal.primary import check_plan, primary_analyses
from bhtpr.rehearsal.world.cases import ALL_CASES, Case
from bhtpr.rehearsal.world.effects import check_units
from bhtpr.rehearsal.world.participants import SimulatedParticipants
from bhtpr.rehearsal.world.population import DrawnWorld, Population
from bhtpr.study.protocol import method_names
from bhtpr.study.spec import Study

# From the plainest on. Any other method follows these.
METHOD_ORDER = ("fixed", "no-transfer", "pooled", "bhtpr", "mixture")
# Over all the trials that are in memory at once.
MOST_POINTS_SIDE_BY_SIDE, MOST_PEOPLE_SIDE_BY_SIDE = 1_000_000, 4_000
WORLD, PEOPLE, DRAWS = range(3)


class RunRequest(NamedTuple):
    run: int
    participants: int
    arms: Sequence[tuple[str, str]]  # each a case and a method


class TrialResult(NamedTuple):
    """The outcome and the cost of doses are per decision point, or per episode if that is what is paid."""

    outcome: float
    prompts: float
    trust: float
    cost: float
    dropout: float
    effective_size: float  # of the previous studies, in the last policy


def column_for(name: str, dose: int) -> str:
    """The first dose's columns have plain names, and the others end in the action's position."""
    return name if dose == 1 else f"{name}_{dose}"


class TrialSimulator:
    """What all runs share. It is pickled for workers without its policies, which each builds once."""

    def __init__(
        self, study: Study, previous: Sequence[FinishedStudy], design: TrialDesign, effect: Any = None
    ) -> None:
        check_plan(study, previous[0].log)
        self.study, self.design = study, design
        self.population = Population(study, previous[0], design.availability, effect)
        check_units(self.population.pilot, len(previous), effect)
        self.methods = list(dict.fromkeys([*METHOD_ORDER, *method_names()]))
        self.logs = [each.log for each in previous]
        self.states_seen = np.unique(self.population.pilot.log.state)
        self._first_policies: dict[str, Learned] = {}
        self._timetable: Timetable | None = None

    def __getstate__(self) -> dict:
        return vars(self) | {"_first_policies": {}, "_timetable": None}

    def timetable(self, size: int) -> Timetable:
        if self._timetable is None or self._timetable.n_participants != size:
            self._timetable = Timetable(self.study, self.logs[0], self.design, size)
        return self._timetable

    def run(self, request: RunRequest) -> list[tuple]:
        """A row for each trial: the run, size, case and method, its `TrialResult`, and each `DoseResult`."""
        number, size, named = request
        world = self.draw_world(number)
        inert = self.population.is_inert(world)
        arms = [(ALL_CASES[case].without_effects if inert else ALL_CASES[case], each) for case, each in named]
        found: dict[tuple[Case, str], tuple] = {}
        # Trials that people drop out of go round by round, which would slow the others.
        for drops_out in (False, True):
            distinct = [arm for arm in dict.fromkeys(arms) if arm[0].drops_out == drops_out]
            found.update(zip(distinct, self._results(number, world, size, distinct), strict=True))
        return [(number, size, *names, *found[arm]) for names, arm in zip(named, arms, strict=True)]

    def draw_world(self, number: int) -> DrawnWorld:
        return self.population.draw_world(self._generator(number, WORLD))

    def participants(
        self, number: int, world: DrawnWorld, size: int, cases: Sequence[Case]
    ) -> SimulatedParticipants:
        rng = self._generator(number, PEOPLE, size)
        return SimulatedParticipants(self.population, world, cases, self.timetable(size), rng)

    def draws(self, number: int, size: int) -> np.ndarray:
        return self._generator(number, DRAWS, size).random(size * self.design.decisions)

    def first_policy(self, method: str) -> Learned:
        """It is the same in every trial, and its `Policy` keeps what it made of the previous studies."""
        if method not in self._first_policies:
            policy = policy_class(method)(self.study, self.logs)
            self._first_policies[method] = Engine(self.study, self.logs, policy).learn(0)
        return self._first_policies[method]

    def new_engine(self, method: str) -> Engine:
        first = self.first_policy(method)
        engine = Engine(self.study, self.logs, first.policy)
        engine.adopt(first)
        return engine

    def _generator(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.design.seed, spawn_key=key))

    def _results(
        self, number: int, world: DrawnWorld, size: int, arms: Sequence[tuple[Case, str]]
    ) -> Iterator[tuple]:
        timetable = self.timetable(size)
        at_once = min(MOST_POINTS_SIDE_BY_SIDE // len(timetable), MOST_PEOPLE_SIDE_BY_SIDE // size) or 1
        for start in range(0, len(arms), at_once):
            cases, methods = zip(*arms[start : start + at_once], strict=True)
            engines = [self.new_engine(method) for method in methods]
            people = self.participants(number, world, size, cases)
            run_trials(engines, people, timetable, self.draws(number, size))
            for engine, outcomes, left, effects in zip(
                engines, people.outcomes, people.dropped_out, people.effects, strict=True
            ):
                doses = primary_analyses(engine, effects)
                analyses = (value for each in doses for value in each)
                yield (*self._result(engine, outcomes[~np.isnan(outcomes)], left), *analyses)

    def _result(self, engine: Engine, outcomes: np.ndarray, dropped_out: np.ndarray) -> TrialResult:
        assert engine.in_force is not None
        actions = engine.log.decisions.rows["action"]
        return TrialResult(
            outcome=outcomes.mean(),
            prompts=np.count_nonzero(actions) / len(dropped_out),
            trust=trust_in(self.study, engine.in_force.state.parameters)[self.states_seen].mean(),
            cost=self.study.costs[actions].sum() / len(outcomes),
            dropout=dropped_out.mean(),
            effective_size=effective_size(engine.in_force),
        )


def effective_size(learned: Learned) -> float:
    """How many new decisions the previous studies count for in this policy, or NaN if it does not say."""
    return float(np.sum(learned.state.parameters.get("effective_sizes", np.nan)))
