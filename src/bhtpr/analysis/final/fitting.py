"""One model of the effects, fitted for each dose in turn."""

import numpy as np

from bhtpr.analysis.final.estimators import Kind, Sample, estimate, kind_of
from bhtpr.analysis.final.findings import BOOTSTRAP, CLUSTERED, INTERCEPT, Fit, TermEffect
from bhtpr.study.analysis_plan import AnalysisPlan
from bhtpr.study.sandwich import NoEstimateError
from bhtpr.study.spec import Study


def fit_doses(
    study: Study,
    sample: Sample,
    plan: AnalysisPlan,
    kind: Kind | None = None,
    place: str = "",
    factors: np.ndarray | None = None,
) -> Fit:
    """`kind` defaults to the plan's. `place` starts errors. (doses, terms) `factors` scale variances."""
    kind, names = kind or kind_of(study, plan), [INTERCEPT, *sample.moderators.names]
    effects, p_values, used = [], {}, np.zeros(len(sample.action), bool)
    for dose, action in enumerate(study.action_names[1:], 1):
        try:
            found = usual = estimate(sample, dose, kind, plan.numerator)
        except NoEstimateError as error:
            which = f"For {action}: " if study.n_actions > 2 else ""
            raise NoEstimateError(f"{place}{which}{error}") from None
        if factors is not None:
            inflation = np.sqrt(np.outer(factors[dose - 1], factors[dose - 1]))
            found = usual._replace(covariance=usual.covariance * inflation)
        for name, effect, clustered in zip(names, found.effects, usual.effects, strict=True):
            effects.append(TermEffect(name, *effect, action, found.freedom, clustered.standard_error))
        p_values[action] = found.p_value
        used |= sample.compared(dose)
    people = int(np.count_nonzero(np.bincount(sample.participant[used])))
    return Fit(kind, effects, p_values, CLUSTERED if factors is None else BOOTSTRAP, people, int(used.sum()))


def fit_if_possible(study: Study, sample: Sample, plan: AnalysisPlan, kind: Kind | None = None) -> Fit | None:
    try:
        return fit_doses(study, sample, plan, kind)
    except NoEstimateError:
        return None
