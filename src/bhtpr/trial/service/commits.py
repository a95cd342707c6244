"""Group commit: the requests that arrive during one commit share the next."""

import asyncio
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from threading import Thread
from typing import Any

MAX_GROUP = 256
Waiting = tuple[Any, asyncio.Future]


class GroupCommit:
    """Runs `write` on its own thread. It takes requests, and gives each an answer or an exception."""

    def __init__(self, write: Callable[[Sequence[Any]], Sequence[Any]]) -> None:
        self._write = write
        self._queue: SimpleQueue[Waiting | None] = SimpleQueue()

    def __enter__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = Thread(target=self._work, name="bhtpr-commits", daemon=True)
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._queue.put(None)
        self._thread.join()

    def submit(self, request: Any) -> asyncio.Future:
        answer = self._loop.create_future()
        self._queue.put((request, answer))
        return answer

    def _work(self) -> None:
        while True:
            taken = [self._queue.get()]
            while len(taken) < MAX_GROUP and not self._queue.empty():
                taken.append(self._queue.get())
            if group := [waiting for waiting in taken if waiting]:
                self._commit(group)
            if None in taken:
                return

    def _commit(self, group: list[Waiting]) -> None:
        try:
            results = self._write([request for request, _ in group])
        except Exception as error:
            results = [error] * len(group)
        self._loop.call_soon_threadsafe(_hand_back, group, results)


def _hand_back(group: list[Waiting], results: Sequence[Any]) -> None:
    for (_, answer), result in zip(group, results, strict=True):
        if not answer.cancelled():
            (answer.set_exception if isinstance(result, Exception) else answer.set_result)(result)
