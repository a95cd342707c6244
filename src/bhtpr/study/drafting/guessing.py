"""Guessing each column's role from its name and its values, never from its place in the table."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import polars as pl

from bhtpr.study.drafting import names
from bhtpr.study.drafting.profiling import Profile, count_distinct

UNLIKELY = 1e-3


def participant(columns: Sequence[Profile]) -> Profile | None:
    repeated = [each for each in columns if 0 < each.distinct <= max(1, 0.75 * len(each.codes))]
    people = named(repeated, names.PEOPLE, unless=names.TIMES)
    numbered = [each for each in named(repeated, names.PEOPLE) if each.words <= names.PEOPLE | {"index"}]
    return _first(named(people, names.IDS), numbered, people, named(repeated, names.IDS, unless={"event"}))


def action(columns: Sequence[Profile]) -> Profile | None:
    coded = [each for each in columns if each.levels and each.distinct > 1 and not _is_chance(each)]
    unless = names.EARLIER | names.AVAILABLE | names.CHANCES
    return _first(named(coded, names.ACTIONS, unless), named(coded, names.WEAK_ACTIONS, unless))


def probability(columns: Sequence[Profile]) -> Profile | None:
    return _first([each for each in named(columns, names.CHANCES) if _is_chance(each)])


def available(columns: Sequence[Profile]) -> Profile | None:
    flags = [each for each in columns if 0 < each.distinct <= 2]
    # The literature on micro-randomized trials writes availability as I.
    return _first(named(flags, names.AVAILABLE, names.EARLIER), [each for each in flags if each.name == "I"])


def episode(columns: Sequence[Profile]) -> Profile | None:
    return _first([each for each in columns if each.words in ({"episode"}, {"episode", "id"})])


def reward(columns: Sequence[Profile], people: Profile) -> Profile | None:
    numeric = [each for each in columns if _is_measured(each, people) and each.numbers is not None]
    numeric = [each for each in numeric if not each.words & names.EARLIER]
    measured = [
        each
        for each in numeric
        if not each.words & (names.PERIODS | names.INDEXES - {"step"} | names.IDS) and each.distinct > 1
    ]
    varying = [each for each in measured if count_distinct(people, each) > people.distinct]
    return _first(named(numeric, names.REWARDS), named(measured, names.LATER), varying, measured)


def state_candidates(columns: Sequence[Profile], people: Profile) -> list[Profile]:
    """The columns that could describe a situation, the likeliest first. None of them can hold an id."""
    usable = [
        each
        for each in columns
        if each.distinct > 1
        and (each.levels or each.numbers is not None)
        and not each.words & (names.IDS | names.LATER | names.CHANCES | names.UNAVAILABLE)
        and np.mean(each.codes >= 0) > 0.5
        and not any("@" in str(level) for level in each.levels or ())
        and not _identifies(each, people)
        and _is_measured(each, people)
    ]
    return sorted(
        usable, key=lambda each: (not each.words & {"state", "context"}, len(each.levels or ()) or np.inf)
    )


def follows_the_action(column: Profile, done: Profile, untreated: int) -> bool:
    """Whether it is a part or a result of the action, such as the kind of message, or its being opened.

    Such a column has one value on next to all untreated rows, and treated rows show that this is no accident.
    """
    without = column.codes[done.codes == untreated]
    given = column.codes[(done.codes != untreated) & (done.codes >= 0)]
    if not len(without) or not len(given):
        return False
    usual = np.bincount(without + 1).argmax() - 1
    odd, share = np.mean(without != usual), np.mean(given != usual)
    return bool(odd <= 0.02 * share and (1 - share) ** len(without) < UNLIKELY and share * len(given) >= 3)


def named(columns: Iterable[Profile], words: Collection[str], unless: Iterable[str] = ()) -> list[Profile]:
    """The plainest names first."""
    found = [each for each in columns if not each.words.isdisjoint(words) and each.words.isdisjoint(unless)]
    return sorted(found, key=lambda each: len(each.words.difference(words)))


def steps_of(column: Profile, people: Profile) -> np.ndarray:
    """From each of a participant's numbers to their next higher one."""
    values = pl.DataFrame({"who": people.codes, "value": column.numbers}).drop_nans().unique()
    who, value = values.sort("who", "value").to_numpy().T
    return np.diff(value)[np.diff(who) == 0]


def counts_up(column: Profile, people: Profile) -> bool:
    """Whether each participant's values are a run of whole numbers, as decision points and days are."""
    if not column.is_whole or not len(steps := steps_of(column, people)):
        return False
    if column.words & (names.INDEXES | names.PERIODS | {"time"}):
        return np.mean(steps == 1) > 0.5 and (column.distinct > 7 or "day" not in column.words)
    # A rating also takes neighbouring values, but takes them again.
    return np.mean(steps == 1) > 0.5 and count_distinct(people, column) > 0.9 * len(column.codes)


def _is_measured(column: Profile, people: Profile) -> bool:
    """Neither a time, nor a number that the study's design or its analysis made."""
    if column.is_date or column.words & (names.WEIGHTS | names.BOOKKEEPING):
        return False
    # A weight on a scale is many times 1.
    if (
        column.words & names.WEIGHTS_OR_MASSES
        and column.numbers is not None
        and np.nanmedian(column.numbers) < 20
    ):
        return False
    return not ((column.words & names.CHANCES and _is_chance(column)) or counts_up(column, people))


def _identifies(column: Profile, people: Profile) -> bool:
    """Whether each value is one person's alone."""
    known = column.codes >= 0
    owners = pl.DataFrame([column.codes[known], people.codes[known]]).n_unique()
    return owners == column.distinct and (column.numbers is None or column.distinct <= people.distinct)


def _is_chance(column: Profile) -> bool:
    numbers = column.numbers
    return numbers is not None and not column.is_whole and not ((numbers < 0) | (numbers > 1)).any()


def _first(*choices: Sequence[Profile]) -> Profile | None:
    return next((choice[0] for choice in choices if choice), None)
