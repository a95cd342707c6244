"""`bhtpr trial ...` and `bhtpr serve`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bhtpr.errors import InputError, require

if TYPE_CHECKING:
    from bhtpr.trial.trial import Trial

app = typer.Typer()
trial_app = typer.Typer(no_args_is_help=True, help="Start, watch, check and export a real trial.")
app.add_typer(trial_app, name="trial")

Db = Annotated[
    str,
    typer.Option("--db", envvar="BHTPR_DB", help="The trial's file, or a postgresql:// URL.", metavar="DB"),
]
Participant = Annotated[str, typer.Argument(help="The participant's id.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
MOST_STATES_PRINTED = 24


def _open(db: str) -> "Trial":
    from bhtpr.trial import Trial

    return Trial(db)


@trial_app.command()
def create(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    db: Db,
    previous: Annotated[
        list[Path] | None, typer.Option(help="A previous study's table. Repeat it for several.")
    ] = None,
) -> None:
    """Start a trial: freeze its protocol, its previous studies and a secret seed."""
    from bhtpr.report.monitoring_words import previous_study_lines
    from bhtpr.trial import Trial

    with Trial.create(study, previous, db=db) as trial:
        typer.echo(f"Created the trial, with the method {trial.study.policy.method}.")
        for line in previous_study_lines(trial.status()) or ["It has no previous study."]:
            typer.echo(line)
    typer.echo("Next, set BHTPR_API_KEY and run bhtpr serve with the same --db.")


@trial_app.command()
def status(db: Db, as_json: AsJson = False) -> None:
    """Show enrolment, doses, missing outcomes, fallbacks, trust and alerts."""
    with _open(db) as trial:
        found = trial.status()
        if as_json:
            typer.echo(json.dumps(found, indent=2))
        else:
            _print_status(found, trial.study.action_names)


def _print_status(found: dict[str, Any], actions: Any) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from bhtpr.report.monitoring_words import amendment_lines, headlines, previous_study_lines, states_to_show

    console = Console(markup=False, highlight=False, emoji=False)
    console.print(found["name"], style="bold")
    counts = Table(box=None, show_header=False, pad_edge=False)
    for label, number, remark in headlines(found):
        counts.add_row(label, number, remark)
    counts.columns[1].justify = "right"
    numbers = ("Decisions", "Trust", *(f"P({action})" for action in actions[1:]))
    states = Table("State", *(Column(title, justify="right") for title in numbers), box=None, pad_edge=False)
    for state in states_to_show(found, MOST_STATES_PRINTED):
        shares = (f"{share:.2f}" for share in (state["trust"], *state["probabilities"][1:]))
        states.add_row(state["name"], f"{state['decisions']:,}", *shares)
    if len(found["states"]) > MOST_STATES_PRINTED:
        states.caption = "The most visited states. --json has them all."
    console.print(counts, "", states, "")
    for lines in filter(None, (previous_study_lines(found), amendment_lines(found))):
        console.print(*lines, "", sep="\n")
    for alert in found["alerts"]:
        console.print(f"{alert['level'].upper()}: {alert['message']}", style=alert["level"])
    if not found["alerts"]:
        console.print("No alerts.")


@trial_app.command()
def update(db: Db) -> None:
    """Learn from the log now, and put the new policy in force."""
    with _open(db) as trial:
        typer.echo(f"Policy {trial.update()} is in force.")


@trial_app.command()
def amend(
    db: Db,
    study: Annotated[
        Path | None, typer.Argument(help="A copy of the study file with an edited policy table.")
    ] = None,
    method: Annotated[str | None, typer.Option(help="The new method, which learns at once.")] = None,
    bounds: Annotated[
        tuple[float, float] | None, typer.Option(help="The new bounds.", metavar="LOW HIGH")
    ] = None,
    fallback: Annotated[float | None, typer.Option(help="The new fallback probability of treatment.")] = None,
    cap: Annotated[
        list[str] | None,
        typer.Option(
            help="Replaces all caps: 2/5 is 2 doses in any 5 points, 40 is 40 in all. Repeat it, or: none."
        ),
    ] = None,
    run_in: Annotated[int | None, typer.Option(help="The new number of decision points in a run-in.")] = None,
    update_every: Annotated[
        int | None, typer.Option(help="The new number of decisions between updates.")
    ] = None,
    update_automatically: Annotated[
        bool | None, typer.Option(help="Whether a server keeps the schedule.")
    ] = None,
    reason: Annotated[str | None, typer.Option(help="Why, for the log. Name no participant.")] = None,
) -> None:
    """Log a change to the bounds, caps, schedule or method. It holds from the next decision."""
    from bhtpr.report.monitoring_words import amendment_lines

    given = {
        "method": method,
        "bounds": bounds,
        "fallback": fallback,
        "cap": cap and [_cap(each) for each in cap if each.lower() != "none"],
        "run_in": run_in,
        "update_every": update_every,
        "update_automatically": update_automatically,
    }
    with _open(db) as trial:
        number = trial.amend(study, reason=reason, **{k: v for k, v in given.items() if v is not None})
        typer.echo(amendment_lines(trial.status())[number - 1])


def _cap(text: str) -> dict[str, int]:
    try:
        return dict(zip(("doses", "within"), map(int, text.split("/", 1)), strict=False))
    except ValueError:
        raise InputError(f"--cap {text!r}: write DOSES/POINTS such as 2/5, DOSES alone, or none.") from None


@trial_app.command()
def pause(db: Db) -> None:
    """Answer with the protocol's fallback probability, from now until `resume`."""
    with _open(db) as trial:
        trial.pause()
    typer.echo("Paused: decisions use the fallback probability. Participants can still be treated.")


