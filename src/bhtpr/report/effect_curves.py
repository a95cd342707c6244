"""The treatment effect against each number of the state."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from bhtpr.analysis.effects import EffectCurve
from bhtpr.report.style import GREY, PALETTE, legend_below, line_style, panel_grid, plain, wrapped
from bhtpr.study.spec import Study

MOST_PANELS = 24


def effect_curves(study: Study, curves: Sequence[EffectCurve]) -> Figure:
    """A panel for each number, with as many doses as there are colours."""
    curves, doses = curves[:MOST_PANELS], study.action_names[1 : 1 + len(PALETTE)]
    figure, panels, columns = panel_grid(len(curves), 2, panel=(4.2, 3.3), sharey=True)
    for axes, curve in zip(panels, curves, strict=False):
        axes.axhline(0, color=GREY, linewidth=1)
        for dose, name in enumerate(doses):
            means, reach = curve.effects.mean[:, dose], curve.effects.reach()[:, dose]
            # Doses stand a little apart, or their intervals would hide each other.
            places = curve.medians + 0.012 * np.ptp(curve.medians) * (dose - (len(doses) - 1) / 2)
            shown = np.where(np.isnan(reach), np.nan, means)
            lean = curve.effects.middle[:, dose] - means
            bars = reach - lean, reach + lean
            axes.errorbar(places, shown, bars, marker="o", capsize=3, label=plain(name), **line_style(dose))
        axes.set_xlabel(wrapped(plain(curve.name)))
    for axes in panels[::columns]:
        axes.set_ylabel(wrapped(f"Effect on {plain(study.reward.column)}", 28))
    legend_below(figure)
    return figure
