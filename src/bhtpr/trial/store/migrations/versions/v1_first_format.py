"""Format 1: the frozen protocol, the append-only log and the policies derived from it."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

revision = "1"
down_revision = None

Whole = BigInteger().with_variant(Integer, "sqlite")
REFUSAL = "the trial log is append-only"
ERASED = "EXISTS (SELECT 1 FROM events WHERE kind = 'erasure' AND subject = {})"
# The only changes allowed: removing the data of a participant whose erasure has been logged.
ALLOWED = {
    ("decisions", "DELETE"): ERASED.format("OLD.participant"),
    ("outcomes", "DELETE"): ERASED.format("(SELECT participant FROM decisions WHERE entry = OLD.decision)"),
    ("participants", "UPDATE"): "NEW.name IS NULL AND NEW.tag = OLD.tag AND NEW.number = OLD.number AND "
    + ERASED.format("OLD.number"),
}
# What makes two rows of a table the same row.
SAME_ROW = {
    "trial": "TRUE",
    "participants": "number = NEW.number OR tag = NEW.tag",
    "decisions": "entry = NEW.entry OR (participant = NEW.participant AND time = NEW.time)",
    "outcomes": "entry = NEW.entry",
    "events": "entry = NEW.entry",
    "policies": "number = NEW.number",
}


def key(name: str) -> Column:
    return Column(name, Whole, primary_key=True, autoincrement=False)


def _required(**types: type | BigInteger) -> list[Column]:
    return [Column(name, kind, nullable=False) for name, kind in types.items()]


def upgrade() -> None:
    op.create_table(
        "trial", *_required(study=Text, previous=LargeBinary, seed=Text, version=Text, logged_at=Double)
    )
    op.create_table("participants", key("number"), *_required(tag=Text), Column("name", Text))
    op.create_table(
        "decisions",
        key("entry"),
        *_required(participant=Whole, time=Whole),
        Column("episode", Text),
        *_required(context=Text, sent_available=Integer),
        Column("sent_reason", Text),
        Column("state", Integer),
        *_required(available=Integer),
        Column("reason", Text),
        *_required(probabilities=Text, draw=Double, action=Integer, policy=Integer),
        *_required(version=Text, logged_at=Double),
    )
    op.create_table(
        "outcomes",
        key("entry"),
        *_required(decision=Whole),
        Column("reward", Double),
        *_required(logged_at=Double),
    )
    op.create_table(
        "events",
        key("entry"),
        *_required(kind=Text),
        Column("subject", Whole),
        Column("removed", Whole),
        Column("note", Text),
        *_required(logged_at=Double),
    )
    op.create_table(
        "policies",
        key("number"),
        *_required(through=Whole, version=Text, logged_at=Double, arrays=LargeBinary),
    )
    op.create_index("participants_by_tag", "participants", ["tag"], unique=True)
    op.create_index("decisions_by_participant", "decisions", ["participant", "time"], unique=True)
    op.create_index("outcomes_by_decision", "outcomes", ["decision", "entry"])
    op.create_index("events_by_subject", "events", ["kind", "subject"])
    for table, same_row in SAME_ROW.items():
        guard(table, same_row)


def guard(table: str, same_row: str) -> None:
    """Make the table append-only."""
    if op.get_bind().dialect.name == "sqlite":
        _guard_sqlite(table, same_row)
    else:
        _guard_postgresql(table)


def unguard(table: str) -> None:
    on_sqlite = op.get_bind().dialect.name == "sqlite"
    for change in ("update", "delete", "insert" if on_sqlite else "truncate"):
        op.execute(f"DROP TRIGGER IF EXISTS {table}_{change}{'' if on_sqlite else f' ON {table}'}")


def _guard_sqlite(table: str, same_row: str) -> None:
    refused = {change: f"NOT ({ALLOWED.get((table, change), 'FALSE')})" for change in ("UPDATE", "DELETE")}
    # INSERT OR REPLACE would otherwise remove a row without firing the trigger on DELETE.
    refused["INSERT"] = f"EXISTS (SELECT 1 FROM {table} WHERE {same_row})"
    for change, condition in refused.items():
        op.execute(
            f"CREATE TRIGGER {table}_{change.lower()} BEFORE {change} ON {table} WHEN {condition} "
            f"BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END"
        )


def _guard_postgresql(table: str) -> None:
    for change, scope in (("UPDATE", "ROW"), ("DELETE", "ROW"), ("TRUNCATE", "STATEMENT")):
        name = f"{table}_{change.lower()}"
        op.execute(
            f"CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            f"IF {ALLOWED.get((table, change), 'FALSE')} THEN RETURN COALESCE(NEW, OLD); END IF; "
            f"RAISE EXCEPTION '{REFUSAL}'; END $$"
        )
        op.execute(
            f"CREATE TRIGGER {name} BEFORE {change} ON {table} FOR EACH {scope} EXECUTE FUNCTION {name}()"
        )
