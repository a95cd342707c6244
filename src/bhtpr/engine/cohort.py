"""A trial in memory, for a team's own simulator."""

from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bhtpr.engine import batches
from bhtpr.engine.clocks import set_clocks
from bhtpr.engine.engine import SECOND_OUTCOME, Engine, check_runnable, new_rows
from bhtpr.engine.export import ContextTitles, context_column, decision_columns
from bhtpr.engine.policy import Policy
from bhtpr.engine.recording import Change, Recording
from bhtpr.engine.summary import summary_of
from bhtpr.engine.tables import log_notes, read_previous
from bhtpr.engine.windows import what_is_wrong_with_time
from bhtpr.errors import InputError
from bhtpr.files.cells import quoted
from bhtpr.kernels.cohort.timelines import NONE
from bhtpr.study.amendments import amended
from bhtpr.study.context import TIME_ZONE
from bhtpr.study.spec import Study

# Keeps the draws apart from those of a user's simulator with the same seed, which would confound them.
STREAM = int.from_bytes(b"cohort")


class BatchDecision(NamedTuple):
    """One decision for each participant who was asked about, in that order."""

    actions: np.ndarray  # (n,) positions in the study's `actions`
    probabilities: np.ndarray  # (n, actions) that they were drawn with
    available: np.ndarray  # (n,) False where treatment was ruled out, by a cap too
    policy: int


