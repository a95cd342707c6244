"""`bhtpr example`, `bhtpr rehearse`, `bhtpr mock-trial` and `bhtpr sample-size`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bhtpr.cli.options import AsJson, Processes, Seed, StudyFile, report_option
from bhtpr.cli.output import print_json, print_lines, print_table, report_path
from bhtpr.errors import InputError

if TYPE_CHECKING:
    from bhtpr.rehearsal import Rehearsal

app = typer.Typer()

Participants = Annotated[int, typer.Option(help="How many the trial will enrol.")]
Decisions = Annotated[
    int | None, typer.Option(help="Decision points for each.", show_default="the study's horizon")
]
Effect = Annotated[
    str | None,
    typer.Option(
        help="Assume this effect: 2.5 in the outcome's unit, or 0.1sd. With commas, one for each dose.",
        show_default="drawn from the previous study",
    ),
]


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
    participants: Participants = 100,
    decisions: Decisions = None,
    runs: Annotated[
        int,
        typer.Option(
            help="Simulated trials behind a power. A fifth of them, and at least 40, compare all methods."
        ),
    ] = 200,
    sizes: Annotated[
        str | None,
        typer.Option(
            help="Other numbers of participants at which to find the power, such as 40,80,160.",
            show_default="a search for 80% power",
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
    effect: Effect = None,
    all_updates: Annotated[
        bool, typer.Option("--all-updates", help="Make every update that falls due, which is slower.")
    ] = False,
    seed: Seed = 0,
    workers: Processes = None,
    out: Annotated[Path | None, report_option("rehearsal.html")] = None,
    as_json: AsJson = False,
) -> None:
    """Simulate the planned trial, to find which method to run, how many to enrol, and what it risks."""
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
        effect=effect,
        all_updates=all_updates,
        seed=seed,
        workers=workers,
    )
    if as_json:
        print_json(rehearsal.to_dict())
    else:
        _print_summary(rehearsal)
    if page:
        from bhtpr.report.rehearsal import write_rehearsal  # The summary need not wait for Matplotlib.

        write_rehearsal(rehearsal, page)
        typer.echo(f"Wrote {page}", err=as_json)


@app.command("mock-trial")
def mock_trial(
    study: StudyFile,
    previous: Annotated[
        list[Path], typer.Argument(help="The previous studies. People are modelled on the first.")
    ],
    out: Annotated[Path, typer.Option(help="CSV, TSV or Parquet. Never overwritten.")],
    participants: Participants = 100,
    decisions: Decisions = None,
    effect: Effect = None,
    case: Annotated[str, typer.Option(help="One of the rehearsal's cases, such as effect-gone.")] = "right",
    seed: Seed = 0,
) -> None:
    """Write one simulated trial's export, to try `bhtpr analyse` on before there are real data."""
    from bhtpr.files.tables import write_table
    from bhtpr.rehearsal import mock_trial as simulate

    if out.exists():
        raise InputError(f"{out} exists already. Choose another --out, or delete it.")
    table = simulate(
        study, previous, participants=participants, decisions=decisions, effect=effect, seed=seed, case=case
    )
    write_table(table, out)
    typer.echo(f"Wrote {out}, with {len(table):,} simulated decisions.")


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


@app.command("sample-size")
def sample_size(
    decisions: Annotated[int, typer.Option(help="Decision points for each participant.")],
    effect: Annotated[
        float | None,
        typer.Option(
            help="The average effect in standard deviations: 0.1, or 0.1sd.",
            parser=_number_or_text,
            metavar="EFFECT",
        ),
    ] = None,
    probability: Annotated[float, typer.Option(help="Of treatment, when available.")] = 0.5,
    availability: Annotated[
        float, typer.Option(help="The share of decision points that allow treatment.")
    ] = 1.0,
    power: Annotated[float, typer.Option(help="The chance of finding the effect.")] = 0.8,
    alpha: Annotated[float, typer.Option(help="The test's two-sided level.")] = 0.05,
    shape: Annotated[
        str, typer.Option(help="The effect by day: constant, linear or quadratic.")
    ] = "constant",
    initial: Annotated[
        float | None,
        typer.Option(
            help="The first day's effect or risk ratio.",
            show_default="no effect",
            parser=_number_or_text,
            metavar="EFFECT",
        ),
    ] = None,
    peak_day: Annotated[float | None, typer.Option(help="Where a quadratic turns, counted from 1.")] = None,
    per_day: Annotated[int, typer.Option(help="Decision points in a day.")] = 1,
    baseline_terms: Annotated[
        int | None, typer.Option(help="In the analysis's model.", show_default="as many as the shape has")
    ] = None,
    risk_ratio: Annotated[
        float | None, typer.Option(help="For a binary outcome, in place of --effect.")
    ] = None,
    baseline_rate: Annotated[
        float | None, typer.Option(help="A binary outcome's rate without treatment.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """How many participants a micro-randomized trial needs, with a fixed probability and no pilot."""
    settings = {name: value for name, value in locals().items() if name != "as_json"}
    from bhtpr.analysis import sample_sizes

    participants = sample_sizes.sample_size(**settings)
    if as_json:
        print_json({"participants": participants} | settings)
    else:
        typer.echo(f"{participants} participants give {100 * power:g}% power in a test at {100 * alpha:g}%.")


def _whole_numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--sizes is {text!r}. Give whole numbers, such as 40,80,160.") from None


def _print_summary(rehearsal: Rehearsal) -> None:
    from bhtpr.report.rehearsal_words import CASE_NAMES, RehearsalWords, method_name

    words, learner = RehearsalWords(rehearsal), rehearsal.learner
    print_lines(line for title, answer in words.answers().items() for line in (f"{title}: {answer}", ""))
    print_lines(
        [f"{method_name(learner)} against a fixed probability, with {rehearsal.plan.participants:,} people:"]
    )
    gains = {case: result.methods[learner].against_fixed for case, result in rehearsal.cases.items()}
    print_table(
        ["Case", "Gain (95% of trials)", "Verdict"],
        [(CASE_NAMES[case], words.gain(gain), gain.verdict) for case, gain in gains.items()],
    )
    several = rehearsal.study.n_actions > 2
    rows = [
        (
            f"{row.participants:,}",
            method_name(row.method),
            *[row.action] * several,
            words.share(row.power),
            words.share(row.false_positives),
        )
        for row in rehearsal.power
    ]
    print_table(["Participants", "Method", *["Action"] * several, "Power", "False positives"], rows)
    print_lines([*words.cost_note(), *words.assumptions(), *words.cautions()])
