"""R, SPSS, Stata and SAS files. R itself wrote those in r/, with the script there."""

import struct
import sys
from datetime import UTC, date, datetime, time
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from bhtpr import Cohort, InputError, Study, compare, inspect
from bhtpr.errors import MissingExtraError
from bhtpr.files.tables import Table
from bhtpr.study import draft_study
from bhtpr.study.reading import read_records

R = Path(__file__).parent / "r"
KEYS = {"id": ["ann"] * 3 + ["bob"] * 3, "day": [1, 2, 3] * 2}
WRITERS = {".sav": pyreadstat.write_sav, ".dta": pyreadstat.write_dta, ".xpt": pyreadstat.write_xport}
WRITERS |= {".por": pyreadstat.write_por}


def cells(path, column, **options):
    table = Table(path, [column], **options)
    return next(table.batches([column, *["id"] * table.has("id")])).frame[column].to_list()


def study(columns=None, **settings):
    return Study(columns={"participant": "id", "time": "day"} | (columns or {}), **settings)


@pytest.fixture
def saved(tmp_path):
    def save(suffix, columns, **options):
        path = tmp_path / f"t{suffix}"
        WRITERS[suffix.lower()](pd.DataFrame(KEYS | columns), str(path), **options)
        return path

    return save


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("y", [1.5, None, 3]),
        ("counter", [1, 2, 3]),
        ("whole", [1, None, 3]),
        ("flag", [True, None, False]),
        ("deferred", [100000, None, 3]),
        ("sorted", [1, 2, 3]),
        ("factor", ["work", None, "home"]),
        ("numerals", ["10", "0", "10"]),
        ("scaled", [0.5, 1, 1.5]),
        ("date", [date(2025, 1, 31), None, date(2025, 2, 2)]),
        ("moment", [datetime(2025, 1, 30, 23, 30, tzinfo=UTC), None]),
        ("parts", [datetime(2025, 1, 31, 8, 30, 15), None]),
        ("clock", [time(8, 30), None, time(1)]),
        ("long", [2**53 + 1, None, 1]),
        ("coded", [2, None, 1, None]),
        ("latin", ["café", None]),
    ],
)
def test_r_columns(column, expected):
    assert cells(R / "kinds.rds", column)[: len(expected)] == expected


@pytest.mark.parametrize("column", ["listed", "matrix", "inner", "complex", "raw", "blobs"])
def test_r_columns_of_other_things_matter_only_if_used(column):
    assert inspect(study(reward={"column": "y"}), R / "kinds.rds", policy=False).transitions == 4
    with pytest.raises(InputError, match=f'column "{column}": its cells are not plain values'):
        draft_study(R / "kinds.rds", state=column)


def test_r_labels_reach_the_draft():
    text = draft_study(R / "kinds.rds", action="coded", time="day")
    assert 'actions = ["none", "prompt"]' in text
    assert 'action = "coded"  # Message' in text


def test_an_r_file_that_declares_cp1252_and_holds_utf8(tmp_path):
    data = (R / "native.rds").read_bytes()
    (length,) = struct.unpack(">i", data[14:18])
    (tmp_path / "t.RDS").write_bytes(data[:14] + struct.pack(">i", 6) + b"CP1252" + data[18 + length :])
    assert inspect(study(), tmp_path / "t.RDS", policy=False).transitions == 4
    assert cells(tmp_path / "t.RDS", "note")[0] == "”café”"


def test_a_workspace_gives_the_data_frame_that_has_the_columns():
    workspace = R / "workspace.RData"
    assert cells(workspace, "y") == [1.5, None, 3, 4, 5, 6]
    assert cells(workspace, "age") == [30, 40]
    assert cells(workspace, "n", sheet="sites$south") == [3]
    with pytest.raises(InputError, match=r'several sheets: "sites\$north", "sites\$south"'):
        cells(workspace, "n")
    with pytest.raises(InputError, match="holds no data frame"):
        Table(R / "vector.rds")


@pytest.mark.parametrize("suffix", [*WRITERS, ".SAV"])
def test_each_program_gives_the_same_rows(saved, suffix):
    moments = [datetime(2025, 1, day, 8, 30) for day in (1, 2, 4)] * 2
    path = saved(suffix, {"when": moments, "y": [1.5, None, 3, 4, 5, 6]})
    records = read_records(study({"time": "when"}, reward={"column": "y"}, time={"max_gap": "1d"}), path)
    np.testing.assert_array_equal(records.outcome, [1.5, np.nan, 3, 4, 5, 6])
    assert records.linked.tolist() == [True, False, False] * 2
    assert cells(path, "when") == moments


@pytest.mark.parametrize(
    ("suffix", "shown", "number", "expected"),
    [
        (".dta", "%tdDD/NN/CCYY", 23772, datetime(2025, 1, 31)),
        (".dta", "%tcCCYY-NN-DD_HH:MM:SS", 23772.5 * 86_400_000, datetime(2025, 1, 31, 12)),
        (".dta", "%tcHH:MM", 30_600_000, time(8, 30)),
        (".dta", "%tw", 3384, 3384),
        (".dta", "%td", 1e12, None),
        (".sav", "EDATE10", 161_547 * 86_400, datetime(2025, 1, 31)),
        (".sav", "TIME5", 30_600, time(8, 30)),
        (".xpt", "YYMMDD10", 23772, datetime(2025, 1, 31)),
        (".xpt", "E8601DT19", 23772.5 * 86_400, datetime(2025, 1, 31, 12)),
    ],
)
def test_dates_by_their_display_format(saved, suffix, shown, number, expected):
    assert cells(saved(suffix, {"x": [float(number)] * 6}, variable_format={"x": shown}), "x")[0] == expected


