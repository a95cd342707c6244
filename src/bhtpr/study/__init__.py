"""From a study's own table to a decision on whether and how to reuse it."""

from importlib import import_module
from typing import Any

_HOMES = {
    "Study": "spec",
    "compare": "comparison",
    "draft_study": "drafting",
    "inspect": "inspection",
    "rehearse": "rehearsal",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
