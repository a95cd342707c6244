"""How long a rehearsal will take: to spare a small one the start of workers, and to refuse a huge one."""

import time
from collections import Counter
from collections.abc import Sequence

from bhtpr.engine.log import Log
from bhtpr.engine.policy import Policy
from bhtpr.errors import InputError
from bhtpr.experiments.threads import count_workers
from bhtpr.rehearsal.driver import learns
from bhtpr.rehearsal.trials import RunRequest, TrialSimulator

MAX_HOURS = 24
SECONDS_PER_ROUND, SECONDS_PER_POINT, SECONDS_TO_START_A_WORKER = 5e-5, 1.5e-6, 3.0
ROWS_TO_TIME = 500


def workers_worth_starting(simulator: TrialSimulator, requests: Sequence[RunRequest], workers: int) -> int:
    seconds = _seconds_for(simulator, requests)
    workers = max(min(workers, len(requests), int(seconds / SECONDS_TO_START_A_WORKER)), 1)
    if (hours := seconds / min(workers, count_workers(None)) / 3600) > MAX_HOURS:
        raise InputError(
            f"This rehearsal would take about {hours:,.0f} hours on {workers} worker(s), and the limit is "
            f"{MAX_HOURS}. Use fewer runs, sizes, participants, decisions, updates or state variables."
        )
    return workers


def _seconds_for(simulator: TrialSimulator, requests: Sequence[RunRequest]) -> float:
    log, seconds = simulator.logs[0], 0.0
    updating = {
        each: _seconds_to_update(simulator.first_policy(each).policy, log) for each in simulator.methods
    }
    trials = Counter((request.participants, method) for request in requests for _, method in request.arms)
    for (size, method), count in sorted(trials.items()):
        timetable = simulator.timetable(size)
        deciding = SECONDS_PER_ROUND * len(timetable.round_starts) + SECONDS_PER_POINT * len(timetable)
        seconds += count * (deciding + len(timetable.updates) * updating[method])
    return seconds


def _seconds_to_update(policy: Policy, log: Log) -> float:
    """Measured, as it varies a hundredfold with the study. Twice, as the first may have to compile."""
    if not learns(policy):
        return 0.0
    taken = []
    for first in range(2):
        started = time.thread_time()
        policy.update(policy.start(), log[first : first + ROWS_TO_TIME])
        taken.append(time.thread_time() - started)
    return min(taken)
