"""The paper's method (Rathnam, Murphy and Doshi-Velez 2025), over discrete states.

With weight w(s) it follows the previous study's best action, and otherwise the best by the trial's own data.
Eq. 1 moves w(s) on the transitions that are new since the last update. Several tables count as one study.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from bhtpr.engine.log import History
from bhtpr.engine.model import transitions
from bhtpr.engine.model.scale import OutcomeScale
from bhtpr.engine.model.tails import Tails
from bhtpr.engine.model.transitions import Counts, Transitions
from bhtpr.engine.policy import Parameters, Policy, State
from bhtpr.engine.states import median_cuts, restated, with_cuts
from bhtpr.kernels.cohort.sums import AVAILABLE, COUNT
from bhtpr.kernels.cohort.weights import reweigh
from bhtpr.study.spec import Study

TIE = 1e-7


class CountedLog(NamedTuple):
    """The counts of a log up to `entry`, over the states of `study`, whose numbers have these cuts."""

    entry: int
    cuts: np.ndarray
    study: Study
    scale: OutcomeScale
    counts: Counts
    tails: Tails | None = None  # of a trial's own log

    @property
    def transitions(self) -> Transitions:
        return Transitions(self.counts.cells, self.counts.sums[COUNT])


class BHTPRPolicy(Policy):
    version = 2

    def update(self, state: State, history: History) -> State:
        cuts = self._previous.cuts if self.previous else median_cuts(self.study, history.sample_features())
        new = self._follow_trial(state.memory, history, cuts)
        study, table = new.study, self._greedy(new)
        log_odds = np.full(study.n_states, logit(study.policy.bhtpr.initial_weight))
        if not self.previous:
            return State({"cuts": cuts, "table": table, "trust": np.zeros(self.study.n_states)}, new)
        has_prior = self._previous.counts.by_pair[AVAILABLE].any(axis=1)
        log_odds[:] = state.parameters.get("log_odds", log_odds)
        self._reweigh(log_odds, has_prior, new, history, state.memory.entry if state.memory else 0)
        weights = expit(log_odds)
        table += (weights * has_prior)[:, None] * (self._prior_policy - table)
        # Monitoring lists the study file's own states, which the cuts may have split.
        plain = self.study.states_of(np.nan_to_num(study.features_in(np.arange(study.n_states))))
        trust = np.bincount(plain, weights) / np.bincount(plain)
        return State({"cuts": cuts, "table": table, "log_odds": log_odds, "trust": trust}, new)

    def restore(self, state: State, history: History, parameters: Parameters) -> State:
        return State(parameters, self._follow_trial(state.memory, history, parameters["cuts"]))

    def preferences(
        self, state: State, features: np.ndarray, states: np.ndarray, participants: np.ndarray
    ) -> np.ndarray:
        if (study := state.memory.study).n_states != self.study.n_states:
            states = study.states_of(np.where(np.isnan(features), state.parameters["cuts"], features))
        return state.parameters["table"][states]

    @cached_property
    def _previous(self) -> CountedLog:
        cuts = median_cuts(self.study, np.concatenate([log.features for log in self.previous]))
        # One scale for all tables, whose fences enclose each table's own.
        scale = OutcomeScale.of(outcomes := np.concatenate([log.sample_outcomes() for log in self.previous]))
        if scale.unit:
            own = (Tails.of(self.study, log).scale for log in self.previous)
            reach = max(each.reach + abs(each.centre - scale.centre) * bool(each.size) for each in own)
            scale = OutcomeScale.within(outcomes, scale.centre, reach)
        seen = None
        for log in self.previous:
            seen = self._follow(seen and seen._replace(entry=0), log, cuts, scale)
        assert seen is not None
        return seen

    @cached_property
    def _prior_policy(self) -> np.ndarray:
        return self._greedy(self._previous)

    def _follow_trial(self, seen: CountedLog | None, history: History, cuts: np.ndarray) -> CountedLog:
        tails = Tails.of(self.study, history, seen.tails if seen else None)
        return self._follow(seen, history, cuts, tails.scale)._replace(tails=tails)

    def _follow(
        self, seen: CountedLog | None, history: History, cuts: np.ndarray, scale: OutcomeScale
    ) -> CountedLog:
        same_states = seen is not None and np.array_equal(seen.cuts, cuts)
        if seen is None or not same_states or seen.scale != scale or seen.entry > history.entry:
            study = seen.study if seen and same_states else with_cuts(self.study, cuts)
            seen = CountedLog(0, cuts, study, scale, Counts.empty(study))
        counts = seen.counts
        for log, signs in history.changes(seen.entry):
            counts = counts.plus(seen.study, scale, restated(seen.study, log), signs, weighted=False)
        return seen._replace(entry=history.entry, counts=counts)

    def _greedy(self, seen: CountedLog) -> np.ndarray:
        """The best actions by these data alone, ties shared equally."""
        study = seen.study.model_copy(update={"policy": self.study.policy})
        by_pair, unit = seen.counts.by_pair, transitions.known_unit(study) or seen.scale.unit
        values = transitions.mean_rewards(study, by_pair, unit)[0]
        values = values + transitions.future_values(study, seen.transitions, by_pair, unit, 0.0)[0]
        best = values >= values.max(axis=1, keepdims=True) - TIE
        return best / best.sum(axis=1, keepdims=True)

    def _reweigh(
        self, log_odds: np.ndarray, has_prior: np.ndarray, new: CountedLog, history: History, since: int
    ) -> None:
        study, parts = new.study, [np.zeros((0, 4), np.int64)]
        for log, signs in history.changes(since):
            log = restated(study, log)
            cells = transitions.cells_of(study, log)
            found = np.column_stack([log.participant, log.time, signs.astype(np.int64), cells])
            parts.append(found[log.is_decision & (cells >= 0)])
        steps = np.concatenate(parts)
        participant, time, sign, cells = steps[np.lexsort(steps.T[2::-1])].T
        # A decision that already had a next state was counted at an earlier update.
        counted = np.append(False, (np.diff(participant) == 0) & (np.diff(time) == 0))[: len(sign)]
        participant, cells = (each[(sign > 0) & ~counted] for each in (participant, cells))
        pairs, settings = cells // (study.n_states + 1), self.study.policy.bhtpr
        both = (new.transitions, self._previous.transitions)
        counts = np.column_stack(
            [c for each in both for c in (each.count_of(cells), each.totals(study)[pairs])]
        )
        starts = np.append(np.flatnonzero(np.diff(participant, prepend=-1)), len(cells))
        constants = settings.pseudocount, settings.smoothing, transitions.n_next_states(study)
        reweigh(log_odds, pairs // study.n_actions, counts, starts, has_prior, *constants)
