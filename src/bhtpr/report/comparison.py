"""A comparison in plain words, for the terminal and as a page."""

from pathlib import Path

from bhtpr.analysis.comparison import Comparison, StateComparison
from bhtpr.analysis.verdicts import SIGNIFICANCE
from bhtpr.report.inspection import STATES_SHOWN, amount, counted, row_accounts

FALSE_ALARMS = 2 * SIGNIFICANCE
# With fewer on each side, too few deals of the participants exist for any to be significant.
FEWEST_TO_DIFFER = 5


def headline(found: Comparison) -> str:
    same, differs, undecided = (found.verdicts.count(verdict) for verdict in ("same", "differs", "undecided"))
    return (
        f"{found.study.name}: of {counted(found.study.n_states, 'state')}, the two studies are the same in "
        f"{same:,} and differ in {differs:,}. In {undecided:,} the data cannot tell."
    )


def state_summary(found: Comparison, limit: int) -> tuple[list[str], list[list[str]]]:
    rows = [
        [
            str(state.state),
            state.name,
            state.verdict,
            *(finding.verdict if finding else "–" for finding in (state.transitions, state.outcomes)),
            f"{state.weight:.2f}",
        ]
        for state in _most_telling(found, limit)
    ]
    return ["#", "State", "Verdict", "Transitions", "Outcomes", "Weight"], rows


def advice(found: Comparison) -> list[str]:
    verdicts, lines = found.verdicts, []
    if "differs" in verdicts:
        lines.append(
            "Where the studies differ, do not pool them. Chance alone marks about "
            f"{FALSE_ALARMS:.0%} of states as differing, so look at the size and the pattern too."
        )
    if "undecided" in verdicts:
        lines.append(
            "Undecided is not agreement. More participants settle it sooner than more rows from each."
        )
    if set(verdicts) == {"same"}:
        lines.append("Every difference is inside the margins, which supports reusing the previous study.")
    return lines


def cautions(found: Comparison) -> list[str]:
    lines = []
    for label, coverage in (("Previous", found.previous), ("New", found.new)):
        lines += [f"{label} study: {note}" for note in coverage.notes]
        if coverage.participants < FEWEST_TO_DIFFER:
            people = counted(coverage.participants, "participant")
            lines.append(f"{label} study: with {people}, even a large difference may stay undecided.")
        if found.study.reward.column and not coverage.outcome_counts.any():
            lines.append(f"{label} study: it has no outcomes, so only the transitions can be judged.")
    if found.study.reward.column and not found.study.policy.same_outcome_scale:
        lines.append(
            "The outcomes' scales differ, so each was measured against its own study's mean and spread."
        )
    return lines


def transitions_seen(found: Comparison, state: StateComparison) -> str:
    seen, study = state.transitions, found.study
    if seen is None or seen.action is None or seen.next_state is None:
        return _no_overlap(found, state)
    target = "the episode's end" if seen.next_state == study.n_states else f"state {seen.next_state}"
    change = f"{seen.previous:.0%} went on to {target} before, and {seen.new:.0%} now."
    return _under(found, seen.action, change) + _unbounded(seen.bound)


def outcomes_seen(found: Comparison, state: StateComparison) -> str:
    seen = state.outcomes
    if seen is None or seen.action is None or seen.previous is None or seen.new is None:
        return _no_overlap(found, state)
    change = f"{amount(seen.previous)} on average before, and {amount(seen.new)} now."
    return _under(found, seen.action, change) + _unbounded(seen.bound)


def write_comparison(found: Comparison, path: str | Path) -> None:
    from bhtpr.report.page import write_page

    write_page(
        path,
        "comparison.html",
        found=found,
        study=found.study,
        headline=headline(found),
        advice=advice(found),
        cautions=cautions(found),
        states=_most_telling(found, STATES_SHOWN),
        transitions_seen=transitions_seen,
        outcomes_seen=outcomes_seen,
        row_accounts=row_accounts,
        significance=SIGNIFICANCE,
    )


def _under(found: Comparison, action: int, change: str) -> str:
    return f"With {found.study.action_names[action]}: {change}" if found.study.actions else change


def _unbounded(bound: float | None) -> str:
    return " Some data come from too few people to rule out a difference." if bound is None else ""


def _no_overlap(found: Comparison, state: StateComparison) -> str:
    previous, new = (each.participants_by_state[state.state] for each in (found.previous, found.new))
    if previous and new:
        return "No action has data in both studies."
    return (
        "Only the previous study has data."
        if previous
        else "Only the new study has data."
        if new
        else "No data."
    )


def _most_telling(found: Comparison, limit: int) -> list[StateComparison]:
    """In index order. If some must be left out, differences stay first, and then the best-observed states."""
    overlap = found.previous.decision_counts.clip(max=found.new.decision_counts).sum(axis=1).tolist()
    ranked = sorted(found.states, key=lambda state: (state.verdict != "differs", -overlap[state.state]))
    return sorted(ranked[:limit], key=lambda state: state.state)
