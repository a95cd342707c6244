"""Turning ordered rows into transitions, with a reason for every row that starts none."""

import numpy as np

from bhtpr.errors import InputError
from bhtpr.files.cells import quoted
from bhtpr.files.tables import Table
from bhtpr.study.linking import contradicts, last_decisions
from bhtpr.study.reading.final_outcomes import Episodes
from bhtpr.study.reading.layout import Layout
from bhtpr.study.reading.records import Records
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING

MANY_BLANK = 0.2
IF_BLANK_IS_UNTREATED = (
    'If a blank action means no treatment, fill those cells with a word such as "none", and list it first in '
    "`actions`."
)


def account(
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
    if (blank := np.count_nonzero(available & (action == MISSING))) > MANY_BLANK * np.count_nonzero(
        available
    ):
        notes.append(f"{blank:,} available row(s) have no action, and were left out. {IF_BLANK_IS_UNTREATED}")
    is_decision = available & (state != MISSING) & (action != MISSING)
    outcome, ends = arrays["outcome"] if layout.reward else np.full(size, np.nan), np.zeros(size, bool)
    episode = np.cumsum(np.append(False, ~same_series)[:size], dtype=np.int32)
    if study.known_rewards is not None:
        outcome[is_decision] = np.array(study.known_rewards)[state[is_decision], action[is_decision]]
    elif study.reward.at == "episode_end" and layout.reward and size:
        episodes = Episodes(
            table, layout.table, episode, arrays["ticks"], padded(linked), is_decision, arrays["row"]
        )
        has_range = bool(study.reward.range) and layout.same_unit
        totals = episodes.outcomes(outcome, layout.reward, notes, has_range, logged=layout.kind == "export")
        _check_outcomes(outcome, totals, arrays["row"], table, layout.reward)
        last, outcome = last_decisions(episode, is_decision), np.where(is_decision, 0.0, np.nan)
        outcome[last], ends[last] = totals[last], ~np.isnan(totals[last])
    # Rows that were left out may have held all of someone's data.
    n_participants = int(np.count_nonzero(~same_person)) + 1 if size else 0
    if size and participant[-1] >= n_participants:
        participant = np.cumsum(np.append(False, ~same_person), dtype=np.int32)
    return Records(
        participant=participant,
        time=arrays["ticks"],
        episode=episode,
        features=arrays["features"],
        state=state,
        action=action,
        available=available,
        probability=arrays.get("probability"),
        dose_probabilities=arrays.get("dose_probabilities"),
        outcome=outcome,
        next_state=next_state,
        linked=padded(linked),
        ends=ends,
        row=arrays["row"],
        first_row=table.first_row,
        n_participants=n_participants,
        n_states=study.n_states,
        n_actions=study.n_actions,
        source=table.name,
        rows=rows,
        dropped={reason: count for reason, count in dropped.items() if count},
        notes=tuple(notes),
    )


def _check_outcomes(
    outcome: np.ndarray, totals: np.ndarray, row: np.ndarray, table: Table, column: str
) -> None:
    if len(conflicts := np.flatnonzero(contradicts(outcome, totals))):
        first = conflicts[0]
        raise InputError(
            f"{table.name}, row {row[first] + table.first_row}, column {quoted(column)}: "
            f"{quoted(outcome[first])} is not the episode's final outcome, {quoted(totals[first])}. "
            'Give one outcome for each episode, or remove at = "episode_end" from the study file.'
        )
