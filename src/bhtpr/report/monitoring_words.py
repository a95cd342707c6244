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
    """The main counts, each as a label, a number and a remark."""
    reasons, doses = status["reasons"], status["doses_per_participant"]
    spread = (
        "{least:,.0f} to {most:,.0f} a participant, median {median:g}".format(**doses)
        if status["doses"]
        else ""
    )
    barred = "{unavailable:,} unavailable, {dose cap:,} at a dose cap, {withdrawn:,} withdrawn".format(
        **reasons
    )
    rows = [
        ("Participants", "participants", "{withdrawn:,} withdrawn; {erased:,} more erased".format(**status)),
        ("Decisions", "decisions", barred),
        ("Doses", "doses", spread),
        ("Missing outcomes", "missing_outcomes", f"{status['outcomes']:,} received"),
        (
            "Fallbacks",
            "fallbacks",
            "{missing context:,} for missing context, {paused:,} paused, {run-in:,} in a run-in".format(
                **reasons
            ),
        ),
        ("Policy", "policy", f"{status['method']}, made {_moment(status['policy_made'])}"),
    ]
    return [(label, f"{status[key]:,}", remark) for label, key, remark in rows]


def previous_study_lines(status: Mapping[str, Any]) -> list[str]:
    lines = []
    for each in status["previous_studies"]:
        size = (
            "{decisions:,} decisions by {participants:,} people".format(**each) if each["decisions"] else ""
        )
        line = f"{each['name']}: {size or ('an estimate' if each['decisions'] is None else 'no decisions')}."
        if each["trust"] is not None:
            line += (
                " Trust {trust:.2f}; effective sample size {effective_sample_size:,.0f} decisions.".format(
                    **each
                )
            )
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
