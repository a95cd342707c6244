"""Finding a table's rows in its trial's recording, or piecing that recording together from an export."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from bhtpr.analysis.final.data import TrialData
from bhtpr.engine.batches import clocks_of
from bhtpr.engine.clocks import Clock, set_clocks
from bhtpr.engine.engine import REASONS, Reason, new_rows
from bhtpr.engine.growing_log import Decisions
from bhtpr.engine.log import Log
from bhtpr.engine.missing_codes import are_codes
from bhtpr.engine.recording import Change, Recording
from bhtpr.errors import InputError
from bhtpr.kernels.cohort.deciding import FALLING_BACK, RUNNING, TREATING_NOBODY
from bhtpr.kernels.cohort.timelines import OUTCOME
from bhtpr.study.context import TIME_ZONE
from bhtpr.study.linking import episode_outcomes
from bhtpr.study.variables import MISSING

LOGGED = ("policy", "reason", "logged_at")


class NoRerunsError(Exception):
    """The policy cannot be run again. The message says why, and what would allow it."""


def places_in(recording: Recording, data: TrialData) -> np.ndarray:
    """For each row of the table, its row in the recording."""
    rows, numbers = recording.decisions.rows, {name: at for at, name in enumerate(recording.names)}
    people = np.array([numbers.get(name, MISSING) for name in data.names.tolist()])[data.log.participant]
    places = np.empty(len(people), np.int64)
    if len(people) == len(rows):
        places[np.lexsort((data.log.time, people))] = np.lexsort((rows["time"], rows["participant"]))
        if np.array_equal(rows["participant"][places], people) and np.array_equal(
            rows["action"][places], data.log.action
        ):
            return places
    raise InputError(
        f"{data.table.name} does not hold the trial's {len(rows):,} decisions. Pause the trial if it is "
        "still running, export it again, and only add columns."
    )


def check_unedited(recording: Recording, data: TrialData) -> None:
    """But for a spreadsheet's rounding."""
    places = places_in(recording, data)
    rows, features, probabilities = (each[places] for each in recording.decisions)
    log, sent = data.log, [at for at, each in enumerate(data.study.state) if each.column]
    pairs = {
        "probabilities": (probabilities, log.probabilities),
        "contexts": (features[:, sent], log.features[:, sent]),
    }
    if data.study.reward.is_immediate:
        pairs["outcomes"] = rows["sent_outcome"], log.outcome
    elif data.study.reward.column:
        paid = episode_outcomes(rows["sent_outcome"], data.episodes)
        pairs["outcomes"] = paid[log.ends], log.outcome[log.ends]
    for name, both in pairs.items():
        is_code = are_codes(both[0]) & np.isnan(both[1])
        if not (np.isclose(*both, rtol=1e-6, atol=1e-6, equal_nan=True) | is_code).all():
            raise InputError(
                f"{data.table.name} has other {name} than the trial. Export it again, and only add columns. "
                "To analyse an edited table, give it with the study file and no --db."
            )


def recording_of_export(data: TrialData, previous: Sequence[Log]) -> Recording:
    """An export does not say when outcomes came. Each is taken to come before the next decision or update."""
    if not all(map(data.table.has, LOGGED)) or (data.action == MISSING).any():
        raise NoRerunsError("The export has been edited, and lacks columns or values. Give the trial's --db.")
    log, frame = data.log, data.columns(LOGGED).frame
    policy = frame["policy"].cast(pl.Int64, strict=False).fill_null(0).to_numpy()
    # Ids such as 2 and 10 are most often enrolled in the order of their numbers.
    by_id = np.lexsort((data.names, np.char.str_len(data.names)))
    people = np.argsort(by_id)[log.participant]
    moments = frame["logged_at"].rank("dense").fill_null(0).to_numpy()
    order = np.lexsort((people, log.time, moments, policy))

    rows = new_rows(len(log))
    rows["entry"], rows["participant"] = 1 + 2 * np.arange(len(log)), people[order]
    rows["time"], rows["episode"] = data.times[order], data.episodes[order]
    rows["action"], rows["available"] = log.action[order], log.available[order]
    codes = {reason: code for code, reason in enumerate(REASONS) if reason}
    rows["reason"] = frame["reason"].cast(pl.String).replace_strict(codes, default=0).to_numpy()[order]
    if data.study.policy.has_daily_cap:
        set_clocks(rows, _clocks(data, order))
    values = np.where(log.ends, log.outcome, np.nan) if data.study.reward.at == "episode_end" else log.outcome
    paid = np.flatnonzero(~np.isnan(values[order]) & bool(data.study.reward.column))
    outcomes = np.zeros(len(paid), OUTCOME)
    outcomes["entry"], outcomes["row"], outcomes["value"] = 2 + 2 * paid, paid, values[order][paid]

    updates, pauses = np.diff(policy[order], prepend=0), _pauses(rows)
    changes = [Change(0, data.study, RUNNING, 0)]
    for row in np.flatnonzero(updates | np.diff(pauses, prepend=RUNNING)).tolist():
        changes.append(Change(2 * row, data.study, int(pauses[row]), 2 * row if updates[row] else None))
    decisions = Decisions(rows, log.features[order], log.probabilities[order])
    return Recording(previous, data.names[by_id].tolist(), decisions, outcomes, changes)


def _pauses(rows: np.ndarray) -> np.ndarray:
    """The pause at each row. Where another reason came first, it is taken to be as before."""
    paused = rows["reason"] == REASONS.index(Reason.PAUSED)
    pauses = np.where(paused, np.where(rows["available"], FALLING_BACK, TREATING_NOBODY), RUNNING)
    return pauses[np.maximum.accumulate(np.where(paused | rows["available"], np.arange(len(rows)), 0))]


def _clocks(data: TrialData, order: np.ndarray) -> list[Clock]:
    zones = (
        data.columns([TIME_ZONE]).frame[TIME_ZONE].to_numpy()[order] if data.table.has(TIME_ZONE) else None
    )
    return clocks_of(data.study, pl.Series(data.times[order]).cast(pl.Datetime("us", "UTC")).to_list(), zones)
