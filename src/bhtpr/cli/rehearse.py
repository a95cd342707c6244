"""`bhtpr rehearse` and `bhtpr example`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bhtpr.cli.study import AsJson, StudyFile, print_lines, print_table, report_path
from bhtpr.errors import InputError

if TYPE_CHECKING:
    from bhtpr.rehearsal import Rehearsal

app = typer.Typer()


@app.command()
def example(folder: Annotated[Path, typer.Argument(help="Where to write it.")]) -> None:
    """Write a small synthetic study to try the other commands on."""
    from bhtpr.study.example import write_example

    for path in write_example(folder):
        typer.echo(f"Wrote {path}")


@app.command()
def rehearse(
    study: StudyFile,
    previous: Annotated[
        Path | None, typer.Argument(help="The previous study's table, on which participants are modelled.")
    ] = None,
    more_previous: Annotated[
        list[Path] | None,
        typer.Option("--previous", help="Another previous study's table, for the learners. May be repeated."),
    ] = None,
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
    all_updates: Annotated[
        bool, typer.Option("--all-updates", help="Make every update that falls due, which is slower.")
    ] = False,
    seed: Annotated[int, typer.Option(help="The same seed gives the same result.")] = 0,
    workers: Annotated[int | None, typer.Option(help="Processes.", show_default="one for each core")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The HTML report.", show_default="bhtpr-output/rehearsal.html")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Simulate the planned trial in worlds built from the previous study, and compare the methods."""
    from bhtpr.rehearsal import rehearse as run_rehearsal

    tables = [path for path in (previous, *(more_previous or ())) if path]
    page = report_path(out, "rehearsal.html", as_json, [study, *tables])
    rehearsal = run_rehearsal(
        study,
        tables,
        participants=participants,
        decisions=decisions,
        runs=runs,
        sizes=None if sizes is None else _whole_numbers(sizes),
        enrolment=enrolment,
        availability=availability,
        all_updates=all_updates,
        seed=seed,
        workers=workers,
    )
    if as_json:
        typer.echo(json.dumps(rehearsal.to_dict(), indent=2))
    else:
        _print_summary(rehearsal)
    if page:
        from bhtpr.report.rehearsal import write_rehearsal  # The summary need not wait for Matplotlib.

        write_rehearsal(rehearsal, page)
        typer.echo(f"Wrote {page}", err=as_json)


def _whole_numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--sizes is {text!r}. Give whole numbers, such as 40,80,160.") from None


def _print_summary(rehearsal: "Rehearsal") -> None:
    from bhtpr.report.rehearsal_words import CASE_NAMES, Words, method_name

    words, plan = Words(rehearsal), rehearsal.plan
    size = f"{plan.participants:,} participants with {plan.decisions:,} decision points each"
    print_lines([f"{rehearsal.runs:,} simulated trials of {size}."])
    print_lines([f"The outcome is {words.outcome_name}. Brackets hold 95% intervals.", *words.cost_note()])
    for case, result in rehearsal.cases.items():
        print_lines(["", f"{CASE_NAMES[case]}. {words.finding(case)}"])
        rows = [
            (
                method_name(method),
                words.amount(row.outcome.mean),
                "" if method == "fixed" else words.outcome(row.against_fixed, "+"),
                words.count(row.prompts),
            )
            for method, row in result.methods.items()
        ]
        print_table(["Method", "Outcome", "Gain over fixed", "Prompts"], rows)
    if rehearsal.power:
        print_lines(["", words.analysis_finding()])
        rows = [
            (
                f"{row.participants:,}",
                method_name(row.method),
                words.share(row.power),
                words.share(row.false_positives),
            )
            for row in rehearsal.power
        ]
        print_table(["Participants", "Method", "Power", "False positives"], rows)
    print_lines([*words.assumptions(), *words.cautions()])
