"""The log as one table, for analysis and for use as a later trial's previous study."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from sqlalchemy import Connection, Row, select

from bhtpr.engine.export import LOGGED, ContextTitles, context_column, fixed_columns
from bhtpr.errors import InputError
from bhtpr.files.archive import replacing
from bhtpr.files.tables import write_table
from bhtpr.study.spec import Study
from bhtpr.trial.store.arrays import from_texts
from bhtpr.trial.store.database import batches
from bhtpr.trial.store.tables import Event, decisions, events, outcomes, participants


def export(study: Study, connection: Connection, path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".tsv", ".parquet"):
        raise InputError(f"Cannot write {path}: the name must end in .csv, .tsv or .parquet.")
    # Batches wait on disk, because the context's columns and types are known only at the end.
    with replacing(path) as draft, TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        parts, finished = [], Path(folder, f"export{path.suffix}")
        for number, frame in enumerate(_frames(study, connection)):
            parts.append(Path(folder, f"{number}.parquet"))
            frame.write_parquet(parts[-1])
        scans = [pl.scan_parquet(part, glob=False) for part in parts]
        empty = pl.concat([scan.clear() for scan in scans], how="diagonal_relaxed").collect()
        empty = empty.cast({pl.Null: pl.String})
        write_table(pl.concat([empty.lazy(), *scans], how="diagonal_relaxed"), finished)
        finished.chmod(0o600)
        finished.replace(draft)


def exported(study: Study, connection: Connection) -> pl.DataFrame:
    """The same in memory."""
    return pl.concat(_frames(study, connection), how="diagonal_relaxed").cast({pl.Null: pl.String})


def _frames(study: Study, connection: Connection) -> Iterator[pl.DataFrame]:
    reward = select(outcomes.c.reward).where(outcomes.c.decision == decisions.c.entry)
    columns = dict(decisions.c.items()) | {
        "participant": participants.c.name,
        "reward": reward.order_by(outcomes.c.entry.desc()).limit(1).scalar_subquery(),
    }
    columns["amendment"] = decisions.c.entry
    query = (
        select(*(columns[name] for name in (*LOGGED, "probabilities", "features", "context")))
        .join_from(decisions, participants, participants.c.number == decisions.c.participant)
        .order_by(participants.c.name, decisions.c.time)
    )
    amended_at = sorted(
        connection.scalars(select(events.c.entry).where(events.c.kind == Event.AMENDMENT.value))
    )
    empty = _fixed_columns(study, [], amended_at)
    titles = ContextTitles(study, empty.columns)
    for rows in chain([[]], batches(connection, query)):
        try:
            frame = _fixed_columns(study, rows, amended_at).hstack(_context_columns(titles, rows))
        except pl.exceptions.PolarsError as error:
            raise ValueError("a logged value does not fit its column") from error
        yield frame


def _fixed_columns(study: Study, rows: Sequence[Row], amended_at: list[int]) -> pl.DataFrame:
    *logged, entries, chances, features, _ = list(zip(*rows, strict=True)) or [()] * (len(LOGGED) + 3)
    frame = pl.DataFrame(
        [*map(list, logged), np.searchsorted(amended_at, entries).tolist()], LOGGED, orient="col"
    )
    found = from_texts(features, len(study.state)) if study.has_derived else np.zeros(0)
    return fixed_columns(study, frame, from_texts(chances, study.n_actions), found)


def _context_columns(titles: ContextTitles, rows: Sequence[Row]) -> list[pl.Series]:
    contexts = json.loads(f"[{','.join(row[-1] for row in rows)}]")
    names = dict.fromkeys(chain.from_iterable(contexts))
    titled = titles.including(names)
    columns = [context_column(title, [c.get(name) for c in contexts]) for name, title in titled.items()]
    if names.keys() - titled.keys():
        others = [{name: c[name] for name in c if name not in titled} for c in contexts]
        columns.append(pl.Series("other_context", [json.dumps(other) for other in others]))
    return columns
