"""`bhtpr rehearse` and `bhtpr example`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bhtpr.errors import InputError

if TYPE_CHECKING:
    from bhtpr.study.rehearsal import Rehearsal

app = typer.Typer()


@app.command()
def example(folder: Annotated[Path, typer.Argument(help="Where to write it.")]) -> None:
    """Write a small synthetic study to try the other commands on."""
    from bhtpr.study.example import write_example

    for path in write_example(folder):
        typer.echo(f"Wrote {path}")


@app.command()
def rehearse(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    previous: Annotated[Path, typer.Argument(help="The previous study's table.")],
    participants: Annotated[int, typer.Option(help="How many the trial will enrol.")] = 100,
    decisions: Annotated[
        int | None, typer.Option(help="Decision points for each.", show_default="the study's horizon")
    ] = None,
    runs: Annotated[int, typer.Option(help="Simulated trials for each case and method.")] = 200,
    sizes: Annotated[
        str | None,
        typer.Option(
            help="Other numbers of participants at which to find the power, such as 40,80,160.",
            show_default="a quarter, half and double",
        ),
    ] = None,
    enrolment: Annotated[
        int | None,
        typer.Option(
            help="Decision points over which people join; 0 is all at once.", show_default="--decisions"
        ),
    ] = None,
    availability: Annotated[
        float | None,
        typer.Option(help="The share of decision points that allow treatment.", show_default="as before"),
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same result.")] = 0,
    workers: Annotated[int | None, typer.Option(help="Threads.", show_default="one for each core")] = None,
    out: Annotated[Path, typer.Option(help="The HTML report.")] = Path("bhtpr-output/rehearsal.html"),
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Simulate the planned trial in worlds built from the previous study, and compare five methods."""
    from bhtpr.study.rehearsal import rehearse as run_rehearsal

    rehearsal = run_rehearsal(
        study,
        previous,
        participants=participants,
        decisions=decisions,
        runs=runs,
        sizes=None if sizes is None else _whole_numbers(sizes),
        enrolment=enrolment,
        availability=availability,
        seed=seed,
        workers=workers,
    )
    if as_json:
        typer.echo(json.dumps(rehearsal.to_dict(), indent=2))
    else:
        _print_summary(rehearsal)

    # The summary need not wait for Matplotlib.
    from bhtpr.report.rehearsal import write_rehearsal

    out.parent.mkdir(parents=True, exist_ok=True)
    write_rehearsal(rehearsal, out)
    typer.echo(f"Wrote {out}", err=as_json)


def _whole_numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--sizes is {text!r}. Give whole numbers, such as 40,80,160.") from None


def _print_summary(rehearsal: "Rehearsal") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from bhtpr.report.rehearsal_words import CASE_NAMES, METHOD_NAMES, Words

    console, words = Console(markup=False, highlight=False, emoji=False), Words(rehearsal)

    def show(title: str, headers: list[str], rows: list[tuple[str, ...]], finding: str) -> None:
        table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for row in rows:
            table.add_row(*row)
        console.print(f"\n{title}", style="bold")
        console.print(table, finding)

    console.print(
        f"{rehearsal.runs:,} simulated trials of {rehearsal.plan.participants:,} participants with "
        f"{rehearsal.plan.decisions:,} decision points each. The outcome is {words.outcome_name}; "
        "brackets hold 95% intervals."
    )
    for case, result in rehearsal.cases.items():
        rows: list[tuple[str, ...]] = [
            (
                METHOD_NAMES[method],
                words.amount(row.outcome.mean),
                "" if method == "fixed" else words.outcome(row.against_fixed, "+"),
                words.count(row.prompts),
            )
            for method, row in result.methods.items()
        ]
        show(CASE_NAMES[case], ["Method", "Outcome", "Gain over fixed", "Prompts"], rows, words.finding(case))
    if rehearsal.power:
        rows = [
            (
                f"{r.participants:,}",
                METHOD_NAMES[r.method],
                words.share(r.power),
                words.share(r.false_positives),
            )
            for r in rehearsal.power
        ]
        headers = ["Participants", "Method", "Power", "False positives"]
        show("Weighted and centred least squares", headers, rows, words.analysis_finding())
    for caution in words.cautions():
        console.print(f"\nCaution: {caution}")
