"""What a request shows of the participant's clock, by which caps count calendar days."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from bhtpr.kernels.cohort.timelines import AS_STUDY, ASSUMED, OWN
from bhtpr.study.context import zone_of
from bhtpr.study.spec import Study
from bhtpr.study.times import moment_of, zone_named


class Clock(NamedTuple):
    """Fields of a row, in the log and in the database."""

    utc_offset: int
    offset_source: int
    offsets_seen: bool


def clock_of(study: Study, time: Any, zone: Any = None) -> Clock:
    """For a valid timestamp and its context's `time_zone`. An offset of 0 states nothing, however spelled."""
    moment, own = moment_of(time), zone_of(study, zone)
    sent, usual = _minutes(moment), _minutes(moment.astimezone(zone_named(study.policy.time_zone) or UTC))
    if not (own or sent):
        return Clock(usual, ASSUMED, False)
    offset = _minutes(moment.astimezone(own)) if own else sent
    return Clock(offset, AS_STUDY if offset == usual else OWN, bool(sent))


def set_clocks(rows: np.ndarray, clocks: list[Clock]) -> None:
    """One for each row, or one for all."""
    for name, values in zip(Clock._fields, zip(*clocks, strict=True), strict=False):
        rows[name] = values


def _minutes(moment: datetime) -> int:
    return (moment.utcoffset() or timedelta()) // timedelta(minutes=1)
