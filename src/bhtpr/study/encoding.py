"""One batch of a table's rows as arrays of states, actions, availability and outcomes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bhtpr.files.cells import meaning
from bhtpr.files.rows import Rows
from bhtpr.study.layout import Constant, Layout, Variable
from bhtpr.study.states import MISSING, Bins, Codes

_FLAGS = {1.0: 1, "t": 1, "y": 1, "available": 1, 0.0: 0, "f": 0, "n": 0, "unavailable": 0}


def label_columns(layout: Layout) -> list[str]:
    """The columns to read as text, whatever they look like."""
    coded = [(layout.action, layout.actions), *((each.column, each.rule) for each in layout.variables)]
    text = [column for column, rule in coded if column and isinstance(rule, Codes) and rule.has_text]
    return [layout.participant, *text]


def encode(rows: Rows, layout: Layout, controls: Sequence[str]) -> dict[str, np.ndarray]:
    arrays = {"state": _states(rows, layout.variables)}
    if layout.action:
        arrays["action"] = _codes(rows, layout.action, layout.actions, np.int8)
    if layout.available:
        arrays["available"] = rows.translate(
            layout.available, lambda cell: _flag(meaning(cell, rows.notation), layout.missing), np.int8
        )
    if layout.probability:
        chance = arrays["probability"] = rows.numbers(layout.probability, layout.missing)
        rows.require(
            ~((chance < 0) | (chance > 1)), layout.probability, "is not between 0 and 1. Correct it."
        )
    if layout.reward:
        outcome = arrays["outcome"] = rows.numbers(layout.reward, layout.missing_outcomes)
        rows.require(~(np.abs(outcome) > 1e100), layout.reward, "is too large for an outcome. Correct it.")
    return arrays | {f"control {column}": rows.numbers(column, layout.missing) for column in controls}


def _states(rows: Rows, variables: Sequence[Variable]) -> np.ndarray:
    state, missing = np.zeros(len(rows), np.int32), np.zeros(len(rows), bool)
    for column, rule, size in variables:
        state *= size
        if isinstance(rule, Constant):
            state += rule.level
        elif isinstance(rule, Bins):
            values = rows.numbers(column, rule.missing)
            missing |= np.isnan(values)
            if len(rule.cuts) > 16:
                state += np.searchsorted(rule.cuts, values, side="right")
            else:
                for cut in rule.cuts:  # several times faster than a search
                    state += values >= cut
        else:
            level = _codes(rows, column, rule, np.int32)
            missing |= level == MISSING
            state += level
    state[missing] = MISSING
    return state


def _codes(rows: Rows, column: str, codes: Codes, dtype: type) -> np.ndarray:
    return rows.translate(column, lambda cell: codes.index_of(cell, rows.notation), dtype)


def _flag(value: Any, missing: frozenset) -> int:
    if value not in _FLAGS and value not in missing:
        raise ValueError(
            "does not say whether the participant was available. Write 1 or 0, or leave it empty."
        )
    return _FLAGS.get(value, MISSING)
