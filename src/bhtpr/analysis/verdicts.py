"""State by state, whether two studies' transitions and outcomes are the same, differ, or cannot be told."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from bhtpr.analysis.differences import (
    Sample,
    outcome_gap,
    permutation_p_value,
    probability_gap,
    total_variation_bound,
)
from bhtpr.study.observations import UNAVAILABLE, Observations
from bhtpr.study.spec import Study

Verdict = Literal["same", "differs", "undecided"]
# For transitions and for outcomes each, so that under 5% of states are false alarms.
SIGNIFICANCE = 0.015
# Past this many, participants are pooled at random into this many groups, which are as independent as they.
MAX_GROUPS = 150
# Outcomes, in standard deviations, are rounded to this, so that their sums are exact in any order.
RESOLUTION = 2.0**-30


@dataclass(frozen=True)
class Finding:
    """One state's verdict on transitions or on outcomes, with the largest difference that was seen."""

    verdict: Verdict = "undecided"
    p_value: float | None = None
    action: int | None = None
    next_state: int | None = None  # for transitions; the number of states stands for the end of an episode
    previous: float | None = None  # the probability of that next state, or the mean outcome
    new: float | None = None
    bound: float | None = None  # on every action's difference, in probability or in standard deviations


def overall(findings: Sequence[Finding | None]) -> Verdict:
    verdicts = {finding.verdict for finding in findings if finding}
    return "differs" if "differs" in verdicts else "same" if verdicts == {"same"} else "undecided"


def judge(
    study: Study, previous: Observations, new: Observations
) -> list[tuple[Finding | None, Finding | None]]:
    """Each state's findings on transitions and on outcomes; None where the study has no such thing."""
    studies = (previous, new)
    groups = [side * MAX_GROUPS + _groups(study, rows) for side, rows in enumerate(studies)]
    transitions: list[Finding | None] = [None] * study.n_states
    outcomes: list[Finding | None] = [None] * study.n_states
    if study.n_states > 1:
        transitions = [Finding()] * study.n_states
        tables = [_totals(study, rows, group, None) for rows, group in zip(studies, groups, strict=True)]
        for state, samples, targets in _by_state(study, tables):
            transitions[state] = _transitions(study, samples, targets)
    if study.reward.column:
        outcomes = [Finding()] * study.n_states
        scales = _outcome_scales(study, studies)
        tables = [_totals(study, *each) for each in zip(studies, groups, scales, strict=True)]
        for state, samples, _ in _by_state(study, tables):
            outcomes[state] = _outcomes(study, samples, scales)
    return list(zip(transitions, outcomes, strict=True))


def _groups(study: Study, rows: Observations) -> np.ndarray:
    """Each row's participant, numbered by a hash of their data so that the table's order cannot matter."""
    cells = rows.pairs(study) * (study.n_states + 1.0) + rows.next_state + 2.0 * study.n_states
    hashes = np.bincount(rows.participant, np.sin(cells % 6007)).view(np.uint64) * np.uint64(
        0x9E3779B97F4A7C15
    )
    ranks = np.argsort(np.argsort(hashes, kind="stable"))
    return (ranks % MAX_GROUPS).astype(np.int16)[rows.participant]


def _outcome_scales(study: Study, studies: Sequence[Observations]) -> list[tuple[float, float]]:
    """The centre and the unit of each study's outcomes."""
    values = [rows.outcome[(rows.action != UNAVAILABLE) & ~np.isnan(rows.outcome)] for rows in studies]
    if not all(len(each) for each in values):
        return [(0.0, 1.0)] * 2
    centres = [float(each.mean()) for each in values]
    variances = [float(each.var()) if np.ptp(each) else 0.0 for each in values]
    if not study.policy.same_outcome_scale:
        return [(centre, variance**0.5 or 1.0) for centre, variance in zip(centres, variances, strict=True)]
    unit = float(np.average(variances, weights=[len(each) for each in values])) ** 0.5
    return [(centres[0], unit or abs(float(values[1][0] - values[0][0])) or 1.0)] * 2


