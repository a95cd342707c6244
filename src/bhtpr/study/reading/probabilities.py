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
    if stated == "treatment":
        return logged
    if stated is None:
        decided = (action >= 0) & (arrays.get("available", 1) == 1)
        groupings = {name: arrays[name] for name in ("state", "participant")}
        if chance_of_giving_away(logged, action, decided, **groupings) >= UNLIKELY:
            return logged
        notes.append(
            f"As a probability of treatment, {quoted(layout.probability)} does not fit the actions. It was "
            "read as the probability of the action taken. If that is wrong, set probability_of = "
            '"treatment" under [table] in the study file.'
        )
    return np.select([action == 0, action == 1], [1 - logged, logged], np.nan)


def chance_of_giving_away(
    logged: np.ndarray, action: np.ndarray, decided: np.ndarray | bool = True, **groupings: np.ndarray
) -> float:
    """If each value goes with one action only, and 1 - it with the other, the chance of that. Otherwise 1.

    Rows are grouped by value: overall, and within each of `groupings`. If p is the probability of treatment,
    the n rows of a group all have one action with probability pⁿ + (1 - p)ⁿ.
    """
    at = np.flatnonzero((logged > 0) & (logged < 1) & (logged != 0.5) & decided)[:DECISIONS_TESTED]
    drawn = {name: each[at] for name, each in {"probability": logged, **groupings, "action": action}.items()}
    *alike, same_action = (values[1:] == values[:-1] for values in drawn.values())
    # Most tables have two such rows side by side, which settles it.
    if not len(at) or (np.all(alike, axis=0) & ~same_action).any():
        return 1.0
    rows, chance = pl.DataFrame(drawn), 1.0
    p, n, is_mixed = pl.col("probability").round(6), pl.col("n"), pl.col("action").n_unique() > 1
    turned = rows.with_columns(pl.when(pl.col("action") == 1).then(p).otherwise(1 - p))
    for others in ([], *([name] for name in groupings)):
        groups, turned_groups = (
            each.group_by(p, *others).agg(is_mixed, n=pl.len()) for each in (rows, turned)
        )
        if turned_groups["action"].any() and not groups["action"].any():
            chance = min(chance, groups.select((p**n + (1 - p) ** n).product()).item())
    return chance
