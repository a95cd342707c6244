"""Summaries of simulations and sweeps, as short tables of text or HTML."""

import math
from html import escape

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table

_FIGURES = {
    "regret": "Total regret",
    "extra_regret": "More than first",
    "total_return": "Total return",
    "extra_return": "More than first",
    "final_return": "Final return",
}


def _figures(summary: pl.DataFrame) -> list[str]:
    shown = [column for column in _FIGURES if column in summary.columns]
    return [column for column in shown if summary.height > 1 or not column.startswith("extra")]


def _note(summary: pl.DataFrame) -> str:
    regret = "Regret is return lost against the optimum; lower is better. "
    return f"{regret * ('regret' in summary.columns)}± is a 95% interval."


def summary_html(summary: pl.DataFrame, heading: str = "") -> str:
    names, figures = [name for name in ("world", "prior", "method") if name in summary], _figures(summary)
    header = "".join(f"<th>{text}</th>" for text in (*map(str.title, names), *map(_FIGURES.get, figures)))
    rows = ""
    for row in summary.iter_rows(named=True):
        cells = [row[name] for name in names] + [_with_margin(row[f], row[f"{f}_high"]) for f in figures]
        rows += f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>"
    return f"<p>{heading} {_note(summary)}</p><table><thead><tr>{header}</tr></thead>{rows}</table>"


def summary_text(summary: pl.DataFrame) -> str:
    figures = _figures(summary)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Method", overflow="fold")
    for column in figures:
        table.add_column(_FIGURES[column], justify="right", no_wrap=True)
    scenario = None
    for row in summary.iter_rows(named=True):
        if "world" in row and scenario != (row["world"], row["prior"]):
            scenario = (row["world"], row["prior"])
            table.add_section()
            table.add_row(" with previous study ".join(scenario))
        table.add_row(row["method"], *(_with_margin(row[name], row[f"{name}_high"]) for name in figures))
    console = Console(markup=False, highlight=False, emoji=False, color_system=None, force_jupyter=False)
    with console.capture() as text:
        console.print(table)
        console.print(_note(summary))
    return text.get().rstrip()


def _with_margin(mean: float, high: float | None) -> str:
    """To three significant figures, or to the unit."""
    largest = max(abs(mean), 0.0 if high is None else high - mean)
    if not largest:
        return "0"
    form = f",.{max(0, 2 - math.floor(math.log10(largest)))}f" if 1e-4 <= largest < 1e9 else ".2e"
    return f"{mean:{form}}" + ("" if high is None else f" ± {high - mean:{form}}")
