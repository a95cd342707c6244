"""One set of simulated people, who live through several trials side by side with the same luck."""

from collections.abc import Sequence

import numpy as np

from bhtpr.rehearsal.design import Timetable
from bhtpr.rehearsal.driver import Situations
from bhtpr.rehearsal.world.population import DrawnWorld, Population


class SimulatedParticipants:
    """`cases` has one for each trial. Arrays that differ between trials have the trial as first axis."""

    def __init__(
        self,
        population: Population,
        world: DrawnWorld,
        cases: Sequence[str],
        timetable: Timetable,
        rng: np.random.Generator,
    ) -> None:
        self._population, self._world, self._timetable = population, world, timetable
        pilot, people, points = population.pilot, timetable.n_participants, len(timetable)
        self._study = study = pilot.study
        self._acts_as = np.array([world.acts_as[case] for case in cases])
        self._trials = np.arange(len(cases))[:, None]
        self._known = None if study.known_rewards is None else np.ravel(study.known_rewards)

        self._resembles = rng.choice(pilot.n_participants, people, p=world.weights / world.weights.sum())
        self._levels = population.outcomes.draw_levels(people, rng)
        self._noise = population.outcomes.draw_noise(points, rng)
        self._goes_missing = rng.random(points) < pilot.missing_rate
        self._availability_draws, self._context_draws = rng.random((2, points))
        self._transition_draws = rng.random((2, points))

        self._first_states = pilot.first_states[self._resembles].astype(np.int64)
        self._states = np.tile(self._first_states, (len(cases), 1))
        # Where each one's episode began, among their own decision points.
        self._began = np.zeros(self._states.shape, np.int64)
        self._left = np.zeros(self._states.shape, bool)
        self.outcomes = np.empty((len(cases), points))  # reported or not; NaN where none is due

    def observe(self, rows: slice) -> Situations:
        who = self._timetable.people_in(rows)
        states, left = self._states[:, who], self._left[:, who]
        features = self._population.contexts.draw(states, self._resembles[who], self._context_draws[rows])
        features[left] = np.nan
        available = (self._availability_draws[rows] < self._world.availability[states]) & ~left
        episodes = self._timetable.participant[rows] * self._timetable.decisions + self._began[:, who]
        return Situations(features, available, episodes)

    def respond(self, rows: slice, actions: np.ndarray) -> np.ndarray:
        study, who = self._study, self._timetable.people_in(rows)
        pairs = self._states[:, who] * study.n_actions + actions
        like = self._acts_as[self._trials, pairs]
        self._states[:, who] = self._population.dynamics.draw_next(
            self._world.chances, self._resembles[who], like, self._transition_draws[:, rows]
        )
        if self._known is not None:
            self.outcomes[:, rows] = self._known[pairs]
            return np.full(pairs.shape, np.nan)
        levels = np.where(like % study.n_actions, self._levels[who, 1], self._levels[who, 0])
        outcomes = (self._world.means[like] + levels + self._noise[rows]).clip(*study.reward.limits)
        if study.reward.at == "episode_end":
            outcomes[~self._end_episodes(rows, who)] = np.nan
        self.outcomes[:, rows] = outcomes
        return np.where(self._goes_missing[rows], np.nan, outcomes)

    def _end_episodes(self, rows: slice, who: slice) -> np.ndarray:
        """Whose episode ends here. They start another if the study has episodes, and else leave."""
        done, states = self._timetable.index[rows] + 1, self._states[:, who]
        ended = (states == self._study.n_states) | (done == self._timetable.decisions)
        paid = ended
        if self._study.columns.episode:
            ended |= done - self._began[:, who] == self._population.pilot.longest_episode
            np.copyto(self._began[:, who], done, where=ended)
        else:
            paid = ended & ~self._left[:, who]
            self._left[:, who] |= ended
        np.copyto(states, self._first_states[who], where=ended)
        return paid
