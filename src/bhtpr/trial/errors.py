"""Why a trial refuses a request. No message here ever quotes a participant's data."""

import traceback
from pathlib import Path

from bhtpr.errors import BhtprError, InputError


class RequestError(InputError):
    """A request that cannot be honoured because of one of its fields."""

    status = 422

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


class NotFoundError(RequestError):
    """The log holds no such participant or decision."""

    status = 404


class ConflictError(RequestError):
    """This participant and time already have a decision, made for a different request."""

    status = 409


class ErasedError(RequestError):
    """The participant has been erased, and their id is closed."""

    status = 410


class StorageError(BhtprError):
    """The database could not be read or written. The same request is safe to send again."""


class UpdateError(BhtprError):
    """The learner failed. The last good policy stays in force."""


def where_it_failed(error: BaseException) -> str:
    """An unexpected error's type and place, without its message, which might quote data."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {places}"
