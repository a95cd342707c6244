"""The page of a trial's analysis, and its plots."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bhtpr.analysis.final.analysis import Analysis
from bhtpr.analysis.final.findings import GroupEffect
from bhtpr.report.analysis_words import QUESTIONS, AnalysisWords
from bhtpr.report.page import write_page
from bhtpr.report.style import GREY, PALETTE, legend_below, line_style, new_figure, panel_grid, plain, wrapped

TIME_LABEL = "Participant's decision number"


def effects_figure(analysis: Analysis, effects: Sequence[GroupEffect], label: str = "") -> Figure | None:
    """A panel for each variable, with as many doses as there are colours."""
    variables = list(dict.fromkeys(each.variable for each in effects))
    if not variables:
        return None
    ratio = analysis.main.kind == "ratio"
    figure, panels, columns = panel_grid(len(variables), 2, panel=(4.4, 3.3), sharey=True)
    doses = analysis.study.action_names[1 : 1 + len(PALETTE)]
    for axes, variable in zip(panels, variables, strict=False):
        own = [each for each in effects if each.variable == variable]
        groups = list(dict.fromkeys(each.group for each in own))
        axes.axhline(float(ratio), color=GREY, linewidth=1)
        for index, dose in enumerate(doses):
            found = [
                (groups.index(each.group), each.effect.estimate, each.effect.low, each.effect.high)
                for each in own
                if each.effect.action == dose
            ]
            places, *values = np.array(found).reshape(-1, 4).T
            middle, low, high = np.exp(np.clip(values, -20, 20)) if ratio else values
            places += 0.08 * (index - (len(doses) - 1) / 2)
            axes.errorbar(
                places,
                middle,
                [middle - low, high - middle],
                fmt="osD^v<>"[index],
                color=PALETTE[index],
                capsize=3,
                label=plain(dose),
            )
        _label_groups(axes, groups, label or variable)
    for axes in panels[::columns]:
        axes.set_ylabel(
            wrapped("Risk ratio" if ratio else f"Effect on {plain(AnalysisWords(analysis).outcome)}", 28)
        )
    if len(doses) > 1:
        legend_below(figure)
    return figure


def missing_figure(analysis: Analysis) -> Figure | None:
    counts = analysis.missing.over_time
    if not any(each.missing for each in counts):
        return None
    figure, (axes,) = new_figure()
    for index, action in enumerate(analysis.study.action_names[: len(PALETTE)]):
        shares = [
            each.missing / each.decisions if each.decisions else np.nan
            for each in counts
            if each.action == action
        ]
        axes.plot(shares, marker="o", label=plain(action), **line_style(index))
    _label_groups(axes, list(dict.fromkeys(each.period or "" for each in counts)), TIME_LABEL)
    axes.set(ylabel="Outcomes missing", ylim=(0, 1.15 * axes.get_ylim()[1]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend_below(figure)
    return figure


def learning_figure(words: AnalysisWords) -> Figure | None:
    if not (comparisons := words.comparisons()):
        return None
    figure, panels = new_figure(1, len(comparisons), panel=(3.1, 2.7))
    for axes, (name, found) in zip(panels, comparisons.items(), strict=True):
        low, high = min(found.observed, *found.reruns), max(found.observed, *found.reruns)
        axes.hist(
            found.reruns, 20, range=(low, high + 1e-3), color=PALETTE[5], label="Reruns with nothing to learn"
        )
        axes.axvline(found.observed, color=PALETTE[1], linewidth=2.5, label="The trial")
        axes.set(xlabel=QUESTIONS[name][1].capitalize(), ylabel="Reruns")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    legend_below(figure)
    return figure


def _label_groups(axes: Axes, groups: Sequence[str], name: str) -> None:
    width = max(38 // len(groups), 5)
    crowded = any(len(word) > width for group in groups for word in group.split())
    labels = [wrapped(plain(group), 18 if crowded else width) for group in groups]
    axes.set_xticks(range(len(groups)), labels, rotation=90 * crowded)
    axes.set(xlabel=wrapped(plain(name)), xlim=(-0.5, len(groups) - 0.5))


def write_analysis(analysis: Analysis, path: str | Path) -> None:
    words = AnalysisWords(analysis)
    write_page(
        path,
        "analysis.html",
        found=analysis,
        words=words,
        by_moderator=effects_figure(analysis, analysis.by_moderator),
        over_time=effects_figure(analysis, analysis.over_time, TIME_LABEL),
        missing=missing_figure(analysis),
        learning=learning_figure(words),
    )
