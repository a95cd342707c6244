"""Sentinels: numbers such as -999 that stand for a missing value, though the study file does not say so."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from bhtpr.files.cells import quoted
from bhtpr.files.rows import Rows
from bhtpr.study.reading.layout import Layout
from bhtpr.study.spec import Study

_LONG_CODES = (777.0, 888.0, 998.0, 999.0, 7777.0, 8888.0, 9998.0, 9999.0, 99999.0)
SENTINELS = (-99.0, -1024.0, *(-code for code in _LONG_CODES), *_LONG_CODES)
FAR = 5
# A code that is only somewhat past every other value is pointed out once it occurs this often.
OFTEN = 3


def sentinels_among(numbers: Collection[float], cuts: ArrayLike = ()) -> list[float]:
    """Those that are negative where nothing else is, or many times as large as everything else.

    A cut that gives a code a range of its own shows that it is meant.
    """
    others = {*numbers}.difference(SENTINELS)
    if not others:
        return []
    lowest, highest = min(others), max(others)
    first, last, *places = np.searchsorted(cuts, [lowest, highest, *SENTINELS], "right")
    return [
        code
        for code, place in zip(SENTINELS, places, strict=True)
        if code in numbers and first <= place <= last
        if abs(code) > FAR * max(-lowest, highest) or code < 0 <= lowest
    ]


class SentinelSearch:
    """Keeps each measured column's sentinels and its other extremes, a batch at a time."""

    def __init__(self, study: Study, layout: Layout) -> None:
        self._study, self._layout = study, layout
        self._seen: dict[str, set[float]] = defaultdict(set)
        self._first_rows: dict[tuple[str, float], int] = {}
        self._counts: Counter[tuple[str, float]] = Counter()

    def add(self, rows: Rows, arrays: Mapping[str, np.ndarray]) -> None:
        """`arrays` are the rows as encoded."""
        layout = self._layout
        if layout.reward and not self._study.reward.range:
            self._add(rows, layout.reward, arrays["outcome"])
        for at, source in enumerate(layout.sources):
            if source.column and not source.codes and source.column not in layout.keys:
                is_raw = source.cuts is None and source.scale == 1
                numbers = arrays["features"][:, at] if is_raw else rows.numbers(source.column, source.missing)
                self._add(rows, source.column, numbers)

    def amended(self, notes: list[str]) -> Layout | None:
        """The layout with the sentinels as missing values, if there are any."""
        layout, found = self._layout, {column: sentinels_among(seen) for column, seen in self._seen.items()}
        for source, variable in zip(layout.sources, self._study.state, strict=True):
            if found.get(source.column):
                cuts = np.array(source.cuts or variable.cuts or ()) / source.scale
                found[source.column] = sentinels_among(self._seen[source.column], cuts)
        if not any(found.values()):
            notes += self._doubts()
            return None
        notes += [
            f"In {quoted(column)}, {code:.0f} is unlike every other value, and was taken for a missing one, "
            f"first in row {self._first_rows[column, code]}. Add it to `missing` in the study file or, if it "
            "is real, give "
            + ("the outcome's `range`." if column == layout.reward else "it a range of its own with `cuts`.")
            for column, codes in found.items()
            for code in codes
        ]
        sources = (
            each._replace(missing=each.missing.union(found.get(each.column, ()))) for each in layout.sources
        )
        outcomes = layout.missing_outcomes.union(found.get(layout.reward or "", ()))
        return replace(layout, sources=tuple(sources), missing_outcomes=outcomes)

    def _doubts(self) -> list[str]:
        """Only the study's team can tell such a code from a real value, such as the top of a scale."""
        return [
            f"In {quoted(column)}, {code:.0f} occurs {count:,} times, first in row "
            f"{self._first_rows[column, code]}, and lies past every other value. It was taken as real. If it "
            "stands for a missing value, add it to `missing` in the study file."
            for (column, code), count in self._counts.items()
            if count >= OFTEN
            and code not in sentinels_among(self._seen[column])
            and code == (max if code > 0 else min)(self._seen[column])
        ]

    def _add(self, rows: Rows, column: str, numbers: np.ndarray) -> None:
        rest = numbers
        while len(rest):
            extremes = {float(np.fmin.reduce(rest)), float(np.fmax.reduce(rest))}
            self._seen[column] |= {each for each in extremes if not np.isnan(each)}
            if extremes.isdisjoint(SENTINELS):
                return
            for code in extremes.intersection(SENTINELS):
                self._first_rows.setdefault((column, code), rows.row_number(int((numbers == code).argmax())))
                self._counts[column, code] += int(np.count_nonzero(rest == code))
                rest = rest[rest != code]
