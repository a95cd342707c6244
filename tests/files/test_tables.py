import csv
import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from bhtpr import InputError
from bhtpr.files import delimited
from bhtpr.files.cells import Notation, meaning, number
from bhtpr.files.rows import concatenate
from bhtpr.files.tables import Table, write_table

SAME_TABLE = {
    "plain": "user_id,note,score\n1,a,0.5\n2,b,\n3,c,-12.25\n",
    "windows": "\ufeffuser_id,note,score\r\n1,a,0.5\r\n2,b,\r\n3,c,-12.25",
    "old mac": "user_id,note,score\r1,a,0.5\r2,b,NA\r3,c,-12.25\r",
    "tabs": "user_id\tnote\tscore\n1\ta, b, c, d\t0.5\n2\tb\tn/a\n3\tc\t-12.25\n",
    "decimal commas": "sep=;\nuser_id;note;score\n1;a;0,5\n2;b;\n3;c;-12,25\n",
    "title": "Pilot, wave 2\n\nExported,today\n User ID ,Note,SCORE\n1,a,0.5\n2,b,\n3,c,-12.25\n",
    "blank rows": "user_id,note,score,\n1,a,0.5,\n\n  \n2,b,,\n3,c,-12.25,\n,,,\n",
    "quoted": '"user.id","note","score"\n"1","a,\nb","5e-1"\n"2","""b""",""\n"3","c","-12.25"\n',
    "padded": 'user_id, note, score\n1.0, "a, b", 0.5\n2, b, \n3 , c, −12.25\n',
    "row names": '"user_id","note","score"\n"a",1,"a",0.5\n"b",2,"b",NA\n"c",3,"c",-12.25\n',
    "write.table": '"user_id" "note" "score"\n"1" 1 "a b" 0.5\n"2" 2 "b" NA\n"3" 3 "c" -12.25\n',
    "aligned": "user_id  note  score\n1        a       0.5\n2        b         .\n3        c    -12.25\n",
    "trailing separator": "user_id,note,score\n1,a,0.5,\n2,b,,\n3,c,-12.25,\n",
    "failed formula": "user_id,note,score\n1,a,0.5\n2,b,#DIV/0!\n3,c,-12.25\n",
    "German failed formula": "user_id;note;score\n1;a;0,5\n2;b;#WERT!\n3;c;-12,25\n",
    "Stata's missing": "user_id,note,score\n1,a,.5\n2,b,.r\n3,c,-12.25\n",
    "loose quote": 'user_id,note,score\n1,5" tall,0.5\n2,b,NaN\n3,c,-12.25\n',
}


