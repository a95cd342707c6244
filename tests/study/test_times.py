from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from bhtpr import InputError, Study
from bhtpr.study.reading import read_records


def read(columns, **rules):
    names = [name for name in columns if name != "id"]
    study = Study(columns={"participant": "id", "time": names}, time=rules)
    return read_records(study, pl.DataFrame({"id": 1} | columns))


def links(columns, **rules):
    """Pairs of rows that are consecutive, by their position in the table."""
    records = read(columns, **rules)
    return [(int(records.row[at]), int(records.row[at + 1])) for at in np.flatnonzero(records.linked)]


MOMENTS = [datetime(2025, 2, 1, 8), datetime(2025, 1, 31, 20, 30), datetime(2025, 2, 3), None]


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S+05:30"),
        *("%Y/%m/%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M:%S"),
        *("%d %b %Y %H:%M", " %B %d, %Y %H:%M ", "%Y-%m-%d %H:%M:%S UTC"),
    ],
)
def test_spellings_of_timestamps(spelling):
    assert links({"t": [each.strftime(spelling) if each else "NA" for each in MOMENTS]}, max_gap="12h") == [
        (1, 0)
    ]


def test_typed_timestamps_and_offsets(tmp_path):
    assert links({"t": MOMENTS}, max_gap="12 hours") == [(1, 0)]
    assert links({"t": MOMENTS}, max_gap="11h") == []
    assert links({"t": ["2025-10-26T02:10:00+01:00", "2025-10-26T02:50:00+02:00"]}, max_gap="30m") == [(1, 0)]
    assert links({"t": ["2025-01-02", "2025-01-01 20:00"]}, max_gap="4h") == [(1, 0)]
    seconds = ["2025-01-01 08:00:00", "2025-01-01 08:00:01.5", "2025-01-01 08:00:02"]
    assert links({"t": seconds}, max_gap="1s") == [(1, 2)]
    study = Study(columns={"participant": "id", "time": "t"}, time={"max_gap": "12h"})
    pl.DataFrame({"id": 1, "t": MOMENTS}).write_excel(tmp_path / "t.xlsx")
    for source in (tmp_path / "t.xlsx", pd.DataFrame({"id": 1, "t": pd.to_datetime(MOMENTS, utc=True)})):
        assert read_records(study, source).linked.tolist() == [True, False, False]


def test_ambiguous_dates_are_never_guessed():
    dates = {"t": ["01/02/2025", "02/02/2025", "01/03/2025"]}
    with pytest.raises(InputError, match=r'"01/02/2025" could be day first or month first.*%d/%m/%Y'):
        links(dates, max_gap="1d")
    assert links(dates, max_gap="1d", format="%d/%m/%Y") == [(0, 1)]
    assert links(dates, max_gap="1d", format="%m/%d/%Y") == [(0, 2)]


@pytest.mark.parametrize(
    ("columns", "rules", "message"),
    [
        ({"t": ["2025-01-30", "2025-02-30"]}, {}, 'row 1, column "t": "2025-02-30" is not a date'),
        ({"t": ["31/01/2025", "01/31/2025"]}, {}, "row 1.*not written like the others"),
        ({"t": ["2025-01-30 08:00Z", "2025-01-31 08:00"]}, {}, "row 1.*no time zone"),
        ({"t": ["2025-01-30 08:00:00", "2025-01-31 08:00:00+01:00"]}, {}, "row 0.*no time zone"),
        ({"t": ["2025-01-30"]}, {"format": "%Q"}, "not the format"),
        ({"t": ["2025-01-30"]}, {"max_gap": 2}, "needs a duration"),
        ({"t": [1, 2]}, {"max_gap": "2h"}, "needs a plain number"),
        ({"t": [time(8), time(9)]}, {}, "not a date"),
        ({"day": [1, 1], "slot": ["tea", "supper"]}, {}, r"time\.cycles"),
    ],
)
def test_bad_times_are_named(columns, rules, message):
    with pytest.raises(InputError, match=message):
        read(columns, **rules)


