"""Lays a figure out again for a phone, with its panels in one column, so that its text need not shrink."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from bhtpr.report.style import LINE, legend_below, wrapped

WIDTH, TALLEST_PANEL, TEXT_LINE = 3.9, 2.9, 0.17  # inches
TICK_LABEL = 20  # characters


def stack_panels(figure: Figure) -> None:
    """In place."""
    panels = [axes for axes in figure.axes if axes.get_visible() and axes.get_label() != "<colorbar>"]
    rows = panels[0].get_gridspec().nrows  # type: ignore[union-attr]
    height = figure.get_figheight() / rows
    if len(panels) > 1:
        height = min(height, TALLEST_PANEL)
    grid = figure.add_gridspec(len(panels), 1)
    for axes in figure.axes:
        if not axes.get_visible():
            axes.remove()
    for place, axes in enumerate(panels):
        axes.set_subplotspec(grid[place])
        axes.tick_params(labelleft=True, labelbottom=True)
        _fit_text(axes)
        labels = [label.get_text() for label in axes.get_yticklabels()]
        if any(len(label) > TICK_LABEL for label in labels):
            axes.set_yticks(axes.get_yticks(), broken := [wrapped(label, TICK_LABEL) for label in labels])
            height = max(
                height, 1 + TEXT_LINE * len(labels) * max(label.count("\n") + 1.3 for label in broken)
            )
    for text in figure.texts:
        text.set_text(wrapped(text.get_text(), LINE))
    height = len(panels) * (height + TEXT_LINE * max(axes.get_xlabel().count("\n") for axes in panels))
    if figure.legends:
        names = [text.get_text() for text in figure.legends.pop().texts]
        columns = 2 if max(map(len, names), default=0) < LINE / 2 else 1
        legend_below(figure, columns)
        height += TEXT_LINE * sum(name.count("\n") + 1.3 for name in names) / columns
    figure.set_layout_engine("constrained")
    figure.set_size_inches(WIDTH, height)


def _fit_text(axes: Axes) -> None:
    texts: list[Text] = [
        each for each in axes.get_children() if isinstance(each, Text) and each not in axes.texts
    ]
    for text in (*texts, axes.xaxis.label, axes.yaxis.label):
        text.set_text(wrapped(text.get_text(), LINE - 6 * (text is axes.yaxis.label)))