def saved(tmp_path, text, name="table [1].csv"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return tmp_path / name


def read_table(source, columns):
    return concatenate(list(Table(source, columns).batches(columns)))


def assert_is_the_table(source):
    rows = read_table(source, ["user_id", "score"])
    np.testing.assert_array_equal(rows.numbers("user_id"), [1, 2, 3])
    np.testing.assert_array_equal(rows.numbers("score"), [0.5, np.nan, -12.25])


@pytest.mark.parametrize("block", [1, 2**18])
@pytest.mark.parametrize("spelling", SAME_TABLE)
def test_text_files_as_people_save_them(tmp_path, monkeypatch, spelling, block):
    monkeypatch.setattr(delimited, "BATCH_ROWS", block)
    assert_is_the_table(saved(tmp_path, SAME_TABLE[spelling]))


def test_frames_and_parquet(tmp_path):
    columns = {"user_id": [1, 2, 3], "score": [0.5, None, -12.25]}
    pl.DataFrame(columns).write_parquet(tmp_path / "t [1].PARQUET")
    decimals = pl.DataFrame(columns | {"score": [Decimal("0.5"), None, Decimal("-12.25")]})
    frames = [pl.DataFrame(columns), pl.LazyFrame(columns), decimals, pd.DataFrame(columns)]
    frames += [frames[-1].convert_dtypes(), frames[-1].astype(object), frames[-1].set_index("user_id")]
    for source in [tmp_path / "t [1].PARQUET", *frames]:
        assert_is_the_table(source)


def test_single_precision_keeps_the_number_that_was_typed():
    frame = pl.DataFrame({"x": pl.Series([0.7], dtype=pl.Float32)})
    assert read_table(frame, ["x"]).numbers("x")[0] == 0.7


def workbook(path, sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 1, row)
    return path


def test_workbook_finds_its_sheet_and_names_real_rows(tmp_path):
    data = [[], ["Pilot"], ["User ID", "score"], [1, 0.5], [], [2, "NA"], [3, "-12.25"]]
    assert_is_the_table(
        workbook(tmp_path / "a.xlsx", {"about": [["Read me", "first", "please"]], "data": data})
    )
    with pytest.raises(InputError, match=r'b\.xlsx, row 8, column "score": "high"'):
        read_table(workbook(tmp_path / "b.xlsx", {"data": [*data, [4, "high"]]}), ["score"]).numbers("score")
    twice = workbook(tmp_path / "c.xlsx", {"site 1": data, "site 2": data[:4]})
    with pytest.raises(InputError, match='several sheets: "site 1", "site 2"'):
        read_table(twice, ["score"])
    assert len(next(Table(twice, ["score"], sheet="site 2").batches(["score"]))) == 1


def test_late_surprises_in_a_column_that_began_as_whole_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_ROWS", 100)
    text = "a,b\n" + "1,2\n" * 1000 + "1,2.5\n" + "1,2\n" * 500 + "1,NA\n"
    values = read_table(saved(tmp_path, text), ["b"]).numbers("b")
    assert (len(values), np.nansum(values), np.isnan(values).sum()) == (1502, 3002.5, 1)
    with pytest.raises(InputError, match='row 1505, column "b": "oops"'):
        read_table(saved(tmp_path, text + "\n1,oops\n"), ["b"]).numbers("b")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "a,scores\n1,2\n", 'no column "score". Did you mean "scores"?'),
        ("t.csv", "score,a,score\n1,2,3\n", "2 columns named"),
        ("t.csv", "a,score,c\n1,2,3\n1,2,5,3\n", "row 3: 4 cells under a header of 3"),
        ("t.csv", 'a,score\n1,2\n"1,2\n3,4\n', "row 3: a quote is not closed"),
        ("t.csv", "a,score\n1,inf\n", 'row 2, column "score": "inf" is not a finite number'),
        ("t.csv", "a,score\n1,2\n1,\x1b[2J\n", r'"\\x1b\[2J"'),
        ("t.csv", 'a,score\n1,"1,5"\n', "decimal_mark"),
        ("t.csv", "a;score\n1;1,234\n", "decimal_mark"),
        ("t.csv", "a;score\n1;1.234\n", "decimal_mark"),
        ("t.csv", "a;score\n0,5;1.234\n", "decimal_mark"),
        ("t.csv", "a,score\n1,2\n".encode("utf-16"), "CSV UTF-8"),
        ("t.csv", "a" * 2**21, "over the limit"),
        ("t.xlsx", "a,score\n", "not a workbook"),
        ("t.parquet", "a,score\n", "damaged"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, content, name), ["score"]).numbers("score")


@pytest.mark.parametrize(("mark", "expected"), [(",", [1.234, 1234]), (".", [1234, 1.234])])
def test_a_stated_decimal_mark_settles_it(tmp_path, mark, expected):
    table = Table(saved(tmp_path, "a;x\n1;1,234\n2;1.234\n"), decimal_mark=mark)
    assert next(table.batches(["x"])).numbers("x").tolist() == expected


def test_cells_that_mean_the_same():
    assert {meaning(cell) for cell in (1, 1.0, True, "1", " 1.0", "TRUE", "Yes", "１", np.int8(1))} == {1.0}
    assert meaning("Cafe\u0301 ") == meaning("CAFÉ")
    assert number("1\xa0234.5") == number("1,234.5") == number("1.234,5", notation=Notation(",")) == 1234.5
    assert meaning(datetime.time(8, 30)) == "08:30:00"


def test_written_text_is_never_a_formula_and_reads_back(tmp_path):
    texts = ["=1+1", "@home", "+a", "-x", "'=quoted", "-1.5", "plain"]
    frame = pl.DataFrame({"=name": texts, "kind": pl.Series(texts, dtype=pl.Enum(texts))})
    write_table([frame[:3], frame[3:]], tmp_path / "t.csv")
    guarded = ["'=1+1", "'@home", "'+a", "'-x", "''=quoted", "-1.5", "plain"]
    assert (tmp_path / "t.csv").read_text().splitlines() == ["'=name,kind", *(f"{t},{t}" for t in guarded)]
    cells = read_table(tmp_path / "t.csv", ["=name"]).frame["=name"]
    assert [meaning(cell) for cell in cells[:4]] == texts[:4]
    write_table(frame.lazy(), tmp_path / "t.parquet")
    assert pl.read_parquet(tmp_path / "t.parquet").equals(frame)
    with pytest.raises(InputError, match=r"\.csv, \.tsv or \.parquet"):
        write_table(frame, tmp_path / "t.xlsx")


