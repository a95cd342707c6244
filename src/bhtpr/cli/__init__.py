"""The command line: parse, call, print. Commands import what they need only when they run."""

import codecs
import io
import os
import sys
import threading
from typing import Annotated

import typer

from bhtpr import __version__
from bhtpr.cli import analyse, learning, paper, rehearse, study, sweep, trial
from bhtpr.errors import BhtprError

ASCII_SIGNS = str.maketrans({"≤": "<=", "≥": ">=", "−": "-", "×": "x", "±": "+/-", "ε": "epsilon"})

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for commands in (learning, sweep, paper, study, rehearse, trial, analyse):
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


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    """For output in an encoding that lacks a sign, such as cp1252 in a redirected Windows command."""
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(ASCII_SIGNS)
    return text.encode("ascii", "backslashreplace").decode(), error.end


def main() -> None:
    codecs.register_error("bhtpr.ascii", _in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="bhtpr.ascii")
    try:
        app(prog_name="bhtpr")
    except (BhtprError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
    except SystemError as error:
        # Numba reports a Ctrl-C that comes while a kernel returns its arrays as the cause of this error.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if not isinstance(cause, KeyboardInterrupt):
            raise
        sys.exit(130)
    except SystemExit as ending:
        # After Ctrl-C, Python would wait for any simulation's thread that is still compiling.
        if ending.code == 130 and any(each.name.startswith("bhtpr-worker") for each in threading.enumerate()):
            os._exit(130)
        raise
