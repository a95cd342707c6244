"""Which row follows which, and which decisions an episode's outcome belongs to.

Tables, simulations and live trials all go by these rules.
"""

import numpy as np


def is_next_point(gap: np.ndarray, same_episode: np.ndarray, max_gap: float) -> np.ndarray:
    """Whether a participant's next row, `gap` later, is their next decision point."""
    return same_episode & (gap <= max_gap)


def episode_outcomes(outcome: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """For each row, its episode's outcome: the last that was recorded, or NaN.

    Each episode's rows are together, in time order, and `episode` counts up from 0.
    """
    last = _last_of_each(np.flatnonzero(~np.isnan(outcome)), episode)
    totals = np.full(int(episode.max(initial=0)) + 1, np.nan)
    totals[episode[last]] = outcome[last]
    return totals[episode]


def contradicts(outcome: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The rows that hold another outcome than their episode's. A zero before it is a placeholder."""
    return ~np.isnan(outcome) & (outcome != totals) & (outcome != 0)


def last_decisions(episode: np.ndarray, is_decision: np.ndarray) -> np.ndarray:
    """The row of each episode's last decision, which is where its outcome is paid."""
    return _last_of_each(np.flatnonzero(is_decision), episode)


def _last_of_each(rows: np.ndarray, episode: np.ndarray) -> np.ndarray:
    return rows[np.diff(episode[rows], append=-1) != 0]
