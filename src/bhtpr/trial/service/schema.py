"""The service's OpenAPI description, with this trial's own context, actions and a request that works."""

from copy import deepcopy
from typing import Any

from bhtpr.engine.windows import MOST_POINTS, Steps
from bhtpr.study.context import TIME_ZONE
from bhtpr.study.spec import Study
from bhtpr.study.variables import StateVariable

MOST_LEVELS_LISTED = 100
NOTE = (
    "Press Authorize and give the API key. **Requests are real**: one sent from here is logged for good, "
    "so practise on a trial that you made for it."
)


def for_study(generic: dict[str, Any], study: Study) -> dict[str, Any]:
    schema, sent = deepcopy(generic), [each for each in study.state if each.column]
    # Relative to this document, so that it holds under any prefix that a proxy adds.
    schema["servers"], schema["info"]["description"] = [{"url": "."}], NOTE
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schema["components"]["schemas"]["TrialDecision"]["properties"]["action"]["enum"] = list(study.actions)

    fields = {each.key: _field(each) for each in sent}
    context = {each.key: each.levels[0] if each.levels else each.cuts[0] if each.cuts else 0 for each in sent}
    if column := study.columns.episode:
        fields[column] = {"type": ["number", "string"], "description": "The episode. Always required."}
        context[column] = 1
    if column := study.columns.available:
        fields.setdefault(column, {"description": "Optional. False or 0 rules out treatment."})
    if study.time.is_timestamp:
        fields.setdefault(
            TIME_ZONE, {"description": "Optional: the participant's, such as America/New_York."}
        )
    key = {"participant": "example", "time": "2027-01-31T08:30:00Z" if study.time.is_timestamp else 0}
    examples: dict[str, dict[str, Any]] = {
        "decisions": key | {"context": context, "available": True},
        "withdrawals": {"participant": "example"},
    }
    markers = study.missing_outcomes
    rewards = study.reward.range or range(1, len(markers) + 2)
    examples["outcomes"] = key | {
        "reward": next((each for each in rewards if each not in markers), rewards[0])
    }
    for path, example in examples.items():
        content = schema["paths"][f"/v1/{path}"]["post"]["requestBody"]["content"]["application/json"]
        content["example"], properties = example, content["schema"]["properties"]
        if "time" in example:
            properties["time"] |= _time(study) | {"examples": [key["time"]]}
        if "context" in example:
            properties["context"]["properties"] = fields
    return schema


def _time(study: Study) -> dict[str, Any]:
    if study.time.is_timestamp:
        return {"type": "string", "description": "An ISO 8601 timestamp, in UTC unless it gives an offset."}
    largest = int(MOST_POINTS * Steps.of(study).size)
    index = {"minimum": -largest, "maximum": largest}
    if len(study.columns.time) > 1:
        return index
    return index | {"type": "integer", "description": "The decision point's index."}


def _field(variable: StateVariable) -> dict[str, Any]:
    if not variable.levels:
        return {"type": ["number", "null"], "description": "A number, or null if it is missing."}
    level = {"description": "A level, or null if it is missing."}
    if variable.other is None and len(variable.levels) <= MOST_LEVELS_LISTED:
        return {"enum": [*variable.levels, None]} | level
    return {"examples": variable.levels[:MOST_LEVELS_LISTED]} | level
