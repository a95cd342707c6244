"""Each participant's decisions as a list linked in time order, whatever order they were logged in.

Rows and outcomes are only ever added, each with a rising `entry`. So the log as of an earlier entry can be
read by passing over what came later.
"""

import math

import numpy as np

from bhtpr.kernels.jit import allocating_kernel, inlined, kernel

NONE = -1
# A row's offset is the request's own, or the same as the study's zone, or that zone's for want of one.
OWN, AS_STUDY, ASSUMED = range(3)
# What each trace of past draws keeps at a decision point. They last for about 1, 2, 5 and 20.
DECAYS = (0.0, 0.5, 0.8, 0.95)
# Of the one trace that stands for recent doses in an analysis or a rehearsal.
TRACE_DECAY = DECAYS[2]
# A discounted sum ends where its weights fall below this.
LEAST_WEIGHT = 1e-3

ROW = np.dtype(
    [
        ("time", np.int64),
        ("logged_at", np.float64),
        ("draw", np.float64),
        ("sent_outcome", np.float64),  # the latest that was recorded
        ("outcome", np.float64),  # the same, unless it is taken for a missing-value code
        ("dose", np.float64),  # 1 for any action but the first
        ("centred_dose", np.float64),  # that, minus its probability
        ("traces", np.float64, len(DECAYS)),
        ("entry", np.int64),
        ("participant", np.int32),
        ("episode", np.int32),
        ("state", np.int32),
        ("policy", np.int32),
        ("before", np.int32),
        ("after", np.int32),
        ("last_outcome", np.int32),
        ("utc_offset", np.int16),  # of the participant's clock, in minutes
        ("offset_source", np.int8),
        ("offsets_seen", np.bool_),  # this or an earlier row's timestamp had an offset other than 0
        ("action", np.int8),
        ("available", np.bool_),
        ("reason", np.int8),
        ("on_schedule", np.bool_),
    ],
    align=True,
)
OUTCOME = np.dtype([("entry", np.int64), ("value", np.float64), ("row", np.int32), ("replaces", np.int32)])
# `cursor` is the row that was last looked at, as the next search usually ends beside it.
PARTICIPANT = np.dtype(
    [
        ("least_gap", np.float64),  # between two of their rows; set at their first
        ("cursor", np.int32),
        ("last_stated", np.int32),  # their latest row whose offset was not assumed; set at their first
        ("last_late", np.int32),  # the last row that was logged after one with a later time
        ("decisions", np.int32),
        ("doses", np.int32),
        ("withdrawn", np.bool_),
    ],
    align=True,
)


@inlined
def neighbours(rows: np.ndarray, participants: np.ndarray, participant: int, time: int) -> tuple[int, int]:
    """The participant's last row up to `time`, and their first row after it."""
    if participants[participant].decisions == 0:
        return NONE, NONE
    before = participants[participant].cursor
    after = rows[before].after
    while before != NONE and rows[before].time > time:
        before, after = rows[before].before, before
    while after != NONE and rows[after].time <= time:
        before, after = after, rows[after].after
    participants[participant].cursor = before if before != NONE else after
    return before, after


@inlined
def least_gap(rows: np.ndarray, person: np.void, before: int, after: int, time: int) -> float:
    """The participant's least gap, once they have a row at `time` between these two."""
    gap = person["least_gap"] if person["decisions"] else math.inf
    for row in (before, after):
        if row != NONE:
            gap = min(gap, abs(rows[row].time - time))
    return gap


