import json
import os
import re
import shutil

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from bhtpr import compare, inspect
from bhtpr.report.comparison import write_comparison
from bhtpr.report.inspection import write_inspection

MARKUP = "<img src=x>[bold]"
STUDY = f"""
name = "{MARKUP}"
actions = ["none", "prompt"]
columns = {{participant = "email", time = "decision", action = "action"}}
state = [{{column = "place", levels = ["home", "{MARKUP}", "away"]}}]
reward = {{column = "outcome"}}
"""


@pytest.fixture
def files(tmp_path):
    """Prompts help at home in the old study, and harm there in the new one. Nobody is ever away."""
    (tmp_path / "s.toml").write_text(STUDY)
    for seed, (name, effect) in enumerate({"old.csv": 1, "new.csv": -1}.items()):
        rng, row = np.random.default_rng(seed), np.arange(4000)
        place, action = rng.integers(0, 2, (2, 4000))
        columns = {
            "email": [f"kim{n // 100}@example.org" for n in row],
            "decision": row % 100,
            "place": np.take(["home", MARKUP], place),
            "action": np.take(["none", "prompt"], action),
            "outcome": rng.normal(effect * action * (place == 0)),
        }
        pl.DataFrame(columns).write_csv(tmp_path / name)
    return tmp_path


def test_json_is_alone_on_standard_output_and_holds_no_id(files, command):
    inspected = command("inspect", "s.toml", "old.csv", "--json", "--policy").stdout
    compared = command("compare", "s.toml", "old.csv", "new.csv", "--json").stdout
    assert "kim" not in inspected + compared
    assert not list(files.rglob("*.html"))
    found = json.loads(inspected)
    assert [found[key] for key in ("participants", "rows", "transitions", "dropped")] == [
        40,
        4000,
        3960,
        {"last row": 40},
    ]
    assert [state["best_action"] for state in found["states"]][::2] == [1, None]
    assert found["states"][0]["certainty"] > 0.99
    states = json.loads(compared)["states"]
    assert [(state["state"], state["verdict"]) for state in states] == list(
        enumerate(["differs", "undecided", "undecided"])
    )
    (effect,) = states[0]["effects"]
    assert [effect[side]["estimate"] for side in ("previous", "new")] == pytest.approx([1, -1], abs=0.15)
    assert found["states"][0]["effects"][0] == pytest.approx(effect["previous"] | {"action": 1})
    assert found["states"][2]["effects"] == [None]
    assert {"verdict", "p_value", "previous", "new", "bound"} <= {*states[0]["outcomes"]} & {
        *states[0]["transitions"]
    }
    assert all(0 <= state["weight"] <= 1 for state in states)


def test_init_then_inspect_and_nothing_is_overwritten(files, command):
    drafted = command("init", "old.csv").stdout
    assert (files / "study.toml").read_text() == drafted
    assert "Not saved" in command("init", "new.csv").stderr
    assert "exists already" in command("init", "new.csv", "--out", "study.toml", status=1).stderr
    assert ".html" in command("inspect", "study.toml", "old.csv", "--out", "old.csv", status=1).stderr
    assert (files / "study.toml").read_text() == drafted
    printed = command("inspect", "study.toml", "old.csv").stdout
    assert "4,000 rows from 40 participants" in printed
    assert MARKUP in printed
    assert "The average effect of prompt on outcome is 0." in printed
    assert "no probabilities of treatment" in printed
    assert "no probabilities of treatment" in (files / "bhtpr-output" / "inspection.html").read_text()


def test_effects_in_other_units_are_never_shown_raw(files, command):
    new = pl.read_csv(files / "new.csv")
    new.with_columns(pl.col("outcome") * 1000 + 777_000).write_csv(files / "new.csv")
    assert "same_outcome_scale = false" in command("compare", "s.toml", "old.csv", "new.csv").stdout
    (files / "s.toml").write_text(STUDY + "policy = {same_outcome_scale = false}")
    printed = command("compare", "s.toml", "old.csv", "new.csv").stdout
    page = (files / "bhtpr-output" / "comparison.html").read_text()
    assert "in standard deviations" in printed
    assert not re.search(r"77[0-9],[0-9]{3}|-1,0[0-9]{2}|-9[0-9]{2}", printed + page)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_reports_in_a_browser(files):
    write_inspection(inspect(files / "s.toml", files / "old.csv"), files / "inspection.html")
    write_comparison(
        compare(files / "s.toml", files / "old.csv", files / "new.csv"), files / "comparison.html"
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(viewport={"width": 400, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        for name, table, finding in [
            ("inspection", "policy", "over 99%"),
            ("comparison", "states", "differs"),
        ]:
            page.goto((files / f"{name}.html").as_uri())
            rows = page.locator(f"#{table} tbody tr").all_inner_texts()[-3:]
            assert finding in rows[0]
            assert MARKUP in rows[1]
            assert page.locator("img").count() == 0
            # At home the old study's effect is drawn to the right of zero, and the new one's to the left.
            plot = page.locator("td.plot").nth(1)
            sides = [each.bounding_box()["x"] for each in plot.locator("rect, svg > path, circle").all()]
            assert sides[1] > sides[0] > min(sides[2:], default=0)
            assert "kim" not in page.content()
            assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert len(requests) == 2
        browser.close()


def test_output_survives_an_encoding_that_lacks_its_signs(files, command):
    (files / "s.toml").write_text(
        STUDY.replace(f'"place", levels = ["home", "{MARKUP}", "away"]', '"decision", cuts = [9, 50]')
    )
    legacy = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "9 <= decision" in command("inspect", "s.toml", "old.csv", env=legacy).stdout
    pl.read_csv(files / "old.csv").rename({"place": "место"}).write_csv(files / "old.csv")
    assert 'column = "место"' in command("init", "old.csv", env=legacy).stdout
