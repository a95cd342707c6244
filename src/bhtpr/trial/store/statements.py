"""The statements that run under the write lock."""

from sqlalchemy import Insert, Table, bindparam, delete, func, insert, literal_column, null, select, update

from bhtpr.trial.store.tables import decisions, events, outcomes, participants, policies


def _insert(table: Table) -> Insert:
    return insert(table).values({column.name: bindparam(column.name) for column in table.columns})


ADD_PARTICIPANT, ADD_DECISION, ADD_OUTCOME = _insert(participants), _insert(decisions), _insert(outcomes)
ADD_EVENT, ADD_POLICY = _insert(events), _insert(policies)

LAST_ENTRIES = select(*(select(func.max(t.c.entry)).scalar_subquery() for t in (events, decisions, outcomes)))
EVENTS_AFTER = (
    select(events.c.entry, events.c.kind, events.c.subject)
    .where(events.c.entry > bindparam("entry"))
    .order_by(events.c.entry)
)
POLICY = select(policies.c.arrays).where(policies.c.number == bindparam("number"))

PARTICIPANT = select(participants.c.number, participants.c.name).where(participants.c.tag == bindparam("tag"))
PARTICIPANT_AND_DECISION = PARTICIPANT.add_columns(
    *decisions.c["entry", "episode", "context", "sent_available", "sent_reason"],
    *decisions.c["state", "available", "reason", "probabilities", "draw", "action", "policy"],
).outerjoin(
    decisions, (decisions.c.participant == participants.c.number) & (decisions.c.time == bindparam("time"))
)

_theirs = decisions.c.participant == bindparam("participant")
_near = select(decisions.c.time, decisions.c.action).where(_theirs)
_near = _near.limit(bindparam("reach")).offset(literal_column("0"))
DECISIONS_BEFORE = _near.where(decisions.c.time < bindparam("time")).order_by(decisions.c.time.desc())
DECISIONS_AFTER = _near.where(decisions.c.time > bindparam("time")).order_by(decisions.c.time)
OUTCOMES = (
    select(outcomes.c.reward).where(outcomes.c.decision == bindparam("decision")).order_by(outcomes.c.entry)
)

EPISODE_OUTCOMES = (
    select(decisions.c.time, outcomes.c.reward)
    .join_from(decisions, outcomes, outcomes.c.decision == decisions.c.entry)
    .where(_theirs, decisions.c.episode.is_not_distinct_from(bindparam("episode")))
    .order_by(outcomes.c.entry)
)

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
