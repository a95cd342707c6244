"""A column that holds the probability of the action taken, where the probability of treatment is needed."""

import numpy as np
import polars as pl

from bhtpr.files.cells import quoted
from bhtpr.study.reading.layout import Layout

DECISIONS_TESTED = 20_000
UNLIKELY = 1e-4


def of_treatment(arrays: dict[str, np.ndarray], layout: Layout, notes: list[str]) -> np.ndarray:
    """For a study with two actions."""
    logged, action = arrays["probability"], arrays["action"]
    stated = layout.table.probability_of
    if stated == "treatment" or (stated is None and not _gives_away_the_action(arrays)):
        return logged
    if stated is None:
        notes.append(
            f"As a probability of treatment, {quoted(layout.probability)} does not fit the actions. It was "
            "read as the probability of the action taken. If that is wrong, set probability_of = "
            '"treatment" under [table] in the study file.'
        )
    return np.select([action == 0, action == 1], [1 - logged, logged], np.nan)


def _gives_away_the_action(arrays: dict[str, np.ndarray]) -> bool:
    """Whether each value goes with one action only, and 1 - that value with the other.

    Rows are grouped by value: overall, in each state and for each participant. If p is the probability of
    treatment, the n rows of a group all have one action with probability pⁿ + (1 - p)ⁿ.
    """
    logged, action = arrays["probability"], arrays["action"]
    is_drawn = (
        (logged > 0) & (logged < 1) & (logged != 0.5) & (action >= 0) & (arrays.get("available", 1) == 1)
    )
    at = np.flatnonzero(is_drawn)[:DECISIONS_TESTED]
    drawn = {name: arrays[name][at] for name in ("probability", "state", "participant", "action")}
    *alike, same_action = (values[1:] == values[:-1] for values in drawn.values())
    # Most tables have two such rows side by side, which settles it.
    if not len(at) or (np.all(alike, axis=0) & ~same_action).any():
        return False
    rows = pl.DataFrame(drawn)
    p, n, is_mixed = pl.col("probability").round(6), pl.col("n"), pl.col("action").n_unique() > 1
    turned = rows.with_columns(pl.when(pl.col("action") == 1).then(p).otherwise(1 - p))
    for others in ([], ["state"], ["participant"]):
        groups, turned_groups = (
            each.group_by(p, *others).agg(is_mixed, n=pl.len()) for each in (rows, turned)
        )
        chance = groups.select((p**n + (1 - p) ** n).product()).item()
        if turned_groups["action"].any() and not groups["action"].any() and chance < UNLIKELY:
            return True
    return False
