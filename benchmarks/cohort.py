"""A trial of 72 people and 140 decisions through `Cohort`, beside a plain NumPy script of the same policy.

Both start from a pilot that has been read, update after every second decision, and meet the same people and
draws. The script checks no input and keeps no log. It takes the library's priors, off the clock.
"""

import time

import numpy as np
from scipy.special import ndtr

from benchmarks.learner.beds import World
from benchmarks.learner.scenarios import pilot_of, study_of
from bhtpr import Cohort
from bhtpr.engine.model.spreads import GRID, TYPICAL_SD
from bhtpr.engine.policies.mixture import MixturePolicy
from bhtpr.engine.tables import read_previous

WORLD = World((0.1, -0.05, 0.12, 0, 0, 0), spread=0.1, cost=0.05, people=72, points=140)
TARGET = 3.0
SAMPLED = np.sort(np.arange(1024) * (5**0.5 - 1) / 2 % 1)
# Columns: 6 of the baseline, 4 traces, 9 of the effect, the outcome.
BASE, SIZE, NUMBERS = 6, 19, slice(2, 6)
OWN, KINDS = np.array([0, 9, 10, 11, 12, 13]), np.array([1, 2, 3, 4, 4, 4])
TRACES, DECAYS = slice(6, 10), np.array([0, 0.5, 0.8, 0.95])


