import json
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
        enumerate(["differs", "same", "undecided"])
    )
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
    assert (files / "bhtpr-output" / "inspection.html").is_file()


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
            rows = page.locator(f"#{table} tbody tr").all_inner_texts()
            assert finding in rows[0]
            assert MARKUP in rows[1]
            assert page.locator("img").count() == 0
            assert "kim" not in page.content()
            assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert len(requests) == 2
        browser.close()
