"""`bhtpr analyse`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bhtpr.cli.options import AsJson, Processes, Seed, report_option
from bhtpr.cli.output import print_json, print_lines, print_table, report_path
from bhtpr.errors import InputError

if TYPE_CHECKING:
    from bhtpr.analysis.final.analysis import Analysis
    from bhtpr.analysis.final.findings import Fit

app = typer.Typer()
DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
PLANNED = "as under [analysis]"


@app.command()
def analyse(
    study: Annotated[Path | None, typer.Argument(help="The study file. With --db it is not needed.")] = None,
    data: Annotated[
        Path | None,
        typer.Argument(help="A study's table or a trial's export. With --db, its export with columns added."),
    ] = None,
    db: Annotated[
        str | None,
        typer.Option(
            "--db",
            help="The trial's file, or a postgresql:// URL. BHTPR_DB is used if there is no table.",
            metavar="DB",
        ),
    ] = None,
    moderator: Annotated[
        list[str] | None,
        typer.Option(help="A column that the effect may vary with. May be repeated.", show_default=PLANNED),
    ] = None,
    control: Annotated[
        list[str] | None,
        typer.Option(help="A column that predicts the outcome. May be repeated.", show_default=PLANNED),
    ] = None,
    scale: Annotated[
        str | None, typer.Option(help="difference, or ratio for a binary outcome.", show_default=PLANNED)
    ] = None,
    numerator: Annotated[
        float | None, typer.Option(help="The probability that treatment is centred on.", show_default=PLANNED)
    ] = None,
    lag: Annotated[
        list[int] | None,
        typer.Option(help="Add the effect this many decision points later. May be repeated."),
    ] = None,
    distal: Annotated[
        str | None, typer.Option(help="Add the effect on this column, an end-of-study outcome.")
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(
            help="The policy to compare with: a probability, or a column of them, for each dose.",
            show_default="the fallback",
        ),
    ] = None,
    probability: Annotated[
        list[str] | None,
        typer.Option(
            help="Of treatment, if the study file names no column: a number or a column, for each dose."
        ),
    ] = None,
    previous: Annotated[
        list[Path] | None, typer.Option(help="A table that an export's trial began with. May be repeated.")
    ] = None,
    reruns: Annotated[
        int | None,
        typer.Option(
            help="Of the policy, for each test. 0 makes none.", show_default="199, or fewer in a large trial"
        ),
    ] = None,
    seed: Seed = 0,
    workers: Processes = None,
    out: Annotated[Path | None, report_option("analysis.html")] = None,
    as_json: AsJson = False,
) -> None:
    """Analyse a finished trial: its effects, what its policy learned and was worth, and what went missing."""
    from bhtpr.analysing import analyse as run_analysis
    from bhtpr.files.signals import unwinding_on_signals

    if db and study and not data and study.suffix.lower() != ".toml":
        study, data = None, study
    for path in (path for path in (study, data) if path and path.suffix.lower() in DATABASE_SUFFIXES):
        raise InputError(f"{path} is a trial's database. Run: bhtpr analyse --db {path}")
    inputs = [each for each in (study, data, db and Path(db), *(previous or ())) if each]
    page = report_path(out, "analysis.html", as_json, inputs)
    with unwinding_on_signals():
        found = run_analysis(
            study,
            data,
            moderator,
            control,
            numerator,
            scale,
            db=db or (None if data else os.environ.get("BHTPR_DB")),
            previous=previous,
            probability=probability,
            lags=lag or (),
            distal=distal,
            against=against,
            reruns=reruns,
            seed=seed,
            workers=workers,
        )
    if as_json:
        print_json(found.to_dict())
    else:
        _print_summary(found)
    if page:
        from bhtpr.report.analysis import write_analysis  # The summary need not wait for Matplotlib.

        write_analysis(found, page)
        typer.echo(f"Wrote {page}", err=as_json)


def _print_summary(found: Analysis) -> None:
    from bhtpr.report.analysis_words import AnalysisWords

    words = AnalysisWords(found)

    def print_result(title: str, fit: Fit, basis: str) -> None:
        print_lines([f"{title}:", *words.results(fit), basis])
        if explanation := words.how_to_read(fit):
            print_table(*words.table([("", fit)]))
            print_lines([explanation])

    print_result(words.title, words.first, words.basis(words.first))
    print_lines([words.intervals(), words.status(), ""])
    if found.main is not words.first:
        print_result(
            "The model that you asked for (exploratory)", found.main, words.basis(found.main, found.plan)
        )
        print_lines([""])
    if later := words.later_table():
        print_table(*later)
    if found.distal:
        print_table(*words.table([(found.distal_column or "", found.distal)], "At the end"))
        print_lines([words.basis(found.distal, found.plan)])
    print_lines([*words.value(), *words.missing(), *words.left_out()])
    if missing := words.missing_table():
        print_table(*missing)
    print_lines([*found.notes, words.exact_test()])
    print_lines(f"{question} {answer}" for question, answer in words.learning().items())
