"""A PostgreSQL connection that gives up on a server which has gone silent, as psycopg's would not."""

import time
from collections.abc import Generator
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

# For a statement outside any transaction: a ping, a BEGIN, or a write that waits for no lock.
QUICK_SECONDS = 3.0


class TimedConnection(psycopg.Connection):
    # For each statement in a transaction. None is for ever.
    patience: float | None = None

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        seconds = QUICK_SECONDS if self.pgconn.transaction_status == TransactionStatus.IDLE else self.patience
        return super().wait(self._within(gen, seconds) if seconds else gen, *arguments, **options)

    def _within(self, steps: Generator, seconds: float) -> Generator[Any, Any, Any]:
        deadline = time.monotonic() + seconds
        try:
            wanted = next(steps)
            # psycopg reports several times a second that nothing is ready.
            while (ready := (yield wanted)) or time.monotonic() < deadline:
                wanted = steps.send(ready)
        except StopIteration as finished:
            return finished.value
        self.pgconn.finish()
        raise psycopg.OperationalError(f"the server did not answer in {seconds:g} seconds")