@pytest.mark.parametrize("dtype", ["float32", "Float32"])
def test_pandas_single_precision_with_a_gap(dtype):
    frame = pd.DataFrame({"id": [1, 2], "x": pd.Series([0.7, None], dtype=dtype)})
    np.testing.assert_array_equal(read_table(frame, ["id", "x"]).numbers("x"), [0.7, np.nan])


@pytest.mark.parametrize("text", [".", "None", "007"])
def test_text_in_a_workbook_column_rounds_no_number(tmp_path, text):
    numbers = [1 / 3, 2.5e-12, 0.9999999999, 12]
    path = workbook(tmp_path / "t.xlsx", {"data": [["id", "x"], [1, text], *([2, each] for each in numbers)]})
    first, *others = read_table(path, ["x"]).frame["x"]
    assert (first, [*map(float, others)]) == (text, numbers)


def test_columns_that_are_not_read_stop_nothing(tmp_path):
    columns = {"user_id": [1, 2, 3], "score": [0.5, None, -12.25]}
    nested = pl.DataFrame(columns | {"tags": [[1], [], None], "blob": [b"\xff", b"", b""]})
    nested.write_parquet(tmp_path / "t.parquet")
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet, style = book.add_worksheet(), book.add_format({"num_format": "yyyy-mm-dd"})
        for at, row in enumerate([["user_id", "score", "tags"], [1, 0.5, True], [2, None, 7], [3, -12.25]]):
            sheet.write_row(at, 0, row)
        sheet.write_datetime(3, 2, datetime.date(2025, 1, 31), style)
    text = saved(tmp_path, b'user_id,tags,score\n1,caf\xe9\0,0.5\n2,5" tall,\n3,"a\nb",-12.25\n')
    loose = pd.DataFrame(
        columns | {"tags": [[1], {}, None], "broken": pd.Series(["\udc80"] * 3, dtype=object)}
    )
    for source in (nested, tmp_path / "t.parquet", tmp_path / "t.xlsx", text, loose):
        assert_is_the_table(source)
        table = Table(source)
        assert "score" in next(table.batches(table.header, only_plain=True))


@pytest.mark.parametrize("seed", range(30))
def test_any_quoting_reads_as_the_standard_library_does(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(delimited, "BATCH_ROWS", 7)
    rng = np.random.default_rng(seed)
    notes = ["plain", "", '"a, b"', '"two\nlines"', '"say ""hi"""', '5" tall', ' "padded, too"', "it's"]
    chosen = rng.choice(notes, 3)
    text = "n,note,other,score\n" + "".join(
        f"{n},{rng.choice([*chosen, *'x' * 27])},{rng.choice(notes[:4])},{rng.choice(['', '1'])}\n"
        for n in range(200)
    )
    expected = [(row[0], row[3] or None) for row in csv.reader(io.StringIO(text), skipinitialspace=True)]
    assert read_table(saved(tmp_path, text), ["n", "score"]).frame.rows() == expected[1:]


@pytest.mark.parametrize(
    ("text", "expected", "noted"),
    [
        ("x;tags\n12;1,3\n7;2,4\n", [12, 7], False),
        ("x\ttags\n1.234\t1,3\n", [1.234], False),
        ("x;tags\n" + "1;1,3\n" * 600 + "2.5;1,3\n", [1] * 600 + [2.5], False),
        ("x;tags\n0,5;1.3\n", [0.5], True),
        ("x;other\n1,234;0,25\n", [1.234], True),
    ],
    ids=range(5),
)
def test_the_columns_in_use_settle_the_decimal_mark(tmp_path, text, expected, noted):
    path = saved(tmp_path, text)
    assert (read_table(path, ["x"]).numbers("x").tolist(), bool(Table(path, ["x"]).notes)) == (
        expected,
        noted,
    )
