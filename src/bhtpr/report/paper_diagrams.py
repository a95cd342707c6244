"""Figure 4: the gridworld, and the person's moves in the chainworld."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch, Patch, Rectangle

from bhtpr import worlds
from bhtpr.report.style import GREY, LIGHT_GREY, PALETTE, new_figure

RIGHT_COLOUR = "#A6DDCE"
RADIUS = 0.3


def draw_worlds() -> Figure:
    figure, (grid, chain) = new_figure(1, 2, panel=(5.7, 4.4), width_ratios=[1, 1.9])
    _draw_grid(grid)
    _draw_chain(chain)
    return figure


def worlds_table() -> pl.DataFrame:
    """Every transition of the two default worlds."""
    tables = []
    for world in (worlds.gridworld(), worlds.chainworld()):
        transitions = world.transitions.tocoo()
        state, action = np.divmod(transitions.row, world.n_actions)
        reward = world.rewards[state, action] + world.arrival_rewards[transitions.col]
        columns = {
            "state": state,
            "action": action,
            "next_state": transitions.col,
            "probability": transitions.data,
        }
        tables.append(
            pl.DataFrame({"world": world.name, **columns, "reward": reward}).filter(~world.terminal[state])
        )
    return pl.concat(tables)


def _draw_grid(axes: Axes) -> None:
    for state, wrong in enumerate(worlds.grid_corruption(worlds.gridworld())):
        y, x = divmod(state, 7)
        colour = LIGHT_GREY if wrong else RIGHT_COLOUR
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=colour, edgecolor="white", linewidth=2))
    for corner, text in ((0, "Start"), (6, "Goal\n+100")):
        axes.text(corner, corner, text, ha="center", va="center", fontsize=9, weight="bold")
    for x, y in ((2, 3), (2, 1), (1, 2), (3, 2)):
        axes.add_patch(FancyArrowPatch((2, 2), (x, y), arrowstyle="-|>", mutation_scale=12, color="black"))
    axes.set(xlim=(-0.5, 6.5), ylim=(-0.5, 6.5), xticks=range(7), yticks=range(7), xlabel="x", ylabel="y")
    axes.set_aspect("equal")
    axes.grid(False)
    axes.set_title("(a) Gridworld: each step pays −1", loc="left", fontsize=10.5)
    key = [Patch(color=RIGHT_COLOUR, label="Previous study right"), Patch(color=LIGHT_GREY, label="Wrong")]
    axes.legend(handles=key, loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=2, frameon=False)


def _draw_chain(axes: Axes) -> None:
    resting, working, disengaged = 3.4, 0.0, (4.0, 1.9)
    for height, title in ((resting, "The person rests (action 0)"), (working, "The person works (action 1)")):
        axes.text(-0.4, height + 1.15, title, fontsize=10)
        for x, name in ((0, "1"), (2, "h − 1"), (4, "h"), (6, "h + 1"), (8, "Goal")):
            _node(axes, (x, height), name)
        for x in (1, 7):
            axes.text(x, height, "· · ·", ha="center", va="center")
        _arrow(axes, (3.85, height + RADIUS), (4.15, height + RADIUS), bend=-2.6)
    _node(axes, disengaged, "0")
    _arrow(axes, (4 - RADIUS, resting), (2 + RADIUS, resting))
    _arrow(axes, (4, resting - RADIUS), (4, disengaged[1] + RADIUS))
    _arrow(axes, (4 + RADIUS, working), (6 - RADIUS, working))
    for left, bottom, text in (
        (4.3, resting + 0.6, "(1 − p) / 2"),
        (2.55, resting + 0.15, "(1 − p) / 2"),
        (4.15, resting - 0.8, "p"),
        (4.45, disengaged[1] - 0.07, "Disengaged, for good"),
        (4.3, working + 0.6, "1 − p"),
        (4.9, working - 0.3, "p"),
    ):
        axes.text(left, bottom, text, fontsize=9)
    axes.set(xlim=(-0.5, 8.5), ylim=(-0.6, 5.0), aspect="equal")
    axes.set_axis_off()
    axes.set_title(
        "(b) Chainworld: the person's progress h, with probability p of moving", loc="left", fontsize=10.5
    )


def _node(axes: Axes, centre: tuple[float, float], name: str) -> None:
    axes.add_patch(Circle(centre, RADIUS, facecolor="white", edgecolor=GREY))
    axes.text(*centre, name, ha="center", va="center", fontsize=8.5)


def _arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float], bend: float = 0.0) -> None:
    style = f"arc3,rad={bend}"
    axes.add_patch(
        FancyArrowPatch(
            start, end, arrowstyle="-|>", connectionstyle=style, mutation_scale=11, color=PALETTE[0]
        )
    )
