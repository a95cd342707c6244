"""A running trial's status in words, for the terminal and the page."""

import json
from collections.abc import Mapping
from typing import Any

MOST_STATES_SHOWN = 40


def states_to_show(status: Mapping[str, Any], most: int = MOST_STATES_SHOWN) -> list[dict[str, Any]]:
    """The most visited states, in their own order."""
    busiest = sorted(status["states"], key=lambda state: -state["decisions"])[:most]
    return sorted(busiest, key=lambda state: state["state"])


def headlines(status: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """The main counts, each as a label, a number, and a remark whose parts add up to it."""
    reasons, doses, decisions = status["reasons"], status["doses_per_participant"], status["decisions"]
    paused = status["fallbacks"] - reasons["missing context"] - reasons["run-in"]
    ruled_out = {"unavailable": reasons["unavailable"], "at a dose cap": reasons["dose cap"]}
    ruled_out |= {"withdrawn": reasons["withdrawn"], "in a pause": reasons["paused"] - paused}
    fallbacks = {
        "for missing context": reasons["missing context"],
        "in a run-in": reasons["run-in"],
        "in a pause": paused,
    }
    by_policy, barred = status["available"] - status["fallbacks"], decisions - status["available"]
    expected, missing = status["expected_outcomes"], status["missing_outcomes"]
    erased = f". {status['erased']:,} more erased" if status["erased"] else ""
    spread = "{least:,.0f} to {most:,.0f} a participant, median {median:g}"
    people = _parts({key: status[key] for key in ("active", "finished", "withdrawn")}) + erased
    decided = {"by the policy": by_policy, "by the fallback": status["fallbacks"], "ruled out": barred}
    rows = [
        ("Participants", status["participants"], people),
        ("Decisions", decisions, _parts(decided)),
        ("Fallbacks", status["fallbacks"], _parts(fallbacks)),
        ("Ruled out", barred, _parts(ruled_out)),
        ("Doses", status["doses"], spread.format(**doses) if status["doses"] else ""),
        ("Outcomes expected", expected, _parts({"received": expected - missing, "missing": missing})),
        ("Policy", status["policy"], f"{status['method']}, made {_moment(status['policy_made'])}"),
    ]
    return [(label, f"{number:,}", remark) for label, number, remark in rows]


def _parts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def lately_used(state: Mapping[str, Any]) -> str:
    return "{mean:.2f} ({least:.2f} to {most:.2f})".format(**used) if (used := state["recently_used"]) else ""


def previous_study_lines(status: Mapping[str, Any]) -> list[str]:
    lines = []
    for each in status["previous_studies"]:
        size = (
            "{decisions:,} decisions by {participants:,} people".format(**each) if each["decisions"] else ""
        )
        line = f"{each['name']}: {size or ('an estimate' if each['decisions'] is None else 'no decisions')}."
        if each["trust"] is not None:
            trust, worth = each["trust"], each["effective_sample_size"]
            line += f" Trust {trust:.2f}; effective sample size {worth:,.0f} decisions."
        lines.append(line)
    return lines


def amendment_lines(status: Mapping[str, Any]) -> list[str]:
    lines = []
    for each in status["amendments"]:
        changes = ", ".join(f"{key} = {json.dumps(value)}" for key, value in each["changes"].items())
        reason = f" Reason: {each['reason']}" if each["reason"] else ""
        lines.append(
            f"Amendment {each['number']}, {_moment(each['made'])}: {changes or 'a new learner'}.{reason}"
        )
    return lines


def _moment(iso: str) -> str:
    return f"{iso[:16].replace('T', ' ')} UTC"
