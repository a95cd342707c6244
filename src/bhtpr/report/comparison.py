"""A comparison in plain words, for the terminal and as a page."""

from collections.abc import Sequence
from pathlib import Path

from bhtpr.analysis.comparison import Comparison, StateComparison
from bhtpr.analysis.verdicts import SIGNIFICANCE, EffectComparison, StateDifference
from bhtpr.report.study_parts import (
    COMPARISONS,
    ROWS_SHOWN,
    axis_reach,
    effect_name,
    states_in,
    with_interval,
    write_study_page,
)
from bhtpr.report.wording import TextTable, amount, counted, listed

# With fewer on each side, the intervals are too wide for any but a vast difference.
FEWEST_TO_DIFFER = 5
ON_AVERAGE = {
    "same": "On average they are the same.",
    "differs": "On average they differ.",
    "undecided": "The data cannot tell whether these are the same.",
}


def headline(found: Comparison) -> str:
    same, differs, undecided = (found.verdicts.count(verdict) for verdict in ("same", "differs", "undecided"))
    subject = "the two studies' treatment effects" if found.effects else "the two studies"
    rest = f" In {undecided:,} the data cannot tell." if undecided else ""
    return (
        f"{found.study.name}: of {counted(found.study.n_states, 'state')}, {subject} are the same in "
        f"{same:,} and differ in {differs:,}.{rest}"
    )


def findings(found: Comparison) -> list[str]:
    """Each dose's average effects, or what the verdicts rest on where there are none."""
    if found.effects:
        return [_average_effects(found, each) for each in found.effects]
    study, state = found.study, found.states[0]
    reason = "the rewards are a known table" if study.reward.table else "the study has no outcome"
    parts = ["the outcome"] * bool(state.outcomes) + ["what happens next"] * bool(state.transitions)
    return [
        "There is no treatment effect to compare, as "
        f"{'the study has fewer than two actions' if study.n_actions < 2 else reason}. "
        + (f"The verdicts are about {listed(parts)}." if parts else "Nor is there anything else.")
    ]


def state_tables(found: Comparison, limit: int) -> list[TextTable]:
    """The effects, with a row for each dose, and apart from them the baselines and transitions."""
    states, several = most_telling(found, limit), len(found.effects) > 1
    rest = [
        [each.verdict if each else "–" for each in (state.outcomes, state.transitions)] for state in states
    ]
    rest_headers = ["Baseline" if found.effects else "Outcomes", "Transitions"]
    if not found.effects:
        rows = [
            [str(state.state), state.name, state.verdict, *cells, f"{state.weight:.2f}"]
            for state, cells in zip(states, rest, strict=True)
        ]
        return [(["#", "State", "Verdict", *rest_headers, "Weight"], rows)]
    rows = []
    for state in states:
        first, last = [str(state.state), state.name, state.verdict], f"{state.weight:.2f}"
        for each in state.effects:
            dose = [str(found.study.actions[each.action])] * several
            rows.append([*first, *dose, with_interval(each.previous), with_interval(each.new), last])
            first, last = [""] * len(first), ""
    unit = "" if found.study.policy.same_outcome_scale else ", in SD"
    sides = [f"{side} effect{unit}" for side in ("Previous", "New")]
    headers = ["#", "State", "Verdict", *["Dose"] * several, *sides, "Weight"]
    apart = [[str(state.state), state.name, *cells] for state, cells in zip(states, rest, strict=True)]
    return [(headers, rows), (["#", "Apart from the effect", *rest_headers], apart)]


def conclusions(found: Comparison) -> list[str]:
    verdicts, lines = {*found.verdicts, *(each.verdict for each in found.effects)}, []
    if "differs" in verdicts:
        lines.append("Where the studies differ, do not pool them.")
    if "undecided" in verdicts:
        lines.append("Undecided is not agreement: the data allow both no difference and one that matters.")
    if verdicts == {"same"}:
        lines.append("Every difference is inside the margins, which supports reusing the previous study.")
    if found.effects and (shifted := _differing([state.outcomes for state in found.states])):
        lines.append(
            f"The baseline differs in {shifted}. A trial never borrows it, so that lowers no weight."
        )
    if found.effects and (shifted := _differing([state.transitions for state in found.states])):
        lines.append(f"What happens next differs in {shifted}.")
    return lines


