"""Making each policy: on request, on the protocol's schedule, or for an amendment."""

import logging
import threading
import time
from collections.abc import Mapping
from typing import Any

from bhtpr.engine.engine import Learned
from bhtpr.engine.policy import policy_class
from bhtpr.study.amendments import amended, differences
from bhtpr.study.spec import Study
from bhtpr.trial.errors import StorageError, UpdateError, where_it_failed
from bhtpr.trial.events import EventWriter
from bhtpr.trial.ledger import Ledger
from bhtpr.trial.trial_state import TrialState

POLL_SECONDS = 0.25
RETRY_SECONDS = 60
# However fast decisions come, scheduled updates take about a twentieth of the time at most.
REST_PER_SECOND_OF_WORK = 19
log = logging.getLogger("bhtpr")


class Updater:
    """No lock on the database or the replica is held while a policy is learned."""

    def __init__(self, ledger: Ledger, events: EventWriter) -> None:
        self._ledger, self._events = ledger, events
        self._lock = threading.Lock()

    def update(self, only_if_due: bool = False, scheduled: bool = False) -> int | None:
        """The new policy's number."""
        with self._lock:
            while True:
                engine, trial_state, through = self._ledger.snapshot()
                if scheduled and not trial_state.study.policy.update_automatically:
                    return None
                if only_if_due and engine.decisions_until_update() > 0:
                    return None
                earlier = self._ledger.updates_to_repeat(engine, trial_state)
                try:
                    learned = engine.learn(through, repeating=earlier)
                    # A policy that cannot answer must fail here, not at a decision.
                    engine.probabilities_by_state(learned)
                except Exception as error:
                    self._events.log_failed_update(problem := where_it_failed(error))
                    message = f"The update failed ({problem}). Policy {trial_state.policy} stays in force."
                    raise UpdateError(message) from None
                if self._publish(trial_state, learned):
                    return trial_state.policy + 1

    def amend(self, changes: Mapping[str, Any], reason: str | None) -> tuple[int, Study]:
        """The amendment's number, and the study after it. A new method makes its first policy at once."""
        with self._lock:
            while True:
                engine, trial_state, through = self._ledger.snapshot()
                study, learned = amended(trial_state.study, changes), None
                changed = differences(trial_state.study, study)
                if "method" in changed:
                    learned = engine.learn(through, policy_class(study.policy.method)(study, engine.previous))
                if self._publish(trial_state, learned, {"changes": changed, "reason": reason}):
                    return len(trial_state.amendments) + 1, study

    def _publish(
        self, basis: TrialState, learned: Learned | None, note: Mapping[str, Any] | None = None
    ) -> bool:
        with self._ledger.lock:
            if published := self._events.publish(basis, learned, note):
                self._ledger.replica(learned and (basis.policy + 1, learned))
        return published

    def keep_schedule(self, stop: threading.Event) -> None:
        rest, took = POLL_SECONDS, 0.0
        while not stop.wait(rest):
            started, rest = time.monotonic(), POLL_SECONDS
            try:
                if self.update(only_if_due=True, scheduled=True) is not None:
                    # The shorter of two, as a first update also fits the previous studies.
                    took_before, took = took, time.monotonic() - started
                    rest = min(max(rest, REST_PER_SECOND_OF_WORK * min(took, took_before)), RETRY_SECONDS)
            except Exception as error:
                plain = isinstance(error, StorageError | UpdateError)
                log.error("A scheduled update failed: %s", error if plain else where_it_failed(error))
                rest = RETRY_SECONDS if isinstance(error, UpdateError) else RETRY_SECONDS / 10
