"""One run of a rehearsal: a new world, the trials in it, and what each of them came to."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bhtpr.engine.engine import Engine, Learned
from bhtpr.engine.policy import policy_class
from bhtpr.engine.summary import trust_in
from bhtpr.engine.tables import FinishedStudy
from bhtpr.errors import InputError
from bhtpr.rehearsal.design import Timetable, TrialDesign
from bhtpr.rehearsal.driver import run_trials
from bhtpr.rehearsal.world.participants import SimulatedParticipants
from bhtpr.rehearsal.world.population import CASES, DrawnWorld, Population
from bhtpr.study.protocol import method_names
from bhtpr.study.spec import Study
from bhtpr.study.wcls import wcls

# From the plainest on. Any other method follows these.
METHOD_ORDER = ("fixed", "no-transfer", "pooled", "bhtpr", "mixture")
POWER_CASES = ("right", "effect-gone")
# Over all the trials that are in memory at once.
MOST_POINTS_SIDE_BY_SIDE, MOST_PEOPLE_SIDE_BY_SIDE = 1_000_000, 4_000
WORLD, PEOPLE, DRAWS = range(3)


class TrialResult(NamedTuple):
    """The outcome and the cost of doses are per decision point, or per episode if that is what is paid."""

    outcome: float
    prompts: float
    trust: float
    estimate: float
    standard_error: float
    p_value: float
    cost: float


class TrialSimulator:
    """What all runs share. It is pickled for workers without its policies, which each builds once."""

    def __init__(
        self, study: Study, previous: Sequence[FinishedStudy], design: TrialDesign, sizes: Sequence[int]
    ) -> None:
        self.study, self.design = study, design
        self.population = Population(study, previous[0], design.availability)
        self.timetables = {size: Timetable(study, previous[0].log, design, size) for size in sizes}
        self.methods = list(dict.fromkeys([*METHOD_ORDER, *method_names()]))
        self.logs = [each.log for each in previous]
        self.states_seen = np.unique(study.states_of(self.population.pilot.log.features))
        self._first_policies: dict[str, Learned] = {}

    def __getstate__(self) -> dict:
        return vars(self) | {"_first_policies": {}}

    def arms(self, size: int) -> list[tuple[str, str]]:
        """The cases and methods to simulate. Sizes other than the planned one serve only for the power."""
        if size == self.design.participants:
            return [(case, method) for case in CASES for method in self.methods]
        learner = self.study.policy.method if self.study.policy.method != "fixed" else "mixture"
        return [(case, method) for case in POWER_CASES for method in ("fixed", learner)]

    def run(self, number: int) -> list[tuple]:
        """A row for each trial: the run, size, case and method, and then its `TrialResult`."""
        world, rows = self.draw_world(number), []
        # With one state, for instance, two cases are the same world.
        first: dict[bytes, str] = {}
        same = {case: first.setdefault(world.acts_as[case].tobytes(), case) for case in CASES}
        for size in self.timetables:
            distinct = list(dict.fromkeys((same[case], method) for case, method in self.arms(size)))
            found = dict(zip(distinct, self._results(number, world, size, distinct), strict=True))
            rows += [(number, size, case, each, *found[same[case], each]) for case, each in self.arms(size)]
        return rows

    def draw_world(self, number: int) -> DrawnWorld:
        return self.population.draw_world(self._generator(number, WORLD))

    def participants(
        self, number: int, world: DrawnWorld, size: int, cases: Sequence[str]
    ) -> SimulatedParticipants:
        rng = self._generator(number, PEOPLE, size)
        return SimulatedParticipants(self.population, world, cases, self.timetables[size], rng)

    def draws(self, number: int, size: int) -> np.ndarray:
        return self._generator(number, DRAWS, size).random(len(self.timetables[size]))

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
        self, number: int, world: DrawnWorld, size: int, arms: Sequence[tuple[str, str]]
    ) -> Iterator[TrialResult]:
        timetable = self.timetables[size]
        at_once = min(MOST_POINTS_SIDE_BY_SIDE // len(timetable), MOST_PEOPLE_SIDE_BY_SIDE // size) or 1
        for start in range(0, len(arms), at_once):
            cases, methods = zip(*arms[start : start + at_once], strict=True)
            engines = [self.new_engine(method) for method in methods]
            people = self.participants(number, world, size, cases)
            run_trials(engines, people, timetable, self.draws(number, size))
            for engine, outcomes in zip(engines, people.outcomes, strict=True):
                yield self._result(engine, outcomes[~np.isnan(outcomes)], size)

    def _result(self, engine: Engine, outcomes: np.ndarray, size: int) -> TrialResult:
        assert engine.in_force is not None
        actions = engine.log.decisions.rows["action"]
        trust = trust_in(self.study, engine.in_force.state.parameters)[self.states_seen].mean()
        cost = self.study.costs[actions].sum() / len(outcomes)
        prompts = np.count_nonzero(actions) / size
        return TrialResult(outcomes.mean(), prompts, trust, *self._primary_analysis(engine), cost)

    def _primary_analysis(self, engine: Engine) -> tuple[float, float, float]:
        """The estimate, its standard error and its p-value, controlling for the state's usual outcome."""
        study, rows = self.study, np.arange(engine.log.n_rows)
        if study.n_actions != 2:
            return np.nan, np.nan, np.nan
        log = engine.log.view(rows, np.full(len(rows), engine.last_entry))
        outcome = log.outcome
        if study.known_rewards is not None:
            outcome = np.append(np.array(study.known_rewards)[:, 0], np.nan)[log.next_state(study)]
        try:
            effect = wcls(
                log.participant,
                log.action,
                log.probabilities[:, 1],
                outcome,
                available=log.is_decision,
                controls=self.population.usual_outcomes(log.features),
                numerator=study.policy.fallback_probabilities(2)[1],
            )
        except InputError:  # Too few participants, or outcomes that never vary.
            return np.nan, np.nan, np.nan
        return effect.estimate, effect.standard_error, effect.p_value
