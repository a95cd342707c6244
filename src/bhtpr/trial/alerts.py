"""What needs attention in a running trial, as (level, message). Nothing here names a participant."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np

from bhtpr.engine.engine import REASONS, Reason
from bhtpr.kernels.cohort.deciding import FALLING_BACK, TREATING_NOBODY
from bhtpr.kernels.cohort.timelines import ASSUMED, NONE
from bhtpr.trial import monitoring
from bhtpr.trial.monitoring import HOUR, Monitor
from bhtpr.trial.refusals import HOURS_KEPT

Alerts = Iterator[tuple[str, str]]

# Shares are judged over the most recent decisions, so that an alert appears and clears quickly.
RECENT = 200
MISSING_CONTEXT_SHARES = {"red": 0.25, "yellow": 0.0}
MISSING_OUTCOME_SHARES = {"red": 0.5, "yellow": 0.2}
REFUSED_SHARE_FOR_RED, FEWEST_FOR_RED = 0.25, 10
FREE_BYTES = {"red": 100e6, "yellow": 1e9}
IDLE_HOURS, OVERDUE_MINUTES, NEW_LEARNER_DAYS = 48, 10, 30
LOST_TRUST = 0.05


def alerts_of(monitor: Monitor, summary: Mapping[str, Any], free_bytes: int | None) -> list[dict[str, str]]:
    found = [
        *_updates(monitor),
        *_silence(monitor),
        *_skipped_points(monitor),
        *_two_calendars(monitor),
        *_missing_data(monitor),
        *_refusals(monitor),
        *_unusual_values(monitor),
        *_lost_trust(summary),
        *_running(monitor, free_bytes),
    ]
    return [{"level": level, "message": message} for level, message in sorted(found)]


def _updates(monitor: Monitor) -> Alerts:
    engine, trial_state, every = monitor.engine, monitor.trial_state, monitor.study.policy.update_every
    assert engine.in_force is not None
    waiting = monitor.rows["logged_at"][engine.log.count_rows(engine.in_force.through) :]
    if trial_state.failure:
        yield (
            "red",
            f"The last update failed ({trial_state.failure}). Policy {trial_state.policy} stays in force.",
        )
    elif len(waiting) >= every and monitor.now - waiting[every - 1] > 60 * OVERDUE_MINUTES:
        yield "yellow", f"An update is overdue, by {len(waiting):,} decisions. Run: bhtpr trial update"
    for each in trial_state.amendments:
        if "learner" in json.loads(each.note) and monitor.now - each.logged_at < NEW_LEARNER_DAYS * 24 * HOUR:
            day = f"{datetime.fromtimestamp(each.logged_at, UTC):%Y-%m-%d}"
            when = f"on {day}, logged as amendment {each.subject}"
            change = f"The learner changed with an upgrade of bhtpr {when}"
            yield "yellow", f"{change}. Later policies use a new model. CHANGELOG.md has other new rules."


def _people(monitor: Monitor, problem: str, words: str) -> Alerts:
    if count := int(monitor.problems[problem].sum()):
        active = int(monitor.active.sum())
        level = "red" if count > max(active / 2, 1) else "yellow"
        yield level, f"{count:,} of {active:,} active participants {'has' if count == 1 else 'have'} {words}."


def _silence(monitor: Monitor) -> Alerts:
    hours = (monitor.now - monitor.rows["logged_at"][-1]) / HOUR if len(monitor.rows) else 0
    if hours > IDLE_HOURS and 0 < monitor.problems[monitoring.SILENT].sum() == monitor.active.sum():
        yield "yellow", f"No decision has been asked for in {hours:,.0f} hours: every phone is silent."
        return
    yield from _people(monitor, monitoring.SILENT, "been silent for much longer than usual")
    if hours > monitoring.SILENT_HOURS and monitor.first_weekend[0] == monitor.rows["logged_at"][-1] / HOUR:
        yield "yellow", "No decision has been asked for since Friday. Check the app, unless weekends are off."


def _skipped_points(monitor: Monitor) -> Alerts:
    """An index that never moves by one step is likely a clock, from which no next state can be learned."""
    step, _, single = monitor.engine.steps
    recent = monitor.rows[-RECENT:]
    recent = recent[(recent["before"] != NONE) & (recent["before"] < len(monitor.rows))]
    gaps = recent["time"] - monitor.rows["time"][recent["before"]]
    if step and len(gaps) >= FEWEST_FOR_RED and gaps.min() >= single * step:
        yield (
            "yellow",
            f"A participant's `time` has lately always risen by {gaps.min():,} or more, so no two decisions "
            "are consecutive, and no next state is learned. If it is a clock, send the number of the "
            "decision point instead.",
        )


def _two_calendars(monitor: Monitor) -> Alerts:
    recent = monitor.rows[-RECENT:]
    capped = recent[(recent["reason"] == REASONS.index(Reason.DOSE_CAP)) & (recent["utc_offset"] != 0)]
    if (
        monitor.study.policy.has_daily_cap
        and (capped["offsets_seen"] & (capped["offset_source"] == ASSUMED)).any()
    ):
        yield (
            "yellow",
            "Timestamps have come both in UTC and with an offset. For those in UTC, the cap now holds in "
            "UTC's days too, which can withhold a dose. To end that, send each `time_zone` in the context.",
        )


def _missing_data(monitor: Monitor) -> Alerts:
    lacking = monitor.rows["reason"][monitor.rows["available"]][-RECENT:] == REASONS.index(
        Reason.MISSING_CONTEXT
    )
    if level := _level(lacking, MISSING_CONTEXT_SHARES):
        yield level, f"{lacking.sum()} of the last {len(lacking)} available decisions had missing context."
    if level := _level(
        due := monitor.lacks_outcome[monitor.outcome_is_due][-RECENT:], MISSING_OUTCOME_SHARES
    ):
        yield level, f"{due.sum()} of the last {len(due)} outcomes that were due are missing."
    for alert in _people(monitor, monitoring.NO_OUTCOMES, "most of their recent outcomes missing"):
        if level not in ("red", alert[0]):
            yield alert


def _level(troubled: np.ndarray, shares: dict[str, float]) -> str | None:
    count = troubled.sum()
    if count >= FEWEST_FOR_RED and count > shares["red"] * len(troubled):
        return "red"
    return "yellow" if count > shares["yellow"] * len(troubled) else None


def _refusals(monitor: Monitor) -> Alerts:
    by_field: Counter[str] = Counter()
    for each in monitor.refusals:
        by_field[each.field] += each.times
    if count := by_field.total():
        answered = np.count_nonzero(monitor.rows["logged_at"] > monitor.now - HOURS_KEPT * HOUR)
        level = "red" if count >= max(FEWEST_FOR_RED, REFUSED_SHARE_FOR_RED * answered) else "yellow"
        causes = ", ".join(f"{times:,} for `{field}`" for field, times in by_field.most_common())
        yield level, f"{count:,} request(s) were refused in the last {HOURS_KEPT} hours: {causes}."


def _unusual_values(monitor: Monitor) -> Alerts:
    if wild := int(monitor.recently_wild.sum()):
        remedy = "Their influence is bounded. Correct any that is a fault."
        yield "yellow", f"{wild:,} wild outcome(s) lie far from all the rest. {remedy}"
    yield from _people(monitor, monitoring.CHANGED, "outcomes that are stuck, or far from their earlier ones")
    yield from _people(
        monitor, monitoring.MANY_DOSES, "had over twice as many doses in a week as most others"
    )
    yield from _people(
        monitor, monitoring.NO_DOSES, f"had no dose in their last {monitoring.WINDOW} decisions"
    )


def _lost_trust(summary: Mapping[str, Any]) -> Alerts:
    studies = summary["previous_studies"]
    lost = [each for each in studies if each["trust"] is not None and each["trust"] < LOST_TRUST]
    for each in lost:
        yield ("yellow", f"The previous study {each['name']} has lost its trust ({each['trust']:.2f}).")
    states = [each["name"] for each in summary["states"] if each["decisions"] and each["trust"] < LOST_TRUST]
    # A method that borrows nothing has no trust anywhere.
    if states and not lost and any(each["trust"] for each in summary["states"]):
        yield (
            "yellow",
            f"Previous data have lost their trust in {len(states):,} state(s), such as {states[0]}.",
        )


def _running(monitor: Monitor, free_bytes: int | None) -> Alerts:
    if monitor.trial_state.pause == TREATING_NOBODY:
        yield "yellow", "The trial is paused, so nobody is treated."
    if monitor.trial_state.pause == FALLING_BACK:
        yield (
            "yellow",
            "The trial is paused with the fallback, so people are treated at its fixed probability.",
        )
    if free_bytes is not None and free_bytes < FREE_BYTES["yellow"]:
        level = "red" if free_bytes < FREE_BYTES["red"] else "yellow"
        yield level, f"The disk has {free_bytes / 1e6:.0f} MB free. Decisions stop when it is full."
