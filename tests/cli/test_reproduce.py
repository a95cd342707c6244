import json

import polars as pl
import pytest

from bhtpr.experiments.paper.claims import CLAIMS
from bhtpr.experiments.paper.readings import ALTERNATIVES


def test_writes_all_twelve_figures_with_their_numbers_and_claims(command, tmp_path):
    done = command("reproduce", "--out", "new/paper", "--runs", 2, "--seed", 3)
    folder = tmp_path / "new/paper"
    for number in range(1, 13):
        assert (folder / f"figure-{number:02}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"figure-{number:02}.pdf").read_bytes().startswith(b"%PDF")
        assert pl.read_csv(folder / f"figure-{number:02}.csv").height > 0
    page = (folder / "index.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 12

    claims = json.loads((folder / "claims.json").read_text())
    assert len(claims) == len(CLAIMS)
    for claim in claims:
        assert claim["interval"][0] <= claim["effect"] <= claim["interval"][1]
        assert (claim["cause"] is None) == (claim["verdict"] == "holds")
        assert claim["sensitivity"].keys() == ALTERNATIVES.keys()
        assert claim["claim"] in done.stdout
    assert json.loads((folder / "settings.json").read_text())["seed"] == 3

    # An effect can be recomputed from the numbers behind its figure: this panel's returns span -150 to 89.
    panel = pl.read_csv(folder / "figure-02.csv").filter(panel="a")
    means = dict(panel.group_by("method").agg(pl.mean("mean_return")).iter_rows())
    (claim,) = (claim for claim in claims if claim["name"] == "perfect-beats-greedy")
    assert claim["effect"] == pytest.approx(100 * (means["BHTPR"] - means["ε-greedy"]) / 239)


def test_one_figure_alone(command, tmp_path):
    command("reproduce", "--out", "one", "--figure", 6, "--runs", 3, "--sensitivity-runs", 0)
    assert [path.name for path in (tmp_path / "one").glob("*.png")] == ["figure-06.png"]
    assert {claim["figure"] for claim in json.loads((tmp_path / "one/claims.json").read_text())} == {6}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--figure", 13], "no figure 13"),
        (["--runs", 1], "runs must be"),
        (["--runs", 5, "--sensitivity-runs", 6], "sensitivity runs must be"),
        (["--out", "file/inside"], "Cannot write to the folder"),
    ],
)
def test_mistakes_are_refused_before_any_work(command, tmp_path, arguments, message):
    (tmp_path / "file").touch()
    errors = command("reproduce", *arguments, status=1).stderr
    assert message in errors
    assert "Simulating" not in errors
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
