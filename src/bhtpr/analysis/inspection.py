"""`inspect`: what was read from a table, the treatment effect, and the best action in each state."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bhtpr.analysis.coverage import Coverage, list_states
from bhtpr.files.json_values import as_plain
from bhtpr.study.reading import read_records
from bhtpr.study.spec import Study

if TYPE_CHECKING:
    from bhtpr.analysis.effects import EffectCurve
    from bhtpr.analysis.learning import ImpliedPolicy
    from bhtpr.analysis.means import Estimate, Means

# Clear is where a gain's 95% range leaves out zero.
CLEAR, LEANING = 0.975, 0.8
COST_LEFT_OUT = "Best actions leave out the cost of a dose, which is in another unit than this table."


@dataclass(frozen=True)
class Inspection(Coverage):
    """What follows `study` is None or empty if it was not asked for, or the table says nothing of it."""

    study: Study  # with its numbers cut, to list states
    policy: ImpliedPolicy | None = None
    # How many new decisions the table is worth as a previous study.
    effective_sample_size: float | None = None
    # These are in the outcome's unit.
    outcome_sd: float | None = None
    average_effects: Means | None = None  # (1, doses)
    state_effects: Means | None = None  # (states, doses)
    curves: tuple[EffectCurve, ...] = ()

    def effect(self, state: int | None = None, action: int = 1) -> Estimate | None:
        """Of a dose on the outcome, against no treatment: on average, or in one state."""
        means = self.average_effects if state is None else self.state_effects
        return means.at(state or 0, action - 1) if means and action else None

    def best_action(self, state: int) -> int | None:
        """None unless two actions were compared in this state."""
        return None if self.policy is None or self.policy.best[state] < 0 else int(self.policy.best[state])

    def certainty(self, state: int) -> float | None:
        """The probability that the best action is truly the best."""
        known = self.best_action(state) is not None
        return float(self.policy.certainty[state]) if self.policy and known else None

    def sureness(self, state: int) -> str:
        certainty = self.certainty(state)
        if certainty is None:
            return "no comparison"
        return "clear" if certainty >= CLEAR else "leaning" if certainty >= LEANING else "unclear"

    def to_dict(self) -> dict[str, Any]:
        """What `bhtpr inspect --json` prints."""
        described = {"study": self.study.name, **super().to_dict(), "actions": list(self.study.action_names)}
        if self.policy:
            described["effective_sample_size"] = self.effective_sample_size
        if self.average_effects:
            described["outcome_sd"], described["effects"] = self.outcome_sd, _by_dose(self.average_effects, 0)
            described["numbers"] = [
                {
                    "name": name,
                    "slopes": _by_dose(slopes),
                    "ranges": [
                        {"median": median, "effects": _by_dose(effects, index)}
                        for index, median in enumerate(medians.tolist())
                    ],
                }
                for name, medians, effects, slopes in self.curves
            ]
        return described | {"states": [self._describe(state) for state in range(self.study.n_states)]}

    def _describe(self, state: int) -> dict[str, Any]:
        described = {
            "state": state,
            "name": self.study.state_name(state),
            "participants": int(self.participants_by_state[state]),
            "decisions": self.decision_counts[state].tolist(),
            "transitions": self.transition_counts[state].tolist(),
            "mean_outcomes": as_plain(self.mean_outcomes[state].tolist()),
        }
        if self.state_effects:
            described["effects"] = _by_dose(self.state_effects, state)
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
    records = read_records(study, data, previous=previous, features=policy or study.has_numbers)
    listed, (restated,), notes = list_states(study, [records])
    found = Inspection(**vars(Coverage.of(listed, restated)), study=listed)
    if not policy:
        return replace(found, notes=(*found.notes, *notes))

    from bhtpr.analysis.effects import EffectScores
    from bhtpr.analysis.learning import FittedLearner
    from bhtpr.engine.tables import FinishedStudy

    finished = FinishedStudy.of(study, records)
    found, log, state = replace(found, notes=(*finished.notes, *notes)), finished.log, restated.state
    del records, restated, finished  # The log has its own copies of their largest arrays.
    if study.n_actions < 2 or not found.outcome_counts.any():
        return found
    if previous and not study.policy.same_outcome_scale and study.reward.column and study.costs.any():
        study = study.model_copy(update={"reward": study.reward.model_copy(update={"cost": 0.0})})
        found = replace(found, notes=(*found.notes, COST_LEFT_OUT))
    fitted = FittedLearner(study, log)
    scores = EffectScores(fitted) if study.reward.column and fitted.scale.unit else None
    implied = fitted.implied_policy(listed, state, scores.doubts(state, listed.n_states) if scores else 0.0)
    found = replace(found, policy=implied, effective_sample_size=fitted.effective_sample_size())
    if not scores:
        return found
    unit = fitted.scale.unit
    return replace(
        found,
        outcome_sd=unit,
        average_effects=scores.average().rescaled(unit),
        state_effects=scores.by_state(state, listed.n_states).rescaled(unit),
        curves=tuple(each.rescaled(unit) for each in scores.curves()),
    )


def _by_dose(means: Means, *index: int) -> list[dict[str, Any] | None]:
    estimates = (means.at(*index, dose) for dose in range(means.mean.shape[-1]))
    return [
        {"action": action, **asdict(each)} if each else None for action, each in enumerate(estimates, start=1)
    ]
