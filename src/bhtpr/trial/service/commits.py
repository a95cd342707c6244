"""Group commit: the requests that arrive during one commit share the next."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from bhtpr.trial.trial import Trial

MAX_GROUP = 256
type Waiting = tuple[Any, asyncio.Future]


class GroupCommit:
    """Commits on the event loop, as handing over to a thread takes as long, unless it would have to wait."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._waiting: list[Waiting] = []
        self._busy = False

    def submit(self, request: Any) -> asyncio.Future:
        loop = asyncio.get_running_loop()
        self._waiting.append((request, answer := loop.create_future()))
        if not self._busy:
            self._busy = True
            loop.call_soon(self._commit, loop)
        return answer

    def _commit(self, loop: asyncio.AbstractEventLoop) -> None:
        group, self._waiting = self._waiting[:MAX_GROUP], self._waiting[MAX_GROUP:]
        requests = [request for request, _ in group]
        try:
            results = self._trial.try_answer(requests)
        except Exception as error:
            results = [error] * len(group)
        if results is None:
            job = loop.run_in_executor(None, self._trial.answer, requests)
            job.add_done_callback(partial(self._after_waiting, loop, group))
        else:
            self._hand_back(loop, group, results)

    def _after_waiting(
        self, loop: asyncio.AbstractEventLoop, group: list[Waiting], job: asyncio.Future
    ) -> None:
        self._hand_back(loop, group, [job.exception()] * len(group) if job.exception() else job.result())

    def _hand_back(
        self, loop: asyncio.AbstractEventLoop, group: list[Waiting], results: Sequence[Any]
    ) -> None:
        for (_, answer), result in zip(group, results, strict=True):
            if not answer.cancelled():
                (answer.set_exception if isinstance(result, Exception) else answer.set_result)(result)
        self._busy = bool(self._waiting)
        if self._busy:
            loop.call_soon(self._commit, loop)
