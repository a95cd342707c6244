"""The tables of the current format. The migrations create them, with the triggers that forbid changes.

Decisions, outcomes and events share one gapless numbering, `entry`. Writers hold a lock from choosing a
number until they commit, so "every entry up to n" is the same set of rows for every reader, for ever.
Each has a `seal`, its last column, which trial/chain.py explains.
"""

from enum import StrEnum

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

# SQLite stores a table in key order only if the key's type is spelled INTEGER.
Whole = BigInteger().with_variant(Integer, "sqlite")
metadata = MetaData()


class Event(StrEnum):
    POLICY = "policy"
    FAILED_UPDATE = "failed_update"
    PAUSE = "pause"  # of the learned policy alone: the fallback still treats
    PAUSE_TREATMENT = "pause_treatment"
    RESUME = "resume"
    WITHDRAWAL = "withdrawal"
    ERASURE = "erasure"
    AMENDMENT = "amendment"


trial = Table(
    "trial",
    metadata,
    Column("study", Text, nullable=False),
    Column("seed", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("logged_at", Double, nullable=False),
)

previous_studies = Table(
    "previous_studies",
    metadata,
    Column("number", Whole, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),
    Column("arrays", LargeBinary, nullable=False),
)

participants = Table(
    "participants",
    metadata,
    # The entry of the participant's first decision, or of a withdrawal before any.
    Column("number", Whole, primary_key=True, autoincrement=False),
    # A keyed hash of the id. It outlives an erasure, which sets `name` to null, and keeps the id closed.
    Column("tag", Text, nullable=False),
    Column("name", Text),
    Index("participants_by_tag", "tag", unique=True),
)

decisions = Table(
    "decisions",
    metadata,
    Column("entry", Whole, primary_key=True, autoincrement=False),
    Column("participant", Whole, nullable=False),
    Column("time", Whole, nullable=False),
    Column("episode", Text),
    Column("context", Text, nullable=False),
    Column("sent_available", Integer, nullable=False),
    Column("sent_reason", Text),
    Column("state", Integer),
    Column("available", Integer, nullable=False),
    Column("reason", Text),
    Column("probabilities", Text, nullable=False),
    Column("draw", Double, nullable=False),
    Column("action", Integer, nullable=False),
    Column("policy", Integer, nullable=False),
    Column("version", Text, nullable=False),
    Column("logged_at", Double, nullable=False),
    # As the policy saw them, derived ones too. Null in rows that were logged in format 1.
    Column("features", Text),
    # The `Clock` of engine/clocks.py. Null in format 1, and the first two for an index.
    Column("utc_offset", Integer),
    Column("offset_source", Integer),
    Column("offsets_seen", Integer),
    Column("seal", Text),
    Index("decisions_by_participant", "participant", "time", unique=True),
)

outcomes = Table(
    "outcomes",
    metadata,
    Column("entry", Whole, primary_key=True, autoincrement=False),
    Column("decision", Whole, nullable=False),
    # Null if one of the study's missing-value markers was sent.
    Column("reward", Double),
    Column("logged_at", Double, nullable=False),
    Column("seal", Text),
    Index("outcomes_by_decision", "decision", "entry"),
)

events = Table(
    "events",
    metadata,
    Column("entry", Whole, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False),
    # The number of a policy, a participant or an amendment.
    Column("subject", Whole),
    # How many entries an erasure removed.
    Column("removed", Whole),
    # Where an update failed, or as JSON what an amendment changed or an erasure kept.
    Column("note", Text),
    Column("logged_at", Double, nullable=False),
    Column("seal", Text),
    Index("events_by_subject", "kind", "subject"),
)

policies = Table(
    "policies",
    metadata,
    Column("number", Whole, primary_key=True, autoincrement=False),
    # It was learned from every entry up to this one.
    Column("through", Whole, nullable=False),
    Column("version", Text, nullable=False),
    Column("logged_at", Double, nullable=False),
    Column("arrays", LargeBinary, nullable=False),
    # The version of the method that made it.
    Column("learner", Integer, nullable=False, server_default="1"),
)

# The one table that is not append-only.
refusals = Table(
    "refusals",
    metadata,
    Column("hour", Whole, primary_key=True, autoincrement=False),
    Column("participant", Whole, primary_key=True, autoincrement=False),
    Column("field", Text, primary_key=True),
    Column("times", Whole, nullable=False),
)
