"""What all of a rehearsal's runs share, and how one run's world and participants are drawn."""

from typing import NamedTuple

import numpy as np

from bhtpr.errors import InputError
from bhtpr.kernels.cohort.playing import Cohort, Learner, Log, World, play
from bhtpr.kernels.cohort.regression import weighted_products
from bhtpr.rehearsal.dynamics import Dynamics
from bhtpr.rehearsal.outcomes import OutcomeModel
from bhtpr.study.observations import UNAVAILABLE, Observations, cells_of
from bhtpr.study.policy import METHODS, StudyPolicy, implied_policy
from bhtpr.study.spec import Study
from bhtpr.study.wcls import Effect, fit

CASES = ("right", "partly-wrong", "effect-gone", "reversed")
MAX_LEARNER_BYTES = 2 * 2**30
WORLD, PEOPLE = range(2)


class Plan(NamedTuple):
    """The trial to simulate. Participants join evenly over the first `enrolment` decision points."""

    participants: int
    decisions: int
    enrolment: int
    availability: float | None
    seed: int


class Run(NamedTuple):
    """One draw of what the previous study leaves plausible."""

    number: int
    weights: np.ndarray
    worlds: dict[str, World]


class Stage:
    def __init__(self, study: Study, previous: Observations, plan: Plan) -> None:
        _check_rehearsable(study, previous)
        _, first_rows, people = np.unique(previous.participant, return_index=True, return_inverse=True)
        previous = previous._replace(participant=people.astype(np.int32))
        self.study, self.plan = study, plan
        self._first_states = previous.state[first_rows].astype(np.int64)
        tally = previous.tally(study, cells_of(study, previous.cell_keys(study)))
        self.dynamics = Dynamics(study, previous, tally)
        self.outcomes = OutcomeModel(study, previous, tally)

        self._stand_ins = np.arange(study.n_states)
        self._stand_ins[self.dynamics.states] = np.roll(self.dynamics.states, -1)
        ranking = np.argsort(implied_policy(study, previous).advantage, axis=1, kind="stable")
        self._opposites = np.take_along_axis(ranking[:, ::-1], np.argsort(ranking, axis=1), axis=1)

        keys = self.dynamics.keys_possible(self._stand_ins, study.reward.at == "episode_end")
        self.learners: dict[str, Learner] = {}
        for method in METHODS:
            policy = StudyPolicy(study, previous, method)
            self.learners[method] = Learner(policy.rules, *policy.previous_on(keys), policy.advice)

    def check_size(self, participants: int) -> None:
        _, cells, tally, _ = self.learners["mixture"]
        most = MAX_LEARNER_BYTES // (32 * len(tally.moves) + 4 * len(cells.targets))
        if participants > most:
            raise InputError(
                f"With {self.study.n_states:,} states a rehearsal holds at most {most:,} participants, not "
                f"{participants:,}. Use fewer states, participants or sample sizes."
            )

    def _generator(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.plan.seed, spawn_key=key))

    def draw_run(self, number: int) -> Run:
        """A Bayesian bootstrap over the previous participants, and each case's world built on it."""
        rng = self._generator(number, WORLD)
        weights = rng.dirichlet(np.ones(len(self._first_states))) * len(self._first_states)
        chances, means = self.dynamics.draw_chances(weights, rng), self.outcomes.draw_means(weights, rng)
        availability = self.dynamics.availability(weights)
        if self.plan.availability is not None:
            availability[:] = self.plan.availability

        untreated = np.arange(self.study.n_states)[:, None] * self.study.n_actions
        right, opposite = untreated + np.arange(self.study.n_actions), untreated + self._opposites
        seen = self.dynamics.states
        wrong = rng.choice(seen, (len(seen) + 1) // 2, replace=False)
        partly_wrong = right.copy()
        partly_wrong[wrong] = opposite[self._stand_ins[wrong]]
        gone = np.broadcast_to(untreated, right.shape)
        worlds = {
            case: World(
                self.dynamics.cells, chances, means, availability, self.dynamics.habits, acts_as.flatten()
            )
            for case, acts_as in zip(CASES, (right, partly_wrong, gone, opposite), strict=True)
        }
        return Run(number, weights, worlds)

    def schedule(self, participants: int) -> tuple[np.ndarray, np.ndarray]:
        """Whose decision point comes next, and which of theirs it is."""
        joined = np.arange(participants) * self.plan.enrolment // participants
        order = np.argsort((joined[:, None] + np.arange(self.plan.decisions)).ravel(), kind="stable")
        people, times = np.divmod(order, self.plan.decisions)
        return people.astype(np.int32), times

    def draw_cohort(self, run: Run, people: np.ndarray, times: np.ndarray) -> Cohort:
        participants = len(people) // self.plan.decisions
        rng = self._generator(run.number, PEOPLE, participants)
        resembles = rng.choice(len(run.weights), participants, p=run.weights / run.weights.sum())
        return Cohort(
            resembles=resembles,
            first_state=self._first_states[resembles],
            level=self.outcomes.draw_levels(participants, rng),
            participant=people,
            time=times,
            draws=rng.random((len(people), 3)),
            noise=self.outcomes.draw_noise(len(people), rng),
            missing=rng.random(len(people)) < self.outcomes.missing_rate,
        )

    def play(self, method: str, world: World, cohort: Cohort, stop: np.ndarray) -> tuple[Log, np.ndarray]:
        """The trial's log, and its last weights."""
        learner, participants = self.learners[method], len(cohort.resembles)
        types = (np.int64, np.bool_, np.int64, np.float64, np.int64, np.int64, np.float64)
        log = Log(*(np.empty(len(cohort.time), kind) for kind in types))
        own = np.zeros((participants, len(learner.previous.moves), 4))
        own_cells = np.zeros((participants, len(learner.cells.targets)), np.int32)
        return log, play(learner, world, cohort, log, own, own_cells, stop)

    def analyse(self, log: Log, cohort: Cohort) -> Effect:
        """The primary analysis of a two-action trial, controlling for the state's previous mean outcome."""
        rules = self.learners["fixed"].rules
        outcome = np.where(cohort.missing, np.nan, log.outcome)
        if rules.known_rewards.size:
            outcome = np.append(rules.known_rewards[::2], np.nan)[log.next_state]
        elif rules.paid_at_end:
            rows = np.argsort(cohort.participant, kind="stable")
            endings = np.flatnonzero(log.next_state[rows] == rules.n_states)
            outcome[rows] = np.repeat(outcome[rows[endings]], np.diff(endings, prepend=-1))
        controls = self.outcomes.state_means[log.state, None]
        columns = (cohort.participant, log.action > 0, log.probability, outcome, controls)
        return fit(weighted_products(*columns, rules.fallback[1], len(cohort.resembles)))


def _check_rehearsable(study: Study, previous: Observations) -> None:
    if study.n_actions < 2:
        raise InputError(
            "A rehearsal needs two or more actions. List them in the study file: actions = [0, 1]."
        )
    scored = (previous.action != UNAVAILABLE) & ~np.isnan(previous.outcome)
    if (people := len(np.unique(previous.participant[scored]))) < 2:
        raise InputError(
            f"The previous study has decisions with outcomes from {people} participant(s), and a rehearsal "
            "needs two or more. Check [reward] in the study file, and see what `bhtpr inspect` dropped."
        )
