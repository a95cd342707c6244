"""How a trial is going, and what needs attention. Nothing here names a participant."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl
from sqlalchemy import Connection, Row, select

from bhtpr.study.spec import Study
from bhtpr.trial.history import History, events_in
from bhtpr.trial.learning import latest_policy
from bhtpr.trial.protocol import Reason, unpack
from bhtpr.trial.standing import Standing
from bhtpr.trial.store.tables import Event, policies

# Shares are judged over the most recent decisions, so that an alert appears and clears quickly.
RECENT = 200
MISSING_CONTEXT_SHARES = {"red": 0.25, "yellow": 0.0}
MISSING_OUTCOME_SHARES = {"red": 0.5, "yellow": 0.2}
FEWEST_FOR_RED = 10
FREE_BYTES = {"red": 100e6, "yellow": 1e9}
SILENT_HOURS = 48
OVERDUE_MINUTES = 10
MOST_POLICIES_PLOTTED = 100


def status_of(
    study: Study, connection: Connection, history: History, free_bytes: int | None
) -> dict[str, Any]:
    events, policy = events_in(connection), latest_policy(connection)
    standing = Standing()
    for event in events:
        standing.apply(event.entry, event.kind, event.subject)
    decisions, arrays = history.decisions, unpack(policy.arrays)
    reasons = dict(decisions["reason"].value_counts().iter_rows())
    doses = decisions.group_by("participant").agg(doses=(pl.col("action") > 0).sum())["doses"]
    rewarded = history.rewards().is_not_null()
    missing = _missing_outcomes(study, decisions, rewarded)
    alerts = [
        *_trouble_with_updates(study, history, events, policy),
        *_trouble_with_data(decisions, missing),
        *_trouble_with_running(decisions, standing, free_bytes),
    ]
    return {
        "name": study.name,
        "method": study.policy.method,
        "paused": standing.paused,
        "policy": policy.number,
        "policy_made": datetime.fromtimestamp(policy.logged_at, UTC).isoformat(timespec="seconds"),
        "participants": len(doses),
        "withdrawn": len(standing.withdrawn),
        "erased": sum(event.kind == Event.ERASURE for event in events),
        "decisions": len(decisions),
        "available": int(decisions["available"].sum()),
        "doses": int(doses.sum()),
        "doses_per_participant": {"least": doses.min(), "median": doses.median(), "most": doses.max()},
        "outcomes": int(rewarded.sum()),
        "missing_outcomes": int(missing.sum()),
        "fallbacks": reasons.get(Reason.PAUSED, 0) + reasons.get(Reason.MISSING_CONTEXT, 0),
        "reasons": {reason.value: reasons.get(reason, 0) for reason in Reason},
        "alerts": [{"level": level, "message": message} for level, message in sorted(alerts)],
        "states": [
            {
                "state": state,
                "name": study.state_name(state),
                "decisions": n,
                "trust": trust,
                "probabilities": row,
            }
            for state, (n, trust, row) in enumerate(
                zip(
                    np.bincount(decisions["state"].drop_nulls(), minlength=study.n_states).tolist(),
                    arrays["weights"].tolist(),
                    arrays["probabilities"].tolist(),
                    strict=True,
                )
            )
        ],
    }


def _missing_outcomes(study: Study, decisions: pl.DataFrame, rewarded: pl.Series) -> pl.Series:
    """For each outcome that the study expects, oldest first, whether it has yet to arrive."""
    if study.known_rewards is not None:
        return pl.Series(dtype=pl.Boolean)
    if study.reward.at == "episode_end":
        episodes = decisions.with_columns(seen=rewarded).group_by(
            "participant", "episode", maintain_order=True
        )
        return ~episodes.agg(pl.col("seen").any())["seen"]
    return ~rewarded.filter(decisions["available"] == 1)


def _trouble_with_updates(
    study: Study, history: History, events: list[Row], policy: Row
) -> Iterator[tuple[str, str]]:
    last = [event for event in events if event.kind in (Event.POLICY, Event.FAILED_UPDATE)][-1]
    waiting = history.decisions["logged_at"][len(history.until(policy.through).decisions) :]
    every = study.policy.update_every
    if last.kind == Event.FAILED_UPDATE:
        yield "red", f"The last update failed ({last.note}). Policy {policy.number} stays in force."
    elif len(waiting) >= every and time.time() - waiting[every - 1] > 60 * OVERDUE_MINUTES:
        yield "yellow", f"An update is overdue, by {len(waiting):,} decisions. Run: bhtpr trial update"


def _trouble_with_data(decisions: pl.DataFrame, missing: pl.Series) -> Iterator[tuple[str, str]]:
    reasons = decisions["reason"].filter(decisions["available"] == 1).tail(RECENT)
    if level := _level(reasons.eq_missing(Reason.MISSING_CONTEXT.value), MISSING_CONTEXT_SHARES):
        count = (reasons == Reason.MISSING_CONTEXT.value).sum()
        yield level, f"{count} of the last {len(reasons)} available decisions had missing context."
    # Each participant's latest outcome may simply not have happened yet.
    due = missing.head(max(len(missing) - decisions["participant"].n_unique(), 0)).tail(RECENT)
    if level := _level(due, MISSING_OUTCOME_SHARES):
        yield level, f"{due.sum()} of the last {len(due)} outcomes that were due are missing."


def _level(troubled: pl.Series, shares: dict[str, float]) -> str | None:
    count = troubled.sum()
    if count >= FEWEST_FOR_RED and count > shares["red"] * len(troubled):
        return "red"
    return "yellow" if count > shares["yellow"] * len(troubled) else None


def _trouble_with_running(
    decisions: pl.DataFrame, standing: Standing, free_bytes: int | None
) -> Iterator[tuple[str, str]]:
    if standing.paused:
        yield "yellow", "The trial is paused, so decisions use the fallback probability."
    if len(decisions) and (hours := (time.time() - decisions["logged_at"][-1]) / 3600) > SILENT_HOURS:
        yield "yellow", f"No decision has been asked for in {hours:,.0f} hours."
    if free_bytes is not None and free_bytes < FREE_BYTES["yellow"]:
        level = "red" if free_bytes < FREE_BYTES["red"] else "yellow"
        yield (
            level,
            f"The disk has {free_bytes / 1e6:.0f} MB free. Decisions stop when it is full.",
        )


def trust_over_time(connection: Connection, last: int, states: list[int]) -> tuple[list[int], np.ndarray]:
    """Policy numbers, spread evenly up to `last`, and each one's trust in these states."""
    numbers = np.unique(np.linspace(0, last, MOST_POLICIES_PLOTTED).round().astype(int)).tolist()
    stored = (connection.scalar(select(policies.c.arrays).where(policies.c.number == n)) for n in numbers)
    return numbers, np.array([unpack(arrays)["weights"][states] for arrays in stored])


def activity_over_time(history: History) -> pl.DataFrame:
    """Running totals, at a few hundred evenly spaced decisions."""
    return history.decisions.select(
        at=(pl.col("logged_at").cum_max() * 1e6).cast(pl.Int64).cast(pl.Datetime("us")),
        participants=(pl.col("participant") == pl.col("entry")).cum_sum(),
        decisions=pl.int_range(1, pl.len() + 1, dtype=pl.UInt32),
        doses=(pl.col("action") > 0).cum_sum(),
    )[np.linspace(0, len(history.decisions) - 1, min(len(history.decisions), 300)).astype(int)]
