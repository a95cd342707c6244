"""One batch of a table's rows as arrays of features, actions, availability and outcomes."""

import numpy as np

from bhtpr.errors import InputError
from bhtpr.files.rows import Rows
from bhtpr.study.reading.layout import Layout
from bhtpr.study.spec import Study
from bhtpr.study.variables import FeatureSource, availability_of


def encode(study: Study, rows: Rows, layout: Layout) -> dict[str, np.ndarray]:
    features = np.empty((len(rows), len(layout.sources)))
    for column, source in enumerate(layout.sources):
        features[:, column] = _feature(rows, source)
    arrays = {"features": features, "state": study.states_of(features)}
    if layout.action:
        arrays["action"] = rows.translate(
            layout.action, lambda cell: layout.actions.index_of(cell, rows.notation), np.int8
        )
    if layout.available:
        arrays["available"] = rows.translate(
            layout.available, lambda cell: availability_of(cell, layout.missing, rows.notation), np.int8
        )
    if layout.probability:
        arrays["probability"] = rows.probabilities(layout.probability, layout.missing)
    if layout.dose_probabilities:
        doses = [rows.probabilities(column, layout.missing) for column in layout.dose_probabilities]
        arrays["dose_probabilities"] = np.column_stack(doses)
    if layout.reward:
        reward = study.reward if layout.same_unit else study.reward.model_copy(update={"range": None})
        outcome = arrays["outcome"] = rows.numbers(layout.reward, layout.missing_outcomes)
        if reward.is_placeholder(0):
            outcome = arrays["outcome"] = np.where(outcome == 0, np.nan, outcome)
        rows.require(~reward.is_outside(outcome), layout.reward, reward.out_of_range)
    return arrays


def _feature(rows: Rows, source: FeatureSource) -> np.ndarray | float:
    if not source.column:
        return source.constant
    if source.codes:
        return rows.translate(source.column, lambda cell: source.of_cell(cell, rows.notation), np.float64)
    try:
        return source.of_numbers(rows.numbers(source.column, source.missing))
    except InputError as error:
        raise InputError(f"{error} If the column holds categories, give its `levels`.") from None
