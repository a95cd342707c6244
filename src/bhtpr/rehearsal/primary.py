"""The primary analysis of a simulated trial: the study file's `[analysis]`, by the code of `analyse`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bhtpr.analysis.final import terms
from bhtpr.analysis.final.data import analysed_outcome
from bhtpr.analysis.final.estimators import Sample, estimate, kind_of
from bhtpr.analysis.final.terms import Terms, Variable
from bhtpr.engine.engine import Engine
from bhtpr.engine.log import Log
from bhtpr.errors import InputError
from bhtpr.study.analysis_plan import AnalysisPlan
from bhtpr.study.sandwich import NoEstimateError
from bhtpr.study.spec import Study


class DoseResult(NamedTuple):
    """Of one dose against no treatment. NaN with no estimate or no known truth.

    The p-value is that of the primary test. The rest are of the average effect, as a difference.
    """

    estimate: float = np.nan
    standard_error: float = np.nan
    p_value: float = np.nan
    true_effect: float = np.nan
    missed: float = np.nan  # 1 if the 95% interval leaves out the true effect


def not_simulated(study: Study) -> list[str]:
    """The moderators and controls that are not part of the state."""
    plan, features = study.analysis or AnalysisPlan(), np.zeros((0, len(study.state)))
    names = dict.fromkeys([*plan.moderators, *plan.controls])
    return [name for name in names if not _variables(study, [name], features, np.zeros(0, int))]


def check_plan(study: Study, pilot: Log) -> None:
    is_ratio = study.analysis and study.analysis.scale == "ratio"
    if is_ratio and not np.isin(pilot.sample_outcomes(), (0, 1)).all():
        raise InputError(
            '[analysis] has scale = "ratio", but the previous study\'s outcome is not 0 or 1. Use '
            '"difference".'
        )


def primary_analyses(engine: Engine, effects: np.ndarray) -> Iterator[DoseResult]:
    """`effects` are each row's true ones."""
    study, (rows, features, probabilities) = engine.study, engine.log.decisions
    outcome, order = rows["outcome"], np.argsort(rows["participant"], kind="stable")
    if not study.reward.is_immediate:
        outcome = analysed_outcome(
            study, engine.log.view(np.arange(len(rows)), np.full(len(rows), engine.last_entry))
        )
    plan = study.analysis or AnalysisPlan()
    who = rows["participant"][order]
    available = rows["available"][order]
    features = features[order]
    moderators, controls = (
        Terms.of(_variables(study, each, features, who), available)
        for each in (plan.moderators, plan.controls)
    )
    sample = Sample(
        who, rows["action"][order], probabilities[order], outcome[order], moderators, controls.filled()
    )
    kind, average = kind_of(study, plan), sample._replace(moderators=Terms.of([], available))
    for dose in range(1, study.n_actions):
        try:
            (found,) = estimate(average, dose, "difference", plan.numerator).effects
            is_the_test = kind == "difference" and not moderators.names
            p_value = found.p_value if is_the_test else estimate(sample, dose, kind, plan.numerator).p_value
        except NoEstimateError:  # Too few participants, or outcomes that never vary.
            yield DoseResult()
            continue
        truth = effects[rows["available"], dose - 1].mean()
        missed = np.nan if np.isnan(truth) else float(not found.low <= truth <= found.high)
        yield DoseResult(found.estimate, found.standard_error, p_value, truth, missed)


def _variables(study: Study, names: Sequence[str], features: np.ndarray, who: np.ndarray) -> list[Variable]:
    found = (
        terms.state_column(study, name, features) or terms.derived(study, name, features, who)
        for name in names
    )
    return [each for each in found if each]
