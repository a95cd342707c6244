"""What the events so far imply for the next decision."""

from dataclasses import dataclass, field

from bhtpr.trial.store.tables import Event


@dataclass
class Standing:
    last_event: int = 0
    last_erasure: int = 0
    policy: int = -1
    paused: bool = False
    withdrawn: set[int] = field(default_factory=set)

    def apply(self, entry: int, kind: str, subject: int) -> None:
        self.last_event = entry
        if kind == Event.POLICY:
            self.policy = subject
        elif kind in (Event.PAUSE, Event.RESUME):
            self.paused = kind == Event.PAUSE
        elif kind == Event.WITHDRAWAL:
            self.withdrawn.add(subject)
        elif kind == Event.ERASURE:
            self.last_erasure = entry
            self.withdrawn.discard(subject)
