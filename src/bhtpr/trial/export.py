"""The log as one table, for analysis and for use as a later trial's previous study."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from sqlalchemy import Connection, Row, select

from bhtpr.errors import InputError
from bhtpr.files.archive import replacing
from bhtpr.files.headers import simplified
from bhtpr.files.tables import write_table
from bhtpr.study.reading.layout import EXPORT_MARK, EXPORT_VERSION, export_name
from bhtpr.study.spec import Study
from bhtpr.trial.protocol import FALLBACKS
from bhtpr.trial.store.database import batches
from bhtpr.trial.store.tables import decisions, outcomes, participants

# Values under yet more names go together, as JSON, in one last column.
MOST_CONTEXT_COLUMNS = 1000
LOGGED = pl.Schema(
    {
        "participant": pl.String,
        "time": pl.Int64,
        "episode": pl.String,
        "available": pl.Int8,
        "action": pl.Int8,
        "probabilities": pl.String,
        "reward": pl.Float64,
        "state": pl.Int32,
        "policy": pl.Int32,
        "reason": pl.String,
        "sent_reason": pl.String,
        "draw": pl.Float64,
        "logged_at": pl.Float64,
        "version": pl.String,
    }
)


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


def _frames(study: Study, connection: Connection) -> Iterator[pl.DataFrame]:
    reward = select(outcomes.c.reward).where(outcomes.c.decision == decisions.c.entry)
    columns = dict(decisions.c.items()) | {
        "participant": participants.c.name,
        "reward": reward.order_by(outcomes.c.entry.desc()).limit(1).scalar_subquery(),
    }
    query = (
        select(*(columns[name] for name in LOGGED), decisions.c.context)
        .join_from(decisions, participants, participants.c.number == decisions.c.participant)
        .order_by(participants.c.name, decisions.c.time)
    )
    context = _ContextColumns(study, _fixed_columns(study, []).columns)
    for rows in chain([[]], batches(connection, query)):
        yield _fixed_columns(study, rows).hstack(context.of(rows))


def _fixed_columns(study: Study, rows: Sequence[Row]) -> pl.DataFrame:
    logged = pl.DataFrame(list(zip(*rows, strict=True))[:-1] or None, LOGGED, orient="col")
    chances = pl.col("probabilities").str.strip_chars("[]").str.split(", ").cast(pl.List(pl.Float64))
    fell_back = pl.col("reason").is_in([reason.value for reason in FALLBACKS]).fill_null(False)
    each = range(study.n_actions if study.n_actions > 2 else 0)
    return logged.select(
        "participant",
        pl.col("time").cast(pl.Datetime("us", "UTC") if study.time.is_timestamp else pl.Int64),
        *(["episode"] if study.columns.episode else []),
        "available",
        "action",
        chances.list.slice(1).list.sum().alias("probability"),
        *(chances.list.get(action).alias(f"probability_{action}") for action in each),
        "reward",
        "policy",
        "state",
        fell_back.cast(pl.Int8).alias("fallback"),
        "reason",
        pl.col("sent_reason").alias("unavailable_reason"),
        "draw",
        (pl.col("logged_at") * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC")),
        "version",
        pl.repeat(EXPORT_VERSION, pl.len(), dtype=pl.Int8).alias(EXPORT_MARK),
    )


class _ContextColumns:
    """Gives every name in the contexts a column, the study's own first, clashing with no other."""

    def __init__(self, study: Study, fixed: Sequence[str]) -> None:
        self._titles = {name: export_name(name) for name in study.context_columns}
        self._taken = {simplified(title) for title in (*fixed, *self._titles.values())}

    def of(self, rows: Sequence[Row]) -> list[pl.Series]:
        contexts = json.loads(f"[{','.join(row[-1] for row in rows)}]")
        names = dict.fromkeys(chain.from_iterable(contexts))
        for name in names:
            if name not in self._titles and len(self._titles) < MOST_CONTEXT_COLUMNS:
                title = export_name(name)
                while simplified(title) in self._taken:
                    title = f"context_{title}"
                self._titles[name] = title
                self._taken.add(simplified(title))
        columns = [_column(title, [c.get(name) for c in contexts]) for name, title in self._titles.items()]
        if names.keys() - self._titles.keys():
            others = [{name: c[name] for name in c if name not in self._titles} for c in contexts]
            columns.append(pl.Series("other_context", [json.dumps(other) for other in others]))
        return columns


def _column(title: str, values: list) -> pl.Series:
    """A column of the narrowest type that holds every value."""
    types = set(map(type, values))
    holders = ((str, pl.String), (float, pl.Float64), (int, pl.Int64), (bool, pl.Boolean))
    return pl.Series(
        title, values, next((held for kind, held in holders if kind in types), pl.Null), strict=False
    )
