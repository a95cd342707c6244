"""Settings files: TOML in, a validated Pydantic model out, and every mistake in plain words."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from bhtpr.errors import InputError

MAX_BYTES = 4 * 2**20
MAX_PROBLEMS_SHOWN = 5

_PLAIN_WORDS = {
    "tuple_type": "should be a list, in square brackets",
    "list_type": "should be a list, in square brackets",
    "model_type": "should be a section of keys and values",
    "dict_type": "should be a section of keys and values",
    "int_type": "should be a whole number, without quotes",
    "float_type": "should be a number, without quotes",
    "string_type": "should be text, in quotes",
}


class Settings(BaseModel):
    """A section of a settings file. Unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def load_settings[Model: BaseModel](model: type[Model], path: str | Path) -> Model:
    return validate_settings(model, read_toml(path), str(path))


def parse_settings[Model: BaseModel](model: type[Model], text: str, name: str) -> Model:
    return validate_settings(model, _parse_toml(text, name), name)


def read_toml(path: str | Path) -> dict[str, Any]:
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 4 MiB for a TOML file. Is it the right file?")
    try:
        return _parse_toml(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Give a TOML file, saved as UTF-8.") from error


def validate_settings[Model: BaseModel](model: type[Model], values: Any, name: str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise explained(error, model, values, name) from None


def explained(error: ValidationError, model: type[BaseModel], values: Any, name: str) -> InputError:
    # A mistyped key comes first, as it often explains a missing one.
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    lines = dict.fromkeys(_explain(model, values, problem) for problem in problems[:MAX_PROBLEMS_SHOWN])
    return InputError(f"{name}: " + "\n  ".join(lines))


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the closest choice; empty if none is close."""
    folded = {choice.casefold(): choice for choice in choices}
    closest = get_close_matches(word.casefold(), folded, n=1)
    return f' Did you mean "{folded[closest[0]]}"?' if closest else ""


def _parse_toml(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{name} nests lists or sections too deeply. Flatten it.") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip("\r") if place else ""
        shown = f" The line is {line[:80]!r}." if line else ""
        raise InputError(
            f'{name} is not valid TOML: {error}.{shown} Write key = value, with text in straight "quotes".'
        ) from None


def _explain(model: type[BaseModel], values: Any, problem: Mapping[str, Any]) -> str:
    kind, location = problem["type"], problem["loc"]
    key = _dotted_key(values, location, keep_last=kind == "missing")
    if kind == "extra_forbidden":
        return f"unknown key {key!r}.{_hint(model, location)}"
    if kind == "missing":
        return f"the key {key!r} is missing. Add it."
    if kind == "value_error":
        text = str(problem["ctx"]["error"])
        return f"{key}: {text}" if key else text
    text = _PLAIN_WORDS.get(kind) or problem["msg"].removeprefix("Input ").removesuffix(".")
    return f"{key or 'the file'}: {text} (found {repr(problem['input'])[:60]})."


def _dotted_key(values: Any, location: Sequence[str | int], keep_last: bool) -> str:
    """The key as the file spells it, without the names that Pydantic gives to the branches of a union."""
    key = ""
    for depth, part in enumerate(location, start=1):
        if isinstance(values, list | tuple) and isinstance(part, int) and part < len(values):
            key, values = f"{key} (number {part + 1})", values[part]
        elif isinstance(values, Mapping) and part in values:
            key, values = f"{key}.{part}", values[part]
        elif keep_last and depth == len(location):
            key = f"{key}.{part}"
    return key.removeprefix(".")


def _hint(model: type[BaseModel], location: Sequence[str | int]) -> str:
    *parents, word = map(str, location)
    sections = [model]
    for part in parents:
        fields = [section.model_fields[part] for section in sections if part in section.model_fields]
        sections = [inner for field in fields for inner in _models_in(field.annotation)] or sections
    known = sorted({name for section in sections for name in section.model_fields} - {word})
    # A near miss of a key here is likelier than a key that was meant for another section.
    if get_close_matches(word, known, cutoff=0.8):
        return did_you_mean(word, known)
    if parents and word in model.model_fields:
        return " Move it to the top of the file, above the first [section]."
    for name, field in model.model_fields.items():
        if name not in parents and any(word in inner.model_fields for inner in _models_in(field.annotation)):
            return f" It belongs under [{name}]."
    return did_you_mean(word, known) or f" The keys here are: {', '.join(known)}."


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models_in(argument)]
