"""Numbered jobs on processes, as the engine is Python and threads would wait for each other."""

import pickle
import signal
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from functools import partial
from itertools import islice
from typing import Any

from threadpoolctl import threadpool_limits

from bhtpr.errors import BhtprError

# Workers that outlive a killed parent end after this long without work.
IDLE_SECONDS = 20
_job: Callable[[int], Any]


def one_thread() -> threadpool_limits:
    """For linear algebra. The matrices are small, and one thread adds up in the same order everywhere."""
    return threadpool_limits(1)


def map_on_processes(job: Callable[[int], Any], count: int, workers: int) -> Generator[Any, None, None]:
    """Yield job(0) to job(count - 1), in any order. Closing the iterator ends the workers."""
    # The first is done here, so that kernels are compiled once and a plain error costs no start-up.
    yield from map(job, range(count if workers == 1 else 1))
    if workers > 1:
        yield from _on_workers(job, iter(range(1, count)), workers)


def _on_workers(job: Callable[[int], Any], numbers: Iterator[int], workers: int) -> Iterator[Any]:
    # Loky starts fresh interpreters and never imports the caller's script, so it needs no main guard.
    from loky import BrokenProcessPool, ProcessPoolExecutor

    pool = ProcessPoolExecutor(workers, timeout=IDLE_SECONDS, initializer=_SentWhole(_start, job))
    try:
        running = {pool.submit(_work, number) for number in islice(numbers, 2 * workers)}
        while running:
            # An untimed wait sleeps through Ctrl-C once Polars has installed its signal handler.
            done, running = wait(running, 0.1, FIRST_COMPLETED)
            running |= {pool.submit(_work, number) for number in islice(numbers, len(done))}
            yield from (future.result() for future in done)
    except BrokenProcessPool as error:
        raise BhtprError("A worker was ended, perhaps for lack of memory. Try fewer workers.") from error
    finally:
        pool.shutdown(kill_workers=True)


class _SentWhole(partial):
    """A worker reads all of it before importing anything, so the next worker need not wait to start."""

    def __reduce__(self) -> tuple:
        return pickle.loads, (pickle.dumps(partial(self.func, *self.args)),)


def _start(job: Callable[[int], Any]) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    one_thread()


def _work(number: int) -> Any:
    return _job(number)
