"""The worlds that the previous study leaves plausible, and the ways in which it could be wrong."""

from typing import NamedTuple

import numpy as np

from bhtpr.engine.policies.no_transfer import NoTransferPolicy
from bhtpr.engine.tables import FinishedStudy
from bhtpr.rehearsal.world.dynamics import Dynamics
from bhtpr.rehearsal.world.outcomes import OutcomeModel
from bhtpr.rehearsal.world.pilot import Contexts, Pilot
from bhtpr.study.spec import Study

CASES = ("right", "partly-wrong", "effect-gone", "reversed")


class DrawnWorld(NamedTuple):
    weights: np.ndarray  # of the previous participants
    chances: np.ndarray
    means: np.ndarray  # of each pair's outcome
    availability: np.ndarray  # in each state
    # In each case, for each pair, the previous study's pair whose dynamics and outcome it has.
    acts_as: dict[str, np.ndarray]


class Population:
    def __init__(self, study: Study, table: FinishedStudy, availability: float | None) -> None:
        self.pilot = pilot = Pilot(study, table)
        self.contexts = Contexts(study, pilot)
        self.outcomes = OutcomeModel(pilot)
        # A published estimate tells of the outcome alone.
        self.dynamics = Dynamics(pilot, like_untreated=list(self.outcomes.published))
        self._availability = availability
        self._neighbours = np.arange(pilot.study.n_states)
        self._neighbours[pilot.states] = np.roll(pilot.states, -1)
        ranking = _ranking(pilot)
        self._opposites = np.take_along_axis(ranking[:, ::-1], np.argsort(ranking, axis=1), axis=1)

    def draw_world(self, rng: np.random.Generator) -> DrawnWorld:
        """A Bayesian bootstrap over the previous participants, and each case built on it."""
        pilot, study = self.pilot, self.pilot.study
        weights = rng.dirichlet(np.ones(pilot.n_participants)) * pilot.n_participants
        chances, means = self.dynamics.draw_chances(weights, rng), self.outcomes.draw_means(weights, rng)
        availability = self.dynamics.availability(weights)
        if self._availability is not None:
            availability[:] = self._availability

        untreated = np.arange(study.n_states)[:, None] * study.n_actions
        right, opposite = untreated + np.arange(study.n_actions), untreated + self._opposites
        wrong = rng.choice(pilot.states, (len(pilot.states) + 1) // 2, replace=False)
        partly_wrong = right.copy()
        partly_wrong[wrong] = opposite[self._neighbours[wrong]]
        cases = right, partly_wrong, np.broadcast_to(untreated, right.shape), opposite
        acts_as = {case: pairs.ravel() for case, pairs in zip(CASES, cases, strict=True)}
        return DrawnWorld(weights, chances, means, availability, acts_as)

    def usual_outcomes(self, features: np.ndarray) -> np.ndarray:
        """The previous study's mean outcome in each row's state."""
        return self.outcomes.state_means[self.pilot.study.states_of(features)]


def _ranking(pilot: Pilot) -> np.ndarray:
    """(states, actions): the actions from worst to best. Two swap places whichever is better."""
    study = pilot.study
    states = np.arange(study.n_states, dtype=np.int32)
    if study.n_actions == 2:
        return np.tile((0, 1), (len(states), 1))
    policy = NoTransferPolicy(study, ())
    newcomers = np.full(len(states), np.iinfo(np.int32).max, np.int32)
    fitted = policy.update(policy.start(), pilot.log)
    preferences = policy.preferences(fitted, study.features_in(states), states, newcomers)
    return np.argsort(preferences, axis=1, kind="stable")
