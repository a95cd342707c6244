"""What several commands print, and where their reports go."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from bhtpr.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

DEFAULT_FOLDER = Path("bhtpr-output")


def report_path(out: Path | None, name: str, as_json: bool, inputs: Sequence[Path]) -> Path | None:
    """Where the report goes, if anywhere. A place that cannot be written is refused before the work."""
    from bhtpr.files.folders import writable_folder

    if out is None and as_json:
        return None
    if out is None or out.is_dir() or not out.suffix:
        out = (out or DEFAULT_FOLDER) / name
    if out.suffix.lower() not in (".html", ".htm") or out.resolve() in [path.resolve() for path in inputs]:
        raise InputError(f"--out is {out}. The report is a web page, so give a name that ends in .html.")
    writable_folder(out.parent)
    return out


def plain_console() -> Console:
    """It prints users' text as it is."""
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False)


def print_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=2))


def print_lines(lines: Iterable[str]) -> None:
    from bhtpr.files.cells import printable

    for line in lines:
        typer.echo(printable(line))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.table import Column, Table

    from bhtpr.files.cells import printable

    columns = (Column(printable(header), overflow="fold") for header in headers)
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    plain_console().print(table)
