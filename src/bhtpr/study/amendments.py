"""Changes to the `[policy]` of a trial that is under way."""

import json
from collections.abc import Mapping
from typing import Any

from bhtpr.errors import InputError
from bhtpr.files.settings import did_you_mean
from bhtpr.study.spec import Study

AMENDABLE = (
    "method",
    "bounds",
    "fallback",
    "cap",
    "dose_spacing",
    "point_spacing",
    "time_zone",
    "run_in",
    "update_every",
    "update_automatically",
)


def amended(study: Study, changes: Mapping[str, Any]) -> Study:
    """The study with these keys of `[policy]` replaced. Something must change."""
    for key in changes:
        if key not in AMENDABLE:
            hint = did_you_mean(key, AMENDABLE) or f" These can: {', '.join(AMENDABLE)}."
            raise InputError(f"{key!r} cannot be amended.{hint}")
    new = with_policy(study, changes)
    for cap in new.policy.cap if "cap" in changes else ():
        if isinstance(cap.within, int) and cap.doses >= cap.within:
            raise InputError(f"A cap of {cap.doses} doses in {cap.within} decision points would never bind.")
    if not differences(study, new):
        raise InputError("The amendment changes nothing. Give a new method, bounds, caps or schedule.")
    return new


def with_policy(study: Study, changes: Mapping[str, Any]) -> Study:
    return study.changed("The amendment", policy=study.policy.model_dump() | dict(changes))


def differences(old: Study, new: Study) -> dict[str, Any]:
    """The keys of `[policy]` that differ, with their new values as JSON has them."""
    before, after = (json.loads(each.policy.model_dump_json()) for each in (old, new))
    return {key: value for key, value in after.items() if value != before[key]}


def changes_in_file(first: Study, current: Study, proposed: Study) -> dict[str, Any]:
    """What an edited study file changes, if that is only its `[policy]`."""
    before, after = current.model_dump(), proposed.model_dump()
    if others := [key for key in after if key not in ("policy", "margins") and after[key] != before[key]]:
        raise InputError(
            f"The study file differs from the trial's in {', '.join(others)}, and only [policy] can be "
            "amended. Undo the other changes, or start a new trial."
        )
    # A setting that the file leaves to its default stays as frozen, even if that default has since changed.
    stated = {*AMENDABLE, *proposed.policy.model_fields_set}
    changes = {key: value for key, value in differences(current, proposed).items() if key in stated}
    if undone := [key for key in changes if key not in differences(first, proposed)]:
        raise InputError(
            f"The study file would undo an earlier amendment of {', '.join(undone)}. Copy the values in "
            "force into it (`status` lists them), or to go back, amend those keys by name."
        )
    return changes
