"""Outcomes far from all the rest: which to point out, and which of them may be real."""

import numpy as np

from bhtpr.engine.log import Log
from bhtpr.engine.model.scale import SHARING_ROWS, OutcomeScale
from bhtpr.engine.model.tails import Tails, counted_outcomes
from bhtpr.study.spec import Study

# An outcome is pointed out if it is this many times as far as a fence, and there are enough to tell.
WILD, FEWEST_TO_POINT_OUT = 2.0, 10
# Even Cauchy's tail, which has no mean, goes this many times as far as the fences in under 2% of studies.
IMPLAUSIBLE = 100.0


def is_wild(tails: Tails, outcomes: np.ndarray) -> np.ndarray:
    """Far beyond the fences of the bulk, or those of the extremes that several people share."""
    if len(tails.sample) < FEWEST_TO_POINT_OUT or not tails.median_distance:
        return np.zeros(len(outcomes), bool)
    reach = min(OutcomeScale.of(tails.sample).reach, tails.reach or np.inf)
    return np.abs(outcomes - tails.centre) > WILD * reach


def may_be_real(study: Study, log: Log, scale: OutcomeScale) -> np.ndarray:
    """The rows whose outcome is beyond the fences, and yet is not plainly a fault."""
    distances = np.abs(log.outcome - scale.centre)
    beyond = distances > (scale.reach or np.inf)
    if not beyond.any():
        return beyond
    counted = ~np.isnan(counted_outcomes(study, log))
    far, total = (np.bincount(log.participant, each) for each in (beyond & counted, counted))
    in_wrong_unit = (far >= SHARING_ROWS) & (2 * far > total)
    plausible = beyond & (distances < IMPLAUSIBLE * scale.reach) & ~in_wrong_unit[log.participant]
    # One wild reading must not sway a result, and a faulty sensor is the likeliest cause of a lone one.
    wild = plausible & (distances > WILD * scale.reach)
    return plausible & ~wild if np.count_nonzero(wild & counted) == 1 else plausible
