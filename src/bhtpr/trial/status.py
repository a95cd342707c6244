"""How a trial is going, and what needs attention. Nothing here names a participant."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, select

from bhtpr.study.spec import Study
from bhtpr.trial.history import NO_STATE, REASON_CODES, History, events_in
from bhtpr.trial.learning import latest_policy
from bhtpr.trial.protocol import FALLBACKS, Reason, unpack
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
    reasons = {reason: int((decisions["reason"] == REASON_CODES[reason]).sum()) for reason in Reason}
    doses = _doses_by_participant(decisions)
    rewarded = ~np.isnan(history.rewards())
    missing = _missing_outcomes(study, decisions, rewarded)
    visits = np.bincount(decisions["state"] - NO_STATE, minlength=study.n_states + 1)[1:]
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
        "doses_per_participant": {
            name: float(np.quantile(doses, share)) if len(doses) else None
            for name, share in (("least", 0), ("median", 0.5), ("most", 1))
        },
        "outcomes": int(rewarded.sum()),
        "missing_outcomes": int(missing.sum()),
        "fallbacks": sum(reasons[reason] for reason in FALLBACKS),
        "reasons": {reason.value: number for reason, number in reasons.items()},
        "alerts": [{"level": level, "message": message} for level, message in sorted(alerts)],
        "states": [
            {
                "state": state,
                "name": study.state_name(state),
                "decisions": int(visits[state]),
                "trust": float(arrays["weights"][state]),
                "probabilities": arrays["probabilities"][state].tolist(),
            }
            for state in range(study.n_states)
        ],
    }


def _enrolments(decisions: np.ndarray) -> np.ndarray:
    """Which decisions are a participant's first."""
    return decisions["participant"] == decisions["entry"]


def _doses_by_participant(decisions: np.ndarray) -> np.ndarray:
    participants = decisions["participant"][_enrolments(decisions)]
    dosed = decisions["participant"][decisions["action"] > 0]
    return np.bincount(np.searchsorted(participants, dosed), minlength=len(participants))


def _missing_outcomes(study: Study, decisions: np.ndarray, rewarded: np.ndarray) -> np.ndarray:
    """For each outcome that the study expects, oldest first, whether it has yet to arrive."""
    if study.known_rewards is not None:
        return np.zeros(0, bool)
    if study.reward.at == "episode_end":
        episodes = decisions["participant"].astype(np.uint64) << 32 | decisions["episode"].astype(np.uint32)
        firsts = np.sort(np.unique(episodes, return_index=True)[1])
        return ~np.isin(episodes[firsts], episodes[rewarded])
    return ~rewarded[decisions["available"] == 1]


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


def _trouble_with_data(decisions: np.ndarray, missing: np.ndarray) -> Iterator[tuple[str, str]]:
    blind = decisions["reason"][decisions["available"] == 1][-RECENT:] == REASON_CODES[Reason.MISSING_CONTEXT]
    if level := _level(blind, MISSING_CONTEXT_SHARES):
        yield level, f"{blind.sum()} of the last {len(blind)} available decisions had missing context."
    # Each participant's latest outcome may simply not have happened yet.
    due = missing[: -_enrolments(decisions).sum()][-RECENT:]
    if level := _level(due, MISSING_OUTCOME_SHARES):
        yield level, f"{due.sum()} of the last {len(due)} outcomes that were due are missing."


def _level(troubled: np.ndarray, shares: dict[str, float]) -> str | None:
    count = troubled.sum()
    if count >= FEWEST_FOR_RED and count > shares["red"] * len(troubled):
        return "red"
    return "yellow" if count > shares["yellow"] * len(troubled) else None


def _trouble_with_running(
    decisions: np.ndarray, standing: Standing, free_bytes: int | None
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


def activity_over_time(history: History) -> dict[str, np.ndarray]:
    """Running totals, at a few hundred evenly spaced decisions."""
    decisions = history.decisions
    rows = np.linspace(0, len(decisions) - 1, min(len(decisions), 300)).astype(int)
    return {
        "at": (1e3 * decisions["logged_at"][rows]).astype("datetime64[ms]"),
        "participants": _enrolments(decisions).cumsum(dtype=np.int32)[rows],
        "decisions": rows + 1,
        "doses": (decisions["action"] > 0).cumsum(dtype=np.int32)[rows],
    }
