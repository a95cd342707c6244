"""The study's policy. A rehearsal and the live trial run these same kernels."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np
from scipy.special import logit

from bhtpr.errors import InputError
from bhtpr.kernels.cohort import rules as cohort
from bhtpr.kernels.cohort.beliefs import believe_moves, believe_outcomes, trust
from bhtpr.kernels.cohort.tally import Cells, Tally
from bhtpr.kernels.cohort.updating import assess, policy_table, previous_advice, reweigh_previous
from bhtpr.kernels.evidence import SAME
from bhtpr.study.observations import Observations, cells_of
from bhtpr.study.protocol import MethodName
from bhtpr.study.spec import Study

METHODS: tuple[MethodName, ...] = get_args(MethodName)
REASONS = {cohort.RANDOMIZED: None, cohort.NOT_AVAILABLE: "unavailable", cohort.AT_CAP: "dose cap"}
DEFAULT_HORIZON, LONGEST_HORIZON = 100, 10_000
WHOLE_TRIAL = 2**62
MAX_PAIRS = 2_500_000


class Snapshot(NamedTuple):
    probabilities: np.ndarray  # (states, actions), for an available participant
    weights: np.ndarray  # (states,): how far the previous study is trusted
    log_odds: np.ndarray  # (states,): what BHTPR carries from one update to the next


class Agreement(NamedTuple):
    """Each state's probability that two studies are the same: in both respects, and in each."""

    weights: np.ndarray
    transitions: np.ndarray
    outcomes: np.ndarray


class ImpliedPolicy(NamedTuple):
    best: np.ndarray  # (states,)
    certainty: np.ndarray  # (states, actions): the probability that each action is best
    probabilities: np.ndarray  # what a trial that had collected these data would use
    advantage: np.ndarray  # the long-run gain over the first action, in the outcome's unit
    advantage_sd: np.ndarray


def rules_of(study: Study, method: MethodName) -> cohort.Rules:
    if method not in METHODS:
        raise InputError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    if (pairs := study.n_states * study.n_actions) > MAX_PAIRS:
        raise InputError(
            f"States times actions is {pairs:,}, and a policy holds at most {MAX_PAIRS:,}. Use fewer."
        )
    protocol = study.policy
    floors, ceilings = protocol.limits(study.n_actions)
    caps = [(cap.doses, cap.within or WHOLE_TRIAL) for cap in protocol.cap]
    return cohort.Rules(
        method=METHODS.index(method),
        n_states=study.n_states,
        n_actions=study.n_actions,
        discount=1 - 1 / min(study.horizon or DEFAULT_HORIZON, LONGEST_HORIZON),
        paid_at_end=study.reward.at == "episode_end",
        known_rewards=np.array(study.known_rewards or [], np.float64).ravel(),
        same_scale=protocol.same_outcome_scale,
        floors=np.array(floors),
        ceilings=np.array(ceilings),
        fallback=np.array(protocol.fallback_probabilities(study.n_actions)),
        caps=np.array(caps, np.int64).reshape(-1, 2),
        update_every=protocol.update_every,
        initial_log_odds=float(logit(protocol.bhtpr.initial_weight)),
        smoothing=protocol.bhtpr.smoothing,
        pseudocount=protocol.bhtpr.pseudocount,
        **protocol.mixture.model_dump(),
    )


