"""How a trial is going, as plain values. Only `participants_of` names anyone."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from bhtpr.engine.engine import FALLBACKS, REASONS
from bhtpr.engine.summary import summary_of, trust_in
from bhtpr.engine.tables import FinishedStudy
from bhtpr.kernels.cohort.deciding import FALLBACK, FALLING_BACK, RUNNING
from bhtpr.study.spec import Study
from bhtpr.trial.alerts import alerts_of
from bhtpr.trial.monitoring import Monitor
from bhtpr.trial.store.statements import Query
from bhtpr.trial.stored_policies import StoredPolicy

MOST_POLICIES_PLOTTED = 100
RECENTLY_USED = 500


def status_of(monitor: Monitor, previous: Sequence[FinishedStudy], free_bytes: int | None) -> dict[str, Any]:
    trial_state, rows, summary = monitor.trial_state, monitor.rows, summary_of(monitor.engine, previous)
    counts = np.bincount(rows["reason"], minlength=len(REASONS)).tolist()
    fell_back = rows["available"] & np.isin(rows["reason"], list(map(REASONS.index, FALLBACKS)))
    doses = monitor.total(rows["action"] > 0)
    _add_probabilities_in_use(monitor, summary["states"])
    return {
        "name": monitor.study.name,
        "head": str(monitor.head),
        "paused": trial_state.pause != RUNNING,
        "paused_with_fallback": trial_state.pause == FALLING_BACK,
        "policy_made": _moment(trial_state.policy_made),
        "participants": len(monitor.names),
        "active": int(monitor.active.sum()),
        "finished": int(monitor.finished.sum()),
        "withdrawn": len(trial_state.withdrawn),
        "erased": len(trial_state.erasures),
        "decisions": len(rows),
        "available": int(rows["available"].sum()),
        "doses": int(doses.sum()),
        "doses_per_participant": {
            name: float(np.quantile(doses, share)) if len(doses) else None
            for name, share in (("least", 0), ("median", 0.5), ("most", 1))
        },
        "outcomes": int((~np.isnan(rows["outcome"])).sum()),
        "expected_outcomes": int(monitor.expects_outcome.sum()),
        "missing_outcomes": int(monitor.lacks_outcome.sum()),
        "fallbacks": int(fell_back.sum()),
        "reasons": dict(zip(REASONS[1:], counts[1:], strict=True)),
        "refused": sum(each.times for each in monitor.refusals),
        "alerts": alerts_of(monitor, summary, free_bytes),
        "amendments": [
            {"number": each.subject, "made": _moment(each.logged_at), **json.loads(each.note)}
            for each in trial_state.amendments
        ],
        **summary,
    }


def _add_probabilities_in_use(monitor: Monitor, states: list[dict[str, Any]]) -> None:
    """What a pause puts in the policy's place, and the range of those that were lately drawn with."""
    recent = np.flatnonzero(monitor.rows["available"])[-RECENTLY_USED:]
    places, chances = monitor.rows["state"][recent], 1 - monitor.engine.log.probabilities[recent, 0]
    fallback = monitor.engine.limits[FALLBACK]
    paused = (fallback if monitor.trial_state.pause == FALLING_BACK else np.eye(len(fallback))[0]).tolist()
    for state in states:
        state["recently_used"] = None
        if monitor.trial_state.pause != RUNNING:
            state["probabilities"] = paused
    for place in np.unique(places[places >= 0]).tolist():
        used = chances[places == place]
        states[place]["recently_used"] = {
            "least": used.min().item(),
            "mean": used.mean().item(),
            "most": used.max().item(),
        }


def participants_of(monitor: Monitor) -> list[dict[str, Any]]:
    """Everyone who has not been erased, by id."""
    columns = {
        "id": monitor.names,
        "status": np.select(
            [monitor.withdrawn, monitor.finished], ["withdrawn", "finished"], "active"
        ).tolist(),
        "decisions": monitor.total().tolist(),
        "doses": monitor.total(monitor.rows["action"] > 0).tolist(),
        "missing_outcomes": monitor.total(monitor.lacks_outcome).tolist(),
        "last_seen": [None if np.isnan(seen) else _moment(seen) for seen in monitor.last_seen],
        "problems": [
            [name for name, has in monitor.problems.items() if has[at]] for at in range(len(monitor.names))
        ],
    }
    return [dict(zip(columns, row, strict=True)) for row in sorted(zip(*columns.values(), strict=True))]


def _moment(logged_at: float) -> str:
    return datetime.fromtimestamp(logged_at, UTC).isoformat(timespec="seconds")


def trust_over_time(study: Study, query: Query, last: int, states: list[int]) -> tuple[list[int], np.ndarray]:
    """Policy numbers, spread evenly up to `last`, and each one's trust in these states."""
    numbers = np.unique(np.linspace(0, last, MOST_POLICIES_PLOTTED).round().astype(int)).tolist()
    stored = (StoredPolicy.read(query, number).parameters for number in numbers)
    return numbers, np.array([trust_in(study, parameters)[states] for parameters in stored])


def activity_over_time(decisions: np.ndarray) -> dict[str, np.ndarray]:
    """Running totals, at a few hundred evenly spaced decisions."""
    rows = np.linspace(0, len(decisions) - 1, min(len(decisions), 300)).astype(int)
    firsts = np.sort(np.unique(decisions["participant"], return_index=True)[1])
    return {
        "at": (1e3 * decisions["logged_at"][rows]).astype("datetime64[ms]"),
        "participants": np.searchsorted(firsts, rows, side="right"),
        "decisions": rows + 1,
        "doses": (decisions["action"] > 0).cumsum(dtype=np.int32)[rows],
    }
