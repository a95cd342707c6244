from collections import Counter

import numpy as np
import polars as pl
import pytest

from bhtpr import InputError, Study, inspect
from bhtpr.files import delimited
from bhtpr.files.tables import write_table
from bhtpr.report.inspection import cautions
from bhtpr.study.reading import read_records

COLUMNS = {"participant": "id", "time": "t", "action": "a", "available": "ok"}
NAN = np.nan


def study(columns=None, **changes):
    settings = {"actions": [0, 1], "state": [{"column": "x", "cuts": [10, 20]}], "reward": {"column": "y"}}
    return Study(columns=COLUMNS | (columns or {}), **settings | changes)


@pytest.fixture
def table(tmp_path):
    def save(*lines, header="id,t,ok,a,x,y"):
        (tmp_path / "t.csv").write_text("\n".join([header, *lines]))
        return tmp_path / "t.csv"

    return save


def test_a_table_worked_by_hand(table):
    source = table(
        "ann,2,0,,15,9",  # unavailable, but the next state of time 1
        "ann,1,1,1,5,",  # a missing outcome still makes a transition
        "bob,1,1,0,25,1",
        "ann,3,1,0,25,2",  # time 4 is absent
        "ann,5,True,,5,3",
        "ann,6,1,1,5,4",
        "ann,7,1,1,-1024,5",
        "ann,8,,0,5,6",
        "bob,2,1,1,5,7",
        "bob,2,1.0,1,5.0,7",
        "Total,,9,9,many,9",
    )
    records = read_records(study(missing=[-1024]), source)
    assert records.participant.tolist() == [0] * 7 + [1] * 2
    assert records.row.tolist() == [1, 0, 3, 4, 5, 6, 7, 2, 8]
    assert records.next_state.tolist() == [1, -1, -1, -1, -1, -1, -1, 0, -1]
    np.testing.assert_array_equal(records.outcome[records.is_decision], [NAN, 2, 4, 1, 7])
    assert not records.ends.any()
    reasons = ["no participant or time", "duplicate", "unavailable", "missing availability", "missing state"]
    assert records.dropped == dict.fromkeys(
        [*reasons, "missing action", "last row", "gap", "missing next state"], 1
    )
    found = inspect(study(missing=[-1024]), source, policy=False)
    assert (found.rows, found.transitions, found.decisions, found.missing_outcomes) == (11, 2, 5, 1)
    np.testing.assert_array_equal(found.mean_outcomes, [[NAN, 5.5], [NAN, NAN], [1.5, NAN]])
    assert found.participants_by_state.tolist() == [2, 0, 2]


@pytest.mark.parametrize("seed", range(6))
def test_random_tables_agree_with_a_dictionary(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_ROWS", 30)
    rng = np.random.default_rng(seed)
    spacing = 2**55 if seed % 2 else 50  # wide times fit no float
    keys = {
        (f"p{rng.integers(9)}", int(rng.integers(30) + spacing * rng.integers(-1, 2))) for _ in range(400)
    }
    rows = {key: (rng.random() < 0.8, int(rng.integers(2)), int(rng.integers(30))) for key in sorted(keys)}
    expected = Counter(
        (x // 10, a, rows[who, t + 1][2] // 10)
        for (who, t), (ok, a, x) in rows.items()
        if ok and (who, t + 1) in rows
    )
    frame = pl.DataFrame(
        [(*key, *row, 0.0) for key, row in rows.items()], ["id", "t", "ok", "a", "x", "y"], orient="row"
    )
    frame = frame.sample(fraction=1, shuffle=True, seed=seed)
    frame.write_csv(tmp_path / "t.csv")
    records = read_records(study(), frame if seed < 2 else tmp_path / "t.csv")
    moved = records.next_state >= 0
    assert (
        Counter(zip(records.state[moved], records.action[moved], records.next_state[moved], strict=True))
        == expected
    )
    assert moved.sum() + sum(records.dropped.values()) == records.rows == len(rows)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["p,1,1,0,5,1", "p,2,1,0,5,1", "p,1,1,0,6,1"], 'row 4, column "x": "6" conflicts with "5" in row 2'),
        (["p,1,1,0,5,1", "p,1,1,0,5,"], 'row 3, column "y": an empty cell conflicts with "1"'),
        (["p,1,1,0,5,1", "p,2,1,2,5,1"], 'row 3, column "a": "2" is not one of the actions'),
        (["p,1,maybe,0,5,1"], 'row 2, column "ok": "maybe"'),
        (["p,1.5,1,0,5,1"], 'row 2, column "t": "1.5" is not a whole number'),
        (["p,1,1,0,5,1", "p,soon,1,0,5,1"], 'row 3, column "t": "soon"'),
        ([], "no rows"),
    ],
)
def test_bad_rows_are_named(table, lines, message):
    with pytest.raises(InputError, match=f"(?s)t.csv.*{message}"):
        read_records(study(), table(*lines))


