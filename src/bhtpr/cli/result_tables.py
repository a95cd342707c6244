"""Summaries of simulations and sweeps, in the terminal."""

import math

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table

_NAMES = {"world": "World", "prior": "Previous study", "method": "Method"}
_FIGURES = {"regret": "Total regret", "extra_regret": "More than first", "final_return": "Final return"}


def print_summary(summary: pl.DataFrame) -> None:
    names = [column for column in _NAMES if column in summary.columns]
    figures = [column for column in _FIGURES if column in summary.columns and summary[column].abs().sum()]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column in names:
        table.add_column(_NAMES[column], overflow="fold")
    for column in figures:
        table.add_column(_FIGURES[column], justify="right", no_wrap=True)
    for row in summary.iter_rows(named=True):
        table.add_row(
            *(row[column] for column in names),
            *(_with_margin(row[column], row[f"{column}_high"]) for column in figures),
        )
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    console.print("Regret is return lost against the optimum; lower is better. ± is a 95% interval.")


def _with_margin(mean: float, high: float | None) -> str:
    """To three significant figures, or to the unit."""
    largest = max(abs(mean), 0.0 if high is None else high - mean)
    decimals = max(0, 2 - math.floor(math.log10(largest))) if largest > 1e-12 else 0
    return f"{mean:,.{decimals}f}" + (
        "" if high is None or not largest else f" ± {high - mean:,.{decimals}f}"
    )
