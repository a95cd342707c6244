"""The time zone that a timestamp names: an offset, an abbreviation such as CET, or a place."""

import re
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from bhtpr.study.times import zone_named

# A name may follow an offset, as in "+0100 CET", "+01:00[Europe/Paris]" and "GMT+0100 (Central...)".
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+])([0-9]{1,2}?):?([0-9]{2})?(?: ?[A-Z(\[].*)?|UTC?|GMT|[Zz]")
_ABBREVIATION = re.compile("[A-Z]{3,5}")
# Hours from UTC. Alone, CST and PST may also be China's and the Philippines'.
_NORTH_AMERICA = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_NORTH_AMERICA |= {"AKST": -9, "AKDT": -8, "HST": -10, "AST": -4, "ADT": -3}
_MINUTE = 60 * 10**6


def is_zone(name: str) -> bool:
    return bool(_OFFSET.fullmatch(name) or _ABBREVIATION.fullmatch(name) or zone_named(name.strip("[]")))


def in_utc(clock: pl.Series, name: str, names: Collection[str]) -> pl.Series:
    """Microseconds on a zone's clock as UTC, given all the zones of the column. Null where it is in doubt."""
    if found := _OFFSET.fullmatch(name):
        sign, hours, minutes = found.groups("0")
        return clock - (-1 if sign == "-" else 1) * (60 * int(hours) + int(minutes)) * _MINUTE
    if not _ABBREVIATION.fullmatch(name):
        place = str(zone_named(name.strip("[]")))
        local = clock.cast(pl.Datetime("us"))
        return local.dt.replace_time_zone(place, ambiguous="null", non_existent="null").dt.epoch("us")
    if name in _NORTH_AMERICA and all(each in _NORTH_AMERICA for each in names):
        return clock - _NORTH_AMERICA[name] * 60 * _MINUTE
    year = clock.cast(pl.Datetime("us")).dt.year().drop_nulls()[0]
    offsets = _abbreviations(year).get(name, set())
    if len(offsets) == 1:
        return clock - min(offsets)
    # One offset for every row changes no order and no gap, whatever it is.
    return clock if len(names) == 1 else clock.clear(len(clock))


@cache
def _abbreviations(year: int) -> dict[str | None, set[int]]:
    """The offsets that each stood for in that year, anywhere."""
    offsets = defaultdict(set)
    for zone in map(ZoneInfo, available_timezones()):
        for moment in (datetime(year, month, 15, tzinfo=zone) for month in (1, 7)):
            offsets[moment.tzname()].add((moment.utcoffset() or timedelta()) // timedelta(microseconds=1))
    return offsets
