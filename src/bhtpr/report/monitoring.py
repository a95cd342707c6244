"""The page on which a running trial is watched, made from its status."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bhtpr.report.monitoring_words import (
    amendment_lines,
    headlines,
    lately_used,
    previous_study_lines,
    states_to_show,
)
from bhtpr.report.page import render_page
from bhtpr.report.style import COLOUR_MAP, line_style, new_figure, plain

LONGEST_LABEL = 60


def render(
    status: Mapping[str, Any],
    actions: Sequence[str],
    activity: Mapping[str, np.ndarray],
    policies: Sequence[int],
    trust: np.ndarray,
) -> str:
    """`trust` has a row for each of `policies`, and a column for each of `states_to_show`."""
    states = states_to_show(status)
    return render_page(
        "monitoring.html",
        status=status,
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        headlines=headlines(status),
        previous_studies=previous_study_lines(status),
        amendments=amendment_lines(status),
        lately_used=lately_used,
        actions=actions,
        states=states,
        activity=_activity_figure(activity) if len(activity["at"]) > 1 else None,
        trust=_trust_figure(states, policies, trust),
    )


def _activity_figure(activity: Mapping[str, np.ndarray]) -> Figure:
    figure, (enrolment, dosing) = new_figure(1, 2, panel=(4.6, 2.8))
    at = activity["at"]
    enrolment.step(at, activity["participants"], where="post", **line_style(0))
    enrolment.set_title("Participants enrolled")
    for index, name in enumerate(("decisions", "doses")):
        dosing.plot(at, activity[name], label=name, **line_style(index))
    dosing.set_title("Decisions and doses")
    dosing.legend(frameon=False)
    for axes in (enrolment, dosing):
        dates = AutoDateLocator(minticks=2, maxticks=6)
        axes.xaxis.set(major_locator=dates, major_formatter=ConciseDateFormatter(dates))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.set_ylim(bottom=0)
    return figure


def _trust_figure(states: list[dict[str, Any]], policies: Sequence[int], trust: np.ndarray) -> Figure:
    figure, (axes,) = new_figure(panel=(9.2, 1.3 + 0.26 * len(states)))
    edges = np.append(policies, policies[-1] + 1) - 0.5
    cells = axes.pcolormesh(edges, np.arange(len(states) + 1) - 0.5, trust.T, cmap=COLOUR_MAP, vmin=0, vmax=1)
    labels = [s["name"] if len(s["name"]) <= LONGEST_LABEL else f"state {s['state']}" for s in states]
    axes.set_yticks(range(len(states)), [plain(label) for label in labels], fontsize=9)
    axes.invert_yaxis()
    axes.grid(visible=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("Policy number")
    figure.colorbar(cells, label="Trust")
    return figure
