"""The look that every plot shares. Nothing here touches pyplot or Matplotlib's global settings."""

import textwrap
from io import BytesIO
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from bhtpr.experiments.intervals import Interval
from bhtpr.files.archive import replacing

# Okabe and Ito's colours, which colour-blind readers can tell apart, without their faint yellow.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
GREY = "#6B7280"
LIGHT_GREY = "#E5E7EB"
COLOUR_MAP = "cividis"
DOTS_PER_INCH = 150
LINE = 36  # characters across one panel


class NotebookFigure(Figure):
    """A notebook displays it without pyplot having been loaded."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def plain(text: object) -> str:
    """A user's text, safe from being read as mathtext, or hidden from legends by a leading underscore."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def wrapped(text: str, width: int = LINE) -> str:
    """In lines of this many characters, which may break a long column name."""
    # A line may not end between a dollar sign and the backslash that makes it plain.
    return textwrap.fill(text.replace(r"\$", "\0"), width, max_lines=4, placeholder="…").replace("\0", r"\$")


def line_style(index: int) -> dict[str, Any]:
    """The colour and dash of a plot's nth series, so that it survives printing in grey too."""
    return {"color": PALETTE[index % len(PALETTE)], "linestyle": DASHES[index % len(DASHES)]}


def new_figure(
    rows: int = 1, columns: int = 1, *, panel: tuple[float, float] = (4.6, 3.3), **subplots: Any
) -> tuple[Figure, list[Axes]]:
    """A figure and its axes, row by row. `panel` is the width and height of each, in inches."""
    figure = NotebookFigure(figsize=(panel[0] * columns, panel[1] * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, **subplots).flat)
    for axes in panels:
        axes.set_prop_cycle(color=PALETTE)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color=LIGHT_GREY, linewidth=0.6)
        axes.set_axisbelow(True)
    return figure, panels


def panel_grid(count: int, most_columns: int, **options: Any) -> tuple[Figure, list[Axes], int]:
    """A figure with this many panels, and how many columns they are in. Spare places are hidden."""
    columns = min(count, most_columns)
    figure, panels = new_figure(-(-count // columns), columns, **options)
    for axes in panels[count:]:
        axes.set_visible(False)
    return figure, panels, columns


def plot_band(axes: Axes, x: ArrayLike, interval: Interval, label: str, index: int = 0, **line: Any) -> None:
    """Draw a mean inside its band, as the plot's nth series."""
    style = line_style(index) | line
    axes.plot(x, interval.mean, label=plain(label), **style)
    axes.fill_between(x, interval.low, interval.high, color=style["color"], alpha=0.18, linewidth=0)


def legend_below(figure: Figure, columns: int = 4) -> None:
    """One legend under all panels, with each label once."""
    handles: dict[str, Any] = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            handles.setdefault(label, handle)
    labels = [wrapped(label) for label in handles]
    if max(map(len, handles), default=0) > LINE:
        columns = max(min(columns, int(figure.get_figwidth() / 3.6)), 1)
        figure.set_figheight(figure.get_figheight() + 0.4 * len(labels) / columns)
    figure.legend(handles.values(), labels, loc="outside lower center", ncols=columns, frameon=False)


def save_figure(figure: Figure, path: str | Path) -> None:
    """Write the format that the suffix names."""
    with replacing(path) as draft:
        figure.savefig(draft, dpi=DOTS_PER_INCH)
