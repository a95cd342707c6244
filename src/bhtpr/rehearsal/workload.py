"""How long a rehearsal will take: to spare a small one the start of workers, and to refuse a huge one."""

import time

from bhtpr.engine.log import Log
from bhtpr.engine.policy import Policy
from bhtpr.errors import InputError
from bhtpr.experiments.threads import count_workers
from bhtpr.rehearsal.driver import learns
from bhtpr.rehearsal.trials import TrialSimulator

MAX_HOURS = 24
SECONDS_PER_ROUND, SECONDS_PER_POINT, SECONDS_TO_START_A_WORKER = 5e-5, 1.5e-6, 3.0
ROWS_TO_TIME = 500


def workers_worth_starting(simulator: TrialSimulator, runs: int, workers: int) -> int:
    seconds = runs * seconds_per_run(simulator)
    workers = max(min(workers, runs - 1, int(seconds / SECONDS_TO_START_A_WORKER)), 1)
    if (hours := seconds / min(workers, count_workers(None)) / 3600) > MAX_HOURS:
        raise InputError(
            f"This rehearsal would take about {hours:,.0f} hours on {workers} worker(s), and the limit is "
            f"{MAX_HOURS}. Use fewer runs, sizes, participants, decisions, updates or state variables."
        )
    return workers


def seconds_per_run(simulator: TrialSimulator) -> float:
    log, seconds = simulator.logs[0], 0.0
    updating = {
        each: _seconds_to_update(simulator.first_policy(each).policy, log) for each in simulator.methods
    }
    for size, timetable in simulator.timetables.items():
        deciding = SECONDS_PER_ROUND * len(timetable.round_starts) + SECONDS_PER_POINT * len(timetable)
        seconds += sum(deciding + len(timetable.updates) * updating[each] for _, each in simulator.arms(size))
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
