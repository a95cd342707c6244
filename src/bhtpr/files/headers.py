"""Finding the header row below a title, and a column under a slightly different spelling."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from statistics import median

from bhtpr.files.cells import meaning, unguarded

ROWS_SEARCHED = 50


def simplified(name: str) -> str:
    """A name without what differs between "User ID", "user_id" and "user.id"."""
    text = unicodedata.normalize("NFKC", unguarded(name)).casefold()
    return re.sub(r"[\s_.\-]+", "_", text).strip("_")


def matches(header: Sequence[str], name: str) -> list[int]:
    """The positions of a column. An exact spelling wins over a loose one."""
    exact = [position for position, title in enumerate(header) if title == name]
    return exact or [
        position for position, title in enumerate(header) if title and simplified(title) == simplified(name)
    ]


def find_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> tuple[tuple[int, float], int]:
    """The score and the position of the first row with the most wanted names, and then the most words."""
    names = {simplified(name) for name in wanted}
    width = median([len(row) for row in rows if row] or [0])
    scores = []
    for row in rows[:ROWS_SEARCHED]:
        words = {cell for cell in row if cell.strip() and isinstance(meaning(cell), str)}
        scores.append((len(names & {simplified(cell) for cell in row}), min(len(words), width)))
    best = max(scores, default=(0, 0))
    return best, scores.index(best) if scores else 0
