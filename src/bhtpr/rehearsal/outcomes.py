"""Outcomes in a rehearsal: the pair's mean + the participant's level and response + a real residual."""

import numpy as np

from bhtpr.kernels.cohort.tally import COUNT, MEAN, PEOPLE, Tally, intraclass_correlation
from bhtpr.study.observations import UNAVAILABLE, Observations
from bhtpr.study.spec import Study

MOST_RESIDUALS = 100_000


class OutcomeModel:
    def __init__(self, study: Study, previous: Observations, tally: Tally) -> None:
        decided = previous.action != UNAVAILABLE
        seen = decided & ~np.isnan(previous.outcome)
        due = (
            decided & (previous.next_state == study.n_states) if study.reward.at == "episode_end" else decided
        )
        self.missing_rate = 1 - seen.sum() / due.sum()
        people, pairs, values = (
            previous.participant[seen],
            previous.pairs(study)[seen],
            previous.outcome[seen],
        )
        counts, self._means = tally.outcomes[:, COUNT], tally.outcomes[:, MEAN]
        self.sd = float(values.std())

        by_state = counts.reshape(study.n_states, -1)
        totals = (by_state * self._means.reshape(by_state.shape)).sum(axis=1)
        self.state_means = (totals + values.mean()) / (by_state.sum(axis=1) + 1)
        self._expected = np.repeat(self.state_means, study.n_actions)

        residuals = values - self._means[pairs]
        freedom = len(values) - np.count_nonzero(counts)
        variance = (residuals @ residuals + self.sd**2) / (freedom + 1)
        # With k participants the bootstrap has only (k - 1) / (k + 1) of a mean's variance; add the rest.
        lacking = 2 / (tally.outcomes[:, PEOPLE] + 1) * variance / np.maximum(counts, 1)
        self._doubt = np.where(counts > 0, np.sqrt(lacking), study.policy.mixture.plausible_effect * self.sd)

        entries, inverse, self._counts = np.unique(
            people.astype(np.int64) * len(counts) + pairs, return_inverse=True, return_counts=True
        )
        self._people, self._pairs = np.divmod(entries, len(counts))
        self._sums = np.bincount(inverse, values - self._expected[pairs])

        self.correlation = intraclass_correlation(tally.outcomes)
        within = (1 - self.correlation) * variance
        treated = previous.action[seen] > 0
        self._treated_share = share = float(treated.mean())
        self.response_sd = np.sqrt(_response_variance(people, treated, residuals, within))
        self.level_sd = np.sqrt(max(variance - within - share * (1 - share) * self.response_sd**2, 0))
        self._noise = _noise(people, residuals)[:: len(values) // MOST_RESIDUALS + 1]
        self._noise = (self._noise - self._noise.mean()) * np.sqrt(within) / (self._noise.std() or 1)

    def draw_means(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The participants' weighted means, drawn to their state's mean by one observation."""
        sums, counts = (
            np.bincount(self._pairs, column * weights[self._people], len(self._means))
            for column in (self._sums, self._counts)
        )
        return self._expected + sums / (counts + 1) + self._doubt * rng.standard_normal(len(sums))

    def draw_levels(self, participants: int, rng: np.random.Generator) -> np.ndarray:
        """What each participant adds to the outcome without treatment and with it."""
        level, response = rng.standard_normal((2, participants, 1))
        return self.level_sd * level + self.response_sd * response * (np.arange(2) - self._treated_share)

    def draw_noise(self, points: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self._noise, points)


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
