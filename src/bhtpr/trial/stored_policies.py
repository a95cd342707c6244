"""Policies as the database holds them, whichever version of the learner made them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhtpr.engine.engine import Engine, Learned, limits_of
from bhtpr.engine.policy import Parameters, Policy, State
from bhtpr.study.spec import Study
from bhtpr.trial.errors import StorageError
from bhtpr.trial.store import statements as sql
from bhtpr.trial.store.arrays import unpack
from bhtpr.trial.trial_state import LoggedEvent


class ProbabilityTable(Policy):
    """What version 1 of every built-in method stored. It can be followed, but learns nothing."""

    def preferences(
        self, state: State, features: np.ndarray, states: np.ndarray, participants: np.ndarray
    ) -> np.ndarray:
        return np.maximum(state.parameters["probabilities"][states] - limits_of(self.study)[0], 0)


class StoredPolicy(NamedTuple):
    through: int
    learner: int
    version: str
    parameters: Parameters

    @classmethod
    def read(cls, query: sql.Query, number: int) -> StoredPolicy:
        if (row := query(sql.POLICY, number=number).fetchone()) is None:
            raise StorageError(f"Policy {number} is missing. Restore a backup.")
        through, learner, version, arrays = row
        try:
            parameters = unpack(arrays)
        except StorageError:
            raise StorageError(f"Policy {number} is damaged. Restore a backup.") from None
        if parameters.keys() == {"probabilities", "weights", "log_odds"}:
            parameters["trust"] = parameters.pop("weights")
        return cls(through, learner, version, parameters)

    def restored(self, engine: Engine, first_study: Study) -> Learned:
        """`first_study` is the trial's before any amendment, which is all that version 1 knew."""
        # From version 2 on, a method's parameters have kept their meaning.
        if 2 <= self.learner <= engine.policy.version:
            return engine.restore(self.through, self.parameters)
        if self.learner != 1:
            raise StorageError(
                f"A policy was made by bhtpr {self.version}, with a newer learner. Upgrade bhtpr."
            )
        return Learned(ProbabilityTable(first_study, ()), State(self.parameters), self.through)


def used_erased_data(through: int, erasures: Sequence[LoggedEvent]) -> bool:
    """Whether a policy that was learned up to this entry saw someone who has since been erased."""
    return any(erasure.subject <= through < erasure.entry for erasure in erasures)


def updates_to_repeat(query: sql.Query, engine: Engine, erasures: Sequence[LoggedEvent]) -> list[int]:
    """The last entry of each update so far, if the next would otherwise inherit from an erased person."""
    last = engine.in_force
    inherits = last and type(last.policy) is type(engine.policy) and engine.policy.is_recursive
    if not (last and inherits and used_erased_data(last.through, erasures)):
        return []
    made = sorted(query(sql.LEARNED_THROUGH).fetchall())
    return [through for number, through in made if number <= engine.number]
