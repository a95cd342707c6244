"""The columns of an export, for a `Cohort` and a live trial alike."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from bhtpr import __version__
from bhtpr.engine.engine import FALLBACKS, REASONS
from bhtpr.engine.growing_log import Decisions
from bhtpr.files.headers import simplified
from bhtpr.study.reading.layout import EXPORT_MARK, EXPORT_VERSION, export_name
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING

# Values under yet more names go together, as JSON, in one last column.
MOST_CONTEXT_COLUMNS = 1000
LOGGED = pl.Schema(
    {
        "participant": pl.String,
        "time": pl.Int64,
        "episode": pl.String,
        "available": pl.Int8,
        "action": pl.Int8,
        "reward": pl.Float64,
        "state": pl.Int32,
        "policy": pl.Int32,
        "reason": pl.String,
        "sent_reason": pl.String,
        "draw": pl.Float64,
        "logged_at": pl.Float64,
        "version": pl.String,
        "amendment": pl.Int32,
    }
)


def fixed_columns(
    study: Study, logged: pl.DataFrame, probabilities: np.ndarray, features: np.ndarray
) -> pl.DataFrame:
    """All but the context. `logged` has the columns of LOGGED."""
    fell_back = pl.col("reason").is_in([reason.value for reason in FALLBACKS]).fill_null(False)
    fell_back &= pl.col("available") == 1
    each = range(study.n_actions if study.n_actions > 2 else 0)
    derived = [(export_name(variable.key), at) for at, variable in enumerate(study.state) if variable.recent]
    # A state variable keeps its name in every export, so this column gives way.
    taken = any(simplified(variable.key) == "amendment" for variable in study.state)
    return logged.select(
        "participant",
        pl.col("time").cast(pl.Datetime("us", "UTC") if study.time.is_timestamp else pl.Int64),
        *(["episode"] if study.columns.episode else []),
        "available",
        "action",
        pl.Series("probability", probabilities[:, 1:].sum(axis=1).clip(max=1)),
        *(pl.Series(f"probability_{action}", probabilities[:, action]) for action in each),
        "reward",
        "policy",
        "state",
        fell_back.cast(pl.Int8).alias("fallback"),
        "reason",
        pl.col("sent_reason").alias("unavailable_reason"),
        "draw",
        (pl.col("logged_at") * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC")),
        "version",
        pl.col("amendment").alias("bhtpr_amendment" if taken else "amendment"),
        pl.repeat(EXPORT_VERSION, pl.len(), dtype=pl.Int8).alias(EXPORT_MARK),
        *(pl.Series(name, features[:, at], nan_to_null=True) for name, at in derived),
    )


def decision_columns(
    study: Study, decisions: Decisions, names: list[str], episodes: list[str], amendments: Sequence[int] = ()
) -> pl.DataFrame:
    """The same from an engine's log. `amendments` are how many decisions came before each."""
    rows, features, probabilities = decisions

    def named(texts: Sequence[str | None], field: str) -> pl.Series:
        return pl.Series(texts, dtype=pl.String).gather(rows[field].copy())

    logged = {
        "participant": named(names, "participant"),
        "episode": named(episodes, "episode") if study.columns.episode else None,
        "reward": pl.Series(rows["sent_outcome"].copy(), nan_to_null=True),
        "state": pl.Series(rows["state"].copy()).replace(MISSING, None),
        "reason": named(REASONS, "reason"),
        "version": pl.repeat(__version__, len(rows), eager=True),
        "amendment": np.searchsorted(amendments, np.arange(len(rows)), side="right"),
    }
    logged |= {name: rows[name].copy() for name in ("time", "available", "action", "policy", "draw")}
    frame = pl.DataFrame({name: logged.get(name) for name in LOGGED}).cast(LOGGED)
    return fixed_columns(study, frame, probabilities, features)


class ContextTitles:
    """Gives every name in the contexts a column, the study's own first, clashing with no other."""

    def __init__(self, study: Study, fixed: Sequence[str]) -> None:
        self._titles = {name: export_name(name) for name in study.context_columns}
        self._taken = {simplified(title) for title in (*fixed, *self._titles.values())}

    def including(self, names: Iterable[str]) -> Mapping[str, str]:
        for name in names:
            if name not in self._titles and len(self._titles) < MOST_CONTEXT_COLUMNS:
                title = export_name(name)
                while simplified(title) in self._taken:
                    title = f"context_{title}"
                self._titles[name] = title
                self._taken.add(simplified(title))
        return self._titles


def context_column(title: str, values: list) -> pl.Series:
    """A column of the narrowest type that holds every value."""
    types = set(map(type, values))
    holders = ((str, pl.String), (float, pl.Float64), (int, pl.Int64), (bool, pl.Boolean))
    return pl.Series(
        title, values, next((held for kind, held in holders if kind in types), pl.Null), strict=False
    )
