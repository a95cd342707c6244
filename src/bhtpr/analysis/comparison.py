"""`compare`: where a previous study and a new one agree."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bhtpr.analysis.coverage import Coverage
from bhtpr.analysis.verdicts import Finding, Verdict, judge, overall
from bhtpr.study.observations import Observations
from bhtpr.study.policy import agreement
from bhtpr.study.reading import read_records
from bhtpr.study.spec import Study


@dataclass(frozen=True)
class StateComparison:
    state: int
    name: str
    verdict: Verdict
    weight: float  # Mixture's probability that the previous study holds here
    transitions: Finding | None
    outcomes: Finding | None


@dataclass(frozen=True)
class Comparison:
    study: Study
    previous: Coverage
    new: Coverage
    states: tuple[StateComparison, ...]

    @property
    def verdicts(self) -> list[Verdict]:
        return [state.verdict for state in self.states]

    @property
    def weights(self) -> np.ndarray:
        return np.array([state.weight for state in self.states])

    def to_dict(self) -> dict[str, Any]:
        """What `bhtpr compare --json` prints."""
        return {
            "study": self.study.name,
            "actions": list(self.study.action_names),
            "margins": self.study.margins.model_dump(),
            "previous": self.previous.to_dict(),
            "new": self.new.to_dict(),
            "states": [asdict(state) for state in self.states],
        }


def compare(study: Study | str | Path, previous: Any, new: Any) -> Comparison:
    """Compare two tables, each a file or a pandas or Polars frame, state by state."""
    study = Study.of(study)
    (old_coverage, old), (new_coverage, recent) = _read(study, previous, True), _read(study, new, False)
    weights = agreement(study, old, recent).weights.tolist()
    states = tuple(
        StateComparison(state, study.state_name(state), overall(findings), weights[state], *findings)
        for state, findings in enumerate(judge(study, old, recent))
    )
    return Comparison(study, old_coverage, new_coverage, states)


def _read(study: Study, source: Any, previous: bool) -> tuple[Coverage, Observations]:
    records = read_records(study, source, previous=previous)
    return Coverage.of(study, records), Observations.from_records(study, records)
