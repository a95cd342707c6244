"""`bhtpr init`, `bhtpr inspect` and `bhtpr compare`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bhtpr.cli.options import AsJson, StudyFile, report_option
from bhtpr.cli.output import print_json, print_lines, print_table, report_path
from bhtpr.errors import InputError

if TYPE_CHECKING:
    from bhtpr.study.spec import Study

app = typer.Typer()

ROWS_PRINTED = 40
TABLE = "A CSV, Excel, Parquet, R, SPSS, Stata or SAS file, with one row for each decision point."
Guessed = Annotated[str | None, typer.Option(help="A column's name.", show_default="guessed")]
SeveralGuessed = Annotated[
    list[str] | None, typer.Option(help="Repeat for each column.", show_default="guessed")
]


@app.command()
def init(
    data: Annotated[Path, typer.Argument(help=TABLE)],
    out: Annotated[Path | None, typer.Option(help="Never overwritten.", show_default="study.toml")] = None,
    participant: Guessed = None,
    time: SeveralGuessed = None,
    action: Guessed = None,
    reward: Guessed = None,
    state: SeveralGuessed = None,
    sheet: Annotated[
        str | None, typer.Option(help="The sheet of a workbook, or the data frame in an R file.")
    ] = None,
    decimal_mark: Annotated[
        str | None, typer.Option(help='"." or ",", if numbers leave it in doubt.')
    ] = None,
) -> None:
    """Draft a study file from a table, print it, and save it for you to check and edit."""
    from bhtpr.files.archive import replacing
    from bhtpr.study.drafting import draft_study

    path = out or Path("study.toml")
    taken = path.is_file() and path.stat().st_size > 0
    if taken and out:
        raise InputError(f"{path} exists already. Choose another --out, or delete it.")
    draft = draft_study(
        data,
        participant=participant,
        time=time,
        action=action,
        reward=reward,
        state=state,
        sheet=sheet,
        decimal_mark=decimal_mark,
    )
    # Redirected, it is a study file, which is UTF-8 whatever the system's own encoding.
    typer.echo(draft if sys.stdout.isatty() else draft.encode(), nl=False)
    if taken:
        typer.echo(f"\nNot saved, as {path} exists already. Give another name with --out.", err=True)
        return
    with replacing(path) as file:
        file.write_text(draft, encoding="utf-8")
    typer.echo(f"\nWrote {path}. Check its guesses, then run `bhtpr inspect` on it and the table.", err=True)


@app.command()
def inspect(
    study: StudyFile,
    data: Annotated[Path, typer.Argument(help=TABLE)],
    previous: Annotated[bool, typer.Option("--previous", help="This is the previous study's table.")] = False,
    out: Annotated[Path | None, report_option("inspection.html")] = None,
    as_json: AsJson = False,
    policy: Annotated[
        bool, typer.Option("--policy", help="With --json: add the effects and best actions.")
    ] = False,
) -> None:
    """Show what was read from a table: rows used and dropped, the treatment effect, and the best actions."""
    from bhtpr.analysis.inspection import inspect as run_inspection
    from bhtpr.report import inspection as report
    from bhtpr.report.study_parts import row_accounts

    page = report_path(out, "inspection.html", as_json, [study, data])
    found = run_inspection(study, data, previous=previous, policy=policy or page is not None)
    if as_json:
        print_json(found.to_dict())
    else:
        print_lines([report.headline(found)])
        print_table(["Rows", "Use"], [(f"{count:,}", use) for use, count, _ in row_accounts(found)])
        print_lines([*report.findings(found), *report.trends(found)])
        for table in report.state_tables(found, ROWS_PRINTED):
            print_table(*table)
        print_lines([*_more_states(found.study), *report.cautions(found)])
    if page:
        report.write_inspection(found, page)
        typer.echo(f"Wrote {page}", err=as_json)


@app.command()
def compare(
    study: StudyFile,
    previous: Annotated[Path, typer.Argument(help="The previous study's table.")],
    new: Annotated[Path, typer.Argument(help="The new study's table.")],
    out: Annotated[Path | None, report_option("comparison.html")] = None,
    as_json: AsJson = False,
) -> None:
    """Say, state by state, whether two studies' treatment effects are the same, differ, or cannot be told."""
    from bhtpr.analysis.comparison import compare as run_comparison
    from bhtpr.report import comparison as report

    page = report_path(out, "comparison.html", as_json, [study, previous, new])
    found = run_comparison(study, previous, new)
    if as_json:
        print_json(found.to_dict())
    else:
        print_lines([report.headline(found), *report.findings(found)])
        for table in report.state_tables(found, ROWS_PRINTED):
            print_table(*table)
        print_lines([*_more_states(found.study), *report.conclusions(found), *report.cautions(found)])
    if page:
        report.write_comparison(found, page)
        typer.echo(f"Wrote {page}", err=as_json)


def _more_states(study: Study) -> list[str]:
    from bhtpr.report.study_parts import states_in

    shown = states_in(ROWS_PRINTED, study)
    return [f"{shown} of {study.n_states:,} states are shown; --json has them all."] * (
        study.n_states > shown
    )
