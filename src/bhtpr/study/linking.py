"""Turning ordered rows into transitions, with a reason for every row that starts none."""

import numpy as np

from bhtpr.errors import InputError
from bhtpr.files.cells import quoted
from bhtpr.files.tables import Table
from bhtpr.study.layout import Layout
from bhtpr.study.records import Records
from bhtpr.study.spec import Study
from bhtpr.study.states import MISSING, SENTINELS


def link(
    study: Study,
    table: Table,
    layout: Layout,
    arrays: dict[str, np.ndarray],
    same_series: np.ndarray,
    linked: np.ndarray,
    dropped: dict[str, int],
    notes: list[str],
) -> Records:
    """`same_series` and `linked` relate each row but the last to the row after it."""
    participant, state = arrays["participant"], arrays["state"]
    size = len(state)
    rows = size + sum(dropped.values())
    action = arrays.get("action", np.zeros(size, np.int8))
    flag = arrays.get("available", np.ones(size, np.int8))
    available = flag == 1
    same_person = participant[1:] == participant[:-1]

    def padded(relation: np.ndarray) -> np.ndarray:
        return np.append(relation, False)[:size]

    starts = np.ones(size, bool)
    for reason, passes in (
        ("unavailable", lambda: flag != 0),
        ("missing availability", lambda: available),
        ("missing state", lambda: state != MISSING),
        ("missing action", lambda: action != MISSING),
        ("last row", lambda: padded(same_person)),
        ("end of episode", lambda: padded(same_series)),
        ("gap", lambda: padded(linked)),
        ("missing next state", lambda: padded(state[1:] != MISSING)),
    ):
        before = np.count_nonzero(starts)
        starts &= passes()
        dropped[reason] = int(before - np.count_nonzero(starts))
    next_state = np.full(size, MISSING, np.int32)
    np.copyto(next_state[:-1], state[1:], where=starts[:-1])

    if treated := np.count_nonzero((flag == 0) & (action > 0)):
        notes.append(
            f"{treated:,} unavailable row(s) record a treatment. They were not counted as decisions."
        )
    is_decision = available & (state != MISSING) & (action != MISSING)
    outcome, ends = arrays["outcome"] if layout.reward else np.full(size, np.nan), np.zeros(size, bool)
    if layout.reward:
        notes += _unlisted_marker(outcome, layout.reward)
    if study.known_rewards is not None:
        outcome[is_decision] = np.array(study.known_rewards)[state[is_decision], action[is_decision]]
    elif study.reward.at == "episode_end" and layout.reward and size:
        episode = np.cumsum(np.append(False, ~same_series), dtype=np.int32)
        totals = _episode_outcomes(outcome, episode, arrays["row"], table, layout.reward)
        outcome, ends = _paid_at_the_end(totals, episode, is_decision)
    # Rows that were left out may have held all of someone's data.
    n_participants = int(np.count_nonzero(~same_person)) + 1 if size else 0
    if size and participant[-1] >= n_participants:
        participant = np.cumsum(np.append(False, ~same_person), dtype=np.int32)
    return Records(
        participant=participant,
        state=state,
        action=action,
        available=available,
        probability=arrays.get("probability"),
        outcome=outcome,
        next_state=next_state,
        linked=padded(linked),
        ends=ends,
        row=arrays["row"],
        controls={
            name.removeprefix("control "): values
            for name, values in arrays.items()
            if name.startswith("control ")
        },
        n_participants=n_participants,
        n_states=study.n_states,
        n_actions=study.n_actions,
        source=table.name,
        rows=rows,
        dropped={reason: count for reason, count in dropped.items() if count},
        notes=tuple(notes),
    )


def _unlisted_marker(outcome: np.ndarray, column: str) -> list[str]:
    """A caution if the only negative outcome is a usual code for a missing value."""
    lowest = float(np.fmin.reduce(outcome, initial=0.0))
    if lowest not in SENTINELS or (count := np.sum(outcome == lowest)) < np.sum(outcome < 0):
        return []
    return [
        f"{count:,} outcome(s) in {quoted(column)} are {lowest:.0f}, and were taken as real. If that is a "
        "code for a missing value, add it to `missing` in the study file."
    ]


def _episode_outcomes(
    outcome: np.ndarray, episode: np.ndarray, row: np.ndarray, table: Table, column: str
) -> np.ndarray:
    """Each episode's one outcome, which any or all of its rows may hold. Zeros before it are placeholders."""
    recorded = np.flatnonzero(~np.isnan(outcome))
    totals = np.full(int(episode[-1]) + 1, np.nan)
    last = recorded[np.diff(episode[recorded], append=-1) != 0]
    totals[episode[last]] = outcome[last]
    conflicts = recorded[(outcome[recorded] != totals[episode[recorded]]) & (outcome[recorded] != 0)]
    if len(conflicts):
        first = conflicts[0]
        raise InputError(
            f"{table.name}, row {row[first] + table.first_row}, column {quoted(column)}: "
            f"{quoted(outcome[first])} is not the episode's final outcome, {quoted(totals[episode[first]])}. "
            'Give one outcome for each episode, or remove at = "episode_end" from the study file.'
        )
    return totals


def _paid_at_the_end(
    totals: np.ndarray, episode: np.ndarray, is_decision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An episode's last decision earns its outcome and the others nothing. With no outcome it is censored."""
    decisions = np.flatnonzero(is_decision)
    last = decisions[np.diff(episode[decisions], append=-1) != 0]
    outcome, ends = np.where(is_decision, 0.0, np.nan), np.zeros(len(episode), bool)
    outcome[last] = totals[episode[last]]
    ends[last] = ~np.isnan(outcome[last])
    return outcome, ends
