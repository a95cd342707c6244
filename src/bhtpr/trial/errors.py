"""Why a trial refuses a request. No message here ever quotes a participant's data."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bhtpr.errors import DAMAGE, BhtprError, InputError


class RequestError(InputError):
    """A request that cannot be honoured because of one of its fields."""

    status = 422

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem
        self.participant: object = None  # as the request gave it, if it did


class NotFoundError(RequestError):
    """The log holds no such participant or decision."""

    status = 404


class ConflictError(RequestError):
    """The log holds something that this request contradicts."""

    status = 409


class ErasedError(RequestError):
    """The participant has been erased, and their id is closed."""

    status = 410


class StorageError(BhtprError):
    """The database could not be read or written. The same request is safe to send again."""


class UpdateError(BhtprError):
    """The learner failed. The last good policy stays in force."""


@contextmanager
def reading_stored_values() -> Iterator[None]:
    """Report a value that bhtpr could not have stored as damage."""
    try:
        yield
    except BhtprError:
        raise
    except DAMAGE as error:
        raise StorageError(
            f"The trial's database holds a value that cannot be read ({where_it_failed(error)}). "
            "`bhtpr trial replay` looks for it. Restore a backup."
        ) from None


def where_it_failed(error: BaseException) -> str:
    """An unexpected error's type and place, without its message, which might quote data."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {places}"
