"""What is frozen when a trial is created, and the rule that turns a request into a decision.

The live trial and a replay both decide here.
"""

import hmac
import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from bhtpr.files.cells import MISSING_TEXT, meaning
from bhtpr.study.observations import Observations
from bhtpr.study.policy import StudyPolicy
from bhtpr.study.spec import Study
from bhtpr.study.variables import ContextError
from bhtpr.trial.errors import RequestError, StorageError


class Reason(StrEnum):
    """Why a decision did not follow the policy."""

    UNAVAILABLE = "unavailable"
    DOSE_CAP = "dose cap"
    WITHDRAWN = "withdrawn"
    PAUSED = "paused"
    MISSING_CONTEXT = "missing context"


YEAR_2200 = 7_258_118_400 * 10**6  # in microseconds since 1970
FALLBACKS = (Reason.PAUSED, Reason.MISSING_CONTEXT)


class Situation(NamedTuple):
    """All that a decision depends on."""

    participant: str
    time: int
    state: int | None
    available: bool
    withdrawn: bool
    paused: bool
    table: np.ndarray
    # The times and actions of the participant's logged decisions within the caps' reach, in time order.
    near_times: Sequence[int]
    near_actions: Sequence[int]


class Ruling(NamedTuple):
    state: int | None
    available: int
    reason: str | None
    probabilities: list[float]
    draw: float
    action: int


class FrozenProtocol:
    def __init__(self, study: Study, previous: Observations, seed: str) -> None:
        self.study = study
        self.policy = StudyPolicy(study, previous)
        self._key = seed.encode()

    def tag(self, participant: str) -> str:
        return self._digest(f"participant {participant}")[:16].hex()

    def draw(self, participant: str, time: int) -> float:
        """Uniform on [0, 1), and unpredictable without the seed."""
        return (int.from_bytes(self._digest(f"draw {time} {participant}")[:8]) >> 11) / 2**53

    def _digest(self, message: str) -> bytes:
        return hmac.digest(self._key, message.encode(), "sha256")

    def time_of(self, value: Any) -> int:
        try:
            time = self.study.time_of(value)
        except ContextError as error:
            raise RequestError("time", f"Input {error.problem}") from None
        # An unset date in an app is often the year 1, and a logged time can never be corrected.
        if self.study.time.is_timestamp and not 0 <= time < YEAR_2200:
            raise RequestError("time", "Input should be in the years 1970 to 2199.")
        return time

    def state_of(self, context: Mapping[str, Any]) -> int | None:
        try:
            return self.study.state_of(context)
        except ContextError as error:
            raise RequestError(f"context.{error.column}", f"Input {error.problem}") from None

    def episode_of(self, context: Mapping[str, Any]) -> str | None:
        if not (column := self.study.columns.episode):
            return None
        episode = meaning(context.get(column))
        if episode in MISSING_TEXT:
            raise RequestError(f"context.{column}", "This study has episodes, so say which one this is.")
        return str(episode).removesuffix(".0") if isinstance(episode, float) else str(episode)

    def rule(self, situation: Situation) -> Ruling:
        state, row, fallback = situation.state, self.policy.fallback, None
        if situation.paused:
            fallback = Reason.PAUSED.value
        elif state is None:
            fallback = Reason.MISSING_CONTEXT.value
        else:
            row = situation.table[state]
        draw = self.draw(situation.participant, situation.time)
        available = situation.available and not situation.withdrawn
        action, probabilities, barred = self.policy.decide(row, available, *self._doses(situation), draw)
        reason = Reason.WITHDRAWN.value if situation.withdrawn else barred or fallback
        return Ruling(state, int(barred is None), reason, probabilities.tolist(), draw, action)

    def _doses(self, situation: Situation) -> tuple[int, Any]:
        """This decision point and those of the doses near it, in the units that caps count."""
        if not situation.near_times:
            return situation.time, ()
        points, point = np.asarray(situation.near_times), situation.time
        if self.study.time.is_timestamp:
            points, point = np.arange(len(points)) + (points > point), int((points < point).sum())
        return point, points[np.asarray(situation.near_actions) > 0]


def pack(arrays: Any) -> bytes:
    """A NamedTuple of arrays, as stored."""
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays._asdict())
    return buffer.getvalue()


def unpack(stored: bytes) -> dict[str, np.ndarray]:
    try:
        return dict(np.load(io.BytesIO(stored), allow_pickle=False))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError):
        raise StorageError("A stored policy or previous study is damaged. Restore a backup.") from None
