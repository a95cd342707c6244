"""The part of the log that learning and monitoring read, held compactly and extended as the log grows."""

import threading
from typing import NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection, Row, Table, func, select

from bhtpr.trial.protocol import Reason
from bhtpr.trial.store import statements, tables
from bhtpr.trial.store.database import batches
from bhtpr.trial.store.tables import Event

DECISIONS = pl.Schema(
    {
        "entry": pl.Int64(),
        "participant": pl.Int64(),
        "time": pl.Int64(),
        "episode": pl.Categorical(),
        "state": pl.Int32(),
        "available": pl.Int8(),
        "reason": pl.Enum([reason.value for reason in Reason]),
        "action": pl.Int8(),
        "logged_at": pl.Float64(),
    }
)
OUTCOMES = pl.Schema({"entry": pl.Int64, "decision": pl.Int64, "reward": pl.Float64})
MOST_CHUNKS = 1000


class History(NamedTuple):
    """Every decision and outcome up to the entry `through`, in the order logged."""

    decisions: pl.DataFrame = DECISIONS.to_frame()
    outcomes: pl.DataFrame = OUTCOMES.to_frame()
    through: int = 0

    def until(self, through: int) -> "History":
        decisions, outcomes = (
            frame.head(frame["entry"].search_sorted(through, "right")) for frame in self[:2]
        )
        return History(decisions, outcomes, through)

    def rewards(self) -> pl.Series:
        """Each decision's latest outcome, or null."""
        rows = self.decisions["entry"].search_sorted(self.outcomes["decision"]).to_numpy()
        latest = np.full(len(self.decisions), -1, np.int32)
        np.maximum.at(latest, rows, np.arange(len(rows), dtype=np.int32))
        return pl.Series("reward", np.append(self.outcomes["reward"], np.nan)[latest], nan_to_null=True)


class HistoryCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._history = History()

    def read(self, connection: Connection) -> History:
        """The history as the connection's snapshot sees it."""
        through = max(entry or 0 for entry in connection.execute(statements.LAST_ENTRIES).one())
        erasure = connection.scalar(
            select(func.max(tables.events.c.entry)).where(tables.events.c.kind == Event.ERASURE.value)
        )
        with self._lock:
            if (erasure or 0) > self._history.through:
                self._history = History()
            known = self._history
            if through > known.through:
                decisions = _extended(known.decisions, connection, tables.decisions, known.through)
                outcomes = _extended(known.outcomes, connection, tables.outcomes, known.through)
                self._history = History(decisions, outcomes, through)
            return self._history.until(through)


def _extended(frame: pl.DataFrame, connection: Connection, table: Table, after: int) -> pl.DataFrame:
    newer = select(*table.c[tuple(frame.columns)]).where(table.c.entry > after).order_by(table.c.entry)
    parts = [
        pl.DataFrame(list(zip(*rows, strict=True)), frame.schema, orient="col")
        for rows in batches(connection, newer)
    ]
    return pl.concat([frame, *parts], rechunk=frame.n_chunks() + len(parts) > MOST_CHUNKS)


def events_in(connection: Connection) -> list[Row]:
    return list(connection.execute(select(tables.events).order_by(tables.events.c.entry)))
