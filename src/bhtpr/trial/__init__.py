"""A running trial: its store, decisions, updates, replay, export, monitoring and service."""

from typing import Any

from bhtpr.errors import require


def __getattr__(name: str) -> Any:
    if name != "Trial":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return require("bhtpr.trial.trial", "serve").Trial