@trial_app.command()
def resume(db: Db) -> None:
    """Answer with the learned policy again."""
    with _open(db) as trial:
        trial.resume()
    typer.echo("Resumed: decisions use the learned policy.")


@trial_app.command()
def withdraw(participant: Participant, db: Db) -> None:
    """Never treat a participant again. Their data so far stay in the log."""
    with _open(db) as trial:
        trial.withdraw(participant)
    typer.echo("Withdrawn.")


@trial_app.command()
def erase(
    participant: Participant,
    db: Db,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
) -> None:
    """Remove a participant's id, decisions and outcomes, for good."""
    with _open(db) as trial:
        if not yes:
            typer.confirm("Erasure cannot be undone (--yes skips this question). Go on?", abort=True)
        trial.erase(participant)
    typer.echo("Erased. Earlier backups and exports still hold their data.")


@trial_app.command()
def replay(db: Db, as_json: AsJson = False) -> None:
    """Recompute every policy and decision from the log. Fails, naming the first that differs."""
    with _open(db) as trial:
        result = trial.replay()
    if as_json:
        typer.echo(json.dumps({"ok": result.ok, **vars(result)}, indent=2))
    else:
        typer.echo(result)
    raise typer.Exit(0 if result.ok else 1)


@trial_app.command()
def report(
    db: Db, out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("trial-report.html")
) -> None:
    """Write the monitoring page."""
    with _open(db) as trial:
        trial.report(out)
    typer.echo(f"Wrote {out}.")


@trial_app.command()
def export(db: Db, out: Annotated[Path, typer.Option(help="A .csv, .tsv or .parquet file.")]) -> None:
    """Write one row for each decision, ready for MRTAnalysis or to be a previous study."""
    with _open(db) as trial:
        trial.export(out)
    typer.echo(f"Wrote {out}.")


@trial_app.command()
def backup(db: Db, out: Annotated[Path, typer.Option(help="A file that does not exist yet.")]) -> None:
    """Copy a SQLite trial, even while it is being served."""
    with _open(db) as trial:
        trial.back_up(out)
    typer.echo(f"Wrote {out}. It holds participants' data and the secret seed.")


@app.command()
def serve(
    db: Db,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    host: Annotated[str, typer.Option(help="Beyond loopback, put TLS in front.")] = "127.0.0.1",
    workers: Annotated[int, typer.Option(min=1, max=64, help="The number of server processes.")] = 1,
) -> None:
    """Run the decision service. Its key is BHTPR_API_KEY, and its read-only key BHTPR_MONITOR_KEY."""
    require("bhtpr.trial.service.running", "serve").serve(db, host, port, workers)
