"""A table's probabilities of each action: as logged where they fit what was done, and else estimated."""

from collections.abc import Callable, Sequence

import numpy as np

from bhtpr.study.reading.probabilities import chance_of_giving_away
from bhtpr.study.variables import range_of

# A logged column is set aside if the actions stray from it by this many standard errors.
MISFIT = 5.0
UNLIKELY = 1e-3
PERIODS, RANGES = 12, 4
FEWEST_IN_GROUP = 5
ROUNDS = 4
NEAR_CERTAIN = 0.02
IF_OF_ACTION_TAKEN = (
    'For the probability of the action taken, set probability_of = "action_taken" under [table].'
)
ESTIMATED = (
    "so they were estimated from how often each participant, state and period was treated. Effects "
    "are then right only if nothing else drove treatment, and delayed effects are not estimated."
)


def probabilities_of(
    logged: np.ndarray, action: np.ndarray, groups: Callable[[], Sequence[np.ndarray]]
) -> tuple[np.ndarray, np.ndarray, str | None]:
    """For decisions only: (rows, actions) probabilities, which of them are as logged, and what to tell.

    `logged` is (rows, actions), with NaN where it is unknown. `groups()` numbers each row's participant,
    state and so on.
    """
    treated, chance = action > 0, 1 - logged[:, 0]
    known, note = ~np.isnan(chance), None
    if not known.any():
        note = f"The table gives no probabilities of treatment, {ESTIMATED}"
    elif not fits_actions(treated[known], chance[known]):
        note = (
            "The probability column does not fit the actions: it must hold the probability of treatment, "
            f"whichever action was drawn. {IF_OF_ACTION_TAKEN} Its values were set aside, {ESTIMATED}"
        )
        known[:] = False
    elif not known.all():
        note = f"{np.count_nonzero(~known):,} decision(s) have no probability of treatment, {ESTIMATED}"
    if not np.isnan(logged).any() and known.all():
        return logged, known, None
    groupings = groups()
    shares = _shares(action, logged.shape[1], groupings)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
    if not known.any():
        return shares, known, note
    # A column of the probability of any dose does not say how it was split among several.
    split = shares[:, 1:] + 1e-9 * (np.bincount(action, minlength=logged.shape[1])[1:] > 0) + 1e-300
    from_column = np.column_stack([1 - chance, chance[:, None] * (split / split.sum(axis=1, keepdims=True))])
    stated = np.where(np.isnan(logged), from_column, logged)
    return np.where(known[:, None], stated, shares), known, note


def fits_actions(treated: np.ndarray, chance: np.ndarray) -> bool:
    """Whether these can be the probabilities of treatment that the actions were drawn with."""
    return _misfit(treated, chance) <= MISFIT and not _is_of_action_taken(treated, chance)


def grouped(values: np.ndarray, parts: int = RANGES) -> np.ndarray:
    """Numbers in ranges of about equal size, for use as groups."""
    known = values[~np.isnan(values)]
    cuts = np.quantile(known, np.arange(1, parts) / parts) if len(known) else []
    return range_of(values, cuts).astype(np.intp)


def _misfit(treated: np.ndarray, chance: np.ndarray) -> float:
    """The larger of two z-scores: of the share that was treated, and of its trend in the probability."""
    residuals, variances = treated - chance, chance * (1 - chance)
    trend = chance - chance.mean()
    weights = [np.ones(len(chance)), *([trend / trend.std()] if np.ptp(chance) > 1e-9 else [])]
    return max(abs(each @ residuals) / np.sqrt(each**2 @ variances + 1) for each in weights)


def _is_of_action_taken(treated: np.ndarray, chance: np.ndarray) -> bool:
    """Whether it holds p for every treated row and 1 - p for every other, which a z-score is slow to see."""
    return chance_of_giving_away(chance, treated.astype(np.int8)) < UNLIKELY


def _shares(action: np.ndarray, n_actions: int, groups: Sequence[np.ndarray]) -> np.ndarray:
    """(rows, actions): additive fits of how often each was taken, by backfitting each grouping in turn."""
    taken, sizes = action == np.arange(n_actions)[:, None], [np.bincount(group) for group in groups]
    residuals = taken - taken.mean(axis=1, keepdims=True)
    for left in residuals[1:]:
        for group, size in [*zip(groups, sizes, strict=True)] * ROUNDS:
            means = np.where(size >= FEWEST_IN_GROUP, np.bincount(group, left) / np.maximum(size, 1), 0)
            left -= means[group]
    # The fits are linear, so they add up to 1.
    residuals[0] = -residuals[1:].sum(axis=0)
    fitted = (taken - residuals).clip(NEAR_CERTAIN, 1 - NEAR_CERTAIN)
    for chosen, shares in zip(taken, fitted, strict=True):
        shares *= chosen.any()
        # Where a whole group always or never had the action, nothing was compared.
        for group, size in zip(groups, sizes, strict=True):
            if (never := (size >= 4 * FEWEST_IN_GROUP) & (np.bincount(group, chosen) == 0)).any():
                shares[never[group]] = 0.0
    return fitted.T