def test_ids_are_text_and_markers_spare_ids_and_times(table):
    source = table(
        "7,999,1,0,5,1", "007,1000,1,0,5,1", "999,999,1,0,5,999", " 999 ,1000,1,0,5,1", "NA,1,1,0,5,1"
    )
    records = read_records(study(missing=[999]), source)
    assert records.participant.tolist() == [0, 1, 2, 2]
    assert records.linked.tolist() == [False, False, True, False]
    assert np.isnan(records.outcome[2])


def test_ids_in_another_encoding_are_not_merged(tmp_path):
    (tmp_path / "t.csv").write_bytes("id,t,ok,a,x,y\nMüller,1,1,0,5,1\nMöller,2,1,0,5,1".encode("cp1252"))
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_records(study(), tmp_path / "t.csv")


def test_episodes_and_their_final_outcomes(table):
    episodic = study({"episode": "week"}, reward={"column": "y", "at": "episode_end"})
    lines = [
        "p,1,1,0,5,,10",
        "p,2,1,0,5,,10",
        "p,1,1,0,5,,9",
        "p,2,1,1,5,,9",
        "p,3,0,,5,8,9",
        "q,1,1,0,5,3,9",
    ]
    records = read_records(episodic, table(*lines, "q,2,1,0,5,3,9", header="id,t,ok,a,x,y,week"))
    np.testing.assert_array_equal(records.outcome, [0, 8, NAN, 0, NAN, 0, 3])
    assert np.flatnonzero(records.ends).tolist() == [1, 6]
    assert records.linked.tolist() == [True, True, False, True, False, True, False]
    with pytest.raises(InputError, match=r"row 7, .* not the episode's final outcome"):
        read_records(episodic, table(*lines, "q,2,1,0,5,4,9", header="id,t,ok,a,x,y,week"))


def test_only_final_outcomes_are_averaged_and_counted(table):
    episodic = study({"episode": "week"}, reward={"column": "y", "at": "episode_end"})
    lines = [f"p,{t},1,0,5,{y if t == 3 else ''},{w}" for w, y in enumerate([10, 20, ""]) for t in (1, 2, 3)]
    found = inspect(episodic, table(*lines, header="id,t,ok,a,x,y,week"), policy=False)
    assert (found.mean_outcomes[0, 0], found.outcome_counts.sum()) == (15, 2)
    assert any("missing for 1 of 3 episodes" in line for line in cautions(found))


@pytest.mark.parametrize("code", [-99, -1024, 999])
def test_an_unlisted_code_is_missing_unless_the_study_makes_room_for_it(table, code):
    lines = [f"p,1,1,0,5,{code}", "p,2,1,0,25,7", f"p,3,1,0,{code},"]
    records = read_records(study(), table(*lines))
    np.testing.assert_array_equal([records.outcome, records.state], [[NAN, 7, NAN], [0, 2, -1]])
    assert [note.split(" is ")[0] for note in records.notes] == [f'In "y", {code}', f'In "x", {code}']
    assert not read_records(study(missing=[code]), table(*lines)).notes
    meant = study(state=[{"column": "x", "cuts": [0, 500]}], reward={"column": "y", "range": [-2000, 2000]})
    for real in (
        read_records(meant, table(*lines)),
        read_records(study(), table(*lines, "p,4,1,0,-900,-900")),
    ):
        assert (real.outcome[0], real.state[2] >= 0, real.notes) == (code, True, ())


def test_a_repeated_code_just_past_the_real_values_is_kept_and_pointed_out(table):
    def read(*outcomes):
        return read_records(study(), table(*(f"p,{at},1,0,5,{each}" for at, each in enumerate(outcomes))))

    records = read(600, 999, 20, 999, 999)
    assert records.outcome.tolist() == [600, 999, 20, 999, 999]
    assert [note.split(", and")[0] for note in records.notes] == [
        'In "y", 999 occurs 3 times, first in row 3'
    ]
    assert read(600, 999, 20).notes == read(1200, 999, 20, 999, 999).notes == ()


