"""State by state, whether what happens next is the same in two studies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from bhtpr.analysis.differences import (
    ActionCounts,
    permutation_p_value,
    permutations_for,
    probability_gap,
    total_variation_bound,
)
from bhtpr.analysis.means import ranks
from bhtpr.analysis.verdicts import StateDifference, verdicts
from bhtpr.study.spec import Study

# Past this many, participants are pooled at random into this many groups, which are as independent as they.
MAX_GROUPS = 150


def compare_transitions(study: Study, previous: np.ndarray, new: np.ndarray) -> list[StateDifference]:
    """Each study is (4, transitions): the participant, state, action and next state."""
    found = [StateDifference()] * study.n_states
    tables = [_counts(study, each, side * MAX_GROUPS) for side, each in enumerate((previous, new))]
    for state, samples, targets in _by_state(study, tables):
        found[state] = _difference(study, samples, targets)
    p_values = np.array([each.p_value for each in found], np.float64)
    close = np.array([each.verdict == "same" for each in found])
    judged = verdicts(p_values, close, 1 / permutations_for(study.n_states))
    return [replace(each, verdict=verdict) for each, verdict in zip(found, judged, strict=True)]


def _counts(study: Study, transitions: np.ndarray, first_group: int) -> pl.DataFrame:
    """Participants are numbered by a hash of their data, so that the table's order cannot matter."""
    participant, state, action, target = transitions
    cells = (state * float(study.n_actions) + action) * (study.n_states + 1) + target
    hashes = np.bincount(participant, np.sin(cells % 6007)).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    group = first_group + ranks(hashes) % MAX_GROUPS
    frame = pl.DataFrame({"state": state, "action": action, "group": group[participant], "target": target})
    return frame.group_by(frame.columns).len()


def _by_state(
    study: Study, tables: Sequence[pl.DataFrame]
) -> Iterator[tuple[int, list[ActionCounts], list[np.ndarray]]]:
    """For each state that both studies saw: every action's sample, and the next states of its columns."""
    table = pl.concat(tables).sort("state", "action")
    state, action, group, target, count = (column.to_numpy() for column in table)
    edges = np.searchsorted(state, np.arange(study.n_states + 1))
    for index in np.intersect1d(tables[0]["state"].unique(), tables[1]["state"].unique()).tolist():
        here = slice(edges[index], edges[index + 1])
        people, person = np.unique(group[here], return_inverse=True)
        n_previous = int(np.searchsorted(people, MAX_GROUPS))
        cuts = np.searchsorted(action[here], np.arange(study.n_actions + 1))
        samples, targets = [], []
        for rows in map(slice, cuts[:-1], cuts[1:], strict=True):
            seen, column = np.unique(target[here][rows], return_inverse=True)
            totals = np.zeros((len(people), len(seen)))
            totals[person[rows], column] = count[here][rows]
            samples.append(ActionCounts(totals.sum(axis=1), totals, n_previous))
            targets.append(seen)
        yield index, samples, targets


def _difference(
    study: Study, samples: Sequence[ActionCounts], targets: Sequence[np.ndarray]
) -> StateDifference:
    """Its verdict says only whether the difference is inside the margins."""
    gaps = {action: probability_gap(sample) for action, sample in enumerate(samples) if sample.in_both}
    if not gaps:
        return StateDifference()
    bound = max(float(gap.bound.max()) for gap in gaps.values()) if len(gaps) == len(samples) else np.inf
    close = bound < study.margins.probability and all(
        total_variation_bound(sample) < study.margins.total_variation for sample in samples
    )
    action = max(gaps, key=lambda action: np.abs(gaps[action].new - gaps[action].previous).max())
    previous, new, _ = gaps[action]
    cell = int(np.abs(new - previous).round(12).argmax())
    return StateDifference(
        verdict="same" if close else "undecided",
        p_value=permutation_p_value(samples, permutations_for(study.n_states)),
        action=action,
        next_state=int(targets[action][cell]),
        previous=float(previous[cell]),
        new=float(new[cell]),
        bound=min(bound, 1.0) if bound < np.inf else None,
    )
