"""A study's decision points as plain arrays: what a policy learns from."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bhtpr.errors import InputError
from bhtpr.kernels.cohort.tally import UNAVAILABLE, UNKNOWN, Cells, Tally, tally_rows

if TYPE_CHECKING:
    from bhtpr.study.records import Records
    from bhtpr.study.spec import Study

__all__ = ["UNAVAILABLE", "UNKNOWN", "Observations", "cells_of", "distinct", "kept_rows"]

LARGEST_OUTCOME = 1e100


class Observations(NamedTuple):
    """One row for each decision point whose state is known, each participant's rows in time order.

    `action` is UNAVAILABLE where treatment was not possible. `next_state` is UNKNOWN where it was not
    seen, and `n_states` where an episode ended with its outcome. A missing `outcome` is NaN.
    """

    participant: np.ndarray
    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    outcome: np.ndarray

    @classmethod
    def empty(cls) -> "Observations":
        nothing = np.zeros(0, np.int32)
        return cls(nothing, nothing, nothing, nothing, np.zeros(0))

    @classmethod
    def from_records(cls, study: "Study", records: "Records") -> "Observations":
        decided = records.is_decision
        action = np.where(decided, records.action, UNAVAILABLE)
        following = np.where(records.linked, np.roll(records.state, -1), UNKNOWN)
        next_state = np.where(records.ends, study.n_states, np.where(decided, records.next_state, following))
        kept = kept_rows(records)
        columns = (
            records.participant,
            records.state,
            action,
            np.maximum(next_state, UNKNOWN),
            records.outcome,
        )
        return cls(*(columns if kept.all() else (column[kept] for column in columns))).checked(study)

    def checked(self, study: "Study") -> "Observations":
        """The same rows in the types that the kernels take, if every index is in range."""
        paid_at_end = study.reward.at == "episode_end"
        ranges = {
            "participant": (0, 2**31 - 1),
            "state": (0, study.n_states - 1),
            "action": (UNAVAILABLE, study.n_actions - 1),
            "next_state": (UNKNOWN, study.n_states - 1 + paid_at_end),
        }
        outcome = np.require(self.outcome, np.float64, ["C", "W"])
        columns = []
        for name, (low, high) in ranges.items():
            column = np.asarray(getattr(self, name))
            if column.shape != (outcome.size,) or (column.size and column.dtype.kind not in "iu"):
                raise InputError(f"`{name}` must hold one whole number for each of {outcome.size} outcomes.")
            if column.size and not low <= column.min() <= column.max() <= high:
                row = np.flatnonzero((column < low) | (column > high))[0]
                raise InputError(
                    f"`{name}` is {column[row]} at index {row}. It must be from {low} to {high}."
                )
            columns.append(np.require(column, np.int32, ["C", "W"]))
        if (np.abs(outcome) > LARGEST_OUTCOME).any():
            raise InputError(f"An outcome is beyond ±{LARGEST_OUTCOME:g}. Correct it, or mark it as missing.")
        if paid_at_end:
            outcome = np.where(columns[3] == study.n_states, outcome, np.nan)
        return Observations(columns[0], columns[1], columns[2], columns[3], outcome)

    @property
    def moved(self) -> np.ndarray:
        """Which rows are decisions with a known next state."""
        return (self.action != UNAVAILABLE) & (self.next_state != UNKNOWN)

    def pairs(self, study: "Study") -> np.ndarray:
        return self.state.astype(np.int64) * study.n_actions + self.action

    def cell_keys(self, study: "Study") -> np.ndarray:
        """Every transition that was seen, as pair * (n_states + 1) + next state, sorted."""
        keys = (self.pairs(study) * (study.n_states + 1) + self.next_state)[self.moved]
        return distinct(keys)

    def tally(self, study: "Study", cells: Cells) -> Tally:
        return tally_rows(study.n_states, cells, tuple(self), np.argsort(self.participant, kind="stable"))


def kept_rows(records: "Records") -> np.ndarray:
    """Which records are observations: decisions, and unavailable rows whose state is known."""
    return records.is_decision | (~records.available & (records.state >= 0))


def distinct(keys: np.ndarray) -> np.ndarray:
    """`np.unique`, by counting where the keys are few and repeat often."""
    return np.flatnonzero(np.bincount(keys)) if keys.size and keys.max() < keys.size else np.unique(keys)


def cells_of(study: "Study", keys: np.ndarray) -> Cells:
    pairs, targets = np.divmod(keys, study.n_states + 1)
    starts = np.searchsorted(pairs, np.arange(study.n_states * study.n_actions + 1))
    return Cells(starts, targets.astype(np.int32))
