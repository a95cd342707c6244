"""Logging decisions and outcomes, and keeping this process's replica of the log in step."""

import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any

from bhtpr.engine.engine import Engine, Learned
from bhtpr.engine.tables import FinishedStudy
from bhtpr.study.spec import Study
from bhtpr.trial.answering import Answers
from bhtpr.trial.draws import SecretSeed
from bhtpr.trial.errors import StorageError, reading_stored_values
from bhtpr.trial.messages import DecisionRequest, OutcomeRequest
from bhtpr.trial.replica import Replica, previous_studies
from bhtpr.trial.store import statements as sql
from bhtpr.trial.store.database import HEALTH_SECONDS, Database
from bhtpr.trial.stored_policies import updates_to_repeat
from bhtpr.trial.trial_state import TrialState

Requests = Sequence[DecisionRequest | OutcomeRequest]


class Ledger:
    """An answer is given only if nothing was logged between working it out and storing it."""

    def __init__(self, database: Database, study: Study, seed: SecretSeed) -> None:
        self._database, self._study, self._seed = database, study, seed
        self.lock = threading.RLock()
        self._replica: Replica | None = None
        self.previous: list[FinishedStudy] = []
        # Whether the last write found nothing new, so that the next may be worked out before taking the lock.
        self._alone = False

    def replica(self, learned: tuple[int, Learned] | None = None) -> Replica:
        """Brought up to date, which holds up no other process. The first call reads the whole log."""
        with self.lock, self._database.querying() as query, reading_stored_values():
            alone, self._alone = self._alone, False
            if self._replica is None:
                self.previous = previous_studies(self._study, query)
                self._replica = Replica(self._study, self.previous)
            self._replica.catch_up(query, learned)
            self._alone = alone
            return self._replica

    def snapshot(self) -> tuple[Engine, TrialState, int]:
        """The engine, the trial's state and the last entry, at one moment."""
        with self.lock:
            replica = self.replica()
            return replica.engine, replica.trial_state, replica.engine.last_entry

    def updates_to_repeat(self, engine: Engine, trial_state: TrialState) -> list[int]:
        with self._database.querying() as query:
            return updates_to_repeat(query, engine, trial_state.erasures)

    def check_health(self) -> None:
        if not self.lock.acquire(timeout=HEALTH_SECONDS):
            raise StorageError(
                f"Decisions have been waiting for {self._database.name} for {HEALTH_SECONDS} seconds."
            )
        self.lock.release()

    def answer(self, requests: Requests) -> list[Any]:
        """Each gets its answer, or the RequestError that refuses it. Different people share a commit."""
        answers: list[Any] = [None] * len(requests)
        with self.lock:
            for places in _rounds(requests):
                group = [requests[place] for place in places]
                for place, answer in zip(places, self.try_answer(group) or self._answer(group), strict=True):
                    answers[place] = answer
        return answers

    def try_answer(self, requests: Requests) -> list[Any] | None:
        """The same, or None with nothing logged if that would mean waiting or catching up."""
        if len({each.participant for each in requests}) < len(requests) or not self.lock.acquire(
            blocking=False
        ):
            return None
        try:
            if self._replica and self._alone:
                answers = Answers(self._replica, self._seed, requests, self._first_request)
                if self._database.append(self._replica.engine.last_entry, answers.rows):
                    return self._applied(answers)
            return None
        finally:
            self.lock.release()

    def _answer(self, requests: Requests) -> list[Any]:
        # After a long silence there may be much to read, which is better done before taking the lock.
        overtaken = self._alone
        replica = self._replica if self._replica and not overtaken else self.replica()
        self._alone = False
        with self._database.writing() as writing:
            with reading_stored_values():
                overtaken |= replica.catch_up(writing.run)
            answers = Answers(replica, self._seed, requests, self._first_request)
            writing.insert(answers.rows)
        self._alone = not overtaken
        return self._applied(answers)

    def _applied(self, answers: Answers) -> list[Any]:
        # An interruption must not leave half of them in the replica.
        replica, self._replica = self._replica, None
        found, self._replica = answers.apply(), replica
        return found

    def _first_request(self, entry: int) -> Sequence[Any] | None:
        with self._database.querying() as query:
            return query(sql.FIRST_REQUEST, entry=entry).fetchone()


def _rounds(requests: Requests) -> list[list[int]]:
    """Round k has the place of each participant's kth request."""
    rounds: list[list[int]] = []
    seen: Counter[str] = Counter()
    for place, request in enumerate(requests):
        if seen[request.participant] == len(rounds):
            rounds.append([])
        rounds[seen[request.participant]].append(place)
        seen[request.participant] += 1
    return rounds