def cautions(found: Comparison) -> list[str]:
    lines = list(found.notes)
    for label, coverage in (("Previous", found.previous), ("New", found.new)):
        lines += [f"{label} study: {note}" for note in coverage.notes]
        if coverage.participants < FEWEST_TO_DIFFER:
            people = counted(coverage.participants, "participant")
            lines.append(f"{label} study: with {people}, even a large difference may stay undecided.")
        if found.study.reward.column and not coverage.outcome_counts.any():
            lines.append(f"{label} study: it has no outcomes, so only the transitions can be judged.")
    if found.study.reward.column and not found.study.policy.same_outcome_scale:
        lines.append(
            "The outcomes' scales differ, so effects and baselines are in each study's own standard "
            "deviations (SD), and baselines are measured from its own mean."
        )
    return lines


def transitions_seen(found: Comparison, state: StateComparison) -> str:
    seen, study = state.transitions, found.study
    if seen is None or seen.action is None or seen.next_state is None:
        return _no_overlap(found, state)
    target = "the episode's end" if seen.next_state == study.n_states else f"state {seen.next_state}"
    under = f"With {study.action_names[seen.action]}: " if study.actions else ""
    return f"{under}{seen.previous:.0%} went on to {target} before, and {seen.new:.0%} now.{_unbounded(seen)}"


def outcomes_seen(found: Comparison, state: StateComparison) -> str:
    seen = state.outcomes
    if seen is None or seen.previous is None or seen.new is None:
        return _no_overlap(found, state)
    if found.study.policy.same_outcome_scale:
        return f"{amount(seen.previous)} on average before, and {amount(seen.new)} now.{_unbounded(seen)}"
    before, now = f"{seen.previous:+z.2f} SD", f"{seen.new:+z.2f} SD"
    return f"{before} from the study's mean before, and {now} now.{_unbounded(seen)}"


def write_comparison(found: Comparison, path: str | Path) -> None:
    states = most_telling(found, ROWS_SHOWN)
    effects = [*found.effects, *(each for state in states for each in state.effects)]
    write_study_page(
        path,
        "comparison.html",
        found=found,
        study=found.study,
        headline=headline(found),
        findings=findings(found),
        conclusions=conclusions(found),
        cautions=cautions(found),
        states=states,
        reach=axis_reach(side for each in effects for side in (each.previous, each.new)),
        transitions_seen=transitions_seen,
        outcomes_seen=outcomes_seen,
        significance=SIGNIFICANCE,
    )


def most_telling(found: Comparison, rows: int) -> list[StateComparison]:
    """In index order. If some must be left out, differences stay first, and then the best-observed states."""
    overlap = found.previous.decision_counts.clip(max=found.new.decision_counts).sum(axis=1).tolist()
    ranked = sorted(found.states, key=lambda state: (state.verdict != "differs", -overlap[state.state]))
    return sorted(ranked[: states_in(rows, found.study)], key=lambda state: state.state)


def _average_effects(found: Comparison, effect: EffectComparison) -> str:
    name = effect_name(found.study, effect.action)
    if effect.previous is None or effect.new is None:
        lacking = "the new study has no" if effect.previous else "the previous study has no"
        lacking = lacking if effect.previous or effect.new else "neither study has"
        return f"The {name} cannot be compared: {lacking} {COMPARISONS}."
    unit = "" if found.study.policy.same_outcome_scale else ", in standard deviations,"
    return (
        f"The average {name}{unit} was {with_interval(effect.previous, '95% interval ')} in the previous "
        f"study, and is {with_interval(effect.new)} in the new one. {ON_AVERAGE[effect.verdict]}"
    )


def _differing(by_state: Sequence[StateDifference | None]) -> str:
    count = sum(each is not None and each.verdict == "differs" for each in by_state)
    return counted(count, "state") if count else ""


def _unbounded(seen: StateDifference) -> str:
    return " Some data come from too few people to rule out a difference." if seen.bound is None else ""


def _no_overlap(found: Comparison, state: StateComparison) -> str:
    previous, new = (each.participants_by_state[state.state] for each in (found.previous, found.new))
    if bool(previous) != bool(new):
        return f"Only the {'previous' if previous else 'new'} study has data."
    return "The studies have nothing here to compare." if new else "No data."
