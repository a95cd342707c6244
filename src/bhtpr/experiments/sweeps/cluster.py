"""Playing batches on Dask. Only the client writes, so workers need no shared disk."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import numpy as np

from bhtpr import __version__
from bhtpr.errors import BhtprError, InputError, require
from bhtpr.experiments.sweeps.batches import BatchResult, RunBatch
from bhtpr.experiments.sweeps.plan import SweepScenario

CONNECT_SECONDS = 10


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """A client for an address or a cluster object. A client that is passed in is left open."""
    distributed = require("distributed", "cluster")
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {scheduler!r} ({error}). "
            "Give the address that `dask scheduler` printed, such as tcp://127.0.0.1:8786."
        ) from None
    with client:
        yield client


def run_on_cluster(
    client: Any, batches: Iterable[tuple[SweepScenario, RunBatch]], collect: Callable[[BatchResult], None]
) -> None:
    distributed = require("distributed", "cluster")
    if not client.nthreads():
        print("The scheduler has no workers yet. Waiting for one.", file=sys.stderr)
    waiting = _with_scenarios_sent(client, batches)
    finishing = distributed.as_completed(loop=client.loop)
    assigned: dict[Any, str | None] = {}
    try:
        while True:
            # Dask would crowd the batches onto the worker that holds their scenario, so each is given a
            # preferred worker. Two for each thread keep it fed, and memory apart from the sweep's size.
            places = Counter({worker: 2 * n for worker, n in (client.nthreads() or {None: 1}).items()})
            free = places - Counter(assigned.values())
            for worker, arguments in zip(free.elements(), waiting, strict=False):
                future = client.submit(
                    _play, *arguments, workers=worker, allow_other_workers=bool(worker), pure=False
                )
                assigned[future] = worker
                finishing.add(future)
            if not assigned:
                return
            finished = finishing.next_batch()
            for future, result in zip(finished, client.gather(finished), strict=True):
                collect(result)
                del assigned[future]
    except (distributed.KilledWorker, CancelledError, OSError) as error:
        raise BhtprError(
            f"The cluster failed. Finished runs are kept: run the sweep again to resume. Dask says: {error}"
        ) from error
    finally:
        for future in assigned:
            future.release()


def _with_scenarios_sent(
    client: Any, batches: Iterable[tuple[SweepScenario, RunBatch]]
) -> Iterator[tuple[Any, ...]]:
    current, sent = None, None
    for scenario, batch in batches:
        if scenario is not current:
            # Scattered data would die with its worker. A task's result is made again on another.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                current, sent = scenario, client.submit(_hold, _Sealed(scenario), pure=False)
        yield _Sealed(batch), sent, __version__


class _Sealed:
    """Keeps Dask from taking a dataclass apart to search it for futures."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents


def _hold(scenario: _Sealed) -> _Sealed:
    return scenario


def _play(batch: _Sealed, scenario: _Sealed, version: str) -> BatchResult:
    if version != __version__:
        raise InputError(f"A worker has bhtpr {__version__} and the client {version}. Install one on both.")
    return batch.contents.play(scenario.contents, np.zeros(1, dtype=np.bool_))
