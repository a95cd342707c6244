"""How every report writes counts, lists, numbers and ranges."""

import math
from collections.abc import Sequence

# Headers, and rows of cells.
type TextTable = tuple[list[str], list[list[str]]]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str]) -> str:
    *others, last = items or [""]
    return f"{', '.join(others)} and {last}" if others else last


def amount(value: float) -> str:
    if math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def with_range(value: float, low: float, high: float, lead: str = "") -> str:
    """A value and its range, to the precision that the range allows."""
    if not 0 < (spread := (high - low) / 2) < math.inf:
        return amount(value)
    decimals = max(0, 1 - math.floor(math.log10(spread)))
    form = f"z,.{decimals}f" if 1e-6 < spread < 1e12 else ".2e"
    return f"{value:{form}} ({lead}{low:{form}} to {high:{form}})"


def chance(probability: float) -> str:
    """A percentage that never rounds to a certainty."""
    return "over 99%" if probability > 0.99 else "under 1%" if probability < 0.01 else f"{probability:.0%}"
