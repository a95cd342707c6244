"""Summaries of simulations and sweeps, in the terminal."""

import math

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table

_FIGURES = {"regret": "Total regret", "extra_regret": "More than first", "final_return": "Final return"}


def print_summary(summary: pl.DataFrame) -> None:
    figures = [column for column in _FIGURES if column in summary.columns and summary[column].abs().sum()]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Method", overflow="fold")
    for column in figures:
        table.add_column(_FIGURES[column], justify="right", no_wrap=True)
    scenario = None
    for row in summary.iter_rows(named=True):
        if "world" in row and scenario != (row["world"], row["prior"]):
            scenario = (row["world"], row["prior"])
            table.add_section()
            table.add_row(" with previous study ".join(scenario), style="bold")
        table.add_row(row["method"], *(_with_margin(row[name], row[f"{name}_high"]) for name in figures))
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
