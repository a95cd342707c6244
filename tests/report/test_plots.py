import numpy as np
import pytest

import bhtpr
from bhtpr import worlds
from bhtpr.report.curves import learning_curves
from bhtpr.report.maps import MAX_SIDE, trust_maps


def drawn(world):
    weights = np.arange(world.n_states)[None] / world.n_states
    figure = trust_maps({"$x": weights}, world, wrong=weights[0] > 0.5)
    figure.draw_without_rendering()
    return figure.axes[0].images[0].get_array().filled(np.nan) * world.n_states


def test_a_map_puts_each_state_in_its_cell():
    np.testing.assert_allclose(drawn(worlds.gridworld(2)), [[2, np.nan], [0, 1]])


def test_a_world_with_no_layout_is_wrapped_in_rows():
    world = bhtpr.MDP(np.eye(12)[:, None], np.zeros((12, 1)))
    np.testing.assert_allclose(drawn(world), [range(10), [10, 11, *[np.nan] * 8]])


def test_a_vast_layout_is_averaged_in_blocks():
    world = bhtpr.MDP(np.eye(3)[:, None], np.zeros((3, 1)), layout=[[0, 0], [0, 1], [10**7, 10**7]])
    image = drawn(world)
    assert max(image.shape) <= MAX_SIDE
    assert (image[0, 0], image[-1, -1]) == pytest.approx((0.5, 2))


@pytest.mark.parametrize("episodes", [1, 1003])
def test_the_regret_curve_ends_at_the_total(episodes):
    results = bhtpr.simulate(worlds.gridworld(3), bhtpr.BHTPR(), episodes=episodes, runs=3)
    end = learning_curves(results).axes[1].lines[0].get_xydata()[-1]
    assert end == pytest.approx([episodes, results.totals("bhtpr", "regret").mean()])
