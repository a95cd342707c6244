"""Every page in a real browser, on a phone and on paper, with long and odd column names."""

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from bhtpr import Trial, analyse, compare, inspect, mock_trial, rehearse
from bhtpr.experiments.paper.reproduction import Plan, reproduce
from bhtpr.report.analysis import write_analysis
from bhtpr.report.comparison import write_comparison
from bhtpr.report.inspection import write_inspection
from bhtpr.report.paper import PAGE, write_reproduction
from bhtpr.report.rehearsal import write_rehearsal
from bhtpr.report.style import DOTS_PER_INCH
from bhtpr.report.tables import with_labelled_cells
from bhtpr.study.spec import Study
from tests.rehearsal.pilots import make_pilot

LONG = "_in_the_thirty_minutes_around_the_decision_point_by_wrist_sensor"
NAMES = {
    "s": f"place{LONG}",
    "x": f"heart_rate{LONG}",
    "y": rf'<b>"steps"</b> $\frac{{${LONG}',
    "a": f"sent{LONG}",
}
STUDY = f"""
    name = '{NAMES["y"]}'
    actions = [0, 1, 2]
    columns = {{participant = "id", time = "t", action = "{NAMES["a"]}", available = "available"}}
    state = [{{column = "{NAMES["s"]}", levels = [0, 1, 2]}}, {{column = "{NAMES["x"]}"}}]
    reward = {{column = '{NAMES["y"]}'}}
"""
# The page's width, and the fewest pixels for an inch of a plot: 10-point text is then 12 and 8 pixels high.
MEDIA = {"screen": (390, 86), "print": (700, 58)}
STICKING_OUT = """[...document.querySelectorAll("main *")].filter(each => {
    const box = each.getBoundingClientRect();
    const overflows = each.matches("table, td, th, pre") && each.scrollWidth > each.clientWidth + 1;
    return box.width && (box.left < 0 || box.right > innerWidth + 0.5 || overflows);
}).map(each => each.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder, study = tmp_path_factory.mktemp("pages"), Study.from_text(STUDY)
    old, new = (
        make_pilot(sign * np.eye(3), people=20, points=30, seed=sign + 1).rename(NAMES) for sign in (1, -1)
    )
    write_inspection(inspect(study, old), folder / "inspection.html")
    write_comparison(compare(study, old, new), folder / "comparison.html")
    found = rehearse(study, old, participants=10, decisions=10, runs=3, sizes=[20])
    write_rehearsal(found, folder / "rehearsal.html")
    export = mock_trial(study, old, participants=20, decisions=20)
    export = export.with_columns(reward=pl.when(pl.col("draw") * 99 % 1 > 0.1).then("reward"))
    write_analysis(
        analyse(study, export, NAMES["s"], previous=old, lags=[1], reruns=5), folder / "analysis.html"
    )
    with Trial.create(study, old, db=folder / "trial.db", keep_schedule=False) as trial:
        for time, context in enumerate(
            new.select(NAMES["s"], NAMES["x"]).head(5).cast(pl.Float64).to_dicts()
        ):
            trial.decide("p1", time, context)
        trial.report(folder / "monitoring.html")
    write_reproduction(reproduce(Plan([4, 5, 6], 2, 2, 0, 1), progress=False), folder)
    return folder


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.mark.parametrize("media", MEDIA)
@pytest.mark.parametrize(
    "name", ["inspection.html", "comparison.html", "rehearsal.html", "monitoring.html", "analysis.html", PAGE]
)
def test_nothing_is_cut_off_and_plots_keep_their_size(browser, pages, name, media):
    (width, least), complaints = MEDIA[media], []
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.on("console", complaints.append)
    page.emulate_media(media=media)
    page.goto((pages / name).as_uri())
    assert page.evaluate(STICKING_OUT) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    scales = page.evaluate("[...document.images].map(image => image.width / image.naturalWidth)")
    assert bool(scales) == (name != "comparison.html")
    assert all(least <= DOTS_PER_INCH * scale < 130 for scale in scales), scales
    assert all(badge.is_visible() for badge in page.locator(".good, .bad, .unsure").all()[:20])
    assert name == PAGE or NAMES["y"] in page.inner_text("main")
    assert not complaints
    page.close()


def test_cells_are_labelled_by_their_column_past_spans():
    marked = with_labelled_cells(
        '<table><thead><tr><th>A</th><th>"B"</th><th>C</th></tr></thead>'
        '<tr><td rowspan="2">1</td><td>2</td><td>3</td></tr><tr><td>4</td><td></td></tr>'
        '<tr><td colspan="2">5</td><td>6</td></tr></table>'
    )
    for cell in (
        '"A">1',
        '"&quot;B&quot;">2',
        '"C">3',
        '"&quot;B&quot;">4',
        "data-blank></td>",
        '"2">5',
        '"C">6',
    ):
        assert cell in marked