class StudyPolicy:
    """A protocol with its previous study. It holds no state, so threads may share it."""

    def __init__(self, study: Study, previous: Observations | None, method: MethodName | None = None) -> None:
        previous = Observations.empty() if previous is None else previous.checked(study)
        method = method or study.policy.method
        if method in ("mixture", "pooled") and not previous.state.size:
            method = "no-transfer"
        self.study = study
        self.rules = rules_of(study, method)
        self.fallback = self.rules.fallback
        # How many decision points either side of a decision can bear on its dose caps.
        self.cap_reach = int(self.rules.caps[:, 1].max(initial=1)) - 1
        self._keys = previous.cell_keys(study)
        cells = cells_of(study, self._keys)
        self._previous = previous.tally(study, cells)
        self.advice = np.zeros((0, 0))
        if method == "bhtpr":
            self.advice = previous_advice(self.rules, cells, self._previous)

    def previous_on(self, keys: np.ndarray) -> tuple[Cells, Tally]:
        """The previous study's tally, over its own cells and these others."""
        keys = np.union1d(self._keys, keys)
        counts = np.zeros(len(keys))
        counts[np.searchsorted(keys, self._keys)] = self._previous.cells
        return cells_of(self.study, keys), self._previous._replace(cells=counts)

    def tallies(self, observed: Observations) -> tuple[Cells, Tally, Tally]:
        """The cells that either study saw, and each study's tally. `observed` has been checked."""
        cells, previous = self.previous_on(observed.cell_keys(self.study))
        return cells, previous, observed.tally(self.study, cells)

    def update(
        self, observed: Observations, last: Snapshot | None = None, fresh: np.ndarray | None = None
    ) -> Snapshot:
        """The policy after all of the trial's rows so far: a pure function of its arguments.

        BHTPR alone reads `last`, the snapshot before, and `fresh`, which marks the rows whose next state
        that snapshot had not seen. So no transition is counted twice.
        """
        observed = observed.checked(self.study)
        cells, previous, new = self.tallies(observed)
        log_odds = np.full(self.study.n_states, self.rules.initial_log_odds)
        if self.rules.method == cohort.BHTPR:
            if last is not None:
                log_odds[:] = last.log_odds
            chosen = np.flatnonzero(observed.moved if fresh is None else observed.moved & fresh)
            rows = Observations(*(column[chosen] for column in observed))
            people = np.unique(rows.participant, return_inverse=True)[1]
            transitions = np.column_stack([people, rows.pairs(self.study), rows.next_state])
            reweigh_previous(self.rules, cells, previous, new, transitions, log_odds)
        return Snapshot(*policy_table(self.rules, cells, previous, new, self.advice, log_odds), log_odds)

    def decide(
        self, row: np.ndarray, available: bool, time: int, treated_times: Sequence[int], draw: float
    ) -> tuple[int, np.ndarray, str | None]:
        """The action, the probabilities that it was drawn with, and the reason if treatment was ruled out."""
        row = np.array(row, np.float64)
        times = np.array(treated_times, np.int64)
        action, reason = cohort.decide(self.rules.caps, row, bool(available), int(time), times, float(draw))
        if reason != cohort.RANDOMIZED:
            row[0], row[1:] = 1.0, 0.0
        return action, row, REASONS[reason]

    def update_due(self, decisions_since_update: int) -> bool:
        return cohort.update_due(self.rules.update_every, decisions_since_update)


def agreement(study: Study, previous: Observations, new: Observations) -> Agreement:
    """Mixture's weights, had a trial that reused `previous` collected `new`."""
    policy = StudyPolicy(study, previous, "mixture")
    cells, old, recent = policy.tallies(new.checked(study))
    moves = believe_moves(policy.rules, cohort.MIXTURE, cells, old, recent)
    outcomes = believe_outcomes(policy.rules, cohort.MIXTURE, old.outcomes, recent.outcomes)
    weights = np.array([trust(moves, outcomes, state) for state in range(study.n_states)])
    return Agreement(weights, moves.weights[:, SAME], outcomes.weights[:, SAME])


def implied_policy(study: Study, observations: Observations) -> ImpliedPolicy:
    """What one study's data say about the best action in each state."""
    policy = StudyPolicy(study, None, "no-transfer")
    tallies = policy.tallies(observations.checked(study))
    found = assess(policy.rules._replace(negligible_effect=0.0), cohort.NO_TRANSFER, *tallies)
    probabilities, _ = policy_table(policy.rules, *tallies, policy.advice, np.zeros(0))
    variances = found.q_variances + found.q_variances[:, :1]
    variances[:, 0] = 0.0
    return ImpliedPolicy(
        best=found.chances_of_best.argmax(axis=1),
        certainty=found.chances_of_best,
        probabilities=probabilities,
        advantage=found.unit * (found.q_values - found.q_values[:, :1]),
        advantage_sd=found.unit * np.sqrt(variances),
    )
