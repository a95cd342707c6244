"""Deriving each policy from the log, on request or on the protocol's schedule."""

import logging
import threading
import time
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl
from sqlalchemy import Connection, Row, func, select

from bhtpr.study.observations import Observations, kept_rows
from bhtpr.study.policy import Snapshot
from bhtpr.study.protocol import ROUNDING
from bhtpr.study.reading import read_records
from bhtpr.study.reading.layout import EXPORT_MARK, EXPORT_VERSION
from bhtpr.study.spec import Study
from bhtpr.trial.errors import StorageError, UpdateError, where_it_failed
from bhtpr.trial.history import NO_STATE, History, HistoryCache
from bhtpr.trial.ledger import Ledger
from bhtpr.trial.protocol import FrozenProtocol, unpack
from bhtpr.trial.store.database import Database
from bhtpr.trial.store.tables import decisions, policies

ROWS_AT_ONCE = 40_000
POLL_SECONDS = 0.25
RETRY_SECONDS = 60
# However fast decisions come, scheduled updates take about a twentieth of the time at most.
REST_PER_SECOND_OF_WORK = 19
log = logging.getLogger("bhtpr")


def learn(protocol: FrozenProtocol, history: History, last: Snapshot, last_through: int) -> Snapshot:
    """The policy that follows `last`. Updates and replays both call this."""
    study = protocol.study
    if study.policy.method != "bhtpr":
        return protocol.policy.update(observations_in(study, history)[0])
    # Only this method builds on its last weights, so it must be told what they have already counted.
    counted = np.zeros(len(history.decisions), bool)
    observed, rows = observations_in(study, history.until(last_through))
    counted[rows] = observed.moved
    del observed, rows
    observed, rows = observations_in(study, history)
    return protocol.policy.update(observed, last, ~counted[rows])


def observations_in(study: Study, history: History) -> tuple[Observations, np.ndarray]:
    """The log, read as any study's table is, and which of its decisions each observation comes from."""
    rewards, episodes = history.rewards(), pl.Series(history.episodes, dtype=pl.String)
    columns = [np.empty(len(rewards), column.dtype) for column in (*Observations.empty(), np.int32(0))]
    size = people = 0
    for rows in _groups_of_participants(history):
        part = history.decisions[rows]
        table = pl.DataFrame(
            {name: part[name] for name in ("participant", "time", "state", "available", "action")}
        )
        table = table.with_columns(
            pl.col("state").replace(NO_STATE, None),
            pl.Series("reward", rewards[rows], nan_to_null=True),
            episodes.gather(np.ascontiguousarray(part["episode"])).alias("episode"),
            pl.lit(EXPORT_VERSION).alias(EXPORT_MARK),
        )
        records = read_records(study, table)
        found = Observations.from_records(study, records)
        found = found._replace(participant=found.participant + people)
        for column, values in zip(columns, (*found, rows[records.row[kept_rows(records)]]), strict=True):
            column[size : size + len(values)] = values
        size, people = size + len(found.state), people + records.n_participants
    return Observations(*(column[:size] for column in columns[:-1])), columns[-1][:size]


def _groups_of_participants(history: History) -> Iterator[np.ndarray]:
    """The rows of whole participants, about ROWS_AT_ONCE at a time, so that reading takes little memory."""
    participant = history.decisions["participant"]
    for low, high in pairwise([*np.unique(np.sort(participant)[::ROWS_AT_ONCE]), history.through + 1]):
        yield np.flatnonzero((participant >= low) & (participant < high))


def latest_policy(connection: Connection) -> Row:
    return connection.execute(select(policies).order_by(policies.c.number.desc()).limit(1)).one()


class Updater:
    def __init__(
        self, database: Database, protocol: FrozenProtocol, ledger: Ledger, history: HistoryCache
    ) -> None:
        self._database = database
        self._protocol = protocol
        self._ledger = ledger
        self._history = history
        self._lock = threading.Lock()

    def update(self, only_if_due: bool = False) -> int | None:
        """The new policy's number. No lock on the database is held while it is learned."""
        with self._lock:
            while True:
                with self._database.reading() as connection:
                    if only_if_due and not self._is_due(connection):
                        return None
                    last, history = latest_policy(connection), self._history.read(connection)
                if self._ledger.publish(last.number + 1, history.through, self._learned(history, last)):
                    return last.number + 1

    def keep_schedule(self, stop: threading.Event) -> None:
        rest, took = POLL_SECONDS, 0.0
        while not stop.wait(rest):
            started, rest = time.monotonic(), POLL_SECONDS
            try:
                if self.update(only_if_due=True) is not None:
                    # The shorter of two, as a first update also loads the kernels and the log.
                    took_before, took = took, time.monotonic() - started
                    rest = min(max(rest, REST_PER_SECOND_OF_WORK * min(took, took_before)), RETRY_SECONDS)
            except Exception as error:
                plain = isinstance(error, StorageError | UpdateError)
                log.error("A scheduled update failed: %s", error if plain else where_it_failed(error))
                rest = RETRY_SECONDS if isinstance(error, UpdateError) else RETRY_SECONDS / 10

    def _is_due(self, connection: Connection) -> bool:
        through = select(policies.c.through).order_by(policies.c.number.desc()).limit(1).scalar_subquery()
        since = connection.execute(select(func.count()).where(decisions.c.entry > through)).scalar_one()
        return self._protocol.policy.update_due(since)

    def _learned(self, history: History, last: Row) -> Snapshot:
        study = self._protocol.study
        try:
            snapshot = learn(self._protocol, history, Snapshot(**unpack(last.arrays)), last.through)
        except Exception as error:
            problem = where_it_failed(error)
        else:
            floors, ceilings = study.policy.limits(study.n_actions)
            table = snapshot.probabilities
            bounded = (np.abs(table - table.clip(floors, ceilings)) <= ROUNDING).all()
            if bounded and (np.abs(table.sum(axis=1) - 1) <= ROUNDING).all():
                return snapshot
            problem = "probabilities outside the protocol's bounds"
        self._ledger.log_failed_update(problem)
        raise UpdateError(f"The update failed ({problem}). Policy {last.number} stays in force.")
