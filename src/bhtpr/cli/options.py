"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bhtpr.cli.output import DEFAULT_FOLDER

StudyFile = Annotated[Path, typer.Argument(help="The study file. `bhtpr init` drafts one.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and write a report only with --out.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same results.")]
Threads = Annotated[int | None, typer.Option(help="Threads to use.", show_default="all cores")]
Processes = Annotated[int | None, typer.Option(help="Processes.", show_default="one for each core")]


def report_option(name: str) -> Any:
    return typer.Option(help="The HTML report.", show_default=f"{DEFAULT_FOLDER.as_posix()}/{name}")
