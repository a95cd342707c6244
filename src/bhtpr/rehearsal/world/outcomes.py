"""Simulated outcomes: the pair's mean + the participant's level and response + a real residual."""

import numpy as np

from bhtpr.rehearsal.world.pilot import Pilot, intraclass_correlation
from bhtpr.study.spec import Study

MOST_RESIDUALS = 100_000
LEAST_PROPENSITY = 0.05
# A row that could not have gone another way counts only where a pair has no other.
WEIGHT_IF_CERTAIN = 1e-9


class OutcomeModel:
    def __init__(self, pilot: Pilot) -> None:
        study, log = pilot.study, pilot.log[pilot.scored]
        people, pairs, values = (
            each[pilot.scored] for each in (pilot.participant, pilot.pairs, pilot.outcome)
        )
        self._n_pairs = n_pairs = study.n_states * study.n_actions
        counts = np.bincount(pairs, minlength=n_pairs)
        # Measured from one of them, so that rounding cannot make a constant outcome vary.
        origin = values[0]
        values = values - origin
        self.sd = float(values.std())

        by_state = counts.reshape(study.n_states, -1).sum(axis=1)
        centres = (np.bincount(log.state, values, study.n_states) + values.mean()) / (by_state + 1)
        self.state_means = origin + centres
        self._expected = np.repeat(self.state_means, study.n_actions)

        residuals = values - np.bincount(pairs, values)[pairs] / counts[pairs]
        freedom = len(values) - np.count_nonzero(counts)
        variance = (residuals @ residuals + self.sd**2) / (freedom + 1)

        # Inverse probability weights, so that whom the pilot chose to treat does not pass for an effect.
        weights = np.where(log.is_comparison, 1 / log.propensity.clip(LEAST_PROPENSITY), WEIGHT_IF_CERTAIN)
        weights *= counts[pairs] / np.bincount(pairs, weights)[pairs]
        entries, inverse = np.unique(people * n_pairs + pairs, return_inverse=True)
        self._people, self._pairs = np.divmod(entries, n_pairs)
        self._counts = np.bincount(inverse, weights)
        self._sums = np.bincount(inverse, weights * (values - centres[log.state]))

        # With k participants the bootstrap has only (k - 1) / (k + 1) of a mean's variance; add the rest.
        lacking = 2 / (np.bincount(self._pairs, minlength=n_pairs) + 1) * variance / np.maximum(counts, 1)
        self._doubt = np.where(counts > 0, np.sqrt(lacking), study.policy.mixture.plausible_effect * self.sd)
        self.published = {
            action: found
            for action in range(1, study.n_actions)
            if not (pilot.log.action == action).any() and (found := _published(study, action, self.sd))
        }

        self.correlation = intraclass_correlation(pairs, people, residuals)
        within = (1 - self.correlation) * variance
        treated = log.action > 0
        self._treated_share = share = float(treated.mean())
        self.response_sd = np.sqrt(_response_variance(people, treated, residuals, within))
        self.level_sd = np.sqrt(max(variance - within - share * (1 - share) * self.response_sd**2, 0))
        self._noise = _noise(people, residuals)[:: len(values) // MOST_RESIDUALS + 1]
        self._noise = (self._noise - self._noise.mean()) * np.sqrt(within) / (self._noise.std() or 1)

    def draw_means(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The participants' weighted means, drawn to their state's mean by one observation.

        An action that the pilot never tried has its published effect, if there is one.
        """
        sums, counts = (
            np.bincount(self._pairs, column * weights[self._people], self._n_pairs)
            for column in (self._sums, self._counts)
        )
        means = self._expected + sums / (counts + 1) + self._doubt * rng.standard_normal(len(sums))
        by_state = means.reshape(len(self.state_means), -1)
        for action, (estimate, standard_error) in self.published.items():
            by_state[:, action] = by_state[:, 0] + rng.normal(estimate, standard_error)
        return means

    def draw_levels(self, participants: int, rng: np.random.Generator) -> np.ndarray:
        """What each participant adds to the outcome without treatment and with it."""
        level, response = rng.standard_normal((2, participants, 1))
        return self.level_sd * level + self.response_sd * response * (np.arange(2) - self._treated_share)

    def draw_noise(self, points: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self._noise, points)


def _published(study: Study, action: int, sd: float) -> tuple[float, float] | None:
    """The first published estimate of this action's effect and its standard error, in the pilot's unit."""
    for each in study.previous.published:
        if each.action is None or study.action_codes.index_of(each.action) == action:
            ratio = sd / each.outcome_sd if each.outcome_sd and not study.policy.same_outcome_scale else 1.0
            return ratio * each.estimate, ratio * each.standard_error
    return None


def _noise(people: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Residuals about each participant's own level, where there are enough to tell the two apart."""
    counts = np.bincount(people)[people]
    return residuals - np.where(counts > 2, np.bincount(people, residuals)[people] / counts, 0)


def _response_variance(people: np.ndarray, treated: np.ndarray, residuals: np.ndarray, noise: float) -> float:
    """How much the effect of treatment varies between people: DerSimonian and Laird's moment estimate."""
    arms, size = 2 * people.astype(np.int64) + treated, 2 * int(people.max()) + 2
    counts, sums = (np.bincount(arms, column, size).reshape(-1, 2) for column in (None, residuals))
    both = counts.all(axis=1)
    if both.sum() < 2:
        return 0.0
    effects = np.diff(sums[both] / counts[both]).ravel()
    weights = 1 / (1 / counts[both]).sum(axis=1)
    excess = weights @ (effects - np.average(effects, weights=weights)) ** 2 - (both.sum() - 1) * noise
    return max(excess / (weights.sum() - weights @ weights / weights.sum()), 0.0)
