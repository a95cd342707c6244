"""Guessing which columns order a participant's rows, and the `[time]` rules that they need."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import chain, islice, product
from typing import Any

import numpy as np

from bhtpr.study.drafting import names
from bhtpr.study.drafting.guessing import counts_up, named, steps_of
from bhtpr.study.drafting.profiling import MAX_EVENTS, Profile, count_distinct
from bhtpr.study.times import natural_order

MAX_CANDIDATES = 100
_PERIODS = ("year", "month", "week", "day")


def time_columns(
    columns: Sequence[Profile], people: Profile, episode: Profile | None
) -> list[Profile] | None:
    """The first candidate that tells a participant's rows apart."""
    series = [people, *filter(None, [episode])]
    for tier in _candidates([each for each in columns if np.mean(each.codes >= 0) > 0.5], people):
        tried = list(islice(tier, MAX_CANDIDATES))
        shares = [count_distinct(*series, *candidate) / len(people.codes) for candidate in tried]
        # A few duplicates must not hide the time, nor make a worse candidate win.
        enough = max([0.8, *(share - 0.02 for share in shares)])
        if found := [candidate for candidate, share in zip(tried, shares, strict=True) if share >= enough]:
            return found[0]
    return None


def usual_step(column: Profile, people: Profile) -> float | None:
    """A `max_gap` for elapsed time, which does not go up by 1."""
    if column.numbers is None or column.is_date or not len(steps := steps_of(column, people)):
        return None
    if column.is_whole and np.mean(steps == 1) > 0.1:  # an index, however many rows are missing
        return None
    usual = float(np.quantile(steps, 0.3, method="lower"))
    is_regular = np.allclose(steps / usual, np.rint(steps / usual))
    return usual if is_regular else float(f"{1.5 * np.median(steps):.3g}")


def event_order(column: Profile, within: Sequence[Profile]) -> list[Any] | None:
    """Named events in the order that the rows have them `within` a participant, or a participant's day."""
    if column.numbers is not None or column.is_date or column.is_clock or not column.values:
        return None
    if natural_order(column.values):
        return None
    known = np.flatnonzero(column.codes >= 0)
    rows = known[np.lexsort([each.codes[known] for each in within])]
    codes = column.codes[rows]
    follows = np.all([np.diff(each.codes[rows]) == 0 for each in within], axis=0) & (np.diff(codes) != 0)
    order: TopologicalSorter = TopologicalSorter(dict.fromkeys(codes.tolist(), ()))
    for earlier, later in np.unique([codes[:-1][follows], codes[1:][follows]], axis=1).T.tolist():
        order.add(later, earlier)
    try:
        return [column.values[code] for code in order.static_order()]
    except CycleError:
        return None


def _candidates(columns: Sequence[Profile], people: Profile) -> Iterator[Iterator[list[Profile]]]:
    """In tiers: names that say time, then counters of any name, then elapsed times and named events."""
    timely = named(columns, names.TIMES)
    counters = [each for each in named(timely, names.INDEXES) + timely if counts_up(each, people)]
    dates = [each for each in columns if each.is_date]
    periods = dates + [each for each in named(timely, names.PERIODS) if each.is_whole and not each.is_date]
    slots = [each for each in timely if each.distinct <= MAX_EVENTS or each.numbers is None]
    slots.sort(key=lambda each: each.distinct)
    pairs = [[one, two] for one, two in product(periods, slots) if _fineness(one) < _fineness(two)]
    triples = [[*pair, last] for pair, last in product(pairs, slots) if _fineness(pair[1]) < _fineness(last)]
    yield chain(([each] for each in counters + dates), pairs, triples)
    # The number of a row in the whole table would hide every gap.
    others = [each for each in columns if each.distinct < len(each.codes) or people.distinct == 1]
    # An outcome that is 0 until the last row rises too.
    others = [each for each in others if each.words & names.TIMES or not each.words & names.REWARDS]
    small = [each for each in others if each.is_whole and 1 < each.distinct <= 24]
    outer = periods + [each for each in others if each.is_whole and each.is_sorted_within(people)]
    nested = ([one, two] for one, two in product(outer, small) if two.is_sorted_within(people, one))
    yield chain(([each] for each in others if counts_up(each, people)), nested)
    yield ([each] for each in timely if each.is_sorted_within(people) or event_order(each, [people]))
    yield ([each] for each in timely if each.distinct <= min(MAX_EVENTS, len(each.codes) / 2))


def _fineness(column: Profile) -> int:
    """Years hold months, which hold weeks, days and then slots."""
    if column.is_date:
        return 3
    if column.words & names.SLOTS or not column.words & names.PERIODS:
        return 4
    return max(rank for rank, word in enumerate(_PERIODS) if word in column.words or not rank)
