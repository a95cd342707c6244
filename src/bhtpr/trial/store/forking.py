"""Closing every connection before a fork.

A child must not share its parent's. With SQLite even a new one would be unsafe there: the library would take
its parent's file locks for its own, and commit to a write-ahead log that the parent may have deleted.
"""

import gc
import os
import threading
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol
from weakref import WeakSet


class Connected(Protocol):
    def disconnected(self) -> AbstractContextManager[None]: ...


_databases: WeakSet[Connected] = WeakSet()
_registering = threading.Lock()
_held = ExitStack()


def disconnect_around_forks(database: Connected) -> None:
    with _registering:
        _databases.add(database)


def _before() -> None:
    _registering.acquire()
    _held.callback(_registering.release)
    # Collecting a forgotten Trial closes its database, which would wait for the locks that are taken here.
    if gc.isenabled():
        gc.disable()
        _held.callback(gc.enable)
    for database in list(_databases):
        _held.enter_context(database.disconnected())


def _after() -> None:
    _held.pop_all().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
