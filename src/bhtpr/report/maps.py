"""Maps of where each method came to trust the previous study."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bhtpr.core.mdp import MDP
from bhtpr.report.style import COLOUR_MAP, PALETTE, legend_below, panel_grid, plain

MAX_SIDE = 500  # Cells. A larger map is averaged in square blocks.
MAX_MARKED_STATES = 2500


def trust_maps(weights: Mapping[str, np.ndarray], world: MDP, wrong: np.ndarray | None = None) -> Figure:
    """A panel for each method's last weights, from `Results.weights`. `wrong` masks the states to mark."""
    weights = {
        name if history.ndim == 2 else f"{name}, study {study + 1}": last
        for name, history in weights.items()
        for study, last in enumerate(np.atleast_2d(history[-1]))
    }
    cells, width = _cells(world)
    block = -(-(int(cells.max()) + 1) // MAX_SIDE)
    aspect = np.clip((cells[:, 0].max() + 1) / (cells[:, 1].max() + 1), 0.3, 1.0)
    figure, panels, _ = panel_grid(len(weights), 3, panel=(4.6, 1.4 + 3.3 * aspect))
    figure.set_layout_engine("compressed")
    colours = colormaps[COLOUR_MAP].with_extremes(bad="white")
    for axes, (name, last) in zip(panels, weights.items(), strict=False):
        means = _cell_means(cells // block, last, ~world.terminal)
        extent = (-0.5, means.shape[1] * block - 0.5, means.shape[0] * block - 0.5, -0.5)
        square = 0.1 <= means.shape[0] / means.shape[1] <= 10
        image = axes.imshow(
            means, cmap=colours, vmin=0, vmax=1, extent=extent, aspect="equal" if square else "auto"
        )
        axes.set_title(plain(name), wrap=True)
        _label_axes(axes, width)
        if wrong is not None and world.n_states <= MAX_MARKED_STATES and (wrong & ~world.terminal).any():
            rows, across = cells[wrong & ~world.terminal].T
            size = min(40, (100 / (cells.max() + 1)) ** 2)
            label = "the previous study is wrong here"
            axes.scatter(across, rows, size, PALETTE[1], edgecolors="white", linewidths=0.5, label=label)
    figure.colorbar(image, ax=panels, label="Weight on the previous study", shrink=0.8)
    figure.suptitle("Trust after the last episode, averaged over runs", fontsize="medium")
    if panels[0].collections:
        legend_below(figure)
    return figure


def _cells(world: MDP) -> tuple[np.ndarray, int | None]:
    """Each state's row and column. With no layout, states are wrapped like text, `width` to a row."""
    if world.layout is not None:
        return world.layout - world.layout.min(axis=0), None
    side = math.isqrt(world.n_states - 1) + 1
    width = side if side * side == world.n_states else min(world.n_states, 10 * math.ceil(side / 10))
    return np.column_stack(np.divmod(np.arange(world.n_states), width)), width


def _cell_means(cells: np.ndarray, values: np.ndarray, shown: np.ndarray) -> np.ndarray:
    shape = tuple(cells.max(axis=0) + 1)
    index = np.ravel_multi_index(tuple(cells[shown].T), shape)
    counts = np.bincount(index, minlength=math.prod(shape))
    totals = np.bincount(index, values[shown], math.prod(shape))
    return (totals / np.where(counts > 0, counts, np.nan)).reshape(shape)


def _label_axes(axes: Axes, width: int | None) -> None:
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)
    if width is None:
        axes.set(xticks=[], yticks=[])
    else:
        axes.locator_params(integer=True, min_n_ticks=1)
        axes.yaxis.set_major_formatter(lambda row, _: f"{round(row) * width:,}")
        axes.set(xlabel="State = row label + column label")
