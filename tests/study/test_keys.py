"""Numbers, catch-all levels, derived features, costs, ranges and published estimates."""

import numpy as np
import polars as pl
import pytest

from bhtpr import InputError, Study
from bhtpr.engine.tables import read_previous
from bhtpr.study.reading import read_records

TOP = 'actions = ["none", "tip", "call"]\ncolumns = {participant = "id", time = "t", action = "a"}\n'
REWARD = '[reward]\ncolumn = "y"\n'
NUMBER = '[[state]]\ncolumn = "x"\n'
DOSAGE = '[[state]]\nname = "dosage"\nrecent = "treatment"\nhalf_life = 1\n'
PUBLISHED = "[[previous.published]]\nestimate = 1\nstandard_error = 0.5\n"


def table(**columns):
    size = len(next(iter(columns.values())))
    return pl.DataFrame({"id": 1, "t": range(size), "a": "none", "y": 1.0} | columns)


def test_a_number_is_used_as_it_is_and_makes_no_states():
    study = Study.from_text(TOP + NUMBER + "missing = [-1]")
    records = read_records(study, table(x=["2.5", "-1", "1e3"]))
    np.testing.assert_array_equal(records.features[:, 0], [2.5, np.nan, 1000])
    assert (study.n_states, records.state.tolist(), study.features_of({"x": "2.5"})) == (1, [0, -1, 0], [2.5])
    with pytest.raises(InputError, match=r'column "x": "home" is not a finite number.*give its `levels`'):
        read_records(study, table(x=["1", "home"]))


@pytest.mark.parametrize(("other", "states"), [("elsewhere", [0, 1, 2, 2, -1]), ("Home", [0, 1, 0, 0, -1])])
def test_other_takes_every_unlisted_value_but_no_missing_one(other, states):
    study = Study.from_text(f'{TOP}{NUMBER}levels = ["home", "work"]\nother = "{other}"')
    places = ["home", "WORK", "gym", "7", "NA"]
    assert read_records(study, table(x=places)).state.tolist() == states
    assert [study.state_of({"x": place}) for place in places] == [*states[:-1], None]
    assert study.n_states == max(states) + 1


def test_recent_values_are_discounted_averages_of_what_came_before():
    lately = '[[state]]\nname = "lately"\nrecent = "outcome"\nhalf_life = 1\n'
    rows = table(id=[1, 1, 1, 1, 2], a=["tip", "none", "call", "none", "tip"], y=[4, 10, None, 0, 3])
    (previous,) = read_previous(Study.from_text(TOP + DOSAGE + lately + REWARD), rows)
    expected = [[0, np.nan], [1, 4], [0.5 / 1.5, 12 / 1.5], [1.25 / 1.75, 6 / 0.75], [0, np.nan]]
    np.testing.assert_allclose(previous.log.features, expected)
    assert previous.log.is_decision.all()


@pytest.mark.parametrize(("cost", "costs"), [("2", [0, 2, 2]), ("[1, 2, 4.5]", [0, 1, 3.5])])
def test_a_cost_is_above_no_treatment_and_never_part_of_the_outcome(cost, costs):
    study = Study.from_text(f"{TOP}{REWARD}cost = {cost}")
    assert study.costs.tolist() == costs
    assert read_records(study, table(a=["tip", "call"], y=[5, 6])).outcome.tolist() == [5, 6]


def test_an_outcome_outside_the_range_is_refused_by_its_row(tmp_path):
    study = Study.from_text(f"{TOP}{REWARD}range = [1, 720]\nmissing = [-99]")
    table(y=[1, 720, -99, 721]).write_csv(tmp_path / "t.csv")
    with pytest.raises(
        InputError, match=r't.csv, row 5, column "y": "721" is outside .* 1 to 720. Correct it'
    ):
        read_records(study, tmp_path / "t.csv")
    assert (study.outcome_of(720), study.outcome_of(-99)) == (720, None)
    with pytest.raises(InputError, match="outside"):
        study.outcome_of(0)


