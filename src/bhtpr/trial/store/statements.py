"""The statements that logging and following the log need. Each is compiled once."""

from collections.abc import Callable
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
    update,
)

from bhtpr.trial.store.tables import decisions, events, outcomes, participants, policies, previous_studies

# Runs a statement with values bound by name, and gives something with `fetchone` and `fetchall`.
Query = Callable[..., Any]


class NewRows(NamedTuple):
    participants: list[dict[str, Any]]
    decisions: list[dict[str, Any]]
    outcomes: list[dict[str, Any]]


def _insert(table: Table) -> Insert:
    return insert(table).values({column.name: bindparam(column.name) for column in table.columns})


def _between(query: Select, entry: Column) -> Select:
    return query.where(entry > bindparam("low"), entry <= bindparam("high")).order_by(entry)


ADD_ROWS = _insert(participants), _insert(decisions), _insert(outcomes)
ADD_EVENT, ADD_POLICY = _insert(events), _insert(policies)

LAST_ENTRIES = select(*(select(func.max(t.c.entry)).scalar_subquery() for t in (events, decisions, outcomes)))
EVENTS_AFTER = select(events).where(events.c.entry > bindparam("entry")).order_by(events.c.entry)
POLICY = select(*policies.c["through", "learner", "version", "arrays"])
POLICY = POLICY.where(policies.c.number == bindparam("number"))
PREVIOUS_STUDIES = select(*previous_studies.c["name", "arrays"]).order_by(previous_studies.c.number)

_people = select(participants.c.number, participants.c.name)
PARTICIPANT = _people.where(participants.c.tag == bindparam("tag"))
PARTICIPANTS_BETWEEN = _between(_people.where(participants.c.name.is_not(None)), participants.c.number)
ERASED_TAGS = select(participants.c.tag).where(participants.c.name.is_(None))

_logged = select(
    *decisions.c["entry", "participant", "time", "episode", "features", "state", "available", "reason"],
    *decisions.c["probabilities", "draw", "action", "policy", "logged_at"],
    case((decisions.c.features.is_(None), decisions.c.context)),
)
DECISIONS_BETWEEN = _between(_logged, decisions.c.entry)
REQUESTS_BETWEEN = DECISIONS_BETWEEN.add_columns(decisions.c.context, decisions.c.sent_available)
OUTCOMES_BETWEEN = _between(select(*outcomes.c["entry", "decision", "reward"]), outcomes.c.entry)
FIRST_REQUEST = select(*decisions.c["context", "sent_available", "sent_reason"])
FIRST_REQUEST = FIRST_REQUEST.where(decisions.c.entry == bindparam("entry"))

_theirs = decisions.c.participant == bindparam("participant")
_their_outcomes = outcomes.c.decision.in_(select(decisions.c.entry).where(_theirs))
COUNT_THEIR_ENTRIES = select(
    select(func.count()).where(_theirs).scalar_subquery()
    + select(func.count()).where(_their_outcomes).scalar_subquery()
)
ERASE = (
    delete(outcomes).where(_their_outcomes),
    delete(decisions).where(_theirs),
    update(participants).where(participants.c.number == bindparam("participant")).values(name=null()),
)


def last_entries(query: Query) -> list[int]:
    """Of the events, the decisions and the outcomes."""
    return [entry or 0 for entry in query(LAST_ENTRIES).fetchone()]
