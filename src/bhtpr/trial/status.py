"""How a trial is going, and what needs attention. Nothing here names a participant."""

import json
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from bhtpr.engine.engine import FALLBACKS, REASONS, Engine, Reason
from bhtpr.engine.summary import summary_of, trust_in
from bhtpr.engine.tables import FinishedStudy
from bhtpr.study.spec import Study
from bhtpr.trial.standing import Standing
from bhtpr.trial.store.statements import Query
from bhtpr.trial.stored_policies import StoredPolicy

# Shares are judged over the most recent decisions, so that an alert appears and clears quickly.
RECENT = 200
MISSING_CONTEXT_SHARES = {"red": 0.25, "yellow": 0.0}
MISSING_OUTCOME_SHARES = {"red": 0.5, "yellow": 0.2}
FEWEST_FOR_RED = 10
FREE_BYTES = {"red": 100e6, "yellow": 1e9}
SILENT_HOURS = 48
OVERDUE_MINUTES = 10
NEW_LEARNER_DAYS = 30
MOST_POLICIES_PLOTTED = 100


def status_of(
    engine: Engine, standing: Standing, previous: Sequence[FinishedStudy], free_bytes: int | None
) -> dict[str, Any]:
    study, decisions, summary = standing.study, engine.log.decisions.rows, summary_of(engine, previous)
    counts = np.bincount(decisions["reason"], minlength=len(REASONS)).tolist()
    reasons = dict(zip(REASONS[1:], counts[1:], strict=True))
    doses = np.bincount(decisions["participant"], decisions["action"] > 0)
    rewarded = ~np.isnan(decisions["outcome"])
    missing = _missing_outcomes(study, decisions, rewarded)
    alerts = [
        *_trouble_with_updates(engine, standing, decisions),
        *_trouble_with_data(decisions, missing[: -len(doses)], summary["wild_outcomes"]),
        *_trouble_with_running(decisions, standing, free_bytes),
    ]
    return {
        "name": study.name,
        "paused": standing.paused,
        "policy_made": _moment(standing.policy_made),
        "participants": len(doses),
        "withdrawn": len(standing.withdrawn),
        "erased": len(standing.erasures),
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
        "reasons": reasons,
        "alerts": [{"level": level, "message": message} for level, message in sorted(alerts)],
        "amendments": [
            {"number": each.subject, "made": _moment(each.logged_at), **json.loads(each.note)}
            for each in standing.amendments
        ],
        **summary,
    }


def _moment(logged_at: float) -> str:
    return datetime.fromtimestamp(logged_at, UTC).isoformat(timespec="seconds")


def _missing_outcomes(study: Study, decisions: np.ndarray, rewarded: np.ndarray) -> np.ndarray:
    """For each outcome that the study expects, oldest first, whether it has yet to arrive."""
    if study.known_rewards is not None:
        return np.zeros(0, bool)
    if study.reward.at == "episode_end":
        episodes = decisions["episode"]
        firsts = np.sort(np.unique(episodes, return_index=True)[1])
        return ~np.isin(episodes[firsts], episodes[rewarded])
    return ~rewarded[decisions["available"]]


def _trouble_with_updates(
    engine: Engine, standing: Standing, decisions: np.ndarray
) -> Iterator[tuple[str, str]]:
    assert engine.in_force is not None
    waiting = decisions["logged_at"][engine.log.count_rows(engine.in_force.through) :]
    every = standing.study.policy.update_every
    if standing.failure:
        yield "red", f"The last update failed ({standing.failure}). Policy {standing.policy} stays in force."
    elif len(waiting) >= every and time.time() - waiting[every - 1] > 60 * OVERDUE_MINUTES:
        yield "yellow", f"An update is overdue, by {len(waiting):,} decisions. Run: bhtpr trial update"
    for each in standing.amendments:
        if "learner" in json.loads(each.note) and time.time() - each.logged_at < NEW_LEARNER_DAYS * 86400:
            yield (
                "yellow",
                f"The learner changed with an upgrade of bhtpr on {_moment(each.logged_at)[:10]}, logged as "
                f"amendment {each.subject}. Later policies use a new model. Note it in the protocol.",
            )


def _trouble_with_data(decisions: np.ndarray, missing: np.ndarray, wild: int) -> Iterator[tuple[str, str]]:
    """`missing` leaves out as many as there are participants, whose latest may not have happened yet."""
    blind = decisions["reason"][decisions["available"]][-RECENT:] == REASONS.index(Reason.MISSING_CONTEXT)
    if level := _level(blind, MISSING_CONTEXT_SHARES):
        yield level, f"{blind.sum()} of the last {len(blind)} available decisions had missing context."
    if level := _level(due := missing[-RECENT:], MISSING_OUTCOME_SHARES):
        yield level, f"{due.sum()} of the last {len(due)} outcomes that were due are missing."
    if wild:
        yield (
            "yellow",
            f"{wild:,} wild outcome(s) lie far from all the rest. Their influence is bounded. "
            "Sort the export by `reward` to find them, and correct any that is a fault.",
        )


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


def trust_over_time(study: Study, query: Query, last: int, states: list[int]) -> tuple[list[int], np.ndarray]:
    """Policy numbers, spread evenly up to `last`, and each one's trust in these states."""
    numbers = np.unique(np.linspace(0, last, MOST_POLICIES_PLOTTED).round().astype(int)).tolist()
    stored = (StoredPolicy.read(query, number).parameters for number in numbers)
    return numbers, np.array([trust_in(study, parameters)[states] for parameters in stored])


def activity_over_time(engine: Engine) -> dict[str, np.ndarray]:
    """Running totals, at a few hundred evenly spaced decisions."""
    decisions = engine.log.decisions.rows
    rows = np.linspace(0, len(decisions) - 1, min(len(decisions), 300)).astype(int)
    return {
        "at": (1e3 * decisions["logged_at"][rows]).astype("datetime64[ms]"),
        "participants": np.maximum.accumulate(decisions["participant"])[rows] + 1,
        "decisions": rows + 1,
        "doses": (decisions["action"] > 0).cumsum(dtype=np.int32)[rows],
    }