def _totals(
    study: Study, rows: Observations, group: np.ndarray, scale: tuple[float, float] | None
) -> pl.DataFrame:
    """Sums by pair, group and next state: of transitions or, given their scale, of outcomes."""
    frame = pl.DataFrame({"group": group, **rows._asdict()}).lazy().filter(pl.col("action") != UNAVAILABLE)
    if scale is None:
        frame = frame.filter(pl.col("next_state") >= 0).with_columns(outcome=1.0)
    else:
        outcome = ((pl.col("outcome") - scale[0]) / (scale[1] * RESOLUTION)).round() * RESOLUTION
        frame = frame.filter(pl.col("outcome").is_not_nan()).with_columns(outcome=outcome, next_state=0)
    keys = ("state", "action", "group", "next_state")
    return frame.group_by(keys).agg(size=pl.len(), total=pl.col("outcome").sum()).collect()


def _by_state(
    study: Study, tables: Sequence[pl.DataFrame]
) -> Iterator[tuple[int, list[Sample], list[np.ndarray]]]:
    """For each state that both studies saw: every action's sample, and the next states of its columns."""
    table = pl.concat(tables).sort("state", "action")
    state, action, group, target, size, total = (column.to_numpy() for column in table)
    edges = np.searchsorted(state, np.arange(study.n_states + 1))
    for index in np.intersect1d(tables[0]["state"].unique(), tables[1]["state"].unique()).tolist():
        here = slice(edges[index], edges[index + 1])
        people, person = np.unique(group[here], return_inverse=True)
        n_previous = int(np.searchsorted(people, MAX_GROUPS))
        cuts = np.searchsorted(action[here], np.arange(study.n_actions + 1))
        samples, targets = [], []
        for rows in map(slice, cuts[:-1], cuts[1:]):
            seen, column = np.unique(target[here][rows], return_inverse=True)
            totals = np.zeros((len(people), len(seen)))
            totals[person[rows], column] = total[here][rows]
            samples.append(
                Sample(np.bincount(person[rows], size[here][rows], len(people)), totals, n_previous)
            )
            targets.append(seen)
        yield index, samples, targets


def _transitions(study: Study, samples: Sequence[Sample], targets: Sequence[np.ndarray]) -> Finding:
    gaps = {action: probability_gap(sample) for action, sample in enumerate(samples) if sample.in_both}
    if not gaps:
        return Finding()
    p_value = permutation_p_value(samples, are_counts=True)
    bound = max(float(gap.bound.max()) for gap in gaps.values()) if len(gaps) == len(samples) else np.inf
    close = bound < study.margins.probability and all(
        total_variation_bound(sample) < study.margins.total_variation for sample in samples
    )
    action = max(gaps, key=lambda action: np.abs(gaps[action].new - gaps[action].previous).max())
    previous, new, _ = gaps[action]
    cell = int(np.abs(new - previous).round(12).argmax())
    seen = (int(targets[action][cell]), float(previous[cell]), float(new[cell]))
    return Finding(
        _verdict(p_value, close), p_value, action, *seen, min(bound, 1.0) if bound < np.inf else None
    )


def _outcomes(study: Study, samples: Sequence[Sample], scales: Sequence[tuple[float, float]]) -> Finding:
    gaps = {action: outcome_gap(sample) for action, sample in enumerate(samples) if sample.in_both}
    if not gaps:
        return Finding()
    p_value = permutation_p_value(samples, are_counts=False)
    bound = max(float(gap.bound[0]) for gap in gaps.values()) if len(gaps) == len(samples) else np.inf
    action = max(gaps, key=lambda action: abs(gaps[action].new[0] - gaps[action].previous[0]))
    means = (
        round(centre + unit * float(mean[0]), 7 - math.floor(math.log10(unit))) + 0.0
        for (centre, unit), mean in zip(scales, gaps[action][:2], strict=True)
    )
    verdict = _verdict(p_value, bound < study.margins.outcome)
    return Finding(
        verdict, p_value, action, None, next(means), next(means), bound if bound < np.inf else None
    )


def _verdict(p_value: float, close: bool) -> Verdict:
    return "differs" if p_value <= SIGNIFICANCE else "same" if close else "undecided"
