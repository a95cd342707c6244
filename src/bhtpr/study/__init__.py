"""The study file, and reading the tables that it describes."""

from importlib import import_module
from typing import Any

_HOMES = {"Study": "spec", "draft_study": "drafting"}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
