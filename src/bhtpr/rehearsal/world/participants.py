"""One set of simulated people, who live through several trials side by side with the same luck."""

from collections.abc import Sequence

import numpy as np

from bhtpr.kernels.cohort.timelines import TRACE_DECAY
from bhtpr.rehearsal.design import Timetable
from bhtpr.rehearsal.driver import Situations
from bhtpr.rehearsal.world.cases import Case
from bhtpr.rehearsal.world.population import DrawnWorld, Population


class SimulatedParticipants:
    """`cases` has one for each trial. Arrays that differ between trials have the trial as first axis."""

    def __init__(
        self,
        population: Population,
        world: DrawnWorld,
        cases: Sequence[Case],
        timetable: Timetable,
        rng: np.random.Generator,
    ) -> None:
        self._population, self._world, self._timetable = population, world, timetable
        pilot, contexts = population.pilot, population.contexts
        study, people, points = pilot.study, timetable.n_participants, len(timetable)
        self._study = study
        self._known = None if study.known_rewards is None else np.array(study.known_rewards)
        self._case = Case(*(np.array(each)[:, None] for each in zip(*cases, strict=True)))  # type: ignore[arg-type]
        self._derives = study.has_derived
        reacts = contexts.steered or self._derives or pilot.paid_at_end or contexts.is_chain
        self.looks_ahead = not (reacts or any(case.drops_out for case in cases))

        imitated = rng.choice(pilot.n_participants, people, p=world.weights)
        replayed = contexts.replay(imitated, timetable.decisions)
        self._rows = replayed[timetable.index, timetable.participant]
        self._first = pilot.log.features[replayed[0]]
        spreads = world.effects.spreads[:, None]
        self._own = spreads * rng.standard_normal((people, len(spreads), study.n_actions - 1))
        self._goes_missing = rng.random(points) < pilot.missing_rate
        self._outcome_draws, self._step_draws = rng.random((2, 2, points))
        self._leaving_draws, chance = rng.random((2, points))
        given = population.availability
        self._available = pilot.log.available[self._rows] if given is None else chance < given

        self._delayed = world.effects.delayed + world.effects.delayed_spread * rng.standard_normal(people)

        shape = len(cases), people
        self._steered = np.tile(self._first, (len(cases), 1, 1))
        self._dosage, self._earned = np.zeros((2, *shape)), np.zeros(shape)
        self._began = np.zeros(shape, np.int64)  # where each one's episode did, among their decision points
        self._finished, self.dropped_out = np.zeros(shape, bool), np.zeros(shape, bool)
        self.outcomes = np.empty((len(cases), points))  # reported or not; NaN where none is due
        # What each dose would add at once, without the person's own response. NaN if that is not all it does.
        self.effects = np.full((len(cases), points, study.n_actions - 1), np.nan)

    def observe(self, rows: slice) -> Situations:
        who, steered = self._timetable.participant[rows], self._population.contexts.steered
        gone = self._finished[:, who] | self.dropped_out[:, who]
        # The engine fills derived features into this array, where `respond` finds them.
        self._features = self._population.pilot.log.features[self._rows[rows]][None]
        if steered or self._derives:
            self._features = self._features.repeat(len(gone), axis=0)
            self._features[..., steered] = self._steered[:, who][..., steered]
        features = list(self._features) * (len(gone) // len(self._features))
        episodes = who * self._timetable.decisions + self._began[:, who]
        return Situations(features, self._available[rows] & ~gone, episodes)

    def respond(self, rows: slice, actions: np.ndarray) -> np.ndarray:
        who, case, features = self._timetable.participant[rows], self._case, self._features
        dosage, lingering = self._follow_dosage(rows, actions)
        strength = case.strength * (1 - case.habituates * dosage)
        strength = np.where(
            case.partly_reversed & self._world.wrong.holds(features, who), -strength, strength
        )
        flat = features.reshape(len(features) * len(who), -1)
        states = self._study.states_of(flat).reshape(len(features), -1)
        if self._known is not None:
            outcomes = self._known[states, actions]
        else:
            terms = self._population.basis.terms(flat).reshape(len(features), len(who), -1)
            means = self._means(rows, terms, actions, strength, lingering)
            outcomes = self._world.outcomes.draw(means, self._outcome_draws[:, rows])
        ended = self._step(rows, states, actions, strength)
        if self._population.pilot.paid_at_end:
            outcomes[~self._end_episodes(rows, ended)] = np.nan
        self.outcomes[:, rows] = outcomes
        unreported = self._goes_missing[rows] | self.dropped_out[:, who] | (self._known is not None)
        if not self.looks_ahead:
            hazard = case.drops_out * (actions > 0) * dosage / self._timetable.decisions
            self.dropped_out[:, who] |= self._leaving_draws[rows] < hazard
        return np.where(unreported, np.nan, outcomes)

    def _follow_dosage(self, rows: slice, actions: np.ndarray) -> np.ndarray:
        """(2, trials, rows): discounted averages of earlier doses, by the learner's decay and by λ."""
        decays = np.array([TRACE_DECAY, self._world.effects.decay])[:, None, None]
        found, gained = np.empty((2, *actions.shape)), (1 - decays) * (actions > 0)
        for part, who in self._timetable.rounds_in(rows):
            found[..., part] = before = self._dosage[..., who]
            self._dosage[..., who] = decays * before + gained[..., part]
        return found

    def _means(
        self, rows: slice, terms: np.ndarray, actions: np.ndarray, strength: np.ndarray, lingering: np.ndarray
    ) -> np.ndarray:
        population, effects = self._population, self._world.effects
        who, replayed = self._timetable.participant[rows], self._rows[rows]
        additive = terms[..., : population.basis.n_additive]
        change = self._case.new_baseline * population.baseline_change[replayed]
        steered = additive @ population.through_moved + strength * (additive @ population.through_fixed)
        baseline = population.by_row[replayed] + change + steered
        own = np.einsum("trk,rkd->trd", terms[..., : population.basis.n_main], self._own[who])
        by_dose = strength[..., None] * (terms @ effects.immediate + own)
        added = (by_dose * (actions[..., None] == np.arange(1, self._study.n_actions))).sum(axis=2)
        if population.pilot.paid_at_end:
            self._earned[:, who] += added - population.added[replayed]
            return baseline + self._earned[:, who]
        within = population.outcomes.within
        delayed = strength * self._delayed[who] * lingering
        untreated = within(baseline - population.added[replayed] + delayed)[..., None]
        self.effects[:, rows] = within(untreated + by_dose) - untreated - strength[..., None] * own
        return untreated[..., 0] + added

    def _step(self, rows: slice, states: np.ndarray, actions: np.ndarray, strength: np.ndarray) -> np.ndarray:
        """Move the steered features on. Returns whose episode the pilot's dynamics have ended."""
        population, who = self._population, self._timetable.participant[rows]
        replayed_end = np.tile(population.pilot.closes_episode[self._rows[rows]], (len(actions), 1))
        if population.opposites is None:
            return replayed_end
        whether, which = (np.broadcast_to(each, actions.shape) for each in self._step_draws[:, rows])
        acts_as = np.where(strength < 0, population.opposites[states, actions], actions)
        acts_as *= (whether < np.abs(strength)) & (population.stated is None)
        features = np.broadcast_to(self._features, self._steered[:, who].shape)
        following, ended = population.contexts.step(
            features.reshape(actions.size, -1), actions.ravel(), acts_as.ravel(), which.ravel()
        )
        self._steered[:, who] = following.reshape(features.shape)
        if not population.contexts.is_chain:
            return replayed_end
        length = self._timetable.index[rows] + 1 - self._began[:, who]
        runs_out = (length == population.pilot.longest_episode) & bool(self._study.columns.episode)
        return ended.reshape(actions.shape) | runs_out

    def _end_episodes(self, rows: slice, ended: np.ndarray) -> np.ndarray:
        """Returns who is paid now. Without an episode column, they then leave."""
        who, done = self._timetable.participant[rows], self._timetable.index[rows] + 1
        ended = ended | (done == self._timetable.decisions)
        paid = ended & ~self._finished[:, who]
        if self._study.columns.episode:
            self._began[:, who] = np.where(ended, done, self._began[:, who])
        else:
            self._finished[:, who] |= ended
        self._earned[:, who] *= ~ended
        self._steered[:, who] = np.where(ended[..., None], self._first[who], self._steered[:, who])
        return paid
