"""The rehearsal's page and its plots."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bhtpr.rehearsal.results import SIGNIFICANCE, Rehearsal
from bhtpr.report.page import write_page
from bhtpr.report.rehearsal_words import CASE_NAMES, Words, method_name
from bhtpr.report.style import GREY, legend_below, line_style, new_figure, plain

MARKERS = "osD^v"


def gains_figure(rehearsal: Rehearsal) -> Figure:
    """Each learner's gain over the fixed-probability trial, case by case."""
    figure, panels = new_figure(2, 2, panel=(4.6, 2.2), sharex=True, sharey=True)
    for axes, (case, result) in zip(panels, rehearsal.cases.items(), strict=True):
        axes.axvline(0, color=GREY, linewidth=1)
        for index, (method, performance) in list(enumerate(result.methods.items()))[1:]:
            gain, colour, name = performance.against_fixed, line_style(index)["color"], method_name(method)
            axes.plot([gain.range_low, gain.range_high], [name, name], color=colour, linewidth=2)
            axes.plot(gain.mean, name, MARKERS[index % len(MARKERS)], color=colour, markersize=8)
        axes.set_title(CASE_NAMES[case], fontsize=11)
        axes.set_ylim(len(result.methods) - 1.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(6))
    words = Words(rehearsal)
    label = f"Gain over a fixed probability, in {words.outcome_name}" + ", after costs" * words.has_cost
    figure.supxlabel(plain(label), fontsize=10)
    return figure


def power_figure(rehearsal: Rehearsal) -> Figure:
    figure, (power, false_positives) = new_figure(1, 2)
    sizes = sorted({row.participants for row in rehearsal.power})
    for index, method in enumerate(rehearsal.methods):
        rows = [row for row in rehearsal.power if row.method == method]
        places = np.array([sizes.index(row.participants) for row in rows]) + 0.06 * (index - 2)
        style = line_style(index)
        for axes, field in ((power, "power"), (false_positives, "false_positives")):
            mean, low, high = np.array([getattr(row, field) for row in rows]).T
            axes.errorbar(
                places,
                mean,
                [mean - low, high - mean],
                marker=MARKERS[index % len(MARKERS)],
                label=method_name(method),
                elinewidth=1,
                **style,
            )
    for axes, title, target in (
        (power, "Power, if the previous study is right", 0.8),
        (false_positives, "False positives, if the effect is gone", SIGNIFICANCE),
    ):
        axes.axhline(target, color=GREY, linewidth=1, linestyle=":")
        axes.set_title(title, fontsize=11)
        axes.set_xticks(range(len(sizes)), [f"{size:,}" for size in sizes], rotation=60 * (len(sizes) > 8))
        axes.set(xlabel="Participants", xlim=(-0.5, len(sizes) - 0.5))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    power.set_ylim(0, 1.03)
    false_positives.set_ylim(0, max(false_positives.get_ylim()[1], 3 * SIGNIFICANCE))
    false_positives.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 5, 10]))
    legend_below(figure, len(rehearsal.methods))
    return figure


def write_rehearsal(rehearsal: Rehearsal, path: str | Path) -> None:
    study = rehearsal.study
    write_page(
        path,
        "rehearsal.html",
        rehearsal=rehearsal,
        study=study,
        words=Words(rehearsal),
        method_name=method_name,
        case_names=CASE_NAMES,
        limits=study.policy.limits(study.n_actions),
        fallback=study.policy.fallback_probabilities(study.n_actions),
        gains=gains_figure(rehearsal),
        power=power_figure(rehearsal) if rehearsal.power else None,
    )
