"""`compare`: where a previous study and a new one agree."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bhtpr.analysis.coverage import Coverage, list_states
from bhtpr.analysis.effects import EffectScores, baselines
from bhtpr.analysis.learning import FittedLearner, trust
from bhtpr.analysis.transitions import compare_transitions
from bhtpr.analysis.verdicts import Contrast, EffectComparison, StateDifference, Verdict, overall
from bhtpr.engine.log import Log
from bhtpr.engine.model.scale import OutcomeScale
from bhtpr.engine.states import restated
from bhtpr.engine.tables import FinishedStudy
from bhtpr.study.reading import read_records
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


def compare(study: Study | str | Path, previous: Any, new: Any) -> Comparison:
    """Compare two tables, each a file or a pandas or Polars frame, on average and state by state."""
    study = Study.of(study)
    tables = [read_records(study, previous, previous=True), read_records(study, new)]
    finished = [FinishedStudy.of(study, records) for records in tables]
    listed, tables, notes = list_states(study, tables)
    before, after = (
        replace(Coverage.of(listed, records), notes=each.notes)
        for records, each in zip(tables, finished, strict=True)
    )
    logs, n_states = [each.log for each in finished], listed.n_states
    scales = [OutcomeScale.of(log.sample_outcomes()) for log in logs]
    unit, centre, conversions = _common_scale(study, logs, scales)
    margin = _effect_margin(study, logs)

    average: tuple[EffectComparison, ...] = ()
    effects = [average] * n_states
    if study.reward.column and study.n_actions > 1:
        means = []
        for log, records, (ratio, _) in zip(logs, tables, conversions, strict=True):
            scores = EffectScores(FittedLearner(study, log))
            means.append(
                [
                    each.rescaled(ratio)
                    for each in (scores.average(), scores.by_state(records.state, n_states))
                ]
            )
        (average,), effects = (
            Contrast.of(one, other, margin).effects(unit) for one, other in zip(*means, strict=True)
        )
    outcomes: Sequence[StateDifference | None] = [None] * n_states
    if study.reward.column:
        one, other = (
            baselines(log, scale, records.state, n_states).rescaled(*conversion)
            for log, scale, records, conversion in zip(logs, scales, tables, conversions, strict=True)
        )
        outcomes = Contrast.of(one, other, study.margins.outcome).baselines(unit, centre)
    transitions: Sequence[StateDifference | None] = [None] * n_states
    if n_states > 1:
        transitions = compare_transitions(listed, *(_transitions(listed, log) for log in logs))

    weights = trust(study, listed, *logs).tolist()
    states = tuple(
        StateComparison(state, listed.state_name(state), overall(doses or rest), weights[state], doses, *rest)
        for state, (doses, *rest) in enumerate(zip(effects, outcomes, transitions, strict=True))
    )
    return Comparison(listed, before, after, average, margin, states, (*notes, *_unit_note(study, scales)))


def _common_scale(
    study: Study, logs: Sequence[Log], scales: Sequence[OutcomeScale]
) -> tuple[float, float, list[tuple[float, float]]]:
    """The unit and centre of the results, and the ratio and shift to there from each study's own."""
    if not study.policy.same_outcome_scale:
        known = [log.sample_outcomes() for log in logs]
        means = (
            scale.standardized(each).sum() / max(len(each), 1)
            for scale, each in zip(scales, known, strict=True)
        )
        return 1.0, 0.0, [(1.0, -mean) for mean in means]
    previous, new = scales
    sizes = np.array([previous.size, new.size]) + 1e-9
    unit = float(np.hypot(*(np.sqrt(sizes / sizes.sum()) * [previous.unit, new.unit])))
    unit = unit or abs(new.centre - previous.centre) or 1.0
    conversions = [(each.unit / unit or 1.0, (each.centre - previous.centre) / unit) for each in scales]
    return unit, previous.centre, conversions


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


def _transitions(listed: Study, log: Log) -> np.ndarray:
    following, state = log.next_state(listed), restated(listed, log).state
    moved = log.is_decision & (following >= 0)
    return np.array([each[moved] for each in (log.participant, state, log.action, following)], np.int32)