def test_known_rewards(table):
    known = study(reward={"table": [[0, -1], 5, 7]})
    records = read_records(known, table("p,2,1,0,15,1", "p,1,1,1,5,2"))
    assert records.outcome.tolist() == [-1, 5]


RENAMING = {
    "columns": {"participant": "Subject", "available": "", "reward": "minutes"},
    "actions": {"control": "none", "SMS": "prompt"},
    "state": {
        "x": {"column": "km", "cuts": [1, 2]},
        "place": {"codes": {"1": "out", "2": "in"}},
        "time": {"value": 1},
    },
}
RENAMED = study(
    actions=["none", "prompt"],
    state=[
        {"column": "x", "cuts": [10, 20]},
        {"column": "place", "levels": ["in", "out"]},
        {"column": "time", "levels": [0, 1]},
    ],
    previous=RENAMING,
)


@pytest.mark.parametrize("previous", [True, False])
def test_a_previous_study_with_other_names_codes_and_fewer_states(table, previous):
    source = table("p,1,sms,1.5,1,4", "p,2,control,0.2,2,5", header="Subject,t,a,km,place,minutes")
    records = read_records(RENAMED, source, previous=previous)
    assert (records.state.tolist(), records.action.tolist(), records.outcome.tolist()) == (
        [7, 1],
        [1, 0],
        [4, 5],
    )


def test_only_the_previous_study_is_recoded(table):
    swapped, source = study(previous={"actions": {"0": 1, "1": 0}}), table("p,1,1,1,5,1")
    assert [read_records(swapped, source, previous=flag).action[0] for flag in (True, False)] == [0, 1]


@pytest.mark.parametrize("name", ["export.csv", "export.parquet"])
def test_an_export_loads_whatever_the_study_calls_things(tmp_path, name):
    fixed = {
        "participant": ["=p", "=p", "NA"],
        "time": [0, 1, 0],
        "available": 1,
        "action": [1, 0, 0],
        "reward": 2.0,
    }
    context = {"x": [15, 5, None], "place": "out", "context_time": 0}
    write_table(pl.DataFrame(fixed | context | {"policy": 0}), tmp_path / name)
    records = read_records(RENAMED, tmp_path / name, previous=True)
    assert (records.state.tolist(), records.action.tolist(), records.n_participants) == (
        [6, 2, -1],
        [1, 0, 0],
        2,
    )
    with pytest.raises(InputError, match="Upgrade"):
        read_records(RENAMED, pl.DataFrame(fixed | context | {"bhtpr_export": 2}))


def test_an_empty_frame_is_an_empty_study():
    found = inspect(study(), pl.DataFrame(schema=["id", "t", "ok", "a", "x", "y"]))
    assert (found.participants, found.rows, found.transitions_by_state) == (0, 0, [0, 0, 0])


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("oralytics_pilot", {"participants": 9, "rows": 707, "transitions_by_action": [422, 275]}),
        ("oralytics_pilot", {"transitions_by_state": [54, 127, 40, 128, 53, 127, 40, 128]}),
        ("mimic_heartsteps", {"participants": 37, "rows": 7770, "transitions": 6222}),
        ("mimic_heartsteps", {"transitions_by_state": [1325, 1608, 984, 809, 924, 572]}),
        ("robas2", {"participants": 32, "rows": 1792, "transitions": 1760}),
    ],
)
def test_outside_studies(shared_data, folder, expected):
    (data,) = (shared_data / folder).glob("*.csv")
    found = inspect(shared_data / folder / "study.toml", data, policy=False).to_dict()
    assert {key: found[key] for key in expected} == expected
    assert found["rows"] == found["transitions"] + sum(found["dropped"].values())


REPEATED = [
    "p,1,1,0,5,",
    "p,2,1,0,5,2",
    "p,1,1,0,5,3",
    "p,2,1,0,5.0,2",
    "p,1,1,,5,4",
    "q,1,1,0,5,5",
    "q,1,1,1,5,6",
]


def test_conflicting_repeats_are_counted_and_listed(table):
    with pytest.raises(InputError, match=r"(?s)has 3 duplicate.*row 4,.*row 6,.*row 8,.*repeats = "):
        read_records(study(), table(*REPEATED))
    with pytest.raises(InputError, match=r"(?s)has 49 duplicate.*and 29 more"):
        read_records(study(), table(*(f"p,1,1,0,5,{y}" for y in range(50))))


