"""The paper's learning curves, as plots and as tables."""

from string import ascii_lowercase

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from bhtpr.experiments.intervals import mean_interval
from bhtpr.experiments.paper.figures import PaperFigure
from bhtpr.experiments.paper.readings import CHOSEN
from bhtpr.experiments.paper.reproduction import Reproduction
from bhtpr.report.style import GREY, legend_below, new_figure, plot_band


def draw_curves(spec: PaperFigure, done: Reproduction) -> Figure:
    size = {1: (6.4, 4.3), 2: (4.6, 3.1), 3: (3.8, 3.1)}[spec.columns]
    figure, panels = new_figure(len(spec.panels) // spec.columns, spec.columns, panel=size)
    for place, (axes, panel) in enumerate(zip(panels, spec.panels, strict=True)):
        for index, (label, arm) in enumerate(panel.series.items()):
            curves = done.curves[arm]
            episodes = np.arange(1, curves.returns.shape[1] + 1)
            plot_band(axes, episodes, mean_interval(curves.returns), label, index, linewidth=1.4)
        axes.axhline(curves.optimum, color=GREY, linewidth=0.8, label="Optimum")
        letter = f"({ascii_lowercase[place]}) " if len(panels) > 1 else ""
        axes.set_title(letter + panel.heading(CHOSEN), loc="left", fontsize=10.5)
        axes.set(xlabel="Episode", ylabel="" if place % spec.columns else "Return", xlim=(0, episodes[-1]))
    legend_below(figure, columns=3 if spec.columns == 1 else 4)
    return figure


def curves_table(spec: PaperFigure, done: Reproduction) -> pl.DataFrame:
    tables = []
    for letter, panel in zip(ascii_lowercase, spec.panels, strict=False):
        for label, arm in panel.series.items():
            band = mean_interval(done.curves[arm].returns)
            names = {"panel": letter, "title": panel.heading(CHOSEN), "method": label}
            numbers = {"mean_return": band.mean, "low": band.low, "high": band.high, "runs": done.runs}
            tables.append(pl.DataFrame(names | {"episode": np.arange(1, len(band.mean) + 1)} | numbers))
    return pl.concat(tables)
