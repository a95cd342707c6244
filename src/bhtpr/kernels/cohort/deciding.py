"""From a policy's preferences to a decision: availability, caps, the fallback, bounds and the draw."""

import math

import numpy as np

from bhtpr.kernels.cohort.timelines import NONE, link_rows, neighbours
from bhtpr.kernels.jit import allocating_kernel, inlined
from bhtpr.kernels.sampling import choose

# Why a decision did not follow the policy. The first that applies is given.
FOLLOWED, WITHDRAWN, UNAVAILABLE, DOSE_CAP, PAUSED, MISSING_CONTEXT, RUN_IN = range(7)
FLOORS, CEILINGS, FALLBACK = range(3)
RUNNING, FALLING_BACK, TREATING_NOBODY = range(3)
# What a window is measured in: decision points, microseconds, or the participant's calendar days.
POINTS, CLOCK, DAYS = range(3)
WHOLE_TRIAL = 2**62
MINUTE, DAY = 60 * 10**6, 86400 * 10**6


@inlined
def _local_day(row: np.void) -> int:
    return (row["time"] + MINUTE * row["utc_offset"]) // DAY


@allocating_kernel
def is_full(
    new: np.void,
    rows: np.ndarray,
    participants: np.ndarray,
    windows: np.ndarray,
    least_action: np.int64,
    step: float,
    longest_jump: float,
) -> bool:
    """Whether some window around a new row already holds its most rows with at least `least_action`.

    `windows` has rows of (most, within, unit). engine/windows.py explains the last two arguments.
    """
    person = participants[new["participant"]]
    for window in range(len(windows)):
        most, within, unit = windows[window, 0], windows[window, 1], windows[window, 2]
        if (person.doses if least_action else person.decisions) < most:
            continue
        if within == WHOLE_TRIAL:
            return True
        before, after = neighbours(rows, participants, new["participant"], new["time"])
        # distance[side, k] is how far away the kth such row on that side is.
        distance = np.full((2, most + 1), within)
        for side in range(2):
            row, time, far, found = after if side else before, new["time"], 0, 0
            distance[side, 0] = 0
            while row != NONE and found < most:
                gap, time = abs(rows[row].time - time), rows[row].time
                if unit == DAYS:
                    far = max((_local_day(rows[row]) - _local_day(new)) * (2 * side - 1), 0)
                elif unit == CLOCK:
                    far += gap
                else:
                    far += max(int(gap / step), 1) if step and gap <= step * longest_jump else 1
                if far >= within:
                    break
                if rows[row].action >= least_action:
                    found += 1
                    distance[side, found] = far
                row = rows[row].after if side else rows[row].before
        for earlier in range(most + 1):
            if distance[0, earlier] + distance[1, most - earlier] < within:
                return True
    return False


@allocating_kernel
def crowded(new: np.ndarray, rows: np.ndarray, participants: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Which new rows would make too many decision points in some window."""
    found = np.empty(len(new), np.bool_)
    for index in range(len(new)):
        found[index] = is_full(new[index], rows, participants, windows, np.int64(0), 0.0, 0.0)
    return found


@inlined
def _keep_bounds(preferences: np.ndarray, limits: np.ndarray, probabilities: np.ndarray) -> bool:
    """Floor + spare × share of the preferences. False, with nothing written, if they state no shares."""
    total = 0.0
    for action in range(len(preferences)):
        total += preferences[action] if preferences[action] >= 0.0 else math.nan
    if not 0.0 < total < math.inf:
        return False
    for action in range(len(preferences)):
        floor, ceiling = limits[FLOORS, action], limits[CEILINGS, action]
        probabilities[action] = min(floor + (ceiling - floor) * (preferences[action] / total), ceiling)
    return True


@allocating_kernel
def bounded(preferences: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The probabilities for (n, actions) preferences. Rows that state none get the fallback."""
    probabilities = np.empty(preferences.shape)
    for index in range(len(preferences)):
        if not _keep_bounds(preferences[index], limits, probabilities[index]):
            for action in range(limits.shape[1]):
                probabilities[index, action] = limits[FALLBACK, action]
    return probabilities


@allocating_kernel
def decide(
    new: np.ndarray,
    features: np.ndarray,
    preferences: np.ndarray,
    rows: np.ndarray,
    participants: np.ndarray,
    limits: np.ndarray,
    caps: np.ndarray,
    step: float,
    longest_jump: float,
    run_in: int,
    pause: int,
) -> np.ndarray:
    """Fill in the reason, availability and action of rows that are not yet logged; return the probabilities.

    No participant may have two of the new rows.
    """
    probabilities = bounded(preferences, limits)
    for index in range(len(new)):
        row = new[index]
        person = participants[row.participant]
        if person.withdrawn:
            # Nothing more is kept about someone who has left.
            row.reason, row.state = WITHDRAWN, NONE
            for column in range(features.shape[1]):
                features[index, column] = math.nan
        elif not row.available:
            row.reason = UNAVAILABLE
        elif len(caps) and is_full(row, rows, participants, caps, np.int64(1), step, longest_jump):
            row.reason = DOSE_CAP
        elif pause != RUNNING:
            row.reason = PAUSED
        elif row.state == NONE:
            row.reason = MISSING_CONTEXT
        else:
            row.reason = RUN_IN if person.decisions < run_in else FOLLOWED
        row.available = (row.reason == FOLLOWED or row.reason >= PAUSED) and pause != TREATING_NOBODY
        if row.reason != FOLLOWED:
            for action in range(limits.shape[1]):
                probabilities[index, action] = limits[FALLBACK, action] if row.available else action == 0
        row.action = choose(probabilities[index], row.draw)
    return probabilities


@allocating_kernel
def decide_and_link(
    new: np.ndarray,
    features: np.ndarray,
    preferences: np.ndarray,
    rules: tuple,
    rows: np.ndarray,
    participants: np.ndarray,
    probabilities: np.ndarray,
    first: int,
    last: int,
    per_day: int,
    longest_day: float,
) -> None:
    """`decide` and then `link_rows` for each new row in turn, so that caps count the ones before it."""
    limits, caps, step, longest_jump, run_in, pause = rules
    for index in range(first, last):
        at = index - first
        row, context, wanted = new[at : at + 1], features[at : at + 1], preferences[at : at + 1]
        found = decide(
            row, context, wanted, rows, participants, limits, caps, step, longest_jump, run_in, pause
        )
        rows[index] = new[at]
        for action in range(found.shape[1]):
            probabilities[index, action] = found[0, action]
        link_rows(rows, participants, probabilities, index, index + 1, per_day, longest_day)
