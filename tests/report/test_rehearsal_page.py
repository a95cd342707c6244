import shutil
from dataclasses import replace

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from bhtpr.rehearsal import rehearse
from bhtpr.report.rehearsal import write_rehearsal
from bhtpr.report.rehearsal_words import Words
from tests.rehearsal.pilots import NUMBER, make_pilot, make_study

ODD_TEXT = r"<b>steps</b> $\frac{$"


@pytest.fixture(scope="module")
def rehearsal():
    more = f"""{NUMBER}\nname = 'x {ODD_TEXT}'
        [[state]]\nname = "dosage"\nrecent = "treatment"\nhalf_life = 3
        [[previous.published]]\nname = 'paper {ODD_TEXT}'\nestimate = 0.1\nstandard_error = 0.1"""
    study = make_study(0, reward=f"column = '{ODD_TEXT}'\ncost = 0.25", more=more)
    table = make_pilot([[0, 1], [0, -1]], people=8).rename({"y": ODD_TEXT})
    study = study.model_copy(update={"name": ODD_TEXT})
    return rehearse(study, table, participants=20, decisions=5, runs=40, sizes=[10], workers=1)


def test_the_page_reads_in_a_browser(rehearsal, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    write_rehearsal(rehearsal, tmp_path / "page.html")
    with sync_playwright() as playwright:
        page, complaints = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("console", complaints.append)
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto((tmp_path / "page.html").as_uri())
        assert page.inner_text("h1") == f"Rehearsal: {ODD_TEXT}"
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        text = page.inner_text("main")
    assert not complaints
    assert "only 8 participants" in text
    assert "person-" not in text
    assert "count the cost of each dose (0.25 for a = 1)" in text
    assert f"side of a cut: x {ODD_TEXT} at" in text
    assert f"also got paper {ODD_TEXT}" in text
    assert "got dosage as in a live trial" in text
    assert Words(rehearsal).share(rehearsal.power[0].power) in text


def test_more_actions_give_a_page_without_power(tmp_path):
    found = rehearse(make_study(1, 3), make_pilot([[0, 1, 2]]), participants=5, runs=2)
    write_rehearsal(found, tmp_path / "page.html")
    assert "two actions only" in (tmp_path / "page.html").read_text()


def test_a_distorted_analysis_is_named(rehearsal):
    distorted = (pl.col("method") == "mixture") & (pl.col("participants") == 20) & (pl.col("run") < 10)
    trials = rehearsal.trials.with_columns(p_value=pl.when(distorted).then(0.01).otherwise(0.5))
    finding = Words(replace(rehearsal, trials=trials)).analysis_finding()
    assert "25.0% false positives" in finding
    assert "beyond simulation error for Mixture at 20 participants" in finding


@pytest.mark.parametrize(
    ("wins", "verdict"), [(38, "better"), (32, "better on average"), (22, "cannot tell"), (2, "worse")]
)
def test_verdicts_follow_single_trials_and_the_mean(rehearsal, wins, verdict):
    gain = (pl.col("method") == "mixture") * pl.when(pl.col("run") < wins).then(1.0).otherwise(-1.0)
    made_up = replace(rehearsal, trials=rehearsal.trials.with_columns(outcome=gain, cost=0.0))
    assert made_up.difference("right", "mixture", "fixed").verdict == verdict
    assert ("Mixture did best" in Words(made_up).finding("right")) == (verdict == "better")


def test_doubts_about_the_table_reach_the_reader():
    table = make_pilot([[0, 1]]).with_columns(pl.col("y").abs().shift(fill_value=-999))
    assert "-999" in Words(rehearse(make_study(1), table, participants=5, runs=2)).cautions()[0]
