"""`bhtpr trial ...` and `bhtpr serve`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bhtpr.cli.output import print_json
from bhtpr.cli.trial_output import print_participants, print_status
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


@contextmanager
def _open(db: str, read_only: bool = False) -> Iterator[Trial]:
    from bhtpr.files.signals import unwinding_on_signals
    from bhtpr.trial import Trial

    with unwinding_on_signals(), Trial(db, read_only=read_only) as trial:
        yield trial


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
    with _open(db, read_only=True) as trial:
        found = trial.status()
        if as_json:
            print_json(found)
        else:
            print_status(found, trial.study.action_names)


@trial_app.command()
def participants(
    db: Db,
    problems: Annotated[bool, typer.Option("--problems", help="Only those who have one.")] = False,
    as_json: AsJson = False,
) -> None:
    """List each participant by id, with their counts and problems: who is behind the alerts."""
    with _open(db, read_only=True) as trial:
        people = [each for each in trial.participants() if each["problems"] or not problems]
    if as_json:
        print_json(people)
    else:
        print_participants(people)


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
        typer.Option(help="Replaces all caps: 2/5 (doses in points), 3/1d, 40 (in all) or none. Repeat it."),
    ] = None,
    dose_spacing: Annotated[
        str | None, typer.Option(help="The least time between doses, such as 2h.")
    ] = None,
    point_spacing: Annotated[str | None, typer.Option(help="The least time between decision points.")] = None,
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
        "cap": [_cap(each) for each in cap if each.lower() != "none"] if cap else None,
        "dose_spacing": dose_spacing,
        "point_spacing": point_spacing,
        "run_in": run_in,
        "update_every": update_every,
        "update_automatically": update_automatically,
    }
    with _open(db) as trial:
        number = trial.amend(study, reason=reason, **{k: v for k, v in given.items() if v is not None})
        typer.echo(amendment_lines(trial.status())[number - 1])


def _cap(text: str) -> dict[str, int | str | None]:
    doses, _, within = (part.strip() for part in text.partition("/"))
    if not doses.isdecimal():
        raise InputError(f"--cap {text!r}: write DOSES/POINTS such as 2/5, 3/1d, DOSES alone, or none.")
    return {"doses": int(doses), "within": int(within) if within.isdecimal() else within or None}


@trial_app.command()
def pause(
    db: Db,
    fallback: Annotated[
        bool, typer.Option("--fallback", help="Go on treating, at the fallback probability.")
    ] = False,
) -> None:
    """Treat nobody, from now until `resume`."""
    with _open(db) as trial:
        trial.pause(fallback=fallback)
    effect = "people are still treated, at the fallback probability" if fallback else "nobody is treated"
    typer.echo(f"Paused: {effect}.")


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
        known = trial.withdraw(participant)
    typer.echo("Withdrawn." if known else "Withdrawn. This id has had no decision, so check its spelling.")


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
        remains = trial.erase(participant)
    typer.echo(f"Erased from the database's files. Their data may remain in: {'; '.join(remains)}.")


@trial_app.command()
def replay(
    db: Db,
    head: Annotated[
        str | None, typer.Option(help="A head from `status` or `backup` that the log must contain.")
    ] = None,
    final: Annotated[bool, typer.Option("--final", help="The log must also end at that head.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check the hash chain, and recompute every policy and decision. Fails at the first that differs."""
    with _open(db, read_only=True) as trial:
        result = trial.replay(head, final=final)
    if as_json:
        print_json({"ok": result.ok, **vars(result)})
    else:
        typer.echo(result)
    raise typer.Exit(0 if result.ok else 1)


@trial_app.command()
def report(
    db: Db, out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("trial-report.html")
) -> None:
    """Write the monitoring page."""
    with _open(db, read_only=True) as trial:
        trial.report(out)
    typer.echo(f"Wrote {out}.")


@trial_app.command()
def export(db: Db, out: Annotated[Path, typer.Option(help="A .csv, .tsv or .parquet file.")]) -> None:
    """Write one row for each decision, ready for MRTAnalysis or to be a previous study."""
    with _open(db, read_only=True) as trial:
        trial.export(out)
    typer.echo(f"Wrote {out}.")


@trial_app.command()
def backup(db: Db, out: Annotated[Path, typer.Option(help="A file that does not exist yet.")]) -> None:
    """Copy a SQLite trial, even while it is being served."""
    with _open(db, read_only=True) as trial:
        head = trial.back_up(out)
    typer.echo(f"Wrote {out}. It holds participants' data and the secret seed.")
    if head:
        typer.echo(f"Head: {head}")


@app.command()
def serve(
    db: Db,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    host: Annotated[str, typer.Option(help="Beyond loopback, put TLS in front.")] = "127.0.0.1",
    workers: Annotated[int, typer.Option(min=1, max=64, help="The number of server processes.")] = 1,
) -> None:
    """Run the decision service. Its key is BHTPR_API_KEY, and its read-only key BHTPR_MONITOR_KEY."""
    require("bhtpr.trial.service.running", "serve").serve(db, host, port, workers)
