"""From a policy's preferences to a decision: availability, caps, the fallback, bounds and the draw."""

import math

import numpy as np

from bhtpr.kernels.cohort.timelines import NONE, neighbours
from bhtpr.kernels.jit import allocating_kernel, inlined
from bhtpr.kernels.sampling import choose

# Why a decision did not follow the policy. The first that applies is given.
FOLLOWED, WITHDRAWN, UNAVAILABLE, DOSE_CAP, PAUSED, MISSING_CONTEXT, RUN_IN = range(7)
FLOORS, CEILINGS, FALLBACK = range(3)
WHOLE_TRIAL = 2**62


@allocating_kernel
def _breaks_cap(
    rows: np.ndarray, before: int, after: int, time: int, doses: int, within: int, by_index: bool
) -> bool:
    """Whether some `within` decision points around this one already hold `doses` doses."""
    # distance[side, k] is how far away the kth dose on that side is.
    distance = np.full((2, doses + 1), within)
    for side in range(2):
        row, steps, found = after if side else before, 0, 0
        distance[side, 0] = 0
        while row != NONE and found < doses:
            steps = abs(rows[row].time - time) if by_index else steps + 1
            if steps >= within:
                break
            if rows[row].action > 0:
                found += 1
                distance[side, found] = steps
            row = rows[row].after if side else rows[row].before
    for earlier in range(doses + 1):  # noqa: SIM110 (Numba has no generators here)
        if distance[0, earlier] + distance[1, doses - earlier] < within:
            return True
    return False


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
    by_index: bool,
    run_in: int,
    paused: bool,
) -> np.ndarray:
    """Fill in the reason, availability and action of rows that are not yet logged; return the probabilities.

    `caps` has rows of (doses, within). No participant may have two of the new rows.
    """
    probabilities = bounded(preferences, limits)
    for index in range(len(new)):
        row = new[index]
        person = participants[row.participant]
        capped = False
        for cap in range(len(caps)):
            doses, within = caps[cap, 0], caps[cap, 1]
            if row.available and not capped and person.doses >= doses:
                before, after = neighbours(rows, participants, row.participant, row.time)
                capped = within == WHOLE_TRIAL or _breaks_cap(
                    rows, before, after, row.time, doses, within, by_index
                )
        if person.withdrawn:
            # Nothing more is kept about someone who has left.
            row.reason, row.state = WITHDRAWN, NONE
            for column in range(features.shape[1]):
                features[index, column] = math.nan
        elif not row.available:
            row.reason = UNAVAILABLE
        elif capped:
            row.reason = DOSE_CAP
        elif paused:
            row.reason = PAUSED
        elif row.state == NONE:
            row.reason = MISSING_CONTEXT
        else:
            row.reason = RUN_IN if person.decisions < run_in else FOLLOWED
        row.available = row.reason == FOLLOWED or row.reason >= PAUSED
        if row.reason != FOLLOWED:
            for action in range(limits.shape[1]):
                probabilities[index, action] = limits[FALLBACK, action] if row.available else action == 0
        row.action = choose(probabilities[index], row.draw)
    return probabilities
