"""Format 2: previous studies as rows, each decision's features, each policy's learner, and seals."""

import json
import time
from itertools import batched
from typing import Any

import numpy as np
from alembic import op
from sqlalchemy import Column, Connection, Integer, LargeBinary, Table, Text, text

from bhtpr.study.spec import Study
from bhtpr.trial.chain import Head, entries
from bhtpr.trial.store.arrays import pack, unpack
from bhtpr.trial.store.migrations.versions.v1_first_format import SAME_ROW, Whole, guard, key, unguard

revision = "2"
down_revision = "1"

LAST_ENTRY = (
    "(SELECT max(entry) FROM (SELECT max(entry) AS entry FROM events "
    "UNION ALL SELECT max(entry) FROM decisions UNION ALL SELECT max(entry) FROM outcomes) AS lasts)"
)
# A whole write in one round trip. Only under READ COMMITTED does it see what the lock's last holder did.
APPEND = f"""
CREATE FUNCTION append_entries(last_seen bigint, new_participants json, new_decisions json, new_outcomes json)
RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$ BEGIN
    IF NOT pg_try_advisory_xact_lock(422742421618)
        OR current_setting('transaction_isolation') <> 'read committed' THEN RETURN FALSE; END IF;
    IF {LAST_ENTRY} <> last_seen THEN RETURN FALSE; END IF;
    IF current_setting('synchronous_commit') = 'off' THEN SET LOCAL synchronous_commit = on; END IF;
    IF new_participants IS NOT NULL THEN
        INSERT INTO participants SELECT * FROM json_populate_recordset(NULL::participants, new_participants);
    END IF;
    IF new_decisions IS NOT NULL THEN
        INSERT INTO decisions SELECT * FROM json_populate_recordset(NULL::decisions, new_decisions);
    END IF;
    IF new_outcomes IS NOT NULL THEN
        INSERT INTO outcomes SELECT * FROM json_populate_recordset(NULL::outcomes, new_outcomes);
    END IF;
    RETURN TRUE;
END $$
"""
CLOCK = ("utc_offset", "offset_source", "offsets_seen")
# ANALYZE would keep samples of these, which no erasure could reach.
PERSONAL = {
    "participants": {"name": "text"},
    "decisions": dict.fromkeys(
        ["episode", "context", "sent_reason", "features", "probabilities", "seal"], "text"
    )
    | {"time": "bigint", "draw": "float8", "logged_at": "float8"}
    | dict.fromkeys(CLOCK, "integer"),
    "outcomes": {"reward": "float8", "logged_at": "float8", "seal": "text"},
}
LOG = ("decisions", "outcomes", "events")
NEW_LEARNER = {
    "changes": {},
    "learner": 2,
    "reason": "bhtpr was upgraded. Policies made after this come from a new version of the learner.",
}


def upgrade() -> None:
    connection = op.get_bind()
    frozen = connection.execute(text("SELECT study, previous FROM trial")).first()
    columns = Column("name", Text, nullable=False), Column("arrays", LargeBinary, nullable=False)
    previous_studies = op.create_table("previous_studies", key("number"), *columns)
    guard("previous_studies", "number = NEW.number")
    # Null in the rows so far, which cannot be changed. Their contexts give the same features.
    op.add_column("decisions", Column("features", Text))
    for column in CLOCK:
        op.add_column("decisions", Column(column, Integer))
    for table in LOG:
        op.add_column(table, Column("seal", Text))
    counted = Column("field", Text, primary_key=True), Column("times", Whole, nullable=False)
    op.create_table("refusals", key("hour"), key("participant"), *counted)
    op.add_column("policies", Column("learner", Integer, nullable=False, server_default="1"))
    with op.batch_alter_table("trial") as trial:
        trial.drop_column("previous")
    if connection.dialect.name == "sqlite":
        # There the table was copied, without its triggers.
        guard("trial", "TRUE")
    else:
        op.execute(APPEND)
        for table, types in PERSONAL.items():
            for column, kind in types.items():
                # Restating a column's type drops the samples so far.
                op.execute(f"ALTER TABLE {table} ALTER {column} SET STATISTICS 0, ALTER {column} TYPE {kind}")
    if frozen is not None:
        _carry_over(connection, frozen, previous_studies)
    # An older bhtpr that is still running must fail, not write entries that break the chain.
    for table in LOG:
        op.execute(
            f"CREATE TRIGGER {table}_sealed BEFORE INSERT ON {table} WHEN NEW.seal IS NULL "
            "BEGIN SELECT RAISE(ABORT, 'this trial has been upgraded, so upgrade bhtpr here too'); END"
            if connection.dialect.name == "sqlite"
            else f"ALTER TABLE {table} ADD CONSTRAINT upgrade_bhtpr_to_write CHECK (seal IS NOT NULL)"
        )


def _carry_over(connection: Connection, frozen: Any, previous_studies: Table) -> None:
    if len((observed := unpack(frozen.previous))["state"]):
        rows = pack(_rows(Study.from_json(frozen.study), observed))
        connection.execute(previous_studies.insert(), {"number": 1, "name": "Previous study", "arrays": rows})
    amend = (
        f"INSERT INTO events (entry, kind, subject, note, logged_at) VALUES ({LAST_ENTRY} + 1, 'amendment', 1"
    )
    connection.execute(text(f"{amend}, :note, :now)"), {"note": json.dumps(NEW_LEARNER), "now": time.time()})
    _seal(connection)


def _seal(connection: Connection) -> None:
    def query(statement: Any, **values: Any) -> Any:
        return connection.execute(statement, values)

    for table in LOG:
        unguard(table)
    head, unsealed = Head.first(query), entries(query)
    for batch in batched(unsealed, 4000, strict=False):
        seals: dict[str, list] = {}
        for entry in batch:
            head, seal = head.then(entry.table, entry.values)
            seals.setdefault(entry.table.name, []).append({"entry": entry.number, "seal": seal})
        for table, rows in seals.items():
            connection.execute(text(f"UPDATE {table} SET seal = :seal WHERE entry = :entry"), rows)
    for table in LOG:
        guard(table, SAME_ROW[table])


def _rows(study: Study, observed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Format 1 kept each row's state and next state, with -1 for unavailable and for unknown."""
    participant, state, following = observed["participant"], observed["state"], observed["next_state"]
    linked = (following >= 0) & (following < study.n_states)
    kept_next = np.append((participant[1:] == participant[:-1]) & (state[1:] == following[:-1]), False)
    # A row that was only ever a next state comes back, with no action.
    lost = np.flatnonzero(linked & ~kept_next)

    def whole(values: np.ndarray, of_lost: np.ndarray | float) -> np.ndarray:
        return np.insert(values, lost + 1, of_lost)

    linked, size = whole(linked, False), len(state) + len(lost)
    return {
        "participant": whole(participant, participant[lost]),
        "episode": np.append(0, np.cumsum(~linked[:-1])).astype(np.int32),
        "time": np.arange(size),
        "features": study.features_in(whole(state, following[lost])),
        "available": whole(observed["action"] >= 0, True),
        "action": whole(np.maximum(observed["action"], 0), -1),
        "probabilities": np.full((size, study.n_actions), np.nan),
        "outcome": whole(observed["outcome"], np.nan),
        "linked": linked,
        "ends": whole(following == study.n_states, False),
    }
