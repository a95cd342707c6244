"""The variance that a shared learner adds to an effect, found by refitting it in a bootstrap.

The weights of an excursion effect undo each decision's own probability. So the learner matters only if the
effect depends on earlier doses, which the learner set for everyone at once. That is the extra term of the
adaptive sandwich (Zhang, Janson and Murphy). Here it is simulated, as a sharp learner has no useful
derivative.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from bhtpr.analysis.final.data import TrialData
from bhtpr.analysis.final.estimators import Sample, estimate
from bhtpr.analysis.final.outcome_model import OutcomeModel, coefficients
from bhtpr.analysis.final.reruns import PolicyReruns, Randomization, RerunOptions, repeat
from bhtpr.analysis.final.terms import Terms
from bhtpr.analysis.means import group_means, ranks
from bhtpr.engine.growing_log import GrowingLog
from bhtpr.files.headers import matches
from bhtpr.kernels.cohort.timelines import NONE, TRACE_DECAY, discounted_sums
from bhtpr.study.sandwich import Effect, NoEstimateError, first_rows, standardized
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING

# Missing a dependence costs more than refitting in vain, so its test is lenient.
SIGNIFICANCE = 0.1


def dose_dependence(data: TrialData, model: OutcomeModel) -> list[Effect]:
    """For each dose, how its effect changes from no recent doses to one at every decision point.

    It is the slope on the trace of past draws, which is randomized and so cannot be confounded. It holds no
    context fixed, as doses may work through one.
    """
    found = []
    for dose in range(1, data.study.n_actions):
        rows = np.flatnonzero(model.used & (data.log.probabilities[:, dose] > 0))
        trace, contrasts = data.log.trace[rows], model.contrast(dose)[rows] - model.effects[rows, dose].mean()
        starts, size = first_rows(data.log.participant[rows]), trace @ trace
        if len(starts) < 2 or not size:
            found.append(Effect(0.0, np.inf, -np.inf, np.inf, 1.0))
            continue
        slope = trace @ contrasts / size
        error = np.linalg.norm(np.add.reduceat(trace * (contrasts - slope * trace), starts)) / size
        found.append(Effect.of(slope, error * (len(starts) / (len(starts) - 1)) ** 0.5, len(starts) - 1))
    return found


def is_clear(dependence: list[Effect]) -> bool:
    return any(each.p_value < SIGNIFICANCE / len(dependence) for each in dependence)


def recent_doses(before: np.ndarray, episode: np.ndarray, dose: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The discounted share of earlier decision points with a dose, as the trace is but uncentred."""
    totals, _ = discounted_sums(before, episode, dose, before[rows], episode[rows], TRACE_DECAY)
    return (1 - TRACE_DECAY) * totals


class FittedWorld(NamedTuple):
    """y = baseline + δ D + A (τ(context) + γ D + b), for recent doses D and the participant's own b."""

    participant: np.ndarray
    action: np.ndarray
    doses: np.ndarray  # D, as it was
    effects: np.ndarray  # (rows, actions): τ + γ D, as it was
    own: np.ndarray  # (participants, actions)
    slopes: np.ndarray  # γ, for each action
    delayed: float  # δ

    @classmethod
    def of(cls, data: TrialData, model: OutcomeModel, dependence: list[Effect]) -> FittedWorld:
        log, used, everything = data.log, model.used, np.arange(len(data.log))
        who, action = log.participant, np.where(data.action == MISSING, 0, data.action)
        doses = recent_doses(np.arange(NONE, len(log) - 1), data.episodes, 1.0 * (action > 0), everything)
        slopes = np.array([0.0, *(each.estimate for each in dependence)])
        effects, own = np.zeros(log.probabilities.shape), np.zeros((log.n_participants, len(slopes)))
        for dose in range(1, len(slopes)):
            contrasts = model.contrast(dose) - slopes[dose] * doses
            in_context = model.predicted(contrasts)
            effects[:, dose] = in_context + slopes[dose] * doses
            own[:, dose] = _own_effects(who, (contrasts - in_context) * used, used)
        untreated = data.outcome - effects[everything, action] - own[who, action]
        residuals = np.where(used, untreated - model.predicted(untreated), 0.0)
        # δ is the slope on the trace within participants.
        residuals, trace = (used * (each - group_means(who, each, used)) for each in (residuals, log.trace))
        return cls(who, action, doses, effects, own, slopes, float(trace @ residuals / (trace @ trace)))


