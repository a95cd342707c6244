"""The part of the log that learning and monitoring read, held compactly and extended as the log grows."""

import threading
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, Row, Table, func, select

from bhtpr.trial.protocol import Reason
from bhtpr.trial.store import statements, tables
from bhtpr.trial.store.database import batches
from bhtpr.trial.store.tables import Event

REASON_CODES = {reason: code for code, reason in enumerate([None, *Reason])}
NO_STATE = -1
DECISION = np.dtype(
    [
        ("entry", np.uint32),
        ("participant", np.uint32),
        ("time", np.int64),
        ("episode", np.int32),
        ("state", np.int32),
        ("logged_at", np.float64),
        ("available", np.int8),
        ("reason", np.int8),
        ("action", np.int8),
    ]
)
OUTCOME = np.dtype([("entry", np.uint32), ("decision", np.uint32), ("reward", np.float64)])


class History(NamedTuple):
    """Every decision and outcome up to the entry `through`, in the order logged."""

    decisions: np.ndarray
    outcomes: np.ndarray
    # The names that the decisions' `episode` codes stand for.
    episodes: list[str | None]
    through: int

    def until(self, through: int) -> "History":
        decisions, outcomes = (rows[: bisect(rows["entry"], through)] for rows in self[:2])
        return History(decisions, outcomes, self.episodes, through)

    def rewards(self) -> np.ndarray:
        """Each decision's latest outcome, or NaN."""
        latest = np.full(self.through + 1, -1, np.int32)
        np.maximum.at(latest, self.outcomes["decision"], np.arange(len(self.outcomes), dtype=np.int32))
        latest = latest[self.decisions["entry"]]
        return np.append(self.outcomes["reward"], np.nan)[latest]


class _GrowingRows:
    """A table's rows in one array. Rows already read never change, so readers may keep views of them."""

    def __init__(self, table: Table, dtype: Any, **encoders: Callable[[Any], int]) -> None:
        self._table = table
        self._encoders: Mapping[str, Callable[[Any], int]] = encoders
        self._room = self.rows = np.empty(0, dtype)

    def extend(self, connection: Connection, through: int) -> None:
        names, size = self.rows.dtype.names or (), len(self.rows)
        after = int(self.rows["entry"][-1]) if size else 0
        if (most := size + through - after) > len(self._room):
            # Room that is never written to takes no memory.
            self._room = np.empty(2 * most, self.rows.dtype)
            self._room[:size] = self.rows
        entry = self._table.c.entry
        for rows in batches(connection, select(*self._table.c[names]).where(entry > after).order_by(entry)):
            for name, values in zip(names, zip(*rows, strict=True), strict=True):
                encode = self._encoders.get(name)
                self._room[name][size : size + len(rows)] = list(map(encode, values)) if encode else values
            size += len(rows)
        self.rows = self._room[:size]


class HistoryCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._forget()

    def _forget(self) -> None:
        self._through = 0
        self._episodes: dict[str | None, int] = defaultdict(count().__next__)
        self._outcomes = _GrowingRows(tables.outcomes, OUTCOME)
        self._decisions = _GrowingRows(
            tables.decisions,
            DECISION,
            episode=self._episodes.__getitem__,
            state=lambda state: NO_STATE if state is None else state,
            reason=lambda reason: REASON_CODES.get(reason, 0),
        )

    def read(self, connection: Connection) -> History:
        """The history as the connection's snapshot sees it."""
        through = max(entry or 0 for entry in connection.execute(statements.LAST_ENTRIES).one())
        erasure = connection.scalar(
            select(func.max(tables.events.c.entry)).where(tables.events.c.kind == Event.ERASURE.value)
        )
        with self._lock:
            if (erasure or 0) > self._through:
                self._forget()
            if through > self._through:
                self._decisions.extend(connection, through)
                self._outcomes.extend(connection, through)
                self._through = through
            known = History(self._decisions.rows, self._outcomes.rows, list(self._episodes), self._through)
        return known.until(through)


def events_in(connection: Connection) -> list[Row]:
    return list(connection.execute(select(tables.events).order_by(tables.events.c.entry)))
