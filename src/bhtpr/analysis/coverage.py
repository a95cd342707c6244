"""How much of a table was used, and how much it says about each state and action."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bhtpr.engine.states import cuts_note, median_cuts, with_cuts
from bhtpr.files.source import BATCH_ROWS
from bhtpr.study.reading.records import Records
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING


@dataclass(frozen=True)
class Coverage:
    source: str
    participants: int
    rows: int
    dropped: dict[str, int]  # why a row starts no transition; with the transitions, these add up to `rows`
    notes: tuple[str, ...]
    missing_outcomes: int  # of decisions, or of episodes if each has one outcome
    participants_by_state: np.ndarray  # who had a decision there
    # Each of these is (states, actions).
    decision_counts: np.ndarray
    transition_counts: np.ndarray
    outcome_counts: np.ndarray
    mean_outcomes: np.ndarray  # NaN where there are none

    @classmethod
    def of(cls, study: Study, records: Records) -> Coverage:
        """`records` must have this study's states."""
        shape = (study.n_states, study.n_actions)
        n_pairs, is_decision = shape[0] * shape[1], records.is_decision
        counts, sums = np.zeros(4 * n_pairs, np.int64), np.zeros(n_pairs)
        people, missing = np.zeros(shape[0], np.int64), 0
        # In pieces of whole participants, so that nothing as long as the table is allocated.
        edges = np.unique(np.searchsorted(records.participant, records.participant[::BATCH_ROWS]))
        for piece in starmap(slice, pairwise([*edges, None])):
            rows = np.flatnonzero(is_decision[piece])
            state, outcome = records.state[piece][rows], records.outcome[piece][rows]
            pair, known = state * shape[1] + records.action[piece][rows], ~np.isnan(outcome)
            missing += int(np.count_nonzero(~known))
            if study.reward.at == "episode_end":
                known = records.ends[piece][rows]  # The zeros before an episode's end are not measurements.
            counts += np.bincount(
                4 * pair + 2 * (records.next_state[piece][rows] >= 0) + known, None, len(counts)
            )
            sums += np.bincount(pair, np.where(known, outcome, 0), n_pairs)
            people += _participants_by_state(records.participant[piece][rows], state, shape[0])
        split = counts.reshape(*shape, 2, 2)  # by whether the next state is known, and the outcome
        outcomes = split[..., 1].sum(axis=2)
        return cls(
            source=Path(records.source).name,
            participants=records.n_participants,
            rows=records.rows,
            dropped=records.dropped,
            notes=records.notes,
            missing_outcomes=missing,
            participants_by_state=people,
            decision_counts=split.sum(axis=(2, 3)),
            transition_counts=split[:, :, 1].sum(axis=2),
            outcome_counts=outcomes,
            mean_outcomes=np.divide(
                sums.reshape(shape), outcomes, np.full(shape, np.nan), where=outcomes > 0
            ),
        )

    @property
    def transitions(self) -> int:
        return int(self.transition_counts.sum())

    @property
    def transitions_by_state(self) -> list[int]:
        return self.transition_counts.sum(axis=1).tolist()

    @property
    def decisions(self) -> int:
        return int(self.decision_counts.sum())

    def to_dict(self) -> dict[str, Any]:
        return {
            "participants": self.participants,
            "rows": self.rows,
            "transitions": self.transitions,
            "transitions_by_state": self.transitions_by_state,
            "transitions_by_action": self.transition_counts.sum(axis=0).tolist(),
            "dropped": self.dropped,
            "decisions": self.decisions,
            "missing_outcomes": self.missing_outcomes,
            "notes": list(self.notes),
        }


def list_states(study: Study, tables: Sequence[Records]) -> tuple[Study, list[Records], list[str]]:
    """The study with its numbers cut in two, the tables with those states, and a note if any was cut."""
    if not study.has_numbers:
        return study, list(tables), []
    cuts = median_cuts(study, np.concatenate([records.features for records in tables]))
    listed, restated = with_cuts(study, cuts), []
    for records in tables:
        state = listed.states_of(records.features)
        following = np.where(records.next_state == MISSING, MISSING, np.roll(state, -1))
        restated.append(replace(records, state=state, next_state=following, n_states=listed.n_states))
    return listed, restated, cuts_note(study, cuts)


def _participants_by_state(participant: np.ndarray, state: np.ndarray, n_states: int) -> np.ndarray:
    visits = (participant - participant[:1]).astype(np.int64) * n_states + state
    return np.bincount(pl.Series(visits).unique().to_numpy() % n_states, minlength=n_states)