class Cohort:
    """Decides for many people at a time, with the same code as a rehearsal and a live `Trial`.

    `previous` is None, a table (a path, or a pandas or Polars frame) or a list of tables. `policy` is a
    subclass of `bhtpr.Policy` to try in place of the study's method. A call that is refused changes nothing.
    """

    def __init__(
        self,
        study: Study | str | Path,
        previous: Any = None,
        seed: int = 0,
        *,
        policy: type[Policy] | None = None,
    ) -> None:
        self.study = study = Study.of(study)
        check_runnable(study)
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"seed is {seed!r}. Give a whole number, 0 or more.")
        self._rng = np.random.default_rng([STREAM, seed])
        self._previous = read_previous(study, previous)
        log_notes(self._previous)
        logs = [each.log for each in self._previous]
        self._own_policy = policy
        self._engine = Engine(study, logs, policy(study, logs) if policy else None)
        self._reader = batches.ContextReader(study)
        self._participants: dict[str, int] = {}
        self._episodes: dict[tuple[int, str], int] = {}
        self._contexts: list[tuple[int, dict[str, np.ndarray]]] = []
        self._amendments: list[int] = []  # how many decisions came before each
        self._changes: list[Change] = []
        self.update()

    def decide(
        self, participants: Any, time: Any, context: Any = None, available: Any = True, draws: Any = None
    ) -> BatchDecision:
        """One decision point for each of `participants`. Any other argument may be one value for all.

        `context` is a frame, or a mapping from column to values. `draws` are uniform numbers, as in the
        export's `draw` column; by default they come from the seed.
        """
        names, log = batches.names_of(participants), self._engine.log
        count, known = len(names), len(self._participants)
        if len(set(names)) < count:
            raise InputError("participants names someone twice. Decide for each once in a call.")
        columns, points = self._reader.columns(context, count), batches.points_of(self.study, time, count)
        times = batches.times_of(self.study, points, count)
        features, rows = self._reader.features(columns, count), new_rows(count)
        people = self._numbers_of(names)
        (newcomers,) = (people == NONE).nonzero()
        people[newcomers] = np.arange(known, known + len(newcomers))
        log.make_room(known + len(newcomers))
        if len(repeats := (log.find(people, times)[0] != NONE).nonzero()[0]):
            raise InputError(f"Participant {quoted(names[repeats[0]])} already has a decision at this time.")
        rows["participant"], rows["time"] = people, times
        if np.count_nonzero(misfits := self._engine.misfits(rows)):
            who, problem = names[misfits.argmax()], what_is_wrong_with_time(self.study, times[misfits][0])
            raise InputError(f"The time for participant {quoted(who)} {problem}")
        if self.study.time.is_timestamp:
            set_clocks(rows, batches.clocks_of(self.study, points, columns.get(TIME_ZONE)))
        rows["available"] = self._reader.available(columns, batches.flags_of(available, count))
        rows["episode"] = self._episode_numbers(people, columns)
        rows["draw"] = self._rng.random(count) if draws is None else batches.draws_of(draws, count)
        decided = self._engine.decide(rows, log.without_codes(features))
        self._engine.log_decisions(decided)
        self._participants.update((names[at], number) for number, at in enumerate(newcomers.tolist(), known))
        self._contexts.append((count, columns))
        return BatchDecision(
            rows["action"].astype(np.int64), decided.probabilities, rows["available"], self._engine.number
        )

    def record_outcomes(self, participants: Any, time: Any, rewards: Any) -> None:
        """Log the outcomes of earlier decisions. A new value corrects the last. NaN or None is skipped."""
        names = batches.names_of(participants)
        times = batches.times_of(self.study, batches.points_of(self.study, time, len(names)), len(names))
        values, given = batches.rewards_of(self.study, rewards, len(names))
        people = self._numbers_of(names)
        rows = self._engine.log.find(np.maximum(people, 0), times)[0]
        if len(unknown := ((people == NONE) | (rows == NONE)).nonzero()[0]):
            raise InputError(
                f"Participant {quoted(names[unknown[0]])} has no decision at this time. Decide first."
            )
        rows, values = rows[given], values[given]
        if self._engine.is_second_outcome(rows, values):
            raise InputError(f"rewards: {SECOND_OUTCOME}")
        self._engine.log_outcomes(rows, values)

    def update(self, *, only_if_due: bool = False) -> int | None:
        """Learn from the log so far. Returns the new policy's number, or None if no update was due."""
        if only_if_due and self._engine.decisions_until_update() > 0:
            return None
        number = self._engine.update()
        self._note_change(self._engine.last_entry)
        return number

    def amend(self, **changes: Any) -> None:
        """Change keys of the study's `[policy]` from the next decision, as `Trial.amend` does."""
        study, engine = amended(self.study, changes), self._engine
        new_method = study.policy.method != self.study.policy.method
        own = None if new_method else self._own_policy
        engine.amend(study, own(study, engine.previous) if own else None)
        self.study, self._own_policy = study, own
        self._amendments.append(engine.log.n_rows)
        self._note_change()
        if new_method:
            self.update()

    def status(self) -> dict[str, Any]:
        """The policy in force: each state's probabilities and trust, and each previous study's worth."""
        return summary_of(self._engine, self._previous)

    def export(self) -> pl.DataFrame:
        """One row for each decision, as `bhtpr trial export` writes, by participant and time."""
        names, episodes = list(self._participants), [name for _, name in self._episodes]
        frame = decision_columns(self.study, self._engine.log.decisions, names, episodes, self._amendments)
        frame = frame.hstack(list(self._context_columns(frame.columns)))
        return frame.cast({pl.Null: pl.String}).sort("participant", "time")

    def recording(self) -> Recording:
        """What `analyse` needs to run the policy again."""
        return Recording.of(self._engine, list(self._participants), self._changes)

    def _note_change(self, through: int | None = None) -> None:
        engine = self._engine
        self._changes.append(Change(engine.last_entry, self.study, engine.pause, through, self._own_policy))

    def _numbers_of(self, names: list[str]) -> np.ndarray:
        """NONE for anyone who has had no decision."""
        return np.fromiter(map(self._participants.get, names, repeat(NONE)), np.int32, len(names))

    def _context_columns(self, fixed: list[str]) -> Iterator[pl.Series]:
        names = dict.fromkeys(name for _, columns in self._contexts for name in columns)
        for name, title in ContextTitles(self.study, fixed).including(names).items():
            parts = (
                columns[name].tolist() if name in columns else [None] * n for n, columns in self._contexts
            )
            yield context_column(title, [batches.as_logged(value) for part in parts for value in part])

    def _episode_numbers(self, people: np.ndarray, columns: dict[str, np.ndarray]) -> Any:
        if not (column := self.study.columns.episode):
            return people
        keys = list(zip(people.tolist(), map(self.study.episode_of, columns[column].tolist()), strict=True))
        return [self._episodes.setdefault(key, len(self._episodes)) for key in keys]
