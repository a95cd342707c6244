"""Guessing each column's role from its name and its values, never from its place in the table."""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
import polars as pl

from bhtpr.study.drafting.profiling import Profile

_PEOPLE = {
    "participant",
    "participantid",
    "user",
    "userid",
    "subject",
    "subj",
    "patient",
    "person",
    "pid",
    "uid",
}
_IDS = {"id", "email", "mail", "name", "record", "phone", "uuid"}
_INDEXES = {"decision", "point", "t", "index", "occasion", "timepoint", "visit", "step", "trial"}
_PERIODS = {"date", "week", "day"}
_SLOTS = {"time", "timestamp", "datetime", "slot", "tod", "hour", "session", "beep", "period", "window"}
_ACTIONS = {"action", "intervention", "treatment", "treat", "treated", "trt", "prompt", "prompted", "arm"}
_WEAK_ACTIONS = {"a", "send", "sent", "message", "notification", "push", "nudge", "suggestion", "reminder"}
_CHANCES = {"prob", "probability", "propensity", "p", "pi"}
_AVAILABLE = {"avail", "available", "availability", "eligible"}
_REWARDS = {"reward", "outcome", "y", "quality", "response"}
_EARLIER = {"lag", "pre", "prior", "past", "previous", "prev", "before", "yesterday", "baseline", "state"}
_LATER = {"post", "next", "after", "future"}
_BOOKKEEPING = {"policy", "draw", "version", "fallback", "export", "reason", "unnamed"}


def participant(columns: Sequence[Profile]) -> Profile | None:
    repeated = [each for each in columns if 0 < each.distinct <= max(1, 0.75 * len(each.codes))]
    named = _named(repeated, _PEOPLE, unless=_INDEXES | _PERIODS | _SLOTS)
    numbered = [each for each in _named(repeated, _PEOPLE) if each.words <= _PEOPLE | {"index"}]
    return _first(_named(named, _IDS), numbered, named, _named(repeated, _IDS))


def time(columns: Sequence[Profile], people: Profile, episode: Profile | None) -> list[Profile] | None:
    """One column, or failing that two, that tell a participant's rows apart."""
    named = _named(columns, _INDEXES | _PERIODS | _SLOTS)
    indexes = [each for each in _named(named, _INDEXES) + named if each.is_whole and _counts_up(each, people)]
    dates = [each for each in columns if each.is_date]
    cyclic = [each for each in named if each.distinct <= 100 or each.numbers is None]
    periods = dates + [each for each in _named(named, _PERIODS) if each.is_whole]
    pairs = product(periods, sorted(cyclic, key=lambda each: each.distinct))
    candidates = [
        *([each] for each in indexes + dates),
        *([one, two] for one, two in pairs if _fineness(one) < _fineness(two)),
    ][:50]
    shares = [_share_distinct([people, *filter(None, [episode]), *candidate]) for candidate in candidates]
    # A few duplicates must not hide the time, nor make a worse candidate win.
    return next(
        (
            each
            for each, share in zip(candidates, shares, strict=True)
            if share >= max(0.8, max(shares) - 0.02)
        ),
        None,
    )


def action(columns: Sequence[Profile]) -> Profile | None:
    coded = [each for each in columns if each.levels and each.distinct > 1 and not _is_chance(each)]
    unless = _EARLIER | _AVAILABLE | _CHANCES
    return _first(_named(coded, _ACTIONS, unless), _named(coded, _WEAK_ACTIONS, unless))


def probability(columns: Sequence[Profile]) -> Profile | None:
    return _first([each for each in _named(columns, _CHANCES) if _is_chance(each)])


def available(columns: Sequence[Profile]) -> Profile | None:
    return _first([each for each in _named(columns, _AVAILABLE, _EARLIER) if 0 < each.distinct <= 2])


def episode(columns: Sequence[Profile]) -> Profile | None:
    return _first([each for each in columns if each.words in ({"episode"}, {"episode", "id"})])


def reward(columns: Sequence[Profile]) -> Profile | None:
    numeric = [
        each for each in columns if each.numbers is not None and not each.words & (_EARLIER | _BOOKKEEPING)
    ]
    measured = [
        each for each in numeric if not each.words & (_PERIODS | _INDEXES | _IDS) and each.distinct > 1
    ]
    return _first(_named(numeric, _REWARDS), _named(measured, _LATER), measured)


def state_candidates(columns: Sequence[Profile], people: Profile) -> list[Profile]:
    """The columns that could describe a situation, the likeliest first. None of them can hold an id."""
    usable = [
        each
        for each in columns
        if each.distinct > 1
        and not each.is_date
        and (each.levels or each.numbers is not None)
        and not each.words & (_IDS | _LATER | _BOOKKEEPING | _CHANCES)
        and np.mean(each.codes >= 0) > 0.5
        and not any("@" in str(level) for level in each.levels or ())
        and not _identifies(each, people)
        and not _counts_up(each, people)
    ]
    return sorted(
        usable,
        key=lambda each: (not each.words & {"state", "context"}, len(each.levels or ()) or np.inf),
    )


def _fineness(column: Profile) -> int:
    """Weeks hold days, and days hold slots."""
    if column.is_date:
        return 0
    return 2 if column.words & _SLOTS or not column.words & _PERIODS else int("day" in column.words)


def _identifies(column: Profile, people: Profile) -> bool:
    """Whether each value is one person's alone."""
    known = column.codes >= 0
    owners = pl.DataFrame([column.codes[known], people.codes[known]]).n_unique()
    return owners == column.distinct and (column.numbers is None or column.distinct <= people.distinct)


def _counts_up(column: Profile, people: Profile) -> bool:
    """Whether each participant's values are a run of whole numbers, as decision points and days are."""
    if column.numbers is None or not column.is_whole:
        return False
    values = (
        pl.DataFrame({"who": people.codes, "value": column.numbers}).drop_nans().unique().sort("who", "value")
    )
    steps = values.select(pl.col("value").diff().over("who")).drop_nulls().to_series().to_numpy()
    is_named = bool(column.words & (_INDEXES | _PERIODS | {"time"}))
    return (
        is_named
        and len(steps) > 0
        and np.mean(steps == 1) > 0.5
        and (column.distinct > 7 or "day" not in column.words)
    )


def _share_distinct(columns: Sequence[Profile]) -> float:
    codes = pl.DataFrame([each.codes for each in columns])
    return codes.n_unique() / len(codes)


def _is_chance(column: Profile) -> bool:
    numbers = column.numbers
    return numbers is not None and not column.is_whole and not ((numbers < 0) | (numbers > 1)).any()


def _named(columns: Iterable[Profile], words: set[str], unless: Iterable[str] = ()) -> list[Profile]:
    """The plainest names first."""
    named = [each for each in columns if each.words & words and each.words.isdisjoint(unless)]
    return sorted(named, key=lambda each: len(each.words - words))


def _first(*choices: Sequence[Profile]) -> Profile | None:
    return next((choice[0] for choice in choices if choice), None)
