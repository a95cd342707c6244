"""An inspection in plain words, for the terminal and as a page."""

from pathlib import Path

import numpy as np

from bhtpr.analysis.inspection import CLEAR, LEANING, Inspection
from bhtpr.report.study_parts import (
    COMPARISONS,
    ROWS_SHOWN,
    axis_reach,
    effect_name,
    states_in,
    with_interval,
    write_study_page,
)
from bhtpr.report.wording import TextTable, chance, counted

FEW_TRANSITIONS, FEW_PARTICIPANTS = 10, 10
DIRECTIONS = {1: "it helps", -1: "it harms", 0: "the data cannot tell whether it helps or harms"}


def headline(found: Inspection) -> str:
    return (
        f"{found.study.name}: {counted(found.rows, 'row')} from {counted(found.participants, 'participant')} "
        f"gave {counted(found.transitions, 'transition')}."
    )


def findings(found: Inspection) -> list[str]:
    """The average effects, or why there are none, and what the table is worth to a trial."""
    study = found.study
    if not found.outcome_sd:
        lines = [f"There is no treatment effect to estimate, as {_no_effect(found)}."]
    else:
        lines = [_average_effect(found, action, found.outcome_sd) for action in range(1, study.n_actions)]
    if found.effective_sample_size is not None:
        lines.append(
            f"As a previous study, its {counted(found.decisions, 'decision')} would at first be worth about "
            f"{found.effective_sample_size:,.0f} of a new trial's (its effective sample size)."
        )
    return lines


def trends(found: Inspection) -> list[str]:
    lines = []
    for curve in found.curves:
        for action in range(1, found.study.n_actions):
            if (slope := curve.slopes.at(action - 1)) and slope.sign:
                name, direction = found.study.action_names[action], "rises" if slope.sign > 0 else "falls"
                lines.append(
                    f"The effect of {name} {direction} with {curve.name}: it changes by "
                    f"{with_interval(slope)} for each unit."
                )
    if found.curves and not lines:
        names = ", ".join(curve.name for curve in found.curves)
        lines.append(f"The effect shows no clear straight trend in {names}.")
    return lines


def state_tables(found: Inspection, limit: int) -> list[TextTable]:
    """The data in each state, and then its effects, with a row for each dose, and its best action."""
    study, coverage, effects = found.study, [], []
    several = bool(found.outcome_sd) and study.n_actions > 2
    for state in busiest(found, limit):
        first = [str(state), study.state_name(state)]
        counts = " / ".join(f"{count:,}" for count in found.transition_counts[state])
        coverage.append([*first, f"{found.participants_by_state[state]:,}", counts])
        best = found.best_action(state)
        last = ["–", "–"] if best is None else [str(study.actions[best]), chance(found.certainty(state) or 0)]
        for action in range(1, study.n_actions if found.outcome_sd else 2):
            effect = [with_interval(found.effect(state, action))] * bool(found.outcome_sd)
            effects.append([*first, *([str(study.actions[action])] if several else []), *effect, *last])
            first = last = ["", ""]
    headers = ["#", "State", *["Dose"] * several, *["Effect (95% interval)"] * bool(found.outcome_sd)]
    tables = [
        (["#", "State", "People", "Transitions"], coverage),
        ([*headers, "Best action", "Chance"], effects),
    ]
    return tables[: 2 if found.policy else 1]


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
    study, states, figure = found.study, busiest(found, ROWS_SHOWN), None
    if found.curves:
        from bhtpr.report.effect_curves import effect_curves

        figure = effect_curves(study, found.curves)
    doses = range(1, study.n_actions)
    write_study_page(
        path,
        "inspection.html",
        found=found,
        study=study,
        headline=headline(found),
        findings=findings(found),
        trends=trends(found),
        cautions=cautions(found),
        states=states,
        reach=axis_reach(found.effect(state, action) for state in (None, *states) for action in doses),
        figure=figure,
        most_transitions=max(int(found.transition_counts.max()), 1),
        sureness=[found.sureness(state) for state in range(study.n_states)],
        clear=CLEAR,
        leaning=LEANING,
    )


def busiest(found: Inspection, rows: int) -> list[int]:
    order = np.argsort(-found.decision_counts.sum(axis=1), kind="stable")
    return sorted(order[: states_in(rows, found.study)].tolist())


def _average_effect(found: Inspection, action: int, outcome_sd: float) -> str:
    effect, name = found.effect(action=action), effect_name(found.study, action)
    if effect is None:
        return f"The {name} is unknown: the table has no {COMPARISONS}."
    return (
        f"The average {name} is {with_interval(effect, '95% interval ')}, or "
        f"{effect.estimate / outcome_sd:z.2f} standard deviations: {DIRECTIONS[effect.sign]}."
    )


def _no_effect(found: Inspection) -> str:
    if found.study.n_actions < 2:
        return "the study has fewer than two actions"
    if found.study.reward.table:
        return "the rewards are a known table"
    return "the outcome never varies" if found.outcome_counts.any() else "there are no outcomes"
