"""What a trial is asked and what it answers, in Python and over HTTP alike."""

from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
)
from pydantic_core import from_json

from bhtpr.trial.errors import RequestError

LARGEST_NUMBER = 1e18
LONGEST_TEXT = 1000
MOST_CONTEXT_VALUES = 500
_NO_CONTROLS = r"\x00-\x1f\x7f-\x9f"
_NAME_PATTERN = rf"^[^\s{_NO_CONTROLS}]([^{_NO_CONTROLS}]*[^\s{_NO_CONTROLS}])?$"


def _plain(value: Any) -> Any:
    """NumPy's scalars as Python's, and 3.0 as 3, so that equal values are logged alike."""
    value = value.item() if hasattr(value, "dtype") and not value.shape else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _as_name(value: Any) -> Any:
    value = _plain(value)
    return str(value) if type(value) is int else value


def _as_flag(value: Any) -> Any:
    value = _plain(value)
    return bool(value) if value in (0, 1) else value


def _context_value(value: Any) -> Any:
    value = _plain(value)
    if isinstance(value, str):
        if len(value) > LONGEST_TEXT or "\x00" in value or value.encode(errors="replace").decode() != value:
            raise ValueError(
                f"Input should be Unicode text of at most {LONGEST_TEXT} characters, without NUL"
            )
    elif value is not None and not (isinstance(value, int | float) and abs(value) <= LARGEST_NUMBER):
        raise ValueError(f"Input should be text, true, false, null or a number within ±{LARGEST_NUMBER:g}")
    return value


Name = Annotated[str, StringConstraints(max_length=200, pattern=_NAME_PATTERN)]
Participant = Annotated[
    Name, BeforeValidator(_as_name), Field(description="The participant's id.", examples=["p1"])
]
Time = Annotated[
    Any,
    AfterValidator(_plain),
    WithJsonSchema({"type": ["integer", "string", "array", "object"], "examples": [0]}),
    Field(description="The decision point's index, its time columns' values, or an ISO 8601 timestamp."),
]
ContextValue = Annotated[
    Any, AfterValidator(_context_value), WithJsonSchema({"type": ["number", "string", "boolean", "null"]})
]


class Request(BaseModel):
    # A mistyped `available` must not be taken for its default.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def of(cls, **fields: Any) -> Self:
        try:
            return cls(**fields)
        except ValidationError as error:
            raise _first_problem(error, fields) from None

    @classmethod
    def from_json(cls, body: bytes | bytearray) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            is_json = error.errors()[0]["type"] != "json_invalid"
            raise _first_problem(error, from_json(body) if is_json else None) from None


def _first_problem(error: ValidationError, fields: Any) -> RequestError:
    problem = error.errors(include_input=False)[0]
    field = ".".join(str(part)[:100] for part in problem["loc"][:2]) or "body"
    words = problem["msg"].removeprefix("Value error, ") + "."
    if problem["type"] == "string_pattern_mismatch":
        words = "Input should be text, with no control character and no space at its ends."
    refusal = RequestError(field, words)
    refusal.participant = fields.get("participant") if isinstance(fields, dict) else None
    return refusal


class ParticipantRequest(Request):
    participant: Participant


class DecisionRequest(ParticipantRequest):
    time: Time
    context: Annotated[
        dict[Name, ContextValue],
        Field(max_length=MOST_CONTEXT_VALUES, description="Raw values by column. All are logged."),
        BeforeValidator(lambda context: {} if context is None else context),
    ] = Field(default_factory=dict)
    available: Annotated[bool, BeforeValidator(_as_flag)] = True
    unavailable_reason: Annotated[Name | None, BeforeValidator(lambda text: None if text == "" else text)] = (
        Field(None, description="The app's own words, such as `driving`. Any reason rules out treatment.")
    )

    @property
    def logged_context(self) -> dict[str, Any]:
        return {name: value for name, value in self.context.items() if value is not None}


class OutcomeRequest(ParticipantRequest):
    time: Time
    reward: Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER), BeforeValidator(_plain)]


class AmendmentRequest(Request):
    reason: Annotated[str, StringConstraints(max_length=LONGEST_TEXT, pattern=_NAME_PATTERN)] | None


class TrialDecision(BaseModel):
    """The answer, which is the same for every retry."""

    action: Any = Field(description="One of the study's actions. The first is no treatment.")
    probabilities: list[float] = Field(description="What the action was drawn with, in the study's order.")
    available: bool = Field(description="False if treatment was ruled out.")
    fallback: bool = Field(description="True if the protocol's fixed probabilities were used.")
    reason: str | None = Field(
        description="withdrawn, unavailable, dose cap, paused, missing context or run-in."
    )
    state: int | None
    policy: int = Field(description="The number of the policy in force.")
    missing: list[str] = Field(description="The state's columns for which the context had no value.")


class Receipt(BaseModel):
    recorded: bool = Field(description="False only if the participant had withdrawn by this decision.")
    corrected: bool = Field(description="True if this request replaced a different value.")
