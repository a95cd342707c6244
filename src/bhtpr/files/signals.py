"""Removing half-written files when the process is told to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP still end the process, but only after the block's `finally` clauses have run."""
    wanted = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    is_main = threading.current_thread() is threading.main_thread()
    ours, caught = [each for each in wanted if is_main and signal.getsignal(each) == signal.SIG_DFL], []

    def unwind(number: int, _: object) -> None:
        caught.append(number)
        # A second signal must not cut the cleaning short.
        if len(caught) == 1:
            raise SystemExit(128 + number)

    for each in ours:
        signal.signal(each, unwind)
    try:
        yield
    finally:
        for each in ours:
            signal.signal(each, signal.SIG_DFL)
        if caught:
            signal.raise_signal(caught[0])
