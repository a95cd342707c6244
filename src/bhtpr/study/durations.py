"""Lengths of time as a study file writes them, such as "90m", "18h" or "2d"."""

import re
from typing import Any

MICROSECONDS = {"s": 10**6, "m": 60 * 10**6, "h": 3600 * 10**6, "d": 86400 * 10**6, "w": 7 * 86400 * 10**6}
DAY = MICROSECONDS["d"]
_DURATION = re.compile(
    r"([0-9]{1,6}(?:\.[0-9]+)?) ?(s|sec|second|m|min|minute|h|hour|d|day|w|week)s?", re.IGNORECASE
)


def microseconds(value: Any) -> int:
    """0 for anything that is not a duration."""
    found = _DURATION.fullmatch(value) if isinstance(value, str) else None
    return round(float(found[1]) * MICROSECONDS[found[2][0].lower()]) if found else 0


def is_in_days(value: Any) -> bool:
    found = _DURATION.fullmatch(value) if isinstance(value, str) else None
    return found is not None and found[2][0].lower() in "dw"
