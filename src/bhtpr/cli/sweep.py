"""`bhtpr sweep`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from bhtpr.cli.options import Threads

app = typer.Typer()

PRINTED_ROWS = 40


@app.command()
def sweep(
    file: Annotated[
        Path, typer.Argument(help="The sweep file (TOML): worlds, previous studies and methods.")
    ],
    out: Annotated[Path, typer.Option(help="The folder that keeps finished runs.")] = Path("bhtpr-sweep"),
    runs: Annotated[
        int | None, typer.Option(help="Runs of each combination.", show_default="the file's")
    ] = None,
    workers: Threads = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler, not on local threads.")
    ] = None,
) -> None:
    """Run every method in every world with every previous study. Run it again to resume."""
    from bhtpr.experiments import sweeps
    from bhtpr.experiments.summary_text import summary_text
    from bhtpr.files.tables import write_table

    # Dask logs a traceback for a lost scheduler, which the sweep reports in plain words.
    logging.getLogger("distributed.client").disabled = True
    try:
        results = sweeps.sweep(file, out=out, runs=runs, workers=workers, scheduler=scheduler)
    except KeyboardInterrupt:
        typer.echo("Stopped. Finished runs are kept: run the same command to resume.", err=True)
        raise
    summary = results.summary()
    write_table(summary, out / "summary.csv")
    typer.echo(summary_text(summary.head(PRINTED_ROWS)))
    typer.echo(f"Wrote all {summary.height:,} rows to {out / 'summary.csv'}")