def _own_effects(participant: np.ndarray, residuals: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Each participant's mean residual, shrunk so that these spread as much as people's true effects do."""
    counts = np.bincount(participant, used).clip(1)
    means = np.bincount(participant, residuals) / counts
    noise = np.bincount(participant, used * (residuals - means[participant]) ** 2) / counts**2
    spread = max(np.average(means**2 - noise, weights=counts), 0.0)
    return means * np.sqrt(spread / (spread + noise + 1e-300))


class _Replicate:
    """One trial in the fitted world: each term's true effect there, its estimate, and its usual variance."""

    def __init__(
        self, study: Study, world: FittedWorld, reruns: PolicyReruns, sample: Sample, numerator: float | None
    ) -> None:
        self._world, self._reruns, self._sample, self._numerator = world, reruns, sample, numerator
        self._derived = [each.key if each.recent else "" for each in study.state]
        # Signs go by the order of enrolment, so that the order of the table does not matter.
        self._enrolled = ranks(np.minimum.reduceat(reruns.places, first_rows(world.participant)))

    def __call__(self, rng: np.random.Generator) -> np.ndarray:
        world, doses = self._world, self._world.doses.copy()
        own = world.own * rng.choice([-1.0, 1.0], len(world.own))[self._enrolled, None]
        trial = self._reruns.draw(rng, partial(self._shift, own, doses))
        sample = self._sample._replace(
            action=trial.action,
            probabilities=trial.probabilities,
            outcome=trial.outcome,
            moderators=self._renewed(self._sample.moderators, trial),
            controls=self._renewed(self._sample.controls, trial),
        )
        found = np.full((3, len(world.slopes) - 1, 1 + len(sample.moderators.names)), np.nan)
        for dose in range(1, len(world.slopes)):
            try:
                fit = estimate(sample, dose, "difference", self._numerator)
            except NoEstimateError:
                continue
            rows = sample.complete & sample.could_draw(dose)
            terms, back = standardized(sample.moderators.values[rows])
            true = (world.effects[:, dose] + world.slopes[dose] * (doses - world.doses))[rows]
            projected = back @ coefficients(terms, true, np.ones(len(true)))
            found[:, dose - 1] = projected, fit.estimates, np.diagonal(fit.covariance)
        return found

    def _renewed(self, terms: Terms, trial: Randomization) -> Terms:
        """With the derived features of this rerun."""
        values = terms.values.copy()
        for at, name in enumerate(terms.names):
            for column in matches(self._derived, name):
                np.copyto(
                    values[:, at], trial.features[:, column], where=~np.isnan(trial.features[:, column])
                )
        return Terms(terms.names, values)

    def _shift(self, own: np.ndarray, doses: np.ndarray, log: GrowingLog, rows: np.ndarray) -> np.ndarray:
        """It also fills in `doses`."""
        world, places, new = self._world, self._reruns.in_table[rows], log.rows["action"][rows]
        doses[places] = recent_doses(log.rows["before"], log.rows["episode"], log.rows["dose"], rows)
        who, old, more = world.participant[places], world.action[places], doses[places] - world.doses[places]
        given = world.effects[places, new] + own[who, new] + (world.slopes[new] + world.delayed) * more
        return given - world.effects[places, old] - world.own[who, old]


def variance_factors(
    study: Study,
    world: FittedWorld,
    reruns: PolicyReruns,
    sample: Sample,
    numerator: float | None,
    options: RerunOptions,
) -> np.ndarray:
    """(doses, terms): what to multiply the usual variances by. Never under 1.

    An estimate is its own trial's true effect θ plus an error e. The usual variance is that of e, and the
    learner adds Var θ + 2 Cov(θ, e).
    """
    replicate = _Replicate(study, world, reruns, sample, numerator)
    found = np.array(repeat("Refitting the learner", replicate, reruns, options))
    true, estimates, variances = np.ma.masked_invalid(found).swapaxes(0, 1)
    added = estimates.var(axis=0, ddof=1) - (estimates - true).var(axis=0, ddof=1)
    return np.maximum(1 + added / variances.mean(axis=0), 1).filled(1.0)
