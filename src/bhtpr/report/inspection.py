"""An inspection in plain words, for the terminal and as a page."""

import math
from pathlib import Path

import numpy as np

from bhtpr.analysis.coverage import Coverage
from bhtpr.analysis.inspection import CLEAR, LEANING, Inspection
from bhtpr.study.reading.records import REASONS

STATES_SHOWN = 500
FEW_TRANSITIONS, FEW_PARTICIPANTS = 10, 10


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def amount(value: float) -> str:
    if math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def with_range(value: float, spread: float) -> str:
    """A value and its range, to the precision that the range allows."""
    if not 0 < spread < math.inf:
        return amount(value)
    decimals = max(0, 1 - math.floor(math.log10(spread)))
    return "{:,.{n}f} ({:,.{n}f} to {:,.{n}f})".format(value, value - spread, value + spread, n=decimals)


def chance(probability: float) -> str:
    """A percentage that never rounds to a certainty."""
    return "over 99%" if probability > 0.99 else "under 1%" if probability < 0.01 else f"{probability:.0%}"


def headline(found: Inspection) -> str:
    return (
        f"{found.study.name}: {counted(found.rows, 'row')} from {counted(found.participants, 'participant')} "
        f"gave {counted(found.transitions, 'transition')}."
    )


def row_accounts(coverage: Coverage) -> list[tuple[str, int, str]]:
    """Every row's fate: a label, a count and an explanation."""
    used = ("starts a transition", coverage.transitions, "A decision, followed by the next decision point.")
    return [
        used,
        *((f"dropped: {reason}", count, REASONS[reason]) for reason, count in coverage.dropped.items()),
    ]


def state_summary(found: Inspection, limit: int) -> tuple[list[str], list[list[str]]]:
    study = found.study
    headers = ["#", "State", "People", "Transitions"]
    rows = []
    for state in _busiest(found, limit):
        counts = " / ".join(f"{count:,}" for count in found.transition_counts[state])
        rows.append([str(state), study.state_name(state), f"{found.participants_by_state[state]:,}", counts])
        if found.policy:
            best, certainty = found.best_action(state), found.certainty(state)
            rows[-1] += ["–", "–"] if best is None else [str(study.actions[best]), chance(certainty or 0)]
    return headers + ["Best action", "Chance"] * bool(found.policy), rows


def cautions(found: Inspection) -> list[str]:
    study, lines = found.study, list(found.notes)
    if unseen := np.count_nonzero(found.decision_counts.sum(axis=1) == 0):
        lines.append(f"The table has no decision in {unseen:,} of {counted(study.n_states, 'state')}.")
    visited = found.decision_counts.any(axis=1)
    if thin := np.count_nonzero(visited & (found.transition_counts.min(axis=1) < FEW_TRANSITIONS)):
        lines.append(
            f"In {counted(int(thin), 'state')}, {'an action has' if study.actions else 'there are'} under "
            f"{FEW_TRANSITIONS} transitions. Fewer state variables or cuts would give each state more data."
        )
    if study.reward.column and found.missing_outcomes:
        unit = "episode" if study.reward.at == "episode_end" else "decision"
        expected = found.missing_outcomes + int(found.outcome_counts.sum())
        lines.append(
            f"The outcome is missing for {found.missing_outcomes:,} of {counted(expected, unit)}. "
            "Missing outcomes are left out, not taken as zero."
        )
    if found.participants < FEW_PARTICIPANTS:
        lines.append(
            f"With {counted(found.participants, 'participant')}, any one person can sway these results."
        )
    return lines


def write_inspection(found: Inspection, path: str | Path) -> None:
    from bhtpr.report.page import write_page

    sureness = [found.sureness(state) for state in range(found.study.n_states)]
    write_page(
        path,
        "inspection.html",
        found=found,
        study=found.study,
        headline=headline(found),
        accounts=row_accounts(found),
        cautions=cautions(found),
        states=_busiest(found, STATES_SHOWN),
        busiest=max(int(found.transition_counts.max()), 1),
        sureness=sureness,
        clear=CLEAR,
        leaning=LEANING,
        amount=amount,
        with_range=with_range,
        chance=chance,
    )


def _busiest(found: Inspection, limit: int) -> list[int]:
    return sorted(np.argsort(-found.decision_counts.sum(axis=1), kind="stable")[:limit].tolist())
