"""Serving a trial with Uvicorn, from one process or several."""

import ctypes
import gc
import os
import platform
from importlib import import_module

import uvicorn
from fastapi import FastAPI
from uvicorn.config import LOGGING_CONFIG

from bhtpr.engine.loading import load_kernels
from bhtpr.trial.service.app import create_app
from bhtpr.trial.service.keys import Keys
from bhtpr.trial.store.locating import opened
from bhtpr.trial.trial import Trial

DATABASE = "BHTPR_DB"
M_MMAP_THRESHOLD = -3


def app_from_environment() -> FastAPI:
    """What each server process runs."""
    if platform.libc_ver()[0] == "glibc":
        # Otherwise every thread that has run an update or a report keeps the memory of its large arrays.
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**19)
    trial = Trial(os.environ[DATABASE])
    # So that no request waits for a kernel, or for Matplotlib and its search for fonts.
    load_kernels()
    import_module("bhtpr.report.monitoring")
    app = create_app(trial, Keys.from_environment())
    # Otherwise each full collection walks all that the imports made, and holds up every request meanwhile.
    gc.freeze()
    return app


def serve(db: str, host: str, port: int, workers: int) -> None:
    # What would stop each worker is refused here, once and plainly.
    Keys.from_environment()
    opened(db).close()
    os.environ[DATABASE] = db
    uvicorn.run(
        f"{__name__}:{app_from_environment.__name__}",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        # A careless client could put an id or a key in an address, and the access log would keep it.
        access_log=False,
        ws="none",
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=30,
        # A worker that is loading its kernels is slow to answer its supervisor.
        timeout_worker_healthcheck=120,
        log_config=LOGGING_CONFIG | {"root": {"handlers": ["default"], "level": "WARNING"}},
    )
