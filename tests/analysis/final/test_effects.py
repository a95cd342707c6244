import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

from bhtpr import InputError, analyse
from bhtpr.report.analysis_words import AnalysisWords
from tests.analysis.final.trials import cohort_of, study_of, table_of


def numbers(effects):
    return np.array([(each.estimate, each.standard_error) for each in effects])


def mrt_study(time, probability, reward):
    columns = {
        "participant": "userid",
        "time": time,
        "action": "A",
        "probability": probability,
        "available": "avail",
    }
    return study_of(reward=reward, state="").changed("", columns=columns)


BINARY = mrt_study("time", "rand_prob", 'column = "Y"'), ["time_var1", "time_var2"], 0.5, "ratio"
DISTAL = mrt_study("dp", "prob_A", 'column = "Y", at = "episode_end"'), ["X", "Z"], None, None
STEPS, PLACE = "logstep_pre30min", "is_at_home_or_work"


@pytest.mark.parametrize(
    ("folder", "moderators", "model", "expected", "freedom"),
    [
        ("mimic_heartsteps", [], (None, [STEPS], 0.6, None), [(0.1574444, 0.06222065)], 34),
        (
            "mimic_heartsteps",
            [PLACE],
            (None, [STEPS, PLACE], None, None),
            [(0.106026562, 0.0686882875), (0.132459845, 0.148217489)],
            32,
        ),
        ("mrt_binary", [], BINARY, [(0.340562571, 0.0500193153)], 96),
        ("mrt_binary", ["time_var1"], BINARY, [(0.0811449531, 0.131643619), (0.429313324, 0.19054544)], 95),
        ("mrt_distal", [], DISTAL, [(0.404136, 0.5848014)], 49),
    ],
)
def test_it_matches_mrtanalysis_on_shuffled_rows(shared_data, folder, moderators, model, expected, freedom):
    study, *options = model
    table = pl.read_csv(shared_data / folder / "decisions.csv", infer_schema_length=None).sample(
        fraction=1, shuffle=True, seed=0
    )
    found = analyse(study or shared_data / folder / "study.toml", table, moderators, *options)
    assert numbers(found.effects) == pytest.approx(np.array(expected), rel=3e-7)
    assert found.effects[0].degrees_of_freedom == freedom


@pytest.mark.parametrize(("people", "covariance"), [(20, "bias_reduced"), (60, "robust")])
def test_moderated_differences_match_statsmodels(people, covariance):
    table = table_of(people)
    rows = table.filter("on")
    a, p, x, w, y, place = (rows[name].to_numpy() for name in ("a", "p", "x", "w", "y", "place"))
    moderators = np.column_stack([np.ones(len(a)), w, place == "out", place == "work"])
    roots = np.sqrt(np.where(a, 0.4 / p, 0.6 / (1 - p)))
    design = np.column_stack([(a - 0.4)[:, None] * moderators, moderators, x]) * roots[:, None]
    peer = sm.GEE(y * roots, design, rows["id"].to_numpy()).fit(cov_type=covariance)
    found = analyse(study_of(), table, ["w", "Place"], ["x"], 0.4)
    assert [each.name for each in found.effects] == ["intercept", "w", "Place: out", "Place: work"]
    assert numbers(found.effects) == pytest.approx(np.column_stack([peer.params, peer.bse])[:4])
    distance, freedom = (
        peer.params[:4] @ np.linalg.solve(peer.cov_params()[:4, :4], peer.params[:4]),
        people - 9,
    )
    assert found.main.p_values["a = 1"] == pytest.approx(
        stats.f.sf(distance * freedom / (4 * (freedom + 3)), 4, freedom)
    )


def test_risk_ratios_solve_their_equations():
    table = table_of(30).with_columns(y=(pl.col("y") > 1).cast(int))
    a, p, x, w, y = table.filter("on").select("a", "p", "x", "w", "y").to_numpy().T
    controls, moderators = (np.column_stack([np.ones(len(a)), each]) for each in (x, w))

    def equations(theta):
        residuals = y * np.exp(-a * (moderators @ theta[2:])) - np.exp(controls @ theta[:2])
        return (residuals * np.where(a, 0.5 / p, 0.5 / (1 - p))) @ np.column_stack(
            [controls, (a - 0.5)[:, None] * moderators]
        )

    found = analyse(study_of(), table, ["w"], ["x"], scale="ratio")
    assert numbers(found.effects)[:, 0] == pytest.approx(
        optimize.fsolve(equations, np.zeros(4))[2:], rel=1e-6
    )