@pytest.mark.parametrize("suffix", [".sav", ".dta"])
@pytest.mark.parametrize(
    ("labels", "actions", "expected"),
    [
        ({1: "Prompt", 2: "None"}, ["none", "prompt"], [1, 0]),
        ({1: "Prompt", 2: "None"}, [2, 1], [1, 0]),
        ({1: "No", 2: "Yes"}, ["no", "yes"], [0, 1]),
        ({1: "No", 2: "Yes"}, [0, 1], [0, 1]),
        ({1: "No", 2: "Yes"}, [1, 2], [0, 1]),
        ({0: "Yes", 1: "No"}, ["no", "yes"], [1, 0]),
        ({0: "Yes", 1: "No"}, [0, 1], [0, 1]),
        ({1: "0", 2: "1"}, [0, 1], [0, 1]),
        ({1: "Prompt", 2: "Refused"}, [0, 1], [1, -1]),
        ({1: "Prompt", 2: "Refused"}, ["refused", "prompt"], [1, 0]),
    ],
)
def test_a_study_lists_codes_or_labels(saved, suffix, labels, actions, expected):
    path = saved(suffix, {"a": [*labels] * 3}, variable_value_labels={"a": labels})
    assert read_records(study({"action": "a"}, actions=actions), path).action[:2].tolist() == expected


def test_labels_of_availability_and_beside_other(saved):
    labels = {"ok": {1: "No", 2: "Yes"}, "place": {1: "Home", 2: "Work", 3: "Gym"}}
    path = saved(".sav", {"ok": [1, 2] * 3, "place": [1, 2, 3] * 2}, variable_value_labels=labels)
    place = {"column": "place", "levels": ["work", "home"], "other": "away"}
    records = read_records(study({"available": "ok"}, state=[place]), path)
    assert (records.available.tolist(), records.state.tolist()) == ([False, True] * 3, [1, 0, 2] * 2)
    with pytest.raises(InputError, match=r'row 3, column "place": "3" \(labelled "Gym"\) is not one of'):
        read_records(study(state=[{"column": "place", "levels": [1, 2]}]), path)


@pytest.mark.parametrize(
    ("suffix", "code", "options"),
    [
        (".sav", 99, {"missing_ranges": {"y": [99]}}),
        (".sav", -8, {"missing_ranges": {"y": [{"lo": -9, "hi": -1}]}}),
        (".dta", "b", {"missing_user_values": {"y": ["b"]}}),
        (".dta", 99, {"variable_value_labels": {"y": {99: "Don't know"}}}),
        (".sav", 99, {"variable_value_labels": {"y": {99: "Battery flat"}}}),
    ],
)
def test_missing_codes(saved, suffix, code, options):
    path = saved(suffix, {"y": [1, code, 3, 4, 5, 6]}, **options)
    outcome = read_records(study(reward={"column": "y"}, missing=["battery flat"]), path).outcome
    np.testing.assert_array_equal(outcome, [1, np.nan, 3, 4, 5, 6])


def test_statas_single_precision_stays_at_its_cut(tmp_path):
    pd.DataFrame(KEYS | {"x": np.float32([0.7, np.nan, 0.6] * 2)}).to_stata(tmp_path / "t.dta")
    records = read_records(study(state=[{"column": "x", "cuts": [0.7]}]), tmp_path / "t.dta")
    assert records.state.tolist() == [1, -1, 0] * 2


@pytest.mark.parametrize("suffix", [".sav", ".dta", ".xpt"])
@pytest.mark.parametrize("place", ["cell", "description"])
def test_wrongly_encoded_text_stops_nothing(saved, suffix, place):
    note, description = ("caf#s", "Note") if place == "cell" else ("tea", "caf#s")
    path = saved(suffix, {"note": [note] * 6}, column_labels={"note": description})
    path.write_bytes(path.read_bytes().replace(b"caf#s", "cafés".encode("cp1252")))
    assert inspect(study(), path, policy=False).transitions == 4
    assert Study.from_text(draft_study(path)).columns.time == ("day",)


def test_comparing_and_borrowing_take_them_too(saved):
    path = saved(".sav", {"a": [0, 1] * 3, "y": [1.0, 2, 3, 4, 5, 6]})
    trial = study({"action": "a"}, actions=[0, 1], reward={"column": "y"}, policy={"method": "fixed"})
    assert compare(trial, path, saved(".dta", {"a": [1, 0] * 3, "y": [1.0] * 6})).previous.rows == 6
    assert Cohort(trial, path).decide(["p"], 0, {}).probabilities.shape == (1, 2)


@pytest.mark.parametrize("suffix", [".rds", ".rda", ".sav", ".dta", ".sas7bdat", ".xpt", ".por"])
def test_damage_and_a_missing_extra_are_named(tmp_path, suffix, monkeypatch):
    whole = (R / "kinds.rds").read_bytes()
    for content in (b"", b"id,day\n1,2\n", whole[: len(whole) // 2]):
        (tmp_path / f"t{suffix}").write_bytes(content)
        with pytest.raises(InputError, match="is damaged"):
            Table(tmp_path / f"t{suffix}")
    for module in ("rdata.parser", "pyreadstat"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "bhtpr.files.r_objects", raising=False)
    with pytest.raises(MissingExtraError, match=r"\[stats\]"):
        Table(tmp_path / f"t{suffix}")


def test_a_header_that_crashes_pyreadstat_is_named_as_damage(saved):
    path = saved(".sav", {}, variable_value_labels={"day": {1: "first"}})
    content = bytearray(path.read_bytes())
    content[180] = 255  # the width of the first variable
    path.write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        Table(path)
