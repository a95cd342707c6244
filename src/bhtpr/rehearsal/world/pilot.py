"""The previous study as the simulated worlds see it: discrete states, and outcomes within their fences."""

import numpy as np

from bhtpr.engine.model.scale import OutcomeScale
from bhtpr.engine.states import median_cuts, restated, with_cuts
from bhtpr.engine.tables import FinishedStudy
from bhtpr.errors import InputError
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING

# An episode with this share of the longest one's rows ran its course. A shorter one ended early.
FULL_LENGTH = 0.9
# Until a few participants have been seen, ρ is taken to be typical of behavioural measures.
TYPICAL_CORRELATION, TYPICAL_CORRELATION_WORTH = 0.1, 5.0


class Pilot:
    """Its decisions, and its unavailable rows whose state is known. `study` has cuts for its numbers."""

    def __init__(self, study: Study, table: FinishedStudy) -> None:
        self.cuts = median_cuts(study, table.log.features)
        self.study = study = with_cuts(study, self.cuts)
        whole = restated(study, table.log)
        kept = whole.is_decision | (~whole.available & (whole.state != MISSING))
        self.log = log = whole[kept]
        _, first_rows, self.participant = np.unique(log.participant, return_index=True, return_inverse=True)
        self.first_states, self.states = log.state[first_rows], np.unique(log.state)
        self.pairs = log.state.astype(np.int64) * study.n_actions + log.action

        episode = table.rows["episode"][kept]
        lengths = np.bincount(episode)
        self.longest_episode = int(lengths.max(initial=1))
        following = log.next_state(study)
        ended_early = log.ends & (lengths[episode] < FULL_LENGTH * self.longest_episode)
        self.next_state = np.where(np.isin(following, self.states) | ended_early, following, MISSING)

        paid_at_end = study.reward.at == "episode_end"
        if (known := study.known_rewards) is not None:
            self.outcome = np.ravel(known)[self.pairs]
        else:
            self.outcome = _fenced(np.where(log.ends, log.outcome, np.nan) if paid_at_end else log.outcome)
        self.scored = log.is_decision & ~np.isnan(self.outcome)
        if (people := len(np.unique(self.participant[self.scored]))) < 2:
            raise InputError(
                f"{table.name} has decisions with outcomes from {people} participant(s), and a rehearsal "
                "needs two or more. Check [reward] in the study file, and see what `bhtpr inspect` dropped."
            )
        due = len(np.unique(episode[log.is_decision])) if paid_at_end else log.is_decision.sum()
        self.missing_rate = float(1 - self.scored.sum() / due)

    @property
    def n_participants(self) -> int:
        return len(self.first_states)


class Contexts:
    """Real features for simulated states."""

    def __init__(self, study: Study, pilot: Pilot) -> None:
        self._people = pilot.n_participants
        keys = pilot.log.state.astype(np.int64) * self._people + pilot.participant
        order = np.argsort(keys, kind="stable")
        self._keys, self._features = keys[order], pilot.log.features[order]
        self._starts = np.searchsorted(self._keys, np.arange(pilot.study.n_states + 1) * self._people)
        self._has_numbers = any(variable.is_number and variable.column for variable in study.state)

    def draw(self, states: np.ndarray, resembles: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Those of a row in each state: the resembled participant's if they have one, so an age stays."""
        rows = self._starts[states]
        if self._has_numbers:
            keys = states * self._people + resembles
            first, last = np.searchsorted(self._keys, (keys, keys + 1))
            first, last = np.where(last > first, (first, last), (rows, self._starts[states + 1]))
            rows = first + (draws * (last - first)).astype(np.int64)
        return self._features.take(rows, 0)


def intraclass_correlation(
    pairs: np.ndarray, people: np.ndarray, values: np.ndarray, coordinates: np.ndarray | int = 0
) -> float:
    """The share of the variance within a pair that lies between people, by analysis of variance.

    Each observation is a vector with its value at one coordinate, so a next state is a 1 at that state.
    """
    if not len(pairs):
        return TYPICAL_CORRELATION
    pairs, width = np.unique(pairs, return_inverse=True)[1], int(np.max(coordinates)) + 1
    _, firsts, groups = np.unique(pairs * (people.max() + 1) + people, return_index=True, return_inverse=True)

    def explained(by: np.ndarray) -> float:
        cells, cell = np.unique(by * width + coordinates, return_inverse=True)
        return float((np.bincount(cell, values) ** 2 / np.bincount(by)[cells // width]).sum())

    within, between = values @ values - explained(groups), explained(groups) - explained(pairs)
    within_freedom, between_freedom = len(values) - len(firsts), len(firsts) - pairs.max() - 1
    if not within_freedom or not between_freedom or within + between <= 1e-12 * (values @ values):
        return TYPICAL_CORRELATION
    noise = max(within, 0.0) / within_freedom
    size = len(values) - (np.bincount(groups) ** 2 / np.bincount(pairs)[pairs[firsts]]).sum()
    spread = max(0.0, (between - between_freedom * noise) / size)
    others = np.bincount(pairs[firsts]).max() - 1
    weight = others / (others + TYPICAL_CORRELATION_WORTH)
    return float(weight * spread / (spread + noise) + (1 - weight) * TYPICAL_CORRELATION)


def _fenced(outcomes: np.ndarray) -> np.ndarray:
    """As the learner counts them, so that a wild one has bounded influence."""
    scale = OutcomeScale.of(outcomes[~np.isnan(outcomes)])
    return scale.centre + scale.unit * scale.standardized(outcomes)
