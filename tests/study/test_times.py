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
        *("%d%b%Y:%H:%M:%S", "%d%b%y:%H:%M", "%d%b%Y %H:%M:%S", "%Y-%m-%d %H:%M:%S IST", "%Y%m%dT%H%M%SZ"),
        *("%a %b %d %H:%M:%S CET %Y", "%a, %d %b %Y %H:%M:%S GMT", "%B %d, %Y at %I:%M%p"),
        *("%a %b %d %Y %H:%M:%S GMT+0100 (Central European Standard Time)", "%Y%m%d%H%M", "%Y-%m-%d_%H:%M"),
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
        ({"t": ["2025-01-30 08:00 IST", "2025-01-30 08:00 CET"]}, {}, "row 0.*more than one moment"),
        ({"t": ["2025-10-26 02:30 Europe/Paris"]}, {}, "row 0.*more than one moment"),
        ({"t": ["2025-01-30 08:00 sharp"]}, {}, "not a date"),
        ({"t": ["intake_arm_1", "exit_arm_1"]}, {}, r"time\.cycles"),
        ({"t": ["pre", "post"]}, {"cycles": {"t": ["pre"]}}, 'row 1.*"post" is not one of'),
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


@pytest.mark.parametrize("rules", [{}, {"format": "%Y-%m-%d %H:%M %Z"}])
@pytest.mark.parametrize(
    "clocks",
    [
        ("11:00 CET", "14:00 MSK", "12:00 UTC"),
        ("12:00 CEST", "12:00 CET", "21:00 JST"),
        ("05:00 CDT", "05:00 CST", "04:00 PST"),
        ("11:00 Europe/Paris", "16:30 +05:30", "09:00 GMT-3"),
    ],
)
def test_zones_are_honoured(clocks, rules):
    records = read({"t": [f"2025-03-10 {clock}" for clock in clocks]}, max_gap="1h", **rules)
    assert records.time.astype("datetime64[us]").tolist() == [
        datetime(2025, 3, 10, hour) for hour in (10, 11, 12)
    ]


def test_a_day_is_the_one_on_the_participants_clock():
    written = [f"2025-01-0{day} {clock}:00+10:00" for day in (1, 2) for clock in ("08", "20")]
    typed = pl.Series(written).str.to_datetime("%Y-%m-%d %H:%M%:z").dt.convert_time_zone("Australia/Brisbane")
    for day in (written, typed):
        assert links({"day": day, "slot": [1, 2] * 2}) == [(0, 1), (1, 2), (2, 3)]


@pytest.mark.parametrize("rules", [{}, {"max_gap": "30h"}])
@pytest.mark.parametrize("unit", [1, 1.000000001, 10**3, 10**6, 10**9])
def test_unix_times(unit, rules):
    seconds = 1_741_684_097 + np.array([0, 1, 2, 4, 5]) * 86_400 + [0, 90, -40, 7, 200]
    assert links({"t": seconds * unit}, **rules) == [(0, 1), (1, 2), (3, 4)]


def test_large_numbers_that_are_an_index_stay_one():
    assert links({"t": 1_741_684_097 + np.array([0, 1, 2, 4])}) == [(0, 1), (1, 2)]
    assert links({"t": 1_741_684_097 + np.array([0, 60, 180])}, max_gap=60) == [(0, 1)]


@pytest.mark.parametrize("rules", [{}, {"max_gap": 1}, {"max_gap": "1d"}, {"format": "%Y%m%d"}])
def test_dates_as_digits_cross_the_end_of_a_month(rules):
    assert links({"t": [20250130, 20250131, 20250201, 20250203]}, **rules) == [(0, 1), (1, 2)]


@pytest.mark.parametrize("events", [["intake", "week 1", "week 2", "exit"], [0, 3, 6, 12]])
def test_events_follow_their_listed_order_in_a_table_and_live(events):
    assert links({"t": [events[at] for at in (3, 1, 0)]}, cycles={"t": events}) == [(2, 1)]
    study = Study(columns={"participant": "id", "time": "t"}, time={"cycles": {"t": events}})
    assert [study.time_of(event) for event in events] == [0, 1, 2, 3]
