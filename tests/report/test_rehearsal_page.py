from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from bhtpr.rehearsal import rehearse
from bhtpr.report.rehearsal import power_figure, write_rehearsal
from bhtpr.report.rehearsal_words import RehearsalWords
from tests.rehearsal.pilots import make_pilot, make_study


@pytest.fixture(scope="module")
def rehearsal():
    study, table = make_study(0, reward='column = "y"\ncost = 0.25'), make_pilot([[0, 1]], people=8)
    return rehearse(study, table, participants=20, decisions=5, runs=40, sizes=[10, 70], seed=77, workers=1)


def made_up(rehearsal, **columns):
    return replace(rehearsal, trials=rehearsal.trials.with_columns(**columns))


def test_the_page_opens_with_the_answers_and_records_its_inputs(rehearsal, tmp_path):
    write_rehearsal(rehearsal, tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text()
    assert html.index("Use ") < html.index("for 80% power") < html.index("extra doses") < html.index("<h2")
    for expected in ("only 8 participants", "(0.25 for a = 1)", "seed 77", rehearsal.previous.fingerprint):
        assert expected in html
    assert "person-" not in html


def test_the_power_plot_is_to_scale(rehearsal):
    line = power_figure(rehearsal).axes[0].containers[0].lines[0]
    np.testing.assert_array_equal(line.get_xdata(), [10, 20, 70])


def test_a_distorted_analysis_is_named(rehearsal):
    distorted = (pl.col("method") == "mixture") & (pl.col("participants") == 20) & (pl.col("run") < 10)
    words = RehearsalWords(made_up(rehearsal, p_value=pl.when(distorted).then(0.01).otherwise(0.5)))
    assert "beyond simulation error for Mixture at 20 participants" in " ".join(words.cautions())
    assert "No size tried reaches 80% power. With 70 people it is 0%" in words.answers()["Participants"]


@pytest.mark.parametrize(
    ("right", "wrong", "advice"),
    [
        ({"pooled": 1.0, "mixture": 0.995}, {}, "Use Mixture"),
        ({"pooled": 1.0, "mixture": 0.5}, {}, 'Set method = "pooled"'),
        ({"pooled": 1.0, "mixture": 0.5}, {"pooled": -0.6}, "Use Mixture"),
        ({"mixture": 0.5}, {"mixture": -0.25}, "Mixture loses 0.250"),
        ({"mixture": 0.005}, {}, "Use a fixed probability"),
    ],
)
def test_the_advice_weighs_gain_against_risk(rehearsal, right, wrong, advice):
    gains = [
        pl.col("method").replace_strict(each | {"fixed": 0.0}, default=0.0, return_dtype=float)
        for each in (right, wrong)
    ]
    outcome = pl.when(case="right").then(gains[0]).otherwise(gains[1])
    assert advice in " ".join(
        RehearsalWords(made_up(rehearsal, outcome=outcome, cost=0.0)).answers().values()
    )


def test_a_loss_that_the_runs_cannot_rule_out_is_not_called_none(rehearsal):
    def risk(size):
        swings = (pl.col("case") == "reversed") & (pl.col("method") != "fixed")
        outcome = swings * size * (pl.col("run") % 2 - 0.5)
        return RehearsalWords(made_up(rehearsal, outcome=outcome, cost=0.0)).answers()["Risk"]

    assert "cannot rule out" in risk(1.0)
    assert "In no case" in risk(0.001)


def test_the_protocol_has_the_effect_and_both_rates_at_the_advised_size(rehearsal):
    found = (pl.col("participants") == 70) & ((pl.col("case") == "right") | (pl.col("run") < 4))
    changed = made_up(rehearsal, p_value=pl.when(found).then(0.01).otherwise(0.5), true_effect=0.75)
    text = RehearsalWords(changed).protocol()
    assert "a dose changed y by +0.750" in text
    assert "With 70 participants, the power was 100%" in text
    assert "false-positive rate was 10%" in text


def test_too_few_runs_for_a_95_percent_range_are_named(rehearsal):
    few = replace(rehearsal, trials=rehearsal.trials.filter(pl.col("run") < 9))
    assert "hold 80% of trials" in RehearsalWords(few).cautions()[-1]
    assert "hold" not in RehearsalWords(rehearsal).cautions()[-1]


@pytest.mark.parametrize(("extremes", "told"), [(0, False), (1, True), (20, False)])
def test_extremes_are_simulated_if_they_are_shared_and_else_pointed_out(extremes, told):
    row = pl.int_range(pl.len())
    table = make_pilot([[0, 1]], available=1)
    table = table.with_columns(y=pl.when(row % 100 == 0, row < 100 * extremes).then(200).otherwise("y"))
    found = rehearse(make_study(1), table, participants=5, runs=2, sizes=[])
    assert any("A few extreme outcomes" in each for each in RehearsalWords(found).cautions()) == told
    assert (found.previous.outcome_sd == pytest.approx(table["y"].std(), rel=0.01)) != told


def test_doubts_about_the_table_reach_the_reader():
    table = make_pilot([[0, 1]]).with_columns(pl.col("y").abs().shift(fill_value=-999))
    assert (
        "-999"
        in RehearsalWords(rehearse(make_study(1), table, participants=5, runs=2, sizes=[])).cautions()[0]
    )
