"""A study's table as arrays, ordered by participant and time. It holds no participant's id."""

from dataclasses import dataclass

import numpy as np

# Why a row starts no transition. A row is counted under the first that applies.
REASONS = {
    "no participant or time": "The row does not say whose it is, or when.",
    "duplicate": "The row repeats another.",
    "unavailable": "Nothing could be decided here. The row can still be another's next state.",
    "missing availability": "The row does not say whether the participant was available.",
    "missing state": "A value that the state needs is missing.",
    "missing action": "The action was not recorded.",
    "last row": "The participant's data end here, so what came next is unknown. The outcome is still used.",
    "end of episode": "The next row belongs to another episode. The outcome is still used.",
    "gap": "The next decision point is not in the table. The outcome is still used.",
    "missing next state": "The next row lacks a value that the state needs. The outcome is still used.",
}


@dataclass(frozen=True)
class Records:
    """Every array has one entry for each row that has a participant and a time, and repeats no other."""

    participant: np.ndarray  # numbered in order of first appearance
    time: np.ndarray
    episode: np.ndarray  # numbered from 0, across participants
    features: np.ndarray  # (rows, state variables); NaN if missing or derived
    state: np.ndarray  # -1 if missing
    action: np.ndarray  # -1 if missing
    available: np.ndarray
    probability: np.ndarray | None  # of treatment; NaN if missing
    dose_probabilities: np.ndarray | None  # (rows, actions - 1), from an export with several doses
    outcome: np.ndarray  # NaN if missing
    next_state: np.ndarray  # -1 unless the row starts a transition
    linked: np.ndarray  # the next row is this participant's next decision point
    ends: np.ndarray  # an end-of-episode outcome was paid here
    row: np.ndarray  # position among the table's data rows, from 0
    first_row: int  # the number that a spreadsheet shows for position 0
    n_participants: int
    n_states: int
    n_actions: int
    source: str
    rows: int
    dropped: dict[str, int]
    notes: tuple[str, ...]

    @property
    def is_decision(self) -> np.ndarray:
        return self.available & (self.state >= 0) & (self.action >= 0)
