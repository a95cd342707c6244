"""From requests to their answers and to the rows that would log them, on the log as a replica has it."""

import json
import math
import time as clock
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bhtpr import __version__
from bhtpr.engine.clocks import clock_of
from bhtpr.engine.engine import FALLBACKS, REASONS, SECOND_OUTCOME, Reason, new_rows
from bhtpr.engine.growing_log import Decisions
from bhtpr.engine.windows import is_no_index, what_is_wrong_with_time
from bhtpr.kernels.cohort.timelines import NONE
from bhtpr.study.context import TIME_ZONE, check_spelling, is_available
from bhtpr.study.variables import EDIT_THE_STUDY, MISSING, ContextError
from bhtpr.trial.chain import Head
from bhtpr.trial.draws import SecretSeed
from bhtpr.trial.errors import ConflictError, NotFoundError, RequestError
from bhtpr.trial.ids import appearance, check_newcomer
from bhtpr.trial.messages import DecisionRequest, OutcomeRequest, Receipt, TrialDecision
from bhtpr.trial.replica import Replica
from bhtpr.trial.store import tables
from bhtpr.trial.store.arrays import as_text
from bhtpr.trial.store.statements import NewRows

_context_text = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode


class NewDecision(NamedTuple):
    place: int  # among the requests
    features: list[float]
    row: dict[str, Any]  # for the database, still without what the engine decides


