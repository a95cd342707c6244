"""Running a trial's randomization again, many times, on fresh draws."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bhtpr.analysis.final.data import TrialData
from bhtpr.analysis.final.recordings import NoRerunsError, places_in
from bhtpr.analysis.means import ranks
from bhtpr.engine.growing_log import Decisions
from bhtpr.engine.recording import Recording, Rerunner, Shift
from bhtpr.experiments.processes import Workers, one_thread
from bhtpr.experiments.threads import progress_bar
from bhtpr.kernels.cohort.deciding import FOLLOWED

# The mean difference from the logged probabilities, up to which reruns count as exact, and are used at all.
EXACT, NEAR = 1e-9, 0.05
# A rerun's work is counted in updates of a small trial, of about a millisecond each.
ROWS_FOR_AN_UPDATE, PEOPLE_FOR_AN_UPDATE, WORK_FOR_A_WORKER = 500, 200, 4000
# By default each question gets RERUNS, or as many as fit in this much work, which takes about half an hour.
RERUNS, FEWEST_RERUNS, WORK_UNASKED = 199, 19, 600_000
# Keeps the reruns' draws apart from those of a simulated trial with the same seed.
STREAM = int.from_bytes(b"reruns")


class Randomization(NamedTuple):
    """Of the trial or of one rerun, in the order of the table."""

    action: np.ndarray
    probabilities: np.ndarray
    features: np.ndarray
    followed: np.ndarray  # whether the policy set the probabilities, and no cap, pause or run-in
    policy: np.ndarray
    outcome: np.ndarray


def work_of(recording: Recording) -> float:
    updating = recording.n_updates * (1 + len(recording.names) / PEOPLE_FOR_AN_UPDATE)
    return updating + len(recording.decisions.rows) / ROWS_FOR_AN_UPDATE


class PolicyReruns:
    """The trial's own policy learns again from each rerun's actions."""

    def __init__(self, data: TrialData, recording: Recording, remedy: str) -> None:
        self.places, self._rerunner, self.work = (
            places_in(recording, data),
            Rerunner(recording),
            work_of(recording),
        )
        self.in_table = np.argsort(self.places)  # each row of the recording, in the table
        self.is_shareable = not any(change.own_policy for change in recording.changes)
        with one_thread():
            again = self._rerunner.run(recording.draws_for_logged_actions())
        logged = recording.decisions
        drawn = logged.rows["available"] | again.rows["available"]
        self.difference = float(np.abs(again.probabilities - logged.probabilities)[drawn].max(axis=1).mean())
        if self.difference > NEAR:
            raise NoRerunsError(
                "The policy, run again on the logged actions, gives probabilities that differ from the "
                f"logged ones by {self.difference:.2f} on average. {remedy}"
            )
        self.observed = self._ordered(again)._replace(
            action=data.action, probabilities=data.log.probabilities
        )

    def draw(self, rng: np.random.Generator, shift: Shift | None = None) -> Randomization:
        return self._ordered(self._rerunner.run(rng.random(len(self.places)), shift))

    def _ordered(self, decisions: Decisions) -> Randomization:
        rows, features, probabilities = decisions
        followed = rows["reason"] == FOLLOWED
        columns = rows["action"], probabilities, features, followed, rows["policy"], rows["outcome"]
        return Randomization(*(each.take(self.places, 0) for each in columns))


class ConstantReruns:
    """For a table whose probabilities never varied, and so need no policy."""

    difference, is_shareable = 0.0, True

    def __init__(self, data: TrialData) -> None:
        log, self._drawn = data.log, data.randomized
        if data.is_adaptive:
            raise NoRerunsError(
                "The probabilities varied, and only a trial's export or --db says by what rule."
            )
        probabilities = np.where(self._drawn[:, None], log.probabilities, np.eye(data.study.n_actions)[0])
        policy, self.work = np.zeros(len(log), int), len(log) / ROWS_FOR_AN_UPDATE / 10
        action = np.where(self._drawn, data.action, 0)
        self.observed = Randomization(action, probabilities, log.features, self._drawn, policy, data.outcome)
        # Draws go by id, so that the order of the table does not matter.
        self._places = ranks(ranks(data.names)[log.participant])

    def draw(self, rng: np.random.Generator, shift: Shift | None = None) -> Randomization:
        edges = self.observed.probabilities[self._drawn.argmax()].cumsum()[:-1]
        draws = rng.random(len(self._drawn))[self._places]
        return self.observed._replace(action=self._drawn * np.searchsorted(edges, draws))


type Reruns = PolicyReruns | ConstantReruns


class RerunOptions(NamedTuple):
    reruns: int | None  # None leaves it to the trial's size
    seed: int
    workers: int
    progress: bool

    @property
    def most_work(self) -> float:
        """Of one rerun, past which the tests are left out."""
        return WORK_UNASKED / FEWEST_RERUNS if self.reruns is None else np.inf

    def count(self, reruns: Reruns) -> int:
        fitting = min(max(int(WORK_UNASKED / reruns.work), FEWEST_RERUNS), RERUNS)
        return fitting if self.reruns is None else self.reruns


def repeat(
    label: str, measure: Callable[[np.random.Generator], Any], reruns: Reruns, options: RerunOptions
) -> list:
    """`measure` with each rerun's own generator. The result does not depend on the workers."""
    count = options.count(reruns)
    worthwhile = int(reruns.work * count / WORK_FOR_A_WORKER) if reruns.is_shareable else 1
    workers = max(min(options.workers, worthwhile), 1)
    found = {}
    with (
        one_thread(),
        Workers(partial(_numbered, measure, options.seed), workers) as pool,
        progress_bar(label, count, options.progress) as advance,
    ):
        for number, result in pool.map(range(count)):
            found[number] = result
            advance(1)
    return [found[number] for number in range(count)]


def repeat_with_no_effect(
    measures: Sequence[Callable[[Randomization], Any]], reruns: Reruns, options: RerunOptions
) -> list[tuple]:
    """For each measure, its values in the same reruns, in which every outcome stays put."""
    found = repeat("Testing for no effect", partial(_measured, measures, reruns), reruns, options)
    return list(zip(*found, strict=True))


def _measured(measures: Sequence[Callable], reruns: Reruns, rng: np.random.Generator) -> list:
    trial = reruns.draw(rng)
    return [measure(trial) for measure in measures]


def rank_p_value(observed: float, reruns: ArrayLike) -> float:
    """The share at least as large, counting the trial itself. Values equal but for rounding are ties."""
    return float(np.mean(np.append(reruns, observed) > observed - EXACT))


def _numbered(measure: Callable[[np.random.Generator], Any], seed: int, number: int) -> tuple[int, Any]:
    return number, measure(np.random.default_rng([STREAM, seed, number]))