def test_each_dose_is_compared_with_none_over_all_decisions_whatever_the_third_arm_took():
    rng, size = np.random.default_rng(1), 40_000
    x = rng.random(size) < 0.5
    chances = np.where(x[:, None], [0.1, 0.1, 0.8], [0.45, 0.45, 0.1])
    a = (rng.random(size)[:, None] > chances.cumsum(axis=1)).sum(axis=1)
    y = x + (a == 1) * 2.0 * x - (a == 2) * 0.5 + rng.normal(size=size)
    ids, t = np.divmod(np.arange(size), 100)
    table = pl.DataFrame(
        {
            "id": ids,
            "t": t,
            "x": x,
            "a": a,
            "y": y,
            "on": 1,
            "p": 1 - chances[:, 0],
            "p1": chances[:, 1],
            "p2": chances[:, 2],
        }
    )
    found = analyse(study_of(actions="[0, 1, 2]"), table, probability=["p1", "p2"])
    assert [each.action for each in found.effects] == ["a = 1", "a = 2"]
    assert numbers(found.effects)[:, 0] == pytest.approx([1.0, -0.5], abs=0.08)
    assert not found.notes
    assert "share of it was estimated" in analyse(study_of(actions="[0, 1, 2]"), table).notes[0]


def test_a_lag_is_the_same_analysis_of_a_later_outcome_and_stops_at_gaps():
    table = table_of().filter((pl.col("t") + pl.col("id")) % 9 > 0)
    later = pl.when(pl.col("t").shift(-2) == pl.col("t") + 2).then(pl.col("y").shift(-2)).over("id")
    found = analyse(study_of(), table, ["w"], lags=[2]).delayed[2]
    assert numbers(found.effects) == pytest.approx(
        numbers(analyse(study_of(), table.with_columns(y=later), ["w"]).effects)
    )


def test_an_end_of_study_outcome_may_stand_on_one_row():
    table = table_of(400, 4).with_columns(final=(2 * pl.col("a").sum() + pl.col("y").mean()).over("id"))
    once = table.with_columns(final=pl.when(pl.col("t") == 3).then("final"))
    found, again = (analyse(study_of(), each, distal="final").distal.effects[0] for each in (table, once))
    assert found == again
    assert found.estimate == pytest.approx(0.85 * (2 + 0.3 / 4), abs=3 * found.standard_error)
    assert found.standard_error < 0.15


def test_spelling_order_and_units_change_nothing(tmp_path):
    table = table_of(probability=0.4).with_columns(y=pl.when(pl.col("w") > 0).then("y"))
    odd = table.sample(fraction=1, shuffle=True, seed=1).with_columns(
        place=pl.when(pl.col("t") % 2 == 0).then(pl.col("place").str.to_uppercase()).otherwise("place"),
        w=1e6 * pl.col("w") + 1e9,
    )
    odd.write_csv(tmp_path / "odd.csv", separator=";", decimal_comma=True)
    plain, awkward = (
        analyse(study_of(), each, "place", ["w"], reruns=30) for each in (table, tmp_path / "odd.csv")
    )
    assert numbers(awkward.effects) == pytest.approx(numbers(plain.effects))
    assert numbers(awkward.missing.weighted.effects) == pytest.approx(numbers(plain.missing.weighted.effects))
    assert awkward.exact_test.reruns == pytest.approx(plain.exact_test.reruns)


def test_state_variables_keep_their_levels_cuts_and_derived_values():
    state = (
        '{column = "place", levels = ["work", "home", "out"]}, {column = "x", name = "band", cuts = [0.0]}'
    )
    study = study_of(state=state + ', {name = "dosage", recent = "treatment", half_life = 2}')
    found = analyse(study, table_of(40), ["place", "band", "x", "dosage", "decision_number"])
    assert [each.name for each in found.effects][1:] == [
        "place: home",
        "place: out",
        "band: band ≥ 0",
        "x",
        "dosage",
        "decision_number",
    ]
    assert found.effects[-1].estimate == pytest.approx(
        analyse(study, table_of(40), ["place", "band", "x", "dosage", "t"]).effects[-1].estimate
    )


