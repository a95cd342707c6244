"""The rehearsal's page and its plots."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bhtpr.experiments.intervals import Interval
from bhtpr.rehearsal.findings import SIGNIFICANCE, TARGET_POWER
from bhtpr.rehearsal.results import Rehearsal
from bhtpr.report.page import write_page
from bhtpr.report.rehearsal_words import CASE_NAMES, RehearsalWords, method_name
from bhtpr.report.style import (
    GREY,
    legend_below,
    line_style,
    new_figure,
    panel_grid,
    plain,
    plot_band,
    wrapped,
)

MARKERS = "osD^v"
MOST_ACTIONS_PLOTTED = 6


def drift_figure(rehearsal: Rehearsal) -> Figure:
    """Gain, false positives and the previous study's weight, as the truth moves away from that study."""
    figure, (gain, errors, worth) = new_figure(1, 3, panel=(3.2, 3.2))
    for index, method in enumerate(rehearsal.methods):
        points = [point for point in rehearsal.drift if point.method == method]
        strengths, name, marks = [point.strength for point in points], method_name(method), _marks(index)
        style = line_style(index) | marks
        if method == rehearsal.learner:
            ranges = np.array(
                [(each.gain.mean, each.gain.range_low, each.gain.range_high) for each in points]
            )
            plot_band(gain, strengths, Interval(*ranges.T), name, index, **marks)
        else:
            gain.plot(strengths, [point.gain.mean for point in points], label=plain(name), **style)
        if method in ("fixed", rehearsal.learner):
            known = {point.strength + 0.02 * index - 0.04: point.false_positives for point in points}
            _plot_shares(errors, {at: share for at, share in known.items() if share}, **style)
        if any(point.effective_size > 0 for point in points):
            worth.plot(strengths, [point.effective_size for point in points], **style)
    errors.axhline(SIGNIFICANCE, color=GREY, linewidth=1, linestyle=":")
    errors.set_ylim(0, max(errors.get_ylim()[1], 3 * SIGNIFICANCE))
    worth.set_ylim(bottom=0)
    titles = "Gain over a fixed probability", "False positives", "Prior's effective sample size"
    for axes, title in zip((gain, errors, worth), titles, strict=True):
        axes.set_title(title, fontsize=11)
        axes.set_xticks([-1, 0, 1], ["reversed", "gone", "as expected"])
        axes.set(xlabel="True effect", xlim=(-1.15, 1.15))
    worth.set_ylabel("Decisions")
    legend_below(figure, len(rehearsal.methods))
    return figure


def power_figure(rehearsal: Rehearsal) -> Figure:
    """A panel for each dose, with the methods that were simulated in every run."""
    actions = rehearsal.study.action_names[1 : 1 + MOST_ACTIONS_PLOTTED]
    figure, panels, _ = panel_grid(len(actions), 2)
    shown = ("fixed", rehearsal.learner, rehearsal.study.policy.method)
    for axes, action in zip(panels, actions, strict=False):
        for index, method in enumerate(rehearsal.methods):
            if method in shown:
                rows = (row for row in rehearsal.power if (row.method, row.action) == (method, action))
                style = line_style(index) | _marks(index) | {"label": plain(method_name(method))}
                _plot_shares(axes, {row.participants: row.power for row in rows}, **style)
        axes.axhline(TARGET_POWER, color=GREY, linewidth=1, linestyle=":")
        axes.set(xlabel="Participants", ylabel="Power", ylim=(0, 1.03))
        axes.set_xlim(0, 1.08 * rehearsal.power[-1].participants)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.set_title(wrapped(plain(action)) * (len(actions) > 1), fontsize=11)
    legend_below(figure, 2)
    return figure


def _marks(index: int) -> dict[str, Any]:
    return {"marker": MARKERS[index % len(MARKERS)], "markersize": 5}


def _plot_shares(axes: Axes, shares: dict[float, Interval], **style: Any) -> None:
    mean, low, high = np.array([*shares.values()]).reshape(-1, 3).T
    axes.errorbar([*shares], mean, [mean - low, high - mean], elinewidth=1, **style)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def write_rehearsal(rehearsal: Rehearsal, path: str | Path) -> None:
    study = rehearsal.study
    write_page(
        path,
        "rehearsal.html",
        rehearsal=rehearsal,
        study=study,
        words=RehearsalWords(rehearsal),
        method_name=method_name,
        case_names=CASE_NAMES,
        limits=study.policy.limits(study.n_actions),
        fallback=study.policy.fallback_probabilities(study.n_actions),
        drift=drift_figure(rehearsal),
        power=power_figure(rehearsal),
    )
