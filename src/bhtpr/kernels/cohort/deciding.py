"""From a policy's preferences to a decision: availability, caps, the fallback, bounds and the draw."""

import math

import numpy as np

from bhtpr.kernels.cohort.timelines import ASSUMED, NONE, OWN, least_gap, link_rows, neighbours
from bhtpr.kernels.jit import allocating_kernel, inlined, kernel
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
def _local_day(row: np.void, calendar: tuple) -> int:
    """`calendar` is an offset, and the last entry at which it replaces an assumed one."""
    offset, through = calendar
    is_replaced = row["offset_source"] == ASSUMED and row["entry"] <= through
    return (row["time"] + MINUTE * (offset if is_replaced else row["utc_offset"])) // DAY


@kernel
def _distance(
    new: np.void,
    rows: np.ndarray,
    row: int,
    count: int,
    window: np.ndarray,
    least_action: np.int64,
    step: float,
    longest_jump: float,
    calendar: tuple,
) -> int:
    """How far the `count`th row with at least `least_action` is from a new one, going on from its neighbour.

    It stops at the window's length.
    """
    within, unit = window[1], window[2]
    time, far = new["time"], 0
    while count and row != NONE and far < within:
        gap, time = abs(rows[row].time - time), rows[row].time
        is_later = time > new["time"]
        if unit == DAYS:
            far = max((_local_day(rows[row], calendar) - _local_day(new, calendar)) * (2 * is_later - 1), 0)
        elif unit == CLOCK:
            far += gap
        else:
            far += max(int(gap / step), 1) if step and gap <= step * longest_jump else 1
        count -= rows[row].action >= least_action
        row = rows[row].after if is_later else rows[row].before
    return within if count else min(far, within)


@kernel
def _is_full(
    new: np.void,
    rows: np.ndarray,
    participants: np.ndarray,
    windows: np.ndarray,
    least_action: np.int64,
    steps: tuple,
    calendar: tuple,
) -> bool:
    """Whether some window around a new row already holds its most rows with at least `least_action`.

    `windows` has rows of (most, within, unit), and `steps` is engine/windows.py's `Steps`.
    """
    person, (size, longest, single) = participants[new["participant"]], steps
    for index in range(len(windows)):
        window = windows[index]
        most, within = window[0], window[1]
        if (person.doses if least_action else person.decisions) < most:
            continue
        if within == WHOLE_TRIAL:
            return True
        before, after = neighbours(rows, participants, new["participant"], new["time"])
        step = size if least_gap(rows, person, before, after, new["time"]) < size * single else 0.0
        for later in range(most + 1):
            ahead = _distance(new, rows, after, later, window, least_action, step, longest, calendar)
            if ahead == within:
                break
            behind = _distance(new, rows, before, most - later, window, least_action, step, longest, calendar)
            if ahead + behind < within:
                return True
    return False


@inlined
def _is_capped(
    new: np.void, rows: np.ndarray, participants: np.ndarray, caps: np.ndarray, steps: tuple, rezoned: int
) -> bool:
    """Whether a dose would break a cap, in any calendar that the participant may live by.

    A row with no offset of its own counts at the participant's latest. It also counts at 0 once the app has
    sent offsets, and until then in the study's zone, which was last amended at the entry `rezoned`.
    """
    person = participants[new["participant"]]
    if not person["doses"]:
        return False
    likely = other = (np.int64(new["utc_offset"]), rezoned)
    stated = person["last_stated"]
    if new["offset_source"] == OWN:
        likely = other = (np.int64(new["utc_offset"]), WHOLE_TRIAL)
    elif new["offset_source"] == ASSUMED and stated != NONE and rows[stated].offset_source == OWN:
        likely = (np.int64(rows[stated].utc_offset), WHOLE_TRIAL)
    if new["offsets_seen"]:
        other = (np.int64(0), WHOLE_TRIAL)
    return _is_full(new, rows, participants, caps, np.int64(1), steps, likely) or (
        other != likely and _is_full(new, rows, participants, caps, np.int64(1), steps, other)
    )


@kernel
def mark_crowded(
    new: np.ndarray, rows: np.ndarray, participants: np.ndarray, windows: np.ndarray, found: np.ndarray
) -> None:
    """Which new rows would make too many decision points in some window."""
    zero = np.int64(0)
    for index in range(len(new)):
        found[index] = _is_full(new[index], rows, participants, windows, zero, (0.0, 0.0, 0.0), (zero, zero))


@allocating_kernel
def bounded(preferences: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Floor + spare × share of the (n, actions) preferences. Rows that state no shares get the fallback."""
    probabilities = np.zeros(preferences.shape)
    for row in range(len(preferences)):
        total = 0.0
        for action in range(preferences.shape[1]):
            total += preferences[row, action] if preferences[row, action] >= 0.0 else math.nan
        for action in range(preferences.shape[1]):
            floor, ceiling = limits[FLOORS, action], limits[CEILINGS, action]
            shared = min(floor + (ceiling - floor) * (preferences[row, action] / total), ceiling)
            probabilities[row, action] = shared if 0.0 < total < math.inf else limits[FALLBACK, action]
    return probabilities


@kernel
def decide(
    new: np.ndarray,
    features: np.ndarray,
    probabilities: np.ndarray,
    rules: tuple,
    rows: np.ndarray,
    participants: np.ndarray,
) -> None:
    """Fill in the reason, availability and action of rows that are not yet logged.

    `probabilities` come from `bounded`, and are replaced where there is a reason not to follow them. No
    participant may have two of the new rows.
    """
    limits, caps, steps, rezoned, run_in, pause = rules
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
        elif len(caps) and _is_capped(row, rows, participants, caps, steps, rezoned):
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


@kernel
def decide_and_link(
    new: np.ndarray,
    features: np.ndarray,
    rules: tuple,
    rows: np.ndarray,
    participants: np.ndarray,
    probabilities: np.ndarray,
    first: int,
    last: int,
    per_day: int,
    longest_day: float,
) -> None:
    """`decide` and then `link_rows` for each new row in turn, so that caps count the ones before it.

    `probabilities` is the log's, and already holds the new rows' bounded ones.
    """
    for index in range(first, last):
        at = index - first
        row, chances = new[at : at + 1], probabilities[index : index + 1]
        decide(row, features[at : at + 1], chances, rules, rows, participants)
        rows[index] = new[at]
        link_rows(rows, participants, probabilities, index, index + 1, per_day, longest_day)
