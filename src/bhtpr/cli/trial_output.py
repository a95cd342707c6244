"""A running trial, in the terminal."""

from typing import Any

from bhtpr.cli.output import plain_console

MOST_STATES_PRINTED = 24


def print_status(found: dict[str, Any], actions: Any) -> None:
    from rich.table import Column, Table

    from bhtpr.report.monitoring_words import (
        amendment_lines,
        headlines,
        lately_used,
        previous_study_lines,
        states_to_show,
    )

    console = plain_console()
    console.print(found["name"], style="bold")
    counts = Table(box=None, show_header=False, pad_edge=False)
    for label, number, remark in headlines(found):
        counts.add_row(label, number, remark)
    counts.columns[1].justify = "right"
    numbers = ("Decisions", "Trust", *(f"P({action})" for action in actions[1:]), "Lately used")
    states = Table("State", *(Column(title, justify="right") for title in numbers), box=None, pad_edge=False)
    for state in states_to_show(found, MOST_STATES_PRINTED):
        shares = (f"{share:.2f}" for share in (state["trust"], *state["probabilities"][1:]))
        states.add_row(state["name"], f"{state['decisions']:,}", *shares, lately_used(state))
    if len(found["states"]) > MOST_STATES_PRINTED:
        states.caption = "The most visited states. --json has them all."
    console.print(counts, "", states, "")
    for lines in filter(None, (previous_study_lines(found), amendment_lines(found))):
        console.print(*lines, "", sep="\n")
    for alert in found["alerts"]:
        console.print(f"{alert['level'].upper()}: {alert['message']}", style=alert["level"])
    if not found["alerts"]:
        console.print("No alerts.")
    else:
        console.print("To see who is behind an alert, run: bhtpr trial participants --problems")
    if found["head"]:
        console.print(f"Head: {found['head']}")


def print_participants(people: list[dict[str, Any]]) -> None:
    from rich.table import Column, Table

    from bhtpr.files.cells import printable

    counts = (Column(title, justify="right") for title in ("Decisions", "Doses", "Missing outcomes"))
    first, last = Column("Id", overflow="fold"), ("Last seen (UTC)", "Problems")
    table = Table(first, "Status", *counts, *last, box=None, pad_edge=False)
    for each in people:
        numbers = (f"{each[key]:,}" for key in ("decisions", "doses", "missing_outcomes"))
        seen = (each["last_seen"] or "")[:16].replace("T", " ")
        table.add_row(printable(each["id"]), each["status"], *numbers, seen, ", ".join(each["problems"]))
    plain_console().print(table if people else "Nobody.")