class Answers:
    """For requests about different participants. The replica changes only in `apply`, once `rows` are stored.

    `first_request` gives the context, availability and reason that were sent for the decision at an entry.
    """

    def __init__(
        self,
        replica: Replica,
        seed: SecretSeed,
        requests: Sequence[DecisionRequest | OutcomeRequest],
        first_request: Callable[[int], Sequence[Any] | None],
    ) -> None:
        self._replica, self._seed, self._first_request = replica, seed, first_request
        self._study, self._log = replica.trial_state.study, replica.engine.log
        self._entry, self._now = replica.engine.last_entry, clock.time()
        self._new: list[NewDecision] = []
        self._new_rows, self._newcomers = new_rows(len(requests)), set[str]()
        self.rows = NewRows([], [], [])
        self.answers: list[Any] = [None] * len(requests)
        for place, request in enumerate(requests):
            try:
                if isinstance(request, DecisionRequest):
                    self.answers[place] = self._decide(place, request)
                else:
                    self.answers[place] = self._record_outcome(request)
            except RequestError as refusal:
                self.answers[place], refusal.participant = refusal, request.participant
        self._decided = self._complete() if self._new else None
        self._head = self._seal()

    def apply(self) -> list[Any]:
        replica = self._replica
        if self.rows.participants:
            replica.enrol([(row["number"], row["name"]) for row in self.rows.participants])
        if self._decided:
            self._log.add_decisions(self._decided)
        replica.add_outcomes([(row["entry"], row["decision"], row["reward"]) for row in self.rows.outcomes])
        replica.engine.last_entry, replica.head = self._entry, self._head
        return self.answers

    def _seal(self) -> Head:
        head, tags = self._replica.head, {row["number"]: row["tag"] for row in self.rows.participants}
        rows = [(tables.decisions, row) for row in self.rows.decisions]
        rows += [(tables.outcomes, row) for row in self.rows.outcomes]
        for table, row in sorted(rows, key=lambda each: each[1]["entry"]):
            head = head.sealing(table, row, tags.get(row["entry"]))
        return head

    def _time(self, request: DecisionRequest | OutcomeRequest) -> int:
        try:
            return self._study.time_of(request.time)
        except ContextError as error:
            raise RequestError("time", f"Input {error.problem}") from None

    def _look_up(self, name: str, time: int) -> tuple[int | None, int]:
        """The participant's number in the engine, and their row at this time or NONE."""
        if (person := self._replica.by_name.get(name)) is not None:
            return person, self._log.row_at(person, time)
        for appearances in (self._replica.appearances, self._newcomers):
            check_newcomer(name, self._seed, appearances, self._replica.erased_tags)
        return None, NONE

    def _decide(self, place: int, request: DecisionRequest) -> TrialDecision | None:
        """The answer to a repeated request. A new one is put by for `_complete`."""
        study, replica, name, time = self._study, self._replica, request.participant, self._time(request)
        person, logged = self._look_up(name, time)
        if logged != NONE:
            return self._repeat(request, logged)
        context, column = request.context, study.columns.episode
        try:
            check_spelling(study, context)
            features = study.features_of(context)
            episode = study.episode_of(context.get(column)) if column else None
            available = is_available(study, context, request.unavailable_reason) and request.available
            local = clock_of(study, request.time, context.get(TIME_ZONE)) if study.time.is_timestamp else None
        except ContextError as error:
            # A running trial's study file cannot be given another level.
            problem = error.problem.partition(EDIT_THE_STUDY)
            remedy = "Correct it, or send null." * bool(problem[1])
            raise RequestError(f"context.{error.column}", f"Input {problem[0]}{remedy}") from None
        if is_new := person is None:
            person = len(replica.numbers) + len(self.rows.participants)
            self._log.make_room(person + 1)
        assert person is not None
        entry, draw, index = self._entry + 1, self._seed.draw(name, time), len(self._new)
        row = self._new_rows[index]
        row["entry"], row["participant"], row["time"], row["logged_at"] = entry, person, time, self._now
        row["available"], row["draw"] = available, draw
        if local:
            row["utc_offset"], row["offset_source"], row["offsets_seen"] = local
        if replica.engine.may_misfit(time) and replica.engine.misfits(self._new_rows[index : index + 1])[0]:
            refusal = RequestError if is_no_index(time, replica.engine.steps) else ConflictError
            raise refusal("time", f"Input {what_is_wrong_with_time(study, time)}")
        row["episode"], self._entry = replica.episode_number(person, episode), entry
        if is_new:
            self.rows.participants.append({"number": entry, "tag": self._seed.tag(name), "name": name})
            self._newcomers.add(appearance(name))
        number = entry if is_new else replica.numbers[person]
        # Nothing more is collected about someone who has left.
        withdrawn = number in replica.trial_state.withdrawn
        stored = {
            "entry": entry,
            "participant": number,
            "time": time,
            "episode": episode,
            "context": "{}" if withdrawn else _context_text(request.logged_context),
            "sent_available": int(request.available),
            "sent_reason": None if withdrawn else request.unavailable_reason,
            "utc_offset": local.utc_offset if local and not withdrawn else None,
            "offset_source": local.offset_source if local and not withdrawn else None,
            "draw": draw,
            "policy": replica.engine.number,
            "version": __version__,
            "logged_at": self._now,
        }
        self._new.append(NewDecision(place, features, stored))
        return None

    def _complete(self) -> Decisions:
        rows = self._new_rows[: len(self._new)]
        sent = np.array([new.features for new in self._new], np.float64)
        decided = self._replica.engine.decide(rows, self._log.without_codes(sent))
        found = (self._new, rows, decided.features.tolist(), decided.probabilities.tolist())
        for new, row, features, probabilities in zip(*found, strict=True):
            self.answers[new.place] = answer = self._worded(row, features, probabilities)
            new.row.update(
                features=as_text(features),
                state=answer.state,
                available=int(answer.available),
                reason=answer.reason,
                probabilities=as_text(probabilities),
                action=int(row["action"]),
                offsets_seen=int(row["offsets_seen"]),
            )
            self.rows.decisions.append(new.row)
        return decided

    def _repeat(self, request: DecisionRequest, logged: int) -> TrialDecision:
        row = self._log.rows[logged]
        # If it has just been erased, the log has moved on, and these answers will be made again.
        context, available, reason = self._first_request(int(row["entry"])) or ("{}", None, None)
        same = {
            "context": request.logged_context == json.loads(context),
            "available": request.available == available,
            "unavailable_reason": request.unavailable_reason == reason,
        }
        if not all(same.values()) and REASONS[row["reason"]] != Reason.WITHDRAWN:
            raise ConflictError(
                min(same, key=same.__getitem__),
                "This participant and time already have a decision, made for a different value. "
                "Send the first request unchanged to get its answer.",
            )
        return self._worded(
            row, self._log.features[logged].tolist(), self._log.probabilities[logged].tolist()
        )

    def _worded(self, row: np.void, features: list[float], probabilities: list[float]) -> TrialDecision:
        reason, state = REASONS[row["reason"]], int(row["state"])
        lacking = (
            zip(self._study.state, features, strict=True)
            if state == MISSING and reason != Reason.WITHDRAWN
            else ()
        )
        return TrialDecision(
            action=self._study.actions[row["action"]],
            probabilities=probabilities,
            available=bool(row["available"]),
            fallback=reason in FALLBACKS and bool(row["available"]),
            reason=reason,
            state=None if state == MISSING else state,
            policy=int(row["policy"]),
            missing=[each.column for each, value in lacking if each.column and math.isnan(value)],
        )

    def _record_outcome(self, request: OutcomeRequest) -> Receipt:
        person, logged = self._look_up(request.participant, self._time(request))
        if logged == NONE:
            raise NotFoundError(
                "participant" if person is None else "time",
                "There is no decision for this participant and time. Ask for the decision first.",
            )
        row = self._log.rows[logged]
        if REASONS[row["reason"]] == Reason.WITHDRAWN:
            return Receipt(recorded=False, corrected=False)
        try:
            reward = self._study.outcome_of(request.reward)
        except ContextError:
            low, high = self._study.reward.limits
            raise RequestError(
                "reward", f"Input should be in the study's range, {low:g} to {high:g}."
            ) from None
        corrects, last = bool(row["last_outcome"] != NONE), float(row["sent_outcome"])
        if corrects and reward == (None if math.isnan(last) else last):
            return Receipt(recorded=True, corrected=False)
        if self._replica.engine.is_second_outcome(np.array([logged]), np.array([reward], np.float64)):
            raise ConflictError("reward", SECOND_OUTCOME)
        # SQLite would store -0.0 as 0.0, which has another seal.
        self._entry, reward = self._entry + 1, None if reward is None else reward + 0.0
        self.rows.outcomes.append(
            {"entry": self._entry, "decision": int(row["entry"]), "reward": reward, "logged_at": self._now}
        )
        return Receipt(recorded=True, corrected=corrects)
