import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import bhtpr
from bhtpr.experiments.paper import search
from bhtpr.experiments.paper.arms import Arm
from bhtpr.experiments.paper.causes import MECHANISMS, cause_of
from bhtpr.experiments.paper.claims import CLAIMS
from bhtpr.experiments.paper.figures import CHAIN, FIGURES, GRID
from bhtpr.experiments.paper.readings import ALTERNATIVES, CHOSEN, changed
from bhtpr.experiments.paper.reproduction import Outcome, Plan, reproduce
from bhtpr.experiments.paper.running import Runner
from bhtpr.experiments.paper.verdicts import Check, Claim, Range, judge

ROOT = Path(__file__).parents[2]
NOISE = np.tile([-1.0, 1.0], 50)[:, None]
SCORES = {"base": 50 + 30 * NOISE, "ahead": 53 + 31 * NOISE, "level": 50.1 + 31 * NOISE}


def judged(*checks, any_one=False):
    checks = [Check(arm, [arm], ["base"], needed) for arm, needed in checks]
    claim = Claim("made-up", 1, "5", "", checks, any_one)
    return claim, judge(claim, SCORES.get)


@pytest.mark.parametrize(
    ("arm", "needed", "verdict"),
    [
        ("ahead", Range(0), "holds"),
        ("ahead", Range(high=0), "fails"),
        ("ahead", Range(-2, 2), "fails"),
        ("ahead", Range(-3, 3), "unclear"),
        ("level", Range(0), "unclear"),
        ("level", Range(-2, 2), "holds"),
        ("base", Range(0), "unclear"),
        ("base", Range(-2, 2), "unclear"),
    ],
)
def test_a_verdict_follows_the_paired_interval(arm, needed, verdict):
    assert judged((arm, needed))[1].verdict == verdict


def test_too_few_runs_are_unclear_however_plain_the_effect():
    claim, plenty = judged(("ahead", Range(high=0)))
    few = judge(claim, lambda arm: SCORES[arm][:6])
    assert (plenty.verdict, few.verdict) == ("fails", "unclear")
    assert "too few" in cause_of(Outcome(claim, few, {}))


def test_the_interval_is_scipys_paired_one():
    effect = judged(("ahead", Range(0)))[1].deciding.effect
    expected = stats.ttest_rel(SCORES["ahead"][:, 0], SCORES["base"][:, 0]).confidence_interval()
    assert (effect.low, effect.high) == pytest.approx(tuple(expected))


def test_the_weakest_check_decides_unless_any_one_will_do():
    checks = [("ahead", Range(0)), ("ahead", Range(10)), ("level", Range(0))]
    every, any_one = judged(*checks)[1], judged(*checks, any_one=True)[1]
    assert (every.verdict, every.deciding.check.needed, any_one.verdict) == ("fails", Range(10), "holds")
    assert any_one.deciding.effect.low < every.findings[0].effect.low


def test_a_claim_says_when_it_depends_on_the_reading():
    claim, holds = judged(("ahead", Range(0)))
    fails, merely_noisy = judged(("ahead", Range(10)))[1], judged(("level", Range(0)))[1]
    assert Outcome(claim, holds, {"other": fails}).depends_on_reading
    assert not Outcome(claim, holds, {"other": merely_noisy}).depends_on_reading
    assert re.search(
        "must be above 10, and is 3.00.*readings: other", cause_of(Outcome(claim, fails, {"other": holds}))
    )
    assert cause_of(Outcome(claim, holds, {})) is None


def test_every_figure_has_the_papers_panels_and_a_claim():
    assert [len(figure.panels) for figure in FIGURES.values()] == [6, 6, 6, 0, 4, 1, 1, 1, 3, 3, 3, 4]
    assert {claim.figure for claim in CLAIMS} == set(FIGURES) - {4}
    names = [claim.name for claim in CLAIMS]
    assert len(set(names)) == len(names)
    assert MECHANISMS.keys() <= set(names)


def test_methods_in_a_panel_share_their_settings_and_only_the_grid_explores_equally():
    for number, figure in FIGURES.items():
        for panel in figure.panels:
            methods = [arm.job(CHOSEN).method for arm in panel.series.values()]
            assert len({(each.epsilon, each.decay, each.untried, each.discount) for each in methods}) == 1
            assert number == 5 or methods[0].equal_exploration == (panel.scenario.world == "gridworld")


@pytest.mark.parametrize("name", ALTERNATIVES)
@pytest.mark.parametrize("scenario", [GRID, CHAIN])
def test_each_alternative_reading_changes_what_is_run(name, scenario):
    arm = Arm(scenario, "bhtpr")
    assert arm.job(changed(CHOSEN, ALTERNATIVES[name])) != arm.job(CHOSEN)


def test_curves_are_what_simulate_gives_for_any_number_of_workers():
    done = reproduce(Plan([12], runs=2, sensitivity_runs=0, seed=5, workers=2), progress=False)
    reading, grid = CHOSEN["gridworld"], bhtpr.worlds.gridworld()
    wrong = [state for state in range(49) if max(divmod(state, 7)) >= 5]
    study = {"samples": reading.samples, "corrupted": wrong, "corruption": reading.corruption, "shift": 0.25}
    method = bhtpr.BHTPR(
        epsilon=reading.epsilon, decay=reading.decay, untried=reading.untried, equal_exploration=True
    )
    direct = bhtpr.simulate(
        grid, method, lambda rng: bhtpr.worlds.previous_study(grid, rng, **study), reading.episodes, 2, 5, 1
    )
    curves = done.curves[Arm(GRID.but(shift=0.25), "bhtpr")]
    np.testing.assert_array_equal(curves.returns, direct.returns["bhtpr"])
    np.testing.assert_allclose(curves.scores, 100 * (curves.returns + 150) / 239)


def test_runs_shared_between_readings_equal_fresh_ones():
    arm = Arm(CHAIN, "epsilon-greedy")
    shared, fresh = Runner(0, 1), Runner(0, 1)
    other = changed(CHOSEN, {"pseudocount": 0.0})
    shared.run([arm.job(CHOSEN)], 6)
    fresh.run([arm.job(other)], 3)
    np.testing.assert_array_equal(shared.scores(other, 3)(arm), fresh.scores(other, 3)(arm))


def test_the_search_prefers_a_reading_in_which_the_agents_can_act_greedily(capsys):
    space = {"epsilon": [1.0], "decay": [1.0, 0.9], "penalty": [-10.0]}
    assert search.search("chainworld", space, [(2, 8), (1, 2)], workers=1).decay == 0.9
    assert "2 readings, 8 runs each, seed 1000" in capsys.readouterr().out


@pytest.mark.parametrize("world", CHOSEN)
def test_the_chosen_reading_differs_from_the_defaults_only_where_the_search_looks(world):
    space, chosen = search.SPACES[world], CHOSEN[world]
    assert all(getattr(chosen, name) in values for name, values in space.items())
    assert replace(type(chosen)(), **{name: getattr(chosen, name) for name in space}) == chosen


def test_the_map_of_algorithm_1_names_real_code():
    places = re.findall(r"`([\w/]+\.py)`: ((?:`\w+`(?:, )?)+)", (ROOT / "docs/paper.md").read_text())
    assert len(places) > 15
    for path, names in places:
        source = (ROOT / "src/bhtpr" / path).read_text()
        for name in re.findall(r"\w+", names):
            assert re.search(rf"^(def|class) {name}\b", source, re.MULTILINE), (path, name)