@allocating_kernel
def find_rows(
    rows: np.ndarray, participants: np.ndarray, who: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each participant and time: its row or NONE, and their last row up to that time or NONE."""
    exact, latest = np.full(len(who), NONE), np.empty(len(who), np.int64)
    for index in range(len(who)):
        latest[index] = before = neighbours(rows, participants, who[index], times[index])[0]
        if before != NONE and rows[before].time == times[index]:
            exact[index] = before
    return exact, latest


@allocating_kernel
def discounted_sums(
    before: np.ndarray,
    episodes: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    own_episodes: np.ndarray,
    decay: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Σ decayᵏ value and Σ decayᵏ, from each of `starts` back through its episode, over the known values."""
    totals, weights = np.empty(len(starts)), np.empty(len(starts))
    for index in range(len(starts)):
        row, weight, total, whole = starts[index], 1.0, 0.0, 0.0
        while row != NONE and episodes[row] == own_episodes[index] and weight >= LEAST_WEIGHT:
            if not math.isnan(values[row]):
                total += weight * values[row]
                whole += weight
            weight *= decay
            row = before[row]
        totals[index], weights[index] = total, whole
    return totals, weights


@inlined
def _set_traces(
    traces: np.ndarray, before: np.ndarray, episodes: np.ndarray, centred: np.ndarray, row: int, whole: int
) -> None:
    """Carry on from an earlier row's traces. Those of rows numbered below `whole` may lack a late draw."""
    for index in range(len(DECAYS)):
        decay, total, weight, past = DECAYS[index], 0.0, 1.0, before[row]
        while past != NONE and episodes[past] == episodes[row]:
            total += weight * (1.0 - decay) * centred[past]
            weight *= decay
            if past >= whole:
                total += weight * traces[past, index]
                break
            past = before[past]
        traces[row, index] = total


@kernel
def fill_traces(traces: np.ndarray, before: np.ndarray, episodes: np.ndarray, centred: np.ndarray) -> None:
    """For a table whose rows are in order."""
    for row in range(len(traces)):
        _set_traces(traces, before, episodes, centred, row, 0)


@kernel
def link_rows(
    rows: np.ndarray,
    participants: np.ndarray,
    probabilities: np.ndarray,
    first: int,
    last: int,
    per_day: int,
    longest_day: float,
) -> None:
    """Put rows[first:last] into their participants' timelines.

    A row is on schedule if it and the `per_day` rows before it span no more than `longest_day`.
    """
    for index in range(first, last):
        row = rows[index]
        person = participants[row.participant]
        row.before, row.after = neighbours(rows, participants, row.participant, row.time)
        if row.before != NONE:
            rows[row.before].after = index
        if row.after != NONE:
            rows[row.after].before = index
        person.least_gap = least_gap(rows, person, row.before, row.after, row.time)
        person.cursor = index
        stated = person.last_stated if person.decisions else NONE
        is_latest = row.offset_source != ASSUMED and (stated == NONE or rows[stated].time < row.time)
        person.last_stated = index if is_latest else stated
        person.decisions += 1
        person.doses += row.action > 0
        row.sent_outcome, row.outcome, row.last_outcome = np.nan, np.nan, NONE
        row.dose = row.action > 0
        row.centred_dose = row.dose - (1.0 - probabilities[index, 0])
        _set_traces(
            rows["traces"], rows["before"], rows["episode"], rows["centred_dose"], index, person.last_late
        )
        if row.after != NONE:
            person.last_late = index
        earliest = index
        for _ in range(per_day):
            if rows[earliest].before != NONE:
                earliest = rows[earliest].before
        row.on_schedule = row.time - rows[earliest].time <= longest_day


@kernel
def link_outcomes(rows: np.ndarray, outcomes: np.ndarray, first: int, last: int) -> None:
    for index in range(first, last):
        row = rows[outcomes[index].row]
        outcomes[index].replaces = row.last_outcome
        row.last_outcome, row.outcome = index, outcomes[index].value


@allocating_kernel
def as_of(rows: np.ndarray, outcomes: np.ndarray, chosen: np.ndarray, entries: np.ndarray) -> tuple:
    """Each chosen row's outcome, and the rows before and after it, as they stood at its one of `entries`."""
    values = np.full(len(chosen), np.nan)
    befores, afters = np.empty(len(chosen), np.int64), np.empty(len(chosen), np.int64)
    for index in range(len(chosen)):
        row, entry = rows[chosen[index]], entries[index]
        outcome, before, after = row.last_outcome, row.before, row.after
        while outcome != NONE and outcomes[outcome].entry > entry:
            outcome = outcomes[outcome].replaces
        while before != NONE and rows[before].entry > entry:
            before = rows[before].before
        while after != NONE and rows[after].entry > entry:
            after = rows[after].after
        if outcome != NONE:
            values[index] = outcomes[outcome].value
        befores[index], afters[index] = before, after
    return values, befores, afters
