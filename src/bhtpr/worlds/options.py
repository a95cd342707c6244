"""Checking the options of a world or a generator against its type annotations."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Annotated

from pydantic import ConfigDict, Field, ValidationError, validate_call

from bhtpr.errors import InputError

Discount = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1)]


def checked[**Options, Built](build: Callable[Options, Built]) -> Callable[Options, Built]:
    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True)
    validated = validate_call(config=config)(build)
    names = list(signature(build).parameters)

    @wraps(build)
    def checked_build(*args: Options.args, **kwargs: Options.kwargs) -> Built:
        try:
            return validated(*args, **kwargs)
        except ValidationError as error:
            problem = error.errors()[0]
            name = dict(enumerate(names)).get(problem["loc"][0], problem["loc"][0])  # type: ignore[arg-type]
            if name not in names:
                message = f"there is no option {name!r}. Choose from: {', '.join(names) or 'none'}."
            elif problem["type"] == "missing_argument":
                message = f"{name} is required."
            else:
                message = f"{name} cannot be {problem['input']!r}. {problem['msg']}."
            raise InputError(f"{build.__name__}: {message}") from None

    return checked_build