def test_the_study_file_fixes_the_primary_analysis():
    study, table = study_of('[analysis]\ncontrols = ["x", "w"]'), table_of()
    planned, other = analyse(study, table, controls=["w", "X"]), analyse(study, table, ["w"])
    assert planned.primary is planned.main
    assert (planned.main.exploratory, other.main.exploratory, other.primary.exploratory) == (
        False,
        True,
        False,
    )
    assert numbers(other.primary.effects) == pytest.approx(
        numbers(analyse(study_of(), table, controls=["x", "w"]).effects)
    )
    assert analyse(study_of(), table).main.exploratory
    assert "could not be made" in analyse(study, table.drop("w"), controls=[]).notes[0]


def test_weights_mend_outcomes_that_go_missing_by_arm_and_context():
    table, rng = table_of(300, 40, effect=0.0), np.random.default_rng(2)
    lost = rng.random(len(table)) < (table["a"] / (1 + np.exp(0.5 - table["x"]))).to_numpy()
    found = analyse(study_of(), table.with_columns(y=pl.when(pl.Series(~lost)).then("y")))
    assert found.effects[0].high < -0.2
    assert found.missing.weighted.effects[0].estimate == pytest.approx(0, abs=0.1)
    assert [(each.decisions, each.missing) for each in found.missing.outcome.by_action] == [
        (table.filter("on", a=0).height, 0),
        (table["a"].sum(), lost.sum()),
    ]
    assert sum(each.missing for each in found.missing.over_time) == found.left_out["no outcome"] == lost.sum()
    assert found.missing.outcome.effects[0].estimate == pytest.approx(0.4, abs=0.03)


def test_groups_hold_the_effects_of_their_own_rows():
    table = table_of(60)
    found = analyse(study_of(), table, ["place"])
    alone = analyse(study_of(), table.filter(place="out")).effects[0]
    assert [each.effect for each in found.by_moderator if each.group == "out"] == [pytest.approx(alone)]
    assert len(found.over_time) == 6
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["effects"][1]["name"] == "place: out"


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"moderators": ["plaec"]}, 'no column "plaec". Did you mean "place"'),
        ({}, {"scale": "ratio"}, r'row \d+, column "y".* is not 0 or 1'),
        ({}, {"scale": "odds"}, "scale: should be"),
        ({}, {"numerator": 1.0}, "numerator"),
        (
            {"v": 2 * pl.col("w") - pl.col("x")},
            {"moderators": ["x", "t", "w", "v"]},
            '"v" is collinear with "x", "w"',
        ),
        ({"v": 5}, {"moderators": ["v"]}, '"v" is constant'),
        ({}, {"moderators": ["x", "X"]}, "twice"),
        ({"v": pl.col("id") == 3}, {"moderators": ["v"]}, "one participant alone"),
        ({"id": pl.col("id") % 3, "t": pl.int_range(300)}, {"controls": ["x"]}, "3 participant.* too few"),
        ({}, {"controls": ["y"]}, "is the outcome"),
        ({"v": pl.col("a")}, {"controls": ["v"]}, "gives the treatment away"),
        ({"v": pl.col("y")}, {"controls": ["v"]}, "give the outcome exactly"),
        (
            {"v": pl.when(t=2).then(pl.lit("tw0")).otherwise(pl.col("w").cast(str))},
            {"controls": ["v"]},
            'row 2, column "v": "tw0"',
        ),
        ({"v": "n" + pl.col("w").cast(str)}, {"controls": ["v"]}, "too many"),
        ({"p": pl.when(a=1).then(0.95).otherwise(0.9)}, {}, "do not fit the actions"),
        ({"on": False, "a": 0}, {}, "no randomized decision"),
        ({"y": 1}, {}, "never varies"),
        ({"y": pl.col("a") * (pl.col("y") > 0)}, {"scale": "ratio"}, "no finite estimate"),
        ({}, {"lags": [15]}, "At lag 15"),
        ({}, {"lags": [0]}, "lags"),
        ({}, {"distal": "w"}, "one value for each"),
        ({}, {"against": 1.5}, "against is 1.5"),
        ({}, {"against": "w"}, "not between 0 and 1"),
    ],
)
def test_errors_name_their_cause(change, options, message):
    with pytest.raises(InputError, match=message):
        analyse(study_of(), table_of().with_columns(**change), **options)


