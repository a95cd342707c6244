"""What the events so far imply for the next decision."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from bhtpr.errors import DAMAGE
from bhtpr.kernels.cohort.deciding import FALLING_BACK, RUNNING, TREATING_NOBODY
from bhtpr.study.amendments import with_policy
from bhtpr.study.spec import Study
from bhtpr.trial.errors import StorageError
from bhtpr.trial.store import statements as sql
from bhtpr.trial.store.tables import Event

PAUSES: dict[str, int] = {
    Event.RESUME: RUNNING,
    Event.PAUSE: FALLING_BACK,
    Event.PAUSE_TREATMENT: TREATING_NOBODY,
}


class LoggedEvent(NamedTuple):
    entry: int
    kind: str
    subject: Any
    removed: Any
    note: Any
    logged_at: float


class TrialState(NamedTuple):
    study: Study  # as amended
    last_event: int = 0
    policy: int = -1
    policy_made: float = 0.0
    failure: str | None = None  # of the latest update
    pause: int = RUNNING
    withdrawn: frozenset[int] = frozenset()
    erasures: tuple[LoggedEvent, ...] = ()
    amendments: tuple[LoggedEvent, ...] = ()

    def after(self, events: Iterable[LoggedEvent]) -> TrialState:
        trial_state = self
        for event in events:
            try:
                trial_state = trial_state._replace(last_event=event.entry, **trial_state._changes(event))
            except DAMAGE:
                raise StorageError(
                    f"The event at entry {event.entry} is damaged. Restore a backup."
                ) from None
        return trial_state

    def _changes(self, event: LoggedEvent) -> dict[str, Any]:
        match event.kind:
            case Event.POLICY:
                return {"policy": int(event.subject), "policy_made": float(event.logged_at), "failure": None}
            case Event.FAILED_UPDATE:
                return {"failure": event.note}
            case Event.WITHDRAWAL:
                return {"withdrawn": self.withdrawn | {event.subject}}
            case Event.ERASURE:
                return {"withdrawn": self.withdrawn - {event.subject}, "erasures": (*self.erasures, event)}
            case Event.AMENDMENT:
                study = with_policy(self.study, json.loads(event.note)["changes"])
                return {"study": study, "amendments": (*self.amendments, event)}
        return {"pause": PAUSES[event.kind]}

    @property
    def basis_of_learning(self) -> tuple[int, int, int]:
        """A policy is out of date if this changed while it was being learned."""
        return self.policy, len(self.erasures), len(self.amendments)


def events_after(query: sql.Query, entry: int) -> list[LoggedEvent]:
    return [LoggedEvent(*row) for row in query(sql.EVENTS_AFTER, entry=entry).fetchall()]


def erased_appearances(erasures: Iterable[LoggedEvent]) -> set[str]:
    """The tags of what the erased ids looked like."""
    return {json.loads(each.note)["appearance"] for each in erasures if each.note}
