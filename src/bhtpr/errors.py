"""The errors that bhtpr raises on purpose. The command prints them without a traceback."""

from importlib import import_module
from types import ModuleType

# What code raises when stored data lack the shape or the types that it wrote.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


class BhtprError(Exception):
    """Base class. The message names the place and the remedy."""


class InputError(BhtprError, ValueError):
    """An argument, a file or a setting that cannot be used."""


class ConvergenceError(BhtprError, ArithmeticError):
    """A computation that has no answer, or did not reach one."""


class MissingExtraError(BhtprError, ImportError):
    """An optional dependency that is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'This needs {error.name}. In your clone of bhtpr, run: pip install ".[{extra}]"'
        ) from error
