"""What a live context says beyond the state: availability and time zone, and names that are misspelled."""

from collections.abc import Collection, Mapping
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from bhtpr.files.cells import MISSING_TEXT, meaning, quoted
from bhtpr.files.headers import simplified
from bhtpr.study.spec import Study
from bhtpr.study.times import zone_named
from bhtpr.study.variables import ContextError, availability_of

TIME_ZONE, AVAILABLE, REASON = "time_zone", "available", "unavailable_reason"
_NO_REASON = MISSING_TEXT | {"none"}
# Of one word to another, by difflib's ratio: one slip in five letters.
LIKENESS = 0.8


def availability_names(study: Study) -> tuple[str, ...]:
    return tuple(dict.fromkeys([study.columns.available or AVAILABLE, AVAILABLE, REASON]))


def is_available(study: Study, context: Mapping[str, Any], reason: str | None = None) -> bool:
    """False if there is a reason not to be, or the context says so."""
    if any(each and meaning(each) not in _NO_REASON for each in (reason, context.get(REASON))):
        return False
    for name in availability_names(study)[:-1]:
        try:
            if context.get(name) is not None and availability_of(context[name]) != 1:
                return False
        except ValueError as error:
            # Under a name that the study file does not give, other words are the team's own business.
            if name == study.columns.available:
                raise ContextError(name, context[name], str(error)) from None
    return True


def zone_of(study: Study, zone: Any) -> ZoneInfo | None:
    """The one that a context's `time_zone` names. Only a cap by calendar days needs it to be right."""
    found = zone_named(zone)
    if zone is not None and not found and study.policy.has_daily_cap:
        raise ContextError(TIME_ZONE, zone, 'is not the name of a time zone, such as "America/New_York".')
    return found


def check_spelling(study: Study, names: Collection[str]) -> None:
    """Refuse a name that is nearly one which the study reads, when that one is absent."""
    wanted = (*study.context_columns, *availability_names(study))
    if study.time.is_timestamp and study.policy.has_daily_cap:
        wanted += (TIME_ZONE,)
    if slip := _misspelling(wanted, tuple(names)):
        right, wrong = slip
        remedy = f"Correct the name, or send {quoted(right)} too, if only as null."
        raise ContextError(wrong, wrong, f"is under a name that looks like {quoted(right)}. {remedy}")


@lru_cache(256)
def _misspelling(wanted: tuple[str, ...], sent: tuple[str, ...]) -> tuple[str, str] | None:
    absent = [name for name in wanted if name not in sent]
    others = [name for name in sent if name not in wanted]
    return next(((right, name) for right in absent for name in others if _is_slip(right, name)), None)


def _is_slip(right: str, sent: str) -> bool:
    """Whole words must differ by little, so that `steps_30` and `steps_60` are two columns."""
    ours, theirs = simplified(right).split("_"), simplified(sent).split("_")
    if "".join(ours) == "".join(theirs):
        return True
    differing = [(one, other) for one, other in zip(ours, theirs, strict=False) if one != other]
    if len(ours) != len(theirs) or len(differing) != 1 or not "".join(differing[0]).isalpha():
        return False
    return SequenceMatcher(None, *differing[0]).ratio() >= LIKENESS
