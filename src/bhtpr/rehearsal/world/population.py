"""All that the simulated worlds take from the previous study. docs/rehearsal-model.md has the equations."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from bhtpr.engine.policies.no_transfer import NoTransferPolicy
from bhtpr.engine.policy import newcomers
from bhtpr.engine.tables import FinishedStudy
from bhtpr.errors import InputError
from bhtpr.rehearsal.world.baseline import Baseline
from bhtpr.rehearsal.world.cases import BASELINE_SHIFT
from bhtpr.rehearsal.world.contexts import Contexts
from bhtpr.rehearsal.world.effects import EffectPosterior, Effects, stated_effects
from bhtpr.rehearsal.world.outcomes import OutcomeFamily, PlausibleOutcomes
from bhtpr.rehearsal.world.pilot import Pilot
from bhtpr.study.spec import Study
from bhtpr.study.variables import range_of

# Effects are fitted within the outcome's limits on this many rows, by at most this factor.
MOST_ROWS, MOST_FACTOR = 2000, 10.0


class Region(NamedTuple):
    """Some ranges of one variable, or with no variable every other participant."""

    column: int | None
    edges: np.ndarray
    chosen: np.ndarray

    def holds(self, features: np.ndarray, people: np.ndarray) -> np.ndarray:
        if self.column is None:
            return people % 2 == 0
        values = features[..., self.column]
        return self.chosen[range_of(values.ravel(), self.edges)].reshape(values.shape)


class DrawnWorld(NamedTuple):
    weights: np.ndarray  # of the previous participants
    effects: Effects
    wrong: Region  # where the effect is reversed, if it is partly wrong
    outcomes: OutcomeFamily


class Population:
    def __init__(
        self, study: Study, table: FinishedStudy, availability: float | None = None, effect: Any = None
    ) -> None:
        self.pilot = pilot = Pilot(study, table)
        self.availability = availability
        self.stated = None if effect is None else stated_effects(pilot, effect, pilot.sd)
        self.contexts, self.posterior = Contexts(pilot), EffectPosterior(pilot)
        self.basis = self.posterior.basis
        self.baseline = baseline = Baseline(pilot, self.basis)
        # What a dose does to later outcomes through a category. A stated effect is the only one.
        self.through_moved, self.through_fixed = (
            baseline.clear_slopes(columns if effect is None else [])
            for columns in (self.contexts.moved, self.contexts.fixed)
        )

        mean = self.posterior.mean
        effects = self.basis.terms(pilot.log.features) @ mean.immediate
        # For each row, what the previous study's doses added on average.
        self.added = effects @ pilot.dose_shares + mean.delayed * pilot.dose_shares.sum()
        self.by_row = baseline.by_row - baseline.terms @ (self.through_moved + self.through_fixed)
        room = np.nanmax(pilot.outcome) + np.nanmin(pilot.outcome) - 2 * baseline.mean
        self.baseline_change = np.copysign(BASELINE_SHIFT * pilot.sd, room) - 2 * baseline.by_context

        fitted = baseline.by_row.copy()
        if study.reward.is_immediate:
            fitted += (effects * (pilot.log.action[:, None] == np.arange(1, study.n_actions))).sum(axis=1)
            fitted -= effects @ pilot.dose_shares
        self._plausible = PlausibleOutcomes(pilot, fitted)
        self.outcomes = self._plausible.typical
        rows = np.flatnonzero(pilot.scored)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_ROWS)).astype(int)]
        self._terms, self._untreated = (
            self.basis.terms(pilot.log.features[rows]),
            (baseline.by_row - self.added)[rows],
        )
        for size in self.stated or ():
            if self._factor(np.full(len(rows), size)) > MOST_FACTOR:
                raise InputError(
                    f"An effect of {size:g} would take the mean outcome beyond those of the previous study, "
                    f"{self.outcomes.low:g} to {self.outcomes.high:g}. Give a smaller one."
                )
        self.opposites = _opposites(pilot) if self.contexts.steered or self.contexts.is_chain else None

    def draw_world(self, rng: np.random.Generator) -> DrawnWorld:
        weights, wrong = rng.dirichlet(np.ones(self.pilot.n_participants)), self._draw_region(rng)
        effects = self.posterior.draw(rng) if self.stated is None else self.posterior.constant(self.stated)
        return DrawnWorld(weights, self._allowing_for_limits(effects), wrong, self._plausible.draw(rng))

    def _allowing_for_limits(self, effects: Effects) -> Effects:
        """Where a mean is at the outcome's limit, a dose adds nothing. The other rows make up for that."""
        wanted = self._terms @ effects.immediate
        factors = [min(self._factor(each), MOST_FACTOR) for each in wanted.T]
        return effects._replace(immediate=effects.immediate * factors)

    def _factor(self, wanted: np.ndarray) -> float:
        """By which these effects must grow to keep their total size within the limits, or infinity."""
        untreated = self.outcomes.within(self._untreated)

        def surplus(factor: float) -> float:
            added = self.outcomes.within(untreated + factor * wanted) - untreated
            return float(np.abs(added).sum() - np.abs(wanted).sum())

        if not self.pilot.study.reward.is_immediate or surplus(1.0) >= -1e-9 * np.abs(wanted).sum():
            return 1.0
        return brentq(surplus, 1.0, MOST_FACTOR) if surplus(MOST_FACTOR) > 0 else np.inf

    def is_inert(self, world: DrawnWorld) -> bool:
        """Whether treatment changes nothing that a case could change."""
        return world.effects.are_none and self.opposites is None

    def _draw_region(self, rng: np.random.Generator) -> Region:
        """Half of the levels of a category, or one side of a number's median."""
        study, features = self.pilot.study, self.pilot.log.features
        varied = [at for at, each in enumerate(study.state) if each.column and np.ptp(features[:, at])]
        if not varied:
            return Region(None, np.zeros(0), np.zeros(0))
        column = int(rng.choice(varied))
        variable, values = study.state[column], features[:, column]
        middle = max(float(np.median(values)), values[values > values.min()].min())
        edges = np.array([middle]) if variable.is_number else variable.edges
        seen = rng.permutation(np.unique(range_of(values, edges)))
        return Region(column, edges, np.isin(np.arange(len(edges) + 1), seen[: (len(seen) + 1) // 2]))


def _opposites(pilot: Pilot) -> np.ndarray:
    """(states, actions): the action as far from the worst as each is from the best. Two swap places."""
    study = pilot.study
    states = np.arange(study.n_states, dtype=np.int32)
    if study.n_actions == 2:
        return np.tile((1, 0), (len(states), 1))
    policy = NoTransferPolicy(study, ())
    fitted = policy.update(policy.start(), pilot.log)
    preferences = policy.preferences(fitted, study.features_in(states), states, newcomers(len(states)))
    ranking = np.argsort(preferences, axis=1, kind="stable")
    return np.take_along_axis(ranking[:, ::-1], np.argsort(ranking, axis=1), axis=1)
