"""Discrete states for the methods and reports that need them, when some variables are numbers."""

from dataclasses import replace

import numpy as np

from bhtpr.engine.log import Log
from bhtpr.study.spec import Study

MOST_STATES_FROM_CUTS = 32


def median_cuts(study: Study, features: np.ndarray) -> np.ndarray:
    """For each variable, where to cut it in two, or inf.

    Numbers that the context holds are cut near their median, in order, while that leaves few states.
    """
    cuts, n_states = np.full(len(study.state), np.inf), study.n_states
    for column, variable in enumerate(study.state):
        if variable.is_number and variable.column and not study.reward.table:
            known = features[:, column][~np.isnan(features[:, column])]
            if len(known) and np.ptp(known) and 2 * n_states <= MOST_STATES_FROM_CUTS:
                cuts[column], n_states = _roundest_median(known), 2 * n_states
    return cuts


def with_cuts(study: Study, cuts: np.ndarray) -> Study:
    if not np.isfinite(cuts).any():
        return study
    variables = [
        variable.model_dump() | ({"cuts": [cut]} if np.isfinite(cut) else {})
        for variable, cut in zip(study.state, cuts.tolist(), strict=True)
    ]
    return study.changed("The study, with cuts", state=variables)


def restated(study: Study, log: Log) -> Log:
    """The log with this study's states."""
    return replace(log, state=study.states_of(log.features))


def cuts_note(study: Study, cuts: np.ndarray) -> list[str]:
    made = [
        f"{each.title} at {cut:.12g}" for each, cut in zip(study.state, cuts, strict=True) if np.isfinite(cut)
    ]
    note = f"To list states, numbers were cut near their medians: {', '.join(made)}."
    return [f"{note} The effect model uses them uncut."] if made else []


def _roundest_median(values: np.ndarray) -> float:
    """The roundest number that splits the values about as evenly as the median."""
    above = values[values > values.min()]
    median = float(max(np.median(values), above.min() if len(above) else values[0]))
    rounded = (float(f"{median:.{digits}g}") for digits in range(1, 18))
    share = np.mean(values < median)
    return next(cut for cut in rounded if abs(np.mean(values < cut) - share) <= 0.1 * min(share, 1 - share))
