"""The words and scales that the inspection and the comparison share."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bhtpr.analysis.coverage import Coverage
from bhtpr.analysis.means import Estimate
from bhtpr.report.wording import amount, chance, with_range
from bhtpr.study.reading.records import REASONS
from bhtpr.study.spec import Study

ROWS_SHOWN = 500
COMPARISONS = "outcomes from draws between that dose and no treatment"


def with_interval(found: Estimate | None, lead: str = "") -> str:
    if found is None:
        return "–"
    if found.low is None or found.high is None:
        return f"{amount(found.estimate)} (too few data)"
    return with_range(found.estimate, found.low, found.high, lead)


def effect_name(study: Study, action: int) -> str:
    outcome = (
        f"each episode's {study.reward.column}" if study.reward.at == "episode_end" else study.reward.column
    )
    return f"effect of {study.action_names[action]} on {outcome}"


def states_in(rows: int, study: Study) -> int:
    """How many states fit in about this many rows, with a row for each dose."""
    return max(rows // max(study.n_actions - 1, 1), 2)


def row_accounts(coverage: Coverage) -> list[tuple[str, int, str]]:
    """Every row's fate: a label, a count and an explanation."""
    used = ("starts a transition", coverage.transitions, "A decision, followed by the next decision point.")
    return [
        used,
        *((f"dropped: {reason}", count, REASONS[reason]) for reason, count in coverage.dropped.items()),
    ]


def axis_reach(estimates: Iterable[Estimate | None]) -> float:
    """A round half-width for a plot of intervals. A few very wide ones run off it."""
    sizes = [
        (abs(each.estimate), max(each.high - each.estimate, each.estimate - each.low))
        for each in estimates
        if each and each.low is not None and each.high is not None
    ]
    if not sizes:
        return 1.0
    centres, spreads = np.array(sizes).T
    reach = float((centres + np.minimum(spreads, 2 * np.median(spreads))).max())
    power = 10.0 ** math.floor(math.log10(reach))
    return next(step * power for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if step * power >= reach)


def write_study_page(path: str | Path, template: str, **values: Any) -> None:
    from bhtpr.report.page import write_page

    words = (amount, chance, row_accounts, with_interval, with_range)
    write_page(path, template, **{each.__name__: each for each in words}, **values)
