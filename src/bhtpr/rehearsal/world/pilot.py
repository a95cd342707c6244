"""The previous study as the simulated worlds see it: rows whose context is known, outcomes winsorized."""

import numpy as np

from bhtpr.engine.model.scale import OutcomeScale
from bhtpr.engine.model.tails import Tails, counted_outcomes
from bhtpr.engine.model.wild import may_be_real
from bhtpr.engine.tables import FinishedStudy
from bhtpr.errors import InputError
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING

# An episode with this share of the longest one's rows ran its course. A shorter one ended early.
FULL_LENGTH = 0.9
# A p-value below this is clear evidence.
CLEAR = 0.001


class Pilot:
    """Rows are in order of participant, episode and time."""

    def __init__(self, study: Study, table: FinishedStudy) -> None:
        self.study, self.whole = study, table.log
        self.scale = Tails.of(study, table.log).scale
        kept = table.log.state != MISSING
        self.log = log = table.log[kept]
        self.linked = log.linked & np.append(kept[1:], False)[kept] & (log.action != MISSING)
        _, self.first_rows, self.participant = np.unique(
            log.participant, return_index=True, return_inverse=True
        )
        self.paid_at_end = study.reward.at == "episode_end"
        episode = table.rows["episode"][kept]
        lengths = np.bincount(episode)
        self.longest_episode = int(lengths.max(initial=1))
        self.closes_episode = np.diff(episode, append=-1) != 0
        self.ends_early = log.ends & (lengths[episode] < FULL_LENGTH * self.longest_episode)

        if (known := study.known_rewards) is not None:
            self.outcome = self.with_extremes = self.as_read = np.array(known)[log.state, log.action]
        else:
            self.as_read = counted_outcomes(study, log)
            self.outcome = _winsorized(self.as_read, self.scale)
            self.with_extremes = np.where(may_be_real(study, log, self.scale), self.as_read, self.outcome)
        self.scored = log.is_decision & ~np.isnan(self.outcome)
        if (people := len(np.unique(self.participant[self.scored]))) < 2:
            raise InputError(
                f"{table.name} has decisions with outcomes from {people} participant(s), and a rehearsal "
                "needs two or more. Check [reward] in the study file, and see what `bhtpr inspect` dropped."
            )
        self.sd, self.sd_with_extremes = _sd(self.outcome[self.scored]), _sd(self.as_read[self.scored])
        due = len(np.unique(episode[log.is_decision])) if self.paid_at_end else log.is_decision.sum()
        self.missing_rate = float(1 - self.scored.sum() / due)
        self.dose_shares = np.bincount(log.action.clip(0), minlength=study.n_actions)[1:] / len(log)
        self.untried = np.setdiff1d(np.arange(study.n_actions), log.action[log.is_decision]).tolist()

    @property
    def n_participants(self) -> int:
        return len(self.first_rows)


def _sd(values: np.ndarray) -> float:
    """Measured from one of them, so that rounding cannot make a constant outcome vary."""
    distances = values - values[0]
    largest = np.abs(distances).max() or 1.0  # Divided out first, so that no square overflows.
    return float(largest * (distances / largest).std())


def _winsorized(outcomes: np.ndarray, scale: OutcomeScale) -> np.ndarray:
    """An outcome beyond the learner's fences becomes the most extreme real one within them."""
    known = outcomes[~np.isnan(outcomes)]
    within = known[np.abs(known - scale.centre) <= scale.reach]
    return outcomes.clip(within.min(), within.max()) if len(within) else outcomes
