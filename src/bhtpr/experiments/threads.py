"""Jobs on threads. The kernels release the GIL, so threads use every core and share one world."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial

import numpy as np

from bhtpr.core.checks import whole_number

MAX_WORKERS = 1024
# Runs notice `stop` at once. Compiling, planning and a user's own code cannot, and are not waited for.
GRACE_SECONDS = 0.5


def count_workers(workers: int | None) -> int:
    """By default, one for each core that this process may use."""
    if workers is not None:
        return whole_number(workers, "workers", 1, MAX_WORKERS)
    return os.process_cpu_count() or 1


def run_on_threads[Outcome](
    jobs: Iterable[Callable[[np.ndarray], Outcome]],
    workers: int,
    collect: Callable[[Outcome], None] = lambda outcome: None,
) -> None:
    """Call `collect(job(stop))` for every job, in any order.

    `jobs` and `collect` are used by one thread at a time. An error or Ctrl-C sets `stop[0]`, and nothing
    is collected after that, so a run that was cut short is never taken for a finished one.
    """
    stop = np.zeros(1, dtype=np.bool_)
    waiting = iter(jobs)
    turn = threading.Lock()

    def serve() -> None:
        # Each thread takes its next job itself, as handing over short ones would leave it waiting.
        while True:
            with turn:
                job = None if stop[0] else next(waiting, None)
            if job is None:
                return
            outcome = job(stop)
            with turn:
                if not stop[0]:
                    collect(outcome)

    pool, running = ThreadPoolExecutor(workers, "bhtpr-worker"), set()
    try:
        running = {pool.submit(serve) for _ in range(workers)}
        while running:
            # An untimed wait sleeps through Ctrl-C once Polars has installed its signal handler.
            ended, running = wait(running, 0.1, FIRST_EXCEPTION)
            for each in ended:
                each.result()
    finally:
        stop[0] = True
        with turn:  # Lets a `collect` that has begun finish.
            pool.shutdown(wait=False)
        wait(running, GRACE_SECONDS)


@contextmanager
def progress_bar(label: str, total: int, wanted: bool, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar, which shows only on a terminal or in a notebook."""
    if wanted:
        from rich import progress
        from rich.console import Console

        console = Console(stderr=True)
        if console.file.isatty() or console.is_jupyter:
            columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
            with progress.Progress(
                *columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False
            ) as bar:
                yield partial(bar.advance, bar.add_task(label, total=total, completed=done))
            return
    yield lambda amount: None
