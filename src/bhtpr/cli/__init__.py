"""The command line: parse, call, print. Commands import what they need only when they run."""

import os
import sys
import threading
from typing import Annotated

import typer

from bhtpr import __version__
from bhtpr.cli import learning, paper, rehearse, study, sweep, trial
from bhtpr.errors import BhtprError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for commands in (learning, sweep, paper, study, rehearse, trial):
    app.add_typer(commands.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"bhtpr {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Reinforcement learning that reuses a previous study without being misled by it."""


def main() -> None:
    try:
        app(prog_name="bhtpr")
    except (BhtprError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
    except SystemExit as ending:
        # After Ctrl-C, Python would wait for any simulation's thread that is still compiling.
        if ending.code == 130 and any(each.name.startswith("bhtpr-worker") for each in threading.enumerate()):
            os._exit(130)
        raise
