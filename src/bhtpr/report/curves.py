"""Learning curves."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bhtpr.experiments.intervals import mean_interval
from bhtpr.experiments.results import Results
from bhtpr.report.style import GREY, legend_below, new_figure, plot_band

MAX_POINTS = 100


def learning_curves(results: Results) -> Figure:
    """Return, and regret so far (or return, with no optimum), with 95% bands. Long runs go in blocks."""
    figure, (returns, regret) = new_figure(1, 2, panel=(5.0, 4.0))
    block = -(-results.episodes // MAX_POINTS)
    starts = np.arange(0, results.episodes, block)
    ends = np.append(starts[1:], results.episodes)
    known = not np.isnan(results.optimum)
    marker = "o" if results.episodes == 1 else ""
    for index, name in enumerate(results.methods):
        means = np.add.reduceat(results.returns[name], starts, axis=1) / (ends - starts)
        so_far = ((results.optimum - means if known else means) * (ends - starts)).cumsum(axis=1)
        plot_band(returns, (starts + 1 + ends) / 2, mean_interval(means), name, index, marker=marker)
        plot_band(regret, ends, mean_interval(so_far), name, index, marker=marker)
    if known:
        returns.axhline(results.optimum, color=GREY, linewidth=0.8, label="optimum")
    returns.set(ylabel="Return" if block == 1 else f"Return (mean of {block:,} episodes)")
    regret.set(ylabel="Regret so far" if known else "Return so far")
    totals = [results.totals(name, "regret").mean() for name in results.methods]
    if known and 0 < 10 * min(totals) < max(totals):
        # One failing method would otherwise press all the others into a single line.
        regret.set(yscale="log", ylabel="Regret so far (log scale)")
        regret.set_ylim(bottom=min(totals) / 10)
    for axes in (returns, regret):
        axes.set_xlabel("Episode")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    bands = f"Means of {results.runs:,} runs, with 95% intervals" if results.runs > 1 else "One run"
    figure.suptitle(bands, fontsize="medium")
    legend_below(figure, columns=max(1, min(4, 100 // max(map(len, [*results.methods, "optimum"])))))
    return figure