def test_probabilities_are_never_guessed():
    study = study_of().changed(
        "", columns={"participant": "id", "time": "t", "action": "a", "available": "on"}
    )
    table = table_of(probability=0.4)
    with pytest.raises(InputError, match="needs the probability"):
        analyse(study, table)
    assert analyse(study, table, probability=0.4).effects == analyse(study_of(), table).effects
    blank = table.with_columns(p=pl.when(pl.col("t") > 0).then("p"))
    assert analyse(study_of(), blank).effects == analyse(study_of(), table.filter(pl.col("t") > 0)).effects


def test_the_r_recipe_runs_on_an_export_with_missing_outcomes(tmp_path):
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "library(MRTAnalysis)"], capture_output=True).returncode
    ):
        pytest.skip("R with MRTAnalysis is not installed")
    export = (
        cohort_of(lambda *_: 0.3)[0].export().with_columns(reward=pl.when(pl.col("x") < 1).then("reward"))
    )
    export.write_csv(tmp_path / "decisions.csv")
    page = (Path(__file__).parents[3] / "docs" / "analysing.md").read_text(encoding="utf-8")
    recipe = re.search(r"```r\n(.*?)```", page, re.DOTALL)[1] + 'cat("\\n", summary(fit)[[2]][1, c(1, 4)])'
    (tmp_path / "recipe.R").write_text(recipe)
    printed = subprocess.run(
        ["Rscript", "recipe.R"], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert [*map(float, printed.splitlines()[-1].split())] == pytest.approx(
        numbers(analyse(study_of(), export).effects)[0], rel=1e-6
    )


def test_further_columns_are_read_as_carefully_as_the_studys_own(tmp_path):

    table = table_of().with_columns(
        w=pl.when(pl.col("t") != 3).then(pl.col("w").abs()), on=pl.col("on").cast(int)
    )
    codes = {1: "home", 2: "out", 3: "work", 9: "Refused"}
    coded = table.with_columns(
        w=pl.col("w").fill_null(-999),
        place=pl.when(t=5)
        .then(9)
        .otherwise(pl.col("place").replace_strict({name: code for code, name in codes.items()})),
    )
    pyreadstat.write_sav(
        pd.DataFrame(coded.to_dict(as_series=False)),
        tmp_path / "t.sav",
        variable_value_labels={"place": codes},
    )
    found, expected = (
        analyse(study_of(), each, ["place", "w"])
        for each in (tmp_path / "t.sav", table.filter(pl.col("t") != 5))
    )
    assert [each.name for each in found.effects] == [each.name for each in expected.effects]
    assert numbers(found.effects) == pytest.approx(numbers(expected.effects))
    assert "-999" in found.notes[0]
    with pytest.raises(InputError, match='column "w"'):
        analyse(study_of(), pl.concat([table, table.head(1).with_columns(w=1.0)]), ["w"])


def test_every_analysed_outcome_has_its_missing_share_and_the_primary_is_the_one_weighted():
    after_dose = pl.col("a").shift(1, fill_value=0).over("id") == 1
    table = table_of(40).with_columns(
        y=pl.when(~after_dose | (pl.col("w") > 3)).then("y"),
        final=pl.when(pl.col("id") < 30).then(pl.col("y").mean().over("id")),
    )
    found = analyse(study_of('[analysis]\ncontrols = ["x"]'), table, ["place"], lags=[1], distal="final")
    outcome, lagged, final = AnalysisWords(found).missing()
    assert ("no sign" in outcome, "may be biased" in lagged, "missing for 2" in final) == (True, True, True)
    assert "of 30 participants" in AnalysisWords(found).basis(found.distal)
    assert len(found.missing.weighted.effects) == len(found.primary.effects) == 1
