import datetime

import numpy as np
import polars as pl
import pytest

from bhtpr import InputError, Study
from bhtpr.study.reading import read_records

TOP = 'actions = ["none", "prompt"]\nmissing = [-1024, "unknown"]\n'
BODY = """
[columns]
participant = "id"
time = "t"
action = "sent"

[[state]]
column = "place"
levels = ["home", "work", 3]

[[state]]
column = "steps"
cuts = [0, 100.5]
"""
STUDY = Study.from_text(TOP + BODY)


def test_states_are_numbered_with_the_first_variable_slowest():
    assert STUDY.n_states == 9
    assert [STUDY.state_of({"place": "work", "steps": steps}) for steps in (-1, 0, 100, 100.5)] == [
        3,
        4,
        4,
        5,
    ]
    assert STUDY.state_name(4) == "place = work, 0 ≤ steps < 100.5"
    assert STUDY.state_of({"place": "work"}) is None


def test_live_values_and_tables_give_the_same_states(tmp_path):
    places = ["home", " HOME ", "Work", "3", "3.0", "unknown", "NA", "", None, "-1024"]
    steps = ["0", "-0.0", "1e2", "100.5", "-1024.0", "Unknown", "nan", None, " 7 ", "−2", "true", "+.5"]
    contexts = [{"place": place, "steps": step} for place in places for step in steps]
    frame = pl.DataFrame(contexts).with_columns(id=1, t=pl.int_range(pl.len()), sent=pl.lit("none"))
    frame.write_csv(tmp_path / "t.csv")
    live = [-1 if (state := STUDY.state_of(context)) is None else state for context in contexts]
    assert set(live) == set(range(-1, 9))
    for source in (frame, tmp_path / "t.csv"):
        assert read_records(STUDY, source).state.tolist() == live


@pytest.mark.parametrize("n_cuts", [1, 5, 40])
def test_cuts_agree_with_numpy(n_cuts):
    rng = np.random.default_rng(n_cuts)
    cuts, values = np.sort(rng.choice(100, n_cuts, replace=False)), rng.integers(-5, 105, 1500)
    study = Study(columns={"participant": "id", "time": "t"}, state=[{"column": "x", "cuts": cuts.tolist()}])
    records = read_records(study, pl.DataFrame({"id": 1, "t": range(1500), "x": values}))
    assert (
        records.state.tolist()
        == [study.state_of({"x": x}) for x in values]
        == np.digitize(values, cuts).tolist()
    )


@pytest.mark.parametrize("context", [{"place": "gym"}, {"steps": "many"}, {"steps": 10**400}, {"place": [1]}])
def test_unreadable_live_values_name_their_column(context):
    with pytest.raises(InputError) as caught:
        STUDY.state_of(context)
    assert [caught.value.column] == list(context)


def test_live_times():
    assert STUDY.time_of(7) == STUDY.time_of("7.0") == 7
    cycled = Study(
        columns={"participant": "id", "time": ["day", "slot"]}, time={"cycles": {"slot": ["b", "a"]}}
    )
    assert cycled.time_of([3, "A"]) == cycled.time_of({"day": 3, "slot": "a"}) == 7
    stamped = Study.from_text(TOP + BODY + '[time]\nmax_gap = "18h"')
    moments = ["1970-01-02T02:00:00+02:00", "1970-01-02 00:00", datetime.date(1970, 1, 2)]
    assert {stamped.time_of(moment) for moment in moments} == {86_400_000_000}
    for study, value in [
        (STUDY, 1.5),
        (STUDY, True),
        (STUDY, "2025-01-01"),
        (cycled, [3, "c"]),
        (stamped, 4),
    ]:
        with pytest.raises(InputError, match="time"):
            study.time_of(value)


def test_a_stored_study_comes_back_equal():
    extra = '[reward]\ntable = [1, 2, 3, 4, 5, 6, 7, 8, [9, 10]]\n[previous.state.place]\nvalue = "home"'
    study = Study.from_text(TOP + BODY + extra)
    assert Study.from_json(study.to_json()) == study
    assert study.known_rewards[-2:] == [[8, 8], [9, 10]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOP + "horizn = 3" + BODY, "unknown key 'horizn'. Did you mean \"horizon\"?"),
        (TOP + BODY.replace("cuts", "cutz"), r"state \(number 2\).cutz'. Did you mean \"cuts\"?"),
        (TOP + BODY.replace("participant", "partcipant"), 'Did you mean "participant"?'),
        (TOP + BODY + "[policy]\nbonds = [0.1, 0.9]", 'Did you mean "bounds"?'),
        (TOP + BODY + '[previous.state.place]\ncolum = "x"', 'Did you mean "column"?'),
        (TOP + BODY + '[previous.state.plaice]\ncolumn = "x"', 'Did you mean "place"?'),
        (TOP + BODY + "horizon = 3", "Move it to the top"),
        (TOP + "bounds = [0.1, 0.9]" + BODY, r"belongs under \[policy\]"),
        (TOP + "version = 2\nnovel = 1" + BODY, "version 2.*Upgrade"),
        (TOP + "name = “x”" + BODY, "not valid TOML.*line 3"),
        (TOP + BODY.replace("0, 100.5", "5, 5"), "greater than the one before"),
        (TOP + BODY.replace("0, 100.5", "nan"), "finite"),
        (TOP + BODY.replace('"work"', '"Home"'), "mean the same"),
        (TOP + BODY + "levels = [1]", "either `levels`"),
        (TOP + BODY.replace('"steps"', '"ID"'), "identifies participants"),
        (BODY, "both `actions`"),
        (TOP + BODY + "[reward]\ntable = [1, 2]", "needs 9 entries"),
        (TOP + BODY + '[previous]\nactions = {0 = "nudge"}', 'no value "nudge"'),
        (TOP + BODY + '[time]\nmax_gap = "soon"', "a duration"),
        (TOP + BODY + "[policy]\nbounds = [0.9, 0.1]", "lower bound first"),
        ("x = " + "[" * 5000, "too deeply"),
        (
            TOP + BODY + "".join(f'[[state]]\ncolumn = "c{n}"\ncuts = [0]\n' for n in range(60)),
            "limit of 100,000",
        ),
    ],
    ids=lambda value: value[-24:],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(InputError, match=f"study.toml.*{message}"):
        Study.load(tmp_path / "study.toml")
