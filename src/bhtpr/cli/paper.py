"""`bhtpr reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from bhtpr.cli.options import Seed, Threads

app = typer.Typer()


@app.command()
def reproduce(
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("reproduction"),
    figure: Annotated[
        list[int] | None, typer.Option(help="Only this figure, 1 to 12, and its claims. May be repeated.")
    ] = None,
    runs: Annotated[int, typer.Option(help="Runs of each method in each panel.")] = 200,
    sensitivity_runs: Annotated[
        int | None,
        typer.Option(help="Runs under each other reading: by default at most 40. 0 skips that table."),
    ] = None,
    seed: Seed = 0,
    workers: Threads = None,
) -> None:
    """Regenerate the paper's figures, and test which of its claims hold."""
    from bhtpr.experiments.paper import reproduction
    from bhtpr.files.folders import writable_folder

    plan = reproduction.Plan(figure, runs, sensitivity_runs, seed, workers)
    writable_folder(out)

    from bhtpr.report import paper  # Only now, so that a refusal does not wait for Matplotlib.

    typer.echo("Simulating. All twelve figures take a minute or two on two cores.", err=True)
    done = reproduction.reproduce(plan)
    typer.echo("Drawing the figures.", err=True)
    records = paper.write_reproduction(done, out)
    for record in records:
        note = " *" if record["depends_on_reading"] else ""
        typer.echo(f"{record['verdict'] + note:<10} Fig. {record['figure']:<3} {record['claim']}")
    if any(record["depends_on_reading"] for record in records):
        typer.echo("* holds under only some readings of the paper")
    typer.echo(f"\n{paper.verdict_counts(records)} Open {out / paper.PAGE}")