class Script:
    """`mixture` as docs/trial-model.md gives it, for this world's three features alone."""

    def __init__(self, study, pilot, people, points):
        policy = MixturePolicy(study, [each.log for each in read_previous(study, pilot)])
        basis = policy._previous_basis
        earlier = policy._earlier(basis)
        self.unit, self.spread_prior, self.cost = earlier.unit, earlier.spreads, study.costs[1]
        self.prior = policy._priors(basis, earlier.unit)[0]
        self.centres, self.spreads = basis.factors[2:4, 2:4].T
        self.rows, self.outcomes = np.zeros((points, people, SIZE + 1)), np.zeros((points, people))
        self.products, self.traces = np.zeros((people, SIZE + 1, SIZE + 1)), np.zeros((people, 4))
        self.time, self.summed, self.settled, self.sd = 0, 0, 0, self.unit
        self.update()

    def decide(self, context, available, draws):
        u = ((np.column_stack([context["x"], context["w"]]) - self.centres) / self.spreads).clip(-3, 3)
        side = 2.0 * context["evening"][:, None] - 1
        terms = np.column_stack(
            [np.ones(len(u)), side, u, (np.abs(u) - 0.8) / 0.6, side * u, u[:, 0] * u[:, 1]]
        )
        contrast = np.column_stack([np.zeros((len(u), BASE)), np.ones((len(u), 4)), terms])
        own = contrast[:, OWN] * (TRACES.stop <= OWN)
        mean = contrast @ self.mean + (own * self.own_mean).sum(axis=1) - self.cost / self.sd
        contrast -= (own[:, None] @ self.solved[:, :, :-1])[:, 0]
        variance = ((contrast @ self.covariance) * contrast).sum(axis=1)
        variance += ((own[:, None] @ self.own_covariance)[:, 0] * own).sum(axis=1)
        chances = available * (0.2 + 0.6 * ndtr(6 * mean / np.sqrt(variance + 0.05**2)))
        actions = draws >= 1 - chances
        centred = (actions - chances)[:, None]
        self.rows[self.time, :, :-1] = np.column_stack([terms[:, :BASE], self.traces, centred * terms])
        self.traces = DECAYS * self.traces + (1 - DECAYS) * centred
        return actions.astype(int), chances

    def record(self, outcomes):
        self.outcomes[self.time] = outcomes
        self.time += 1

    def _add_rows(self):
        outcomes = self.outcomes[: self.time].ravel()
        settled = len(outcomes) if len(outcomes) <= 1024 else -(1 << len(outcomes).bit_length() >> 1)
        if settled != self.settled:
            sample = outcomes[(SAMPLED * -settled).astype(int)] if settled < -1024 else outcomes[:1024]
            self.median = np.median(sample)
            distances = np.sort(np.abs(sample[sample != self.median] - self.median))
            self.reach = 2 * distances[-max(3, len(distances) // 100)]
            self.sd = (sample - self.median).clip(-self.reach, self.reach).std()
            self.settled, self.summed, self.products[:] = settled, 0, 0
        new = slice(self.summed, self.time)
        self.rows[new, :, -1] = (self.outcomes[new] - self.median).clip(-self.reach, self.reach) / self.sd
        self.products += self.rows[new].transpose(1, 2, 0) @ self.rows[new].transpose(1, 0, 2)
        self.summed = self.time

    def _fit(self, shared, cross, variances):
        ridges = variances[0] / variances[KINDS]
        inverses = np.linalg.inv(cross[:, :, OWN] + np.diag(ridges))
        solved = inverses @ cross
        reduced = (shared - cross.reshape(-1, SIZE + 1).T @ solved.reshape(-1, SIZE + 1)) / variances[0]
        return ridges, inverses, solved, reduced

    def _mediation(self, reduced, count):
        lower = np.linalg.cholesky(reduced[TRACES, TRACES] + 1e-6 * np.eye(4))
        steps = np.linalg.solve(lower, reduced[TRACES, NUMBERS])
        scores = (1 - DECAYS) / (1 + DECAYS) @ steps**2 + 1e-9
        kept = 1 - 8 * reduced.diagonal()[NUMBERS] / max(count, 1) / scores
        return np.linalg.solve(lower.T, steps) * np.maximum(kept, 0)

    def _variances(self, shared, ridges, inverses, solved, reduced):
        guess = TYPICAL_SD[0] ** 2
        covariance = np.linalg.inv(reduced[:-1, :-1] + np.eye(SIZE))
        residual = np.append(-covariance @ reduced[:-1, -1], 1)
        own, diagonal = solved @ residual, np.einsum("ijj->ij", inverses)
        squares = guess * residual @ reduced @ residual - (own**2 * ridges).sum()
        used = (1 - diagonal * ridges).sum() + SIZE - covariance.trace()
        noise = (max(squares, 0) + guess) / (max(shared[0, 0] - used, 0) + 1)
        precisions, scores, grid = (
            (1 / diagonal - ridges) / noise,
            own / diagonal / noise,
            GRID[:, None, None] ** 2,
        )
        shares = 1 / (1 + grid * precisions)
        logs = (grid * shares * scores**2 + np.log(shares)).sum(axis=1) - np.log(
            1 + (shares * precisions).sum(axis=1)
        )
        logs = (np.arange(5)[:, None] == KINDS) @ logs.T / 2
        joint = self.spread_prior.chances * np.exp(logs - logs.max(axis=1, keepdims=True))
        evidence = joint.sum(axis=2)
        weights = self.spread_prior.shares * evidence.prod(axis=1)
        return np.append(noise, (weights @ (joint @ GRID / evidence) / weights.sum())[1:] ** 2)

    def _effects(self, precision, shift):
        prior, first = self.prior, len(self.prior.means) - len(self.prior.changes)
        whole = prior.precisions + precision
        covariances, scores = np.linalg.inv(whole), shift - prior.means @ precision
        means = prior.means + (covariances @ scores[:, :, None])[:, :, 0]
        logs = (
            prior.log_weights
            + ((means * scores + prior.means * shift).sum(axis=1) - np.linalg.slogdet(whole)[1]) / 2
        )
        pulls = prior.changes @ precision
        directions = prior.changes - pulls @ covariances[first:]
        variances = 1 / (1 + (directions * pulls).sum(axis=2))
        scores = prior.changes @ shift - (pulls @ means[first:, :, None])[:, :, 0] + prior.centres
        more = (
            logs[first:, None]
            + prior.log_odds
            + (np.log(variances) + variances * scores**2 - prior.centres**2) / 2
        )
        weights = np.exp(np.append(logs, more) - max(logs.max(), more.max()))
        weights /= weights.sum()
        totals, variants = weights[: len(logs)].copy(), weights[len(logs) :].reshape(more.shape)
        totals[first:] += variants.sum(axis=1)
        moved = means[first:, None] + (variances * scores)[:, :, None] * directions
        means, directions = np.vstack([means, *moved]), directions.reshape(-1, len(shift))
        mean = weights @ means
        covariance = (covariances.T @ totals) + (directions.T * (variants * variances).ravel()) @ directions
        return mean, covariance + ((means - mean).T * weights) @ (means - mean)

    def update(self):
        if self.time:
            self._add_rows()
        shared, cross = self.products.sum(axis=0), self.products[:, OWN]
        first = self._fit(shared, cross, TYPICAL_SD**2)
        variances = self._variances(shared, *first)
        _, inverses, solved, reduced = self._fit(shared, cross, variances)
        change = np.eye(SIZE + 1)
        change[TRACES, NUMBERS] = -self._mediation(first[-1], shared[0, 0])
        reduced, self.solved = change.T @ reduced @ change, solved @ change
        spread = np.linalg.inv(reduced[:BASE, :BASE] + np.eye(BASE))
        slopes = spread @ reduced[:BASE, BASE:]
        rest, ratio = reduced[BASE:, BASE:] - reduced[BASE:, :BASE] @ slopes, self.sd / self.unit
        mean, covariance = self._effects(rest[:-1, :-1] / ratio**2, rest[:-1, -1] / ratio)
        lift = np.vstack([-slopes[:, :-1], np.eye(len(mean))]) / ratio
        self.mean, self.covariance = lift @ mean, lift @ covariance @ lift.T
        self.mean[:BASE] += slopes[:, -1]
        self.covariance[:BASE, :BASE] += spread
        self.own_mean, self.own_covariance = self.solved @ np.append(-self.mean, 1), variances[0] * inverses


def trial(kind: str, world: World = WORLD, seed: int = 0) -> tuple[float, np.ndarray]:
    """The processor seconds spent in the policy, and every probability of treatment."""
    pilot_rng, people_rng, draws_rng = np.random.default_rng(seed).spawn(3)
    study, pilot, bed = study_of(world, "mixture"), pilot_of(world, pilot_rng), world.bed("right", people_rng)
    policy = Cohort(study, pilot) if kind == "cohort" else Script(study, pilot, world.people, world.points)
    people, seconds, found = np.arange(world.people), 0.0, []
    for point in range(world.points):
        (context, available), draws = bed.context(), draws_rng.random(world.people)
        seconds -= time.thread_time()
        if kind == "cohort":
            batch = policy.decide(people, point, context, available, draws)
            actions, chances = batch.actions, batch.probabilities[:, 1]
        else:
            actions, chances = policy.decide(context, available, draws)
        seconds += time.thread_time()
        outcomes = bed.respond(actions)
        seconds -= time.thread_time()
        policy.record_outcomes(people, point, outcomes) if kind == "cohort" else policy.record(outcomes)
        if point % 2:
            policy.update()
        seconds += time.thread_time()
        found.append(chances)
    return seconds, np.array(found)


def main() -> None:
    gap = np.abs(trial("cohort")[1] - trial("script")[1]).max()
    if gap > 1e-6:
        raise SystemExit(f"The script is not the same policy: probabilities differ by {gap:.2g}.")
    cohort, script = np.median([[trial(kind)[0] for kind in ("cohort", "script")] for _ in range(15)], axis=0)
    print(f"{WORLD.people} people, {WORLD.points} decisions, {WORLD.points // 2} updates")
    print(f"  Cohort {cohort * 1000:.0f} ms, script {script * 1000:.0f} ms; probabilities within {gap:.0e}")
    print(f"  {cohort / script:.2f}x the script's time (target: at most {TARGET:g}x)")


if __name__ == "__main__":
    main()
