"""Jobs on processes, as the engine is Python and threads would wait for each other."""

import pickle
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from bhtpr.errors import BhtprError

# Workers that outlive a killed parent end after this long without work.
IDLE_SECONDS = 20
JOBS_IN_HAND = 3
_function: Callable[[Any], Any]


def one_thread() -> threadpool_limits:
    """For linear algebra. The matrices are small, and one thread adds up in the same order everywhere."""
    return threadpool_limits(1)


class Workers:
    """This process and `count - 1` others, which last until the `with` block ends."""

    def __init__(self, work: Callable[[Any], Any], count: int) -> None:
        self._work, self._others, self._pool = work, count - 1, None
        if self._others:
            # Loky starts fresh interpreters and never imports the caller's script, so it needs no main guard.
            from loky import ProcessPoolExecutor

            self._pool = ProcessPoolExecutor(
                self._others, timeout=IDLE_SECONDS, initializer=_SentWhole(_start, work)
            )

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)

    def map(self, jobs: Iterable[Any]) -> Iterator[Any]:
        """Yield each job's result, in any order."""
        waiting, running = deque(jobs), set[Future]()
        try:
            while waiting or running:
                # The others have jobs in hand for as long as this process is busy, but few near the end.
                while self._pool and len(running) < min(JOBS_IN_HAND * self._others, len(waiting) - 1):
                    running.add(self._pool.submit(_work, waiting.popleft()))
                if waiting:
                    yield self._work(waiting.popleft())
                # An untimed wait sleeps through Ctrl-C once Polars has installed its signal handler.
                done, running = wait(running, 0 if waiting else 0.1, FIRST_COMPLETED)
                yield from (future.result() for future in done)
        except BrokenExecutor as error:
            raise BhtprError("A worker was ended, perhaps for lack of memory. Try fewer workers.") from error


class _SentWhole(partial):
    """A worker reads all of it before importing anything, so the next worker need not wait to start."""

    def __reduce__(self) -> tuple:
        return pickle.loads, (pickle.dumps(partial(self.func, *self.args)),)


def _start(work: Callable[[Any], Any]) -> None:
    global _function
    _function = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    one_thread()


def _work(job: Any) -> Any:
    return _function(job)