def test_the_range_spares_placeholders_and_a_previous_study_in_another_unit():
    episodic = Study.from_text(f'{TOP}{REWARD}range = [1, 9]\nat = "episode_end"')
    assert read_records(episodic, table(y=[0, 5])).outcome.tolist() == [0, 5]
    assert episodic.outcome_of(0) is None
    study = Study.from_text(f"{TOP}{REWARD}range = [1, 9]\n[policy]\nsame_outcome_scale = false")
    assert read_records(study, table(y=[600]), previous=True).outcome.tolist() == [600]
    with pytest.raises(InputError, match="outside"):
        read_records(study, table(y=[600]))


@pytest.mark.parametrize(("cuts", "states"), [("", [0, 0]), ("cuts = [2]\n", [0, 1])])
def test_a_previous_study_s_number_is_scaled_to_this_unit(cuts, states):
    study = Study.from_text(f'{TOP}{NUMBER}{cuts}[previous.state.x]\ncolumn = "cm"\nscale = 0.01')
    records = read_records(study, table(cm=[150, 250]), previous=True)
    assert (records.features[:, 0].tolist(), records.state.tolist()) == ([1.5, 2.5], states)


def test_a_study_with_every_key_is_stored_whole_and_a_published_estimate_renames_nothing():
    reward = REWARD + "cost = [0, 1, 2]\nrange = [0, 9]\n"
    study = Study.from_text(f'{TOP}{NUMBER}{DOSAGE}{reward}{PUBLISHED}action = "call"\n[policy]\nrun_in = 7')
    assert Study.from_json(study.to_json()) == study != Study.from_text(TOP)
    assert read_records(study, table(x=[1, 2]), previous=True).notes == ()
    with pytest.raises(InputError, match="6 previous studies"):
        read_previous(study, [table(x=[1, x]) for x in range(5)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NUMBER + 'other = "z"', r"state \(number 1\): `other` needs the `levels`"),
        (NUMBER + 'labels = ["a"]', "`labels` needs the `levels` or `cuts`"),
        (NUMBER + 'levels = [1]\nother = 2\nlabels = ["a"]', "`labels` needs 2 different names"),
        (NUMBER + "half_life = 3", "`recent` with a `name` and a `half_life`"),
        (DOSAGE + "cuts = [0.5]", "no `column`, `levels` or `cuts`"),
        (DOSAGE.replace("= 1", "= 0"), r"state \(number 1\).half_life: should be greater"),
        (DOSAGE.replace("treatment", "dose"), "should be 'treatment' or 'outcome'"),
        (DOSAGE.replace("treatment", "outcome"), "needs a reward column"),
        (NUMBER + DOSAGE.replace("dosage", "X"), 'called "X". Change the `name`'),
        (REWARD + 'cost = "2"', "reward.cost: should be a number, without quotes, or a list"),
        (REWARD + "cost = [1, 2]", "reward.cost needs .* a list of 3"),
        ("[policy]\ncost = 1", r"belongs under \[reward\]"),
        *(
            (f"{REWARD}range = {bad}", r"reward.range: .* as in \[0, 720\]")
            for bad in ("[5, 1]", "[1]", "[0, inf]")
        ),
        ("[reward]\nrange = [0, 1]", "`range` needs the `column`"),
        ("[margins]\neffect = 0", "margins.effect: should be greater than 0"),
        (NUMBER + "[previous.state.x]\nscale = 0", "previous.state.x.scale: should be a positive number"),
        (NUMBER + "[previous.state.x]\ncuts = [1]", "previous.state.x: .* give `scale` instead"),
        (NUMBER + "levels = [1]\n[previous.state.x]\nscale = 2", "Give `codes` for levels"),
        (REWARD + PUBLISHED.replace("[[", "[").replace("]]", "]"), "double brackets"),
        (REWARD + PUBLISHED.replace("0.5", "0"), r"\(number 1\).standard_error: should be a positive number"),
        (REWARD + PUBLISHED * 2 + 'action = "none"', r"\(number 2\): `action` must be a dose"),
        (REWARD + PUBLISHED * 6, "the limit is 5"),
        ("[reward]\ntable = [1]\n" + PUBLISHED, r"needs .* a `column` under \[reward\]"),
        (REWARD + "[policy]\nsame_outcome_scale = false\n" + PUBLISHED, "give `outcome_sd`"),
    ],
    ids=lambda value: value[-24:],
)
def test_mistakes_name_the_place_and_the_remedy(text, message):
    with pytest.raises(InputError, match=f"^study file: .*{message}"):
        Study.from_text(TOP + text)
