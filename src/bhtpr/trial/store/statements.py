"""The statements that logging and following the log need. Each is compiled once."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sqlalchemy import (
    Column,
    Insert,
    Select,
    Table,
    bindparam,
    case,
    delete,
    func,
    insert,
    null,
    select,
    text,
    update,
)

from bhtpr.trial.store.tables import (
    decisions,
    events,
    outcomes,
    participants,
    policies,
    previous_studies,
    refusals,
    trial,
)

# Runs a statement with values bound by name, and gives something with `fetchone` and `fetchall`.
type Query = Callable[..., Any]
ENTRIES_AT_ONCE = 4000


class NewRows(NamedTuple):
    participants: list[dict[str, Any]]
    decisions: list[dict[str, Any]]
    outcomes: list[dict[str, Any]]


def _insert(table: Table) -> Insert:
    return insert(table).values({column.name: bindparam(column.name) for column in table.columns})


def _between(query: Select, entry: Column) -> Select:
    return query.where(entry > bindparam("low"), entry <= bindparam("high")).order_by(entry)


_LOG = events, decisions, outcomes
ADD_ROWS = _insert(participants), _insert(decisions), _insert(outcomes)
ADD_EVENT, ADD_POLICY = _insert(events), _insert(policies)

LAST_ENTRIES = select(*(select(func.max(t.c.entry)).scalar_subquery() for t in _LOG))
NEXT_ENTRIES = select(
    *(select(func.min(t.c.entry)).where(t.c.entry > bindparam("low")).scalar_subquery() for t in _LOG)
)
EVENTS_AFTER = select(*events.c[:-1]).where(events.c.entry > bindparam("entry")).order_by(events.c.entry)
POLICY = select(*policies.c["through", "learner", "version", "arrays"])
POLICY = POLICY.where(policies.c.number == bindparam("number"))
LEARNED_THROUGH = select(*policies.c["number", "through"])
TRIAL = select(trial)
PREVIOUS_STUDIES = select(previous_studies).order_by(previous_studies.c.number)

_people = select(participants.c.number, participants.c.name)
PARTICIPANT = _people.where(participants.c.tag == bindparam("tag"))
PARTICIPANTS_BETWEEN = _between(_people.where(participants.c.name.is_not(None)), participants.c.number)
EVERYONE = select(participants.c.name, participants.c.tag)
ERASED_TAGS = select(participants.c.tag).where(participants.c.name.is_(None))

_logged = select(
    *decisions.c["entry", "participant", "time", "episode", "features", "state", "available", "reason"],
    *decisions.c["probabilities", "draw", "action", "policy", "logged_at"],
    *decisions.c["utc_offset", "offset_source", "offsets_seen"],
    case((decisions.c.features.is_(None), decisions.c.context)),
)
DECISIONS_BETWEEN = _between(_logged, decisions.c.entry)
REQUESTS_BETWEEN = DECISIONS_BETWEEN.add_columns(*decisions.c["context", "sent_available", "sent_reason"])
OUTCOMES_BETWEEN = _between(select(*outcomes.c["entry", "decision", "reward"]), outcomes.c.entry)
FIRST_REQUEST = select(*decisions.c["context", "sent_available", "sent_reason"])
FIRST_REQUEST = FIRST_REQUEST.where(decisions.c.entry == bindparam("entry"))

_theirs = decisions.c.participant == bindparam("participant")
_their_outcomes = outcomes.c.decision.in_(select(decisions.c.entry).where(_theirs))
THEIR_DECISIONS = select(decisions, participants.c.tag).where(_theirs)
THEIR_DECISIONS = THEIR_DECISIONS.outerjoin(participants, participants.c.number == decisions.c.entry)
THEIR_OUTCOMES = select(outcomes, null()).where(_their_outcomes)
ERASE = (
    delete(outcomes).where(_their_outcomes),
    delete(decisions).where(_theirs),
    delete(refusals).where(refusals.c.participant == bindparam("participant")),
    update(participants).where(participants.c.number == bindparam("participant")).values(name=null()),
)

ENTRIES_BETWEEN = {table: _between(select(table), table.c.entry) for table in _LOG}
TAGS_BETWEEN = _between(select(participants.c.number, participants.c.tag), participants.c.number)
WHOLE_POLICY = select(policies).where(policies.c.number == bindparam("number"))
SEAL = select(
    func.coalesce(*(select(t.c.seal).where(t.c.entry == bindparam("entry")).scalar_subquery() for t in _LOG))
)
ROWS_BEYOND = select(
    *(
        select(func.count()).where(each > bindparam("entry")).scalar_subquery()
        for each in (policies.c.through, participants.c.number)
    )
)

COUNT_REFUSAL = text(
    "INSERT INTO refusals VALUES (:hour, :participant, :field, 1) "
    "ON CONFLICT (hour, participant, field) DO UPDATE SET times = refusals.times + 1"
)
FORGET_REFUSALS = delete(refusals).where(refusals.c.hour <= bindparam("hour"))
REFUSALS_AFTER = (
    select(refusals.c.participant, refusals.c.field, func.sum(refusals.c.times))
    .where(refusals.c.hour > bindparam("hour"))
    .group_by(refusals.c.participant, refusals.c.field)
)


def pages(query: Query, low: int, last: int) -> Iterator[tuple[int, int]]:
    """Ranges (low, high] that hold every entry up to `last`, and pass over long gaps."""
    while low < last:
        if last - low > ENTRIES_AT_ONCE:
            low = min(filter(None, query(NEXT_ENTRIES, low=low).fetchone())) - 1
        yield low, (low := min(low + ENTRIES_AT_ONCE, last))


def last_entries(query: Query) -> list[int]:
    """Of the events, the decisions and the outcomes."""
    return [entry or 0 for entry in query(LAST_ENTRIES).fetchone()]
