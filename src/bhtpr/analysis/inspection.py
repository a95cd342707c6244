"""`inspect`: what was read from a table, and what it says about the best action in each state."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bhtpr.analysis.coverage import Coverage
from bhtpr.study.reading import read_records
from bhtpr.study.spec import Study

if TYPE_CHECKING:
    from bhtpr.study.policy import ImpliedPolicy

# Clear is where a gain's 95% range leaves out zero.
CLEAR, LEANING = 0.975, 0.8


@dataclass(frozen=True)
class Inspection(Coverage):
    study: Study
    policy: "ImpliedPolicy | None"  # None if not asked for, or without two actions and a reward

    def best_action(self, state: int) -> int | None:
        """None unless two actions were tried in this state."""
        if self.policy is None or np.count_nonzero(self.decision_counts[state]) < 2:
            return None
        return int(self.policy.best[state])

    def certainty(self, state: int) -> float | None:
        """The probability that the best action is truly the best."""
        best = self.best_action(state)
        return None if best is None or self.policy is None else float(self.policy.certainty[state, best])

    def sureness(self, state: int) -> str:
        certainty = self.certainty(state)
        if certainty is None:
            return "no comparison"
        return "clear" if certainty >= CLEAR else "leaning" if certainty >= LEANING else "unclear"

    def to_dict(self) -> dict[str, Any]:
        """What `bhtpr inspect --json` prints."""
        states = [self._describe(state) for state in range(self.study.n_states)]
        return {
            "study": self.study.name,
            **super().to_dict(),
            "actions": list(self.study.action_names),
            "states": states,
        }

    def _describe(self, state: int) -> dict[str, Any]:
        described = {
            "state": state,
            "name": self.study.state_name(state),
            "participants": int(self.participants_by_state[state]),
            "decisions": self.decision_counts[state].tolist(),
            "transitions": self.transition_counts[state].tolist(),
            "mean_outcomes": [
                None if math.isnan(mean) else mean for mean in self.mean_outcomes[state].tolist()
            ],
        }
        if self.policy:
            described["best_action"], described["certainty"] = self.best_action(state), self.certainty(state)
            described["probabilities"] = self.policy.probabilities[state].tolist()
        return described


def inspect(
    study: Study | str | Path, data: Any, *, previous: bool = False, policy: bool = True
) -> Inspection:
    """Read a file or a pandas or Polars frame. With `previous`, the codes under [previous] come first.

    Without `policy` the rows are only counted, which needs no compiled code.
    """
    study = Study.of(study)
    records = read_records(study, data, previous=previous)
    coverage, implied = Coverage.of(study, records), None
    if policy and study.n_actions > 1 and coverage.outcome_counts.any():
        from bhtpr.study.observations import Observations
        from bhtpr.study.policy import implied_policy

        observations = Observations.from_records(study, records)
        del records
        implied = implied_policy(study, observations)
    return Inspection(**vars(coverage), study=study, policy=implied)