@pytest.mark.parametrize(
    ("rule", "rows"), [("first", [0, 1, 5]), ("last", [4, 3, 6]), ("fullest", [2, 1, 5])]
)
def test_a_rule_chooses_among_repeats(table, rule, rows):
    records = read_records(study(table={"repeats": rule}), table(*REPEATED))
    assert (records.row.tolist(), records.dropped["duplicate"]) == (rows, 4)
    assert "3 repeated row(s) conflicted" in records.notes[0]


@pytest.mark.parametrize("form", ["csv", "xlsx", "frame"])
@pytest.mark.parametrize(
    "labels", [["Your code,Day 1-3,Free?,Sent,Steps before,y"], ["Who,When,,,min,min", "{},{},{},{},{},{}"]]
)
def test_rows_of_labels_are_passed_over(table, tmp_path, form, labels):
    labels = [line.replace("{}", '"{""ImportId"":""QID1""}"') for line in labels]
    source = table(*labels, *(f"{who},{t},1,0,5,{t}" for who in "pq" for t in (1, 2, 3)))
    if form != "csv":
        source = pl.read_csv(source)
    if form == "xlsx":
        source.write_excel(source := tmp_path / "t.xlsx")
    records = read_records(study(), source)
    assert (records.rows, records.dropped, records.row[0]) == (6, {"last row": 2}, len(labels))


def test_a_first_row_of_bad_data_is_no_row_of_labels(table):
    with pytest.raises(InputError, match='row 2, column "x": "lots"'):
        read_records(study(), table("p,1,yes,no,lots,few", *(f"p,{t},yes,no,5,1" for t in range(2, 9))))


def test_a_first_row_that_happens_to_hold_only_text_is_kept():
    times = [f"2025-01-0{day}T08:00" for day in range(1, 9)]
    frame = pl.DataFrame({"id": ["ann", *["bob"] * 7], "t": times, "y": ["refused", *"1234567"]})
    plain = Study(columns={"participant": "id", "time": "t"}, reward={"column": "y"}, missing=["refused"])
    assert read_records(plain, frame).rows == 8


@pytest.mark.parametrize("column", ["id", "t", "ok", "a", "x"])
@pytest.mark.parametrize("blank", [None, " "])
def test_a_column_without_values_is_named(column, blank):
    frame = pl.DataFrame({"id": "p", "t": [1, 2], "ok": 1, "a": 0, "x": 5, "y": 1} | {column: [blank] * 2})
    with pytest.raises(InputError, match=f'column "{column}": every cell is empty'):
        read_records(study(), frame)


def test_an_unlisted_level_points_to_other(table):
    with pytest.raises(InputError, match="with other = "):
        read_records(study(state=[{"column": "x", "levels": ["home"]}]), table("p,1,1,0,gym,1"))


def drawn(seed, chances):
    """A table whose probability of treatment goes by state, and that probability."""
    rng, row = np.random.default_rng(seed), np.arange(120)
    state = rng.integers(0, 2, 120)
    chance = np.take(chances, state)
    action = (rng.random(120) < chance) * 1
    columns = {"id": row // 20, "t": row % 20, "ok": 1, "a": action, "x": 15 * state, "y": 0.0}
    return pl.DataFrame(columns | {"p": chance, "taken": np.where(action, chance, 1 - chance)}), chance


@pytest.mark.parametrize("chances", [(0.6, 0.6), (0.3, 0.6), (0.4, 0.6), (0.5, 0.8), (0.03, 0.97)])
def test_the_probability_of_the_action_taken_is_told_from_that_of_treatment(chances):
    for seed in range(10):
        frame, chance = drawn(seed, chances)
        assert not read_records(study({"probability": "p"}), frame).notes
        if chances[0] > 0.1:
            records = read_records(study({"probability": "taken"}), frame)
            np.testing.assert_allclose(records.probability, chance)
            assert "probability of the action taken" in records.notes[0]


def test_the_study_file_can_say_whose_probability_it_is():
    frame, chance = drawn(0, (0.3, 0.6))
    for kind, expected in (("action_taken", chance), ("treatment", frame["taken"])):
        records = read_records(study({"probability": "taken"}, table={"probability_of": kind}), frame)
        np.testing.assert_allclose(records.probability, expected)
    with pytest.raises(ValueError, match="exactly two"):
        study(actions=[0, 1, 2], table={"probability_of": "action_taken"})
