"""`compare`: where a previous study and a new one agree."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bhtpr.analysis.coverage import Coverage, list_states
from bhtpr.analysis.effects import EffectScores, baselines
from bhtpr.analysis.learning import FittedLearner, trust
from bhtpr.analysis.means import Means
from bhtpr.analysis.transitions import compare_transitions
from bhtpr.analysis.verdicts import Contrast, EffectComparison, StateDifference, Verdict, overall
from bhtpr.engine.log import Log
from bhtpr.engine.model.scale import OutcomeScale
from bhtpr.engine.model.tails import Tails
from bhtpr.engine.tables import FinishedStudy
from bhtpr.study.reading import read_records
from bhtpr.study.reading.records import Records
from bhtpr.study.spec import Study

# A ratio of two studies' standard deviations that suggests two units.
ODD_SPREAD = 3.0


@dataclass(frozen=True)
class StateComparison:
    state: int
    name: str
    verdict: Verdict  # on the effects; in a study that has none, on the outcomes and the transitions
    weight: float  # Mixture's probability that the previous study holds here
    effects: tuple[EffectComparison, ...]  # one for each dose
    outcomes: StateDifference | None  # the baseline: the mean outcome without treatment
    transitions: StateDifference | None


@dataclass(frozen=True)
class Comparison:
    study: Study  # with its numbers cut, to list states
    previous: Coverage
    new: Coverage
    effects: tuple[EffectComparison, ...]  # each dose's average; none without doses and an outcome
    effect_margin: float  # in standard deviations
    states: tuple[StateComparison, ...]
    notes: tuple[str, ...]

    @property
    def verdicts(self) -> list[Verdict]:
        return [state.verdict for state in self.states]

    @property
    def weights(self) -> np.ndarray:
        return np.array([state.weight for state in self.states])

    @property
    def unit(self) -> str:
        """Of effects and baselines."""
        return "outcome" if self.study.policy.same_outcome_scale else "standard deviations"

    def to_dict(self) -> dict[str, Any]:
        """What `bhtpr compare --json` prints."""
        return {
            "study": self.study.name,
            "actions": list(self.study.action_names),
            "margins": self.study.margins.model_dump() | {"effect": self.effect_margin},
            "unit": self.unit,
            "notes": list(self.notes),
            "previous": self.previous.to_dict(),
            "new": self.new.to_dict(),
            "effects": [asdict(effect) for effect in self.effects],
            "states": [asdict(state) for state in self.states],
        }


class ComparedTable:
    """One of the two studies. Its means are in the standard deviations that both share."""

    def __init__(self, study: Study, listed: Study, records: Records) -> None:
        self._study, self._listed, self._state = study, listed, records.state
        finished = FinishedStudy.of(study, records)
        self.log, self.scale = finished.log, Tails.of(study, finished.log).scale
        self.coverage = replace(Coverage.of(listed, records), notes=finished.notes)

    def effects(self, unit: float) -> tuple[Means, Means]:
        """On average, and by state."""
        scores, ratio = EffectScores(FittedLearner(self._study, self.log)), self._ratio(unit)
        by_state = scores.by_state(self._state, self._listed.n_states)
        return scores.average().rescaled(ratio), by_state.rescaled(ratio)

    def baselines(self, unit: float, centre: float) -> Means:
        means = baselines(self._study, self.log, self.scale, self._state, self._listed.n_states)
        if self._study.policy.same_outcome_scale:
            return means.rescaled(self._ratio(unit), (self.scale.centre - centre) / unit)
        outcomes = self.scale.standardized(self.log.sample_outcomes())
        return means.rescaled(1.0, -outcomes.sum() / max(len(outcomes), 1))

    def transitions(self) -> np.ndarray:
        log, following = self.log, self.log.next_state(self._listed)
        moved = log.is_decision & (following >= 0)
        return np.array(
            [each[moved] for each in (log.participant, self._state, log.action, following)], np.int32
        )

    def _ratio(self, unit: float) -> float:
        return self.scale.unit / unit if self._study.policy.same_outcome_scale and self.scale.unit else 1.0


def compare(study: Study | str | Path, previous: Any, new: Any) -> Comparison:
    """Compare two tables, each a file or a pandas or Polars frame, on average and state by state."""
    study = Study.of(study)
    tables = [read_records(study, previous, previous=True), read_records(study, new)]
    listed, tables, notes = list_states(study, tables)
    old, recent = (ComparedTable(study, listed, records) for records in tables)
    unit, centre = _common_scale(study, old.scale, recent.scale)
    margin, n_states = _effect_margin(study, [old.log, recent.log]), listed.n_states

    average: tuple[EffectComparison, ...] = ()
    effects = [average] * n_states
    if study.reward.column and study.n_actions > 1:
        pairs = zip(old.effects(unit), recent.effects(unit), strict=True)
        (average,), effects = (Contrast.of(*pair, margin).effects(unit) for pair in pairs)
    outcomes: Sequence[StateDifference | None] = [None] * n_states
    if study.reward.column:
        contrast = Contrast.of(
            old.baselines(unit, centre), recent.baselines(unit, centre), study.margins.outcome
        )
        outcomes = contrast.baselines(unit, centre)
    transitions: Sequence[StateDifference | None] = [None] * n_states
    if n_states > 1:
        transitions = compare_transitions(listed, old.transitions(), recent.transitions())

    weights = trust(study, listed, old.log, recent.log).tolist()
    states = tuple(
        StateComparison(state, listed.state_name(state), overall(doses or rest), weights[state], doses, *rest)
        for state, (doses, *rest) in enumerate(zip(effects, outcomes, transitions, strict=True))
    )
    notes += _unit_note(study, [old.scale, recent.scale])
    return Comparison(listed, old.coverage, recent.coverage, average, margin, states, tuple(notes))


def _common_scale(study: Study, previous: OutcomeScale, new: OutcomeScale) -> tuple[float, float]:
    """The unit and the centre of the results."""
    if not study.policy.same_outcome_scale:
        return 1.0, 0.0
    sizes = np.array([previous.size, new.size]) + 1e-9
    unit = float(np.hypot(*(np.sqrt(sizes / sizes.sum()) * [previous.unit, new.unit])))
    return unit or abs(new.centre - previous.centre) or 1.0, previous.centre


def _unit_note(study: Study, scales: Sequence[OutcomeScale]) -> list[str]:
    least, most = sorted(scale.unit for scale in scales)
    if not (study.reward.column and study.policy.same_outcome_scale and most > ODD_SPREAD * least > 0):
        return []
    return [
        f"The outcome varies {most / least:.3g} times as much in one study as in the other. If its unit "
        "differs, set same_outcome_scale = false under [policy]."
    ]


def _effect_margin(study: Study, logs: Sequence[Log]) -> float:
    """An outcome that sums an episode's n decisions has √n times the spread, beside one dose's effect."""
    if not (episodes := sum(int(log.ends.sum()) for log in logs)):
        return study.margins.effect
    decisions = sum(np.count_nonzero(log.is_decision & ~np.isnan(log.outcome)) for log in logs)
    return study.margins.effect / float(np.sqrt(decisions / episodes))