def test_indexes_that_go_up_by_more_than_one():
    assert "max_gap" in read({"t": [0, 7, 14]}).notes[0]
    assert links({"t": [0, 7, 21]}, max_gap=7) == links({"t": [0.25, 0.75, 1.75]}, max_gap=0.5) == [(0, 1)]


@pytest.mark.parametrize(
    ("slots", "rules"),
    [
        ((0, 1), {}),
        ((8, 20), {}),
        (("Morning", "evening"), {}),
        (("8:00 AM", "6:30 PM"), {}),
        ((time(8), time(18)), {}),
        (("tea", "supper"), {"cycles": {"slot": ["tea", "supper"]}}),
    ],
)
@pytest.mark.parametrize("first_day", [1, date(2025, 1, 30)])
def test_a_day_and_a_slot(slots, rules, first_day):
    day = timedelta(1) if isinstance(first_day, date) else 1
    points = [0, 1, 2, 3, 5, 6, 7]
    columns = {"day": [first_day + n // 2 * day for n in points], "slot": [slots[n % 2] for n in points]}
    assert links(columns, **rules) == [(0, 1), (1, 2), (2, 3), (4, 5), (5, 6)]


SCHEDULES = {  # the hours of each decision in a period, the period, and how far people's own times differ
    "hourly": ([0], 1, 0),
    "every five hours": ([0], 5, 0),
    "daily": ([9], 24, 3),
    "weekly": ([9], 168, 3),
    "twice a day": ([7.5, 21], 24, 2),
    "eight and four": ([8, 16], 24, 0),
    "five a day": ([8, 10.5, 13, 15.5, 18], 24, 1),
    "across midnight": ([14, 20, 26], 24, 1),
    "office hours": (list(range(9, 18)), 24, 0),
}


@pytest.mark.parametrize("missed", [0, 0.1, 0.3])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_timestamps_link_as_the_hidden_index_would(schedule, missed):
    hours, period, spread = SCHEDULES[schedule]
    rng = np.random.default_rng(0)
    who, index = np.divmod(np.flatnonzero(rng.random(20 * 200) >= missed), 200)
    cycle, slot = np.divmod(index, len(hours))
    offsets = (
        cycle * period
        + np.take(hours, slot)
        + rng.uniform(-spread, spread, 20)[who]
        + rng.uniform(0, 0.05, len(who))
    )
    moments = np.datetime64("2025-01-01", "us") + (offsets * 3.6e9).astype("timedelta64[us]")
    assert links({"id": who, "t": moments}) == links({"id": who, "t": index})


def wandering(hours, wander, missed):
    """Rows whose times stray from a daily schedule by up to `wander` hours, and their hidden index."""
    rng = np.random.default_rng(1)
    times = np.sort(hours + rng.uniform(-wander, wander, (20, 60, len(hours)))) + 24 * np.arange(60)[:, None]
    who, index = np.nonzero(rng.random((20, 60 * len(hours))) >= missed)
    offsets = times.reshape(20, -1)[who, index]
    return who, index, np.datetime64("2025-01-01", "us") + (offsets * 3.6e9).astype("timedelta64[us]")


@pytest.mark.parametrize("missed", [0.1, 0.3, 0.6])
@pytest.mark.parametrize("wander", [0.5, 1, 1.5, 2, 3, 6, 10])
@pytest.mark.parametrize("hours", [[12], [8, 20], [9, 14, 19], [8, 11, 14, 17, 20]])
def test_wandering_times_are_linked_rightly_or_refused(hours, wander, missed):
    who, index, moments = wandering(hours, wander, missed)
    try:
        found = set(links({"id": who, "t": moments}))
    except InputError:
        assert wander > 1 or missed > 0.5
        return
    true = set(links({"id": who, "t": index}))
    assert len(found - true) <= 0.002 * len(true)
    assert len(true - found) <= 0.03 * len(true)


def test_irregular_times_are_refused_with_remedies_that_work():
    who, _, moments = wandering([14, 14, 14], 6, 0.2)
    with pytest.raises(InputError, match=r'column "t": the times are too irregular.*max_gap.*per_day'):
        read({"id": who, "t": moments})
    assert links({"id": who, "t": moments}, max_gap="18h")
    assert links({"id": who, "t": moments}, per_day=3)
