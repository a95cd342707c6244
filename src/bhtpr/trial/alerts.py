"""What needs attention in a running trial, as (level, message). Nothing here names a participant."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np

from bhtpr.engine.engine import REASONS, Reason
from bhtpr.kernels.cohort.deciding import FALLING_BACK, TREATING_NOBODY
from bhtpr.kernels.cohort.timelines import NONE
from bhtpr.trial import watching
from bhtpr.trial.refusals import HOURS_KEPT
from bhtpr.trial.watching import HOUR, Watch

Alerts = Iterator[tuple[str, str]]

# Shares are judged over the most recent decisions, so that an alert appears and clears quickly.
RECENT = 200
MISSING_CONTEXT_SHARES = {"red": 0.25, "yellow": 0.0}
MISSING_OUTCOME_SHARES = {"red": 0.5, "yellow": 0.2}
REFUSED_SHARE_FOR_RED, FEWEST_FOR_RED = 0.25, 10
FREE_BYTES = {"red": 100e6, "yellow": 1e9}
IDLE_HOURS, OVERDUE_MINUTES, NEW_LEARNER_DAYS = 48, 10, 30
LOST_TRUST = 0.05


def alerts_of(watch: Watch, summary: Mapping[str, Any], free_bytes: int | None) -> list[dict[str, str]]:
    found = [
        *_updates(watch),
        *_silence(watch),
        *_skipped_points(watch),
        *_missing_data(watch),
        *_refusals(watch),
        *_unusual_values(watch),
        *_lost_trust(summary),
        *_running(watch, free_bytes),
    ]
    return [{"level": level, "message": message} for level, message in sorted(found)]


def _updates(watch: Watch) -> Alerts:
    engine, standing, every = watch.engine, watch.standing, watch.study.policy.update_every
    assert engine.in_force is not None
    waiting = watch.rows["logged_at"][engine.log.count_rows(engine.in_force.through) :]
    if standing.failure:
        yield "red", f"The last update failed ({standing.failure}). Policy {standing.policy} stays in force."
    elif len(waiting) >= every and watch.now - waiting[every - 1] > 60 * OVERDUE_MINUTES:
        yield "yellow", f"An update is overdue, by {len(waiting):,} decisions. Run: bhtpr trial update"
    for each in standing.amendments:
        if "learner" in json.loads(each.note) and watch.now - each.logged_at < NEW_LEARNER_DAYS * 24 * HOUR:
            day = f"{datetime.fromtimestamp(each.logged_at, UTC):%Y-%m-%d}"
            when = f"on {day}, logged as amendment {each.subject}"
            change = f"The learner changed with an upgrade of bhtpr {when}"
            yield "yellow", f"{change}. Later policies use a new model. CHANGELOG.md has other new rules."


def _people(watch: Watch, problem: str, words: str) -> Alerts:
    if count := int(watch.problems[problem].sum()):
        active = int(watch.active.sum())
        level = "red" if count > max(active / 2, 1) else "yellow"
        yield level, f"{count:,} of {active:,} active participants {'has' if count == 1 else 'have'} {words}."


def _silence(watch: Watch) -> Alerts:
    hours = (watch.now - watch.rows["logged_at"][-1]) / HOUR if len(watch.rows) else 0
    if hours > IDLE_HOURS and 0 < watch.problems[watching.SILENT].sum() == watch.active.sum():
        yield "yellow", f"No decision has been asked for in {hours:,.0f} hours: every phone is silent."
        return
    yield from _people(watch, watching.SILENT, "been silent for much longer than usual")
    if hours > watching.SILENT_HOURS and watch.first_weekend[0] == watch.rows["logged_at"][-1] / HOUR:
        yield "yellow", "No decision has been asked for since Friday. Check the app, unless weekends are off."


def _skipped_points(watch: Watch) -> Alerts:
    """An index that never moves by one step is likely a clock, from which no next state can be learned."""
    step, _, single = watch.engine.steps
    recent = watch.rows[-RECENT:]
    recent = recent[(recent["before"] != NONE) & (recent["before"] < len(watch.rows))]
    gaps = recent["time"] - watch.rows["time"][recent["before"]]
    if step and len(gaps) >= FEWEST_FOR_RED and gaps.min() >= single * step:
        yield (
            "yellow",
            f"A participant's `time` has lately always risen by {gaps.min():,} or more, so no two decisions "
            "are consecutive, and no next state is learned. If it is a clock, send the number of the "
            "decision point instead.",
        )


def _missing_data(watch: Watch) -> Alerts:
    lacking = watch.rows["reason"][watch.rows["available"]][-RECENT:] == REASONS.index(Reason.MISSING_CONTEXT)
    if level := _level(lacking, MISSING_CONTEXT_SHARES):
        yield level, f"{lacking.sum()} of the last {len(lacking)} available decisions had missing context."
    if level := _level(due := watch.lacks_outcome[watch.outcome_is_due][-RECENT:], MISSING_OUTCOME_SHARES):
        yield level, f"{due.sum()} of the last {len(due)} outcomes that were due are missing."
    for alert in _people(watch, watching.NO_OUTCOMES, "most of their recent outcomes missing"):
        if level not in ("red", alert[0]):
            yield alert


def _level(troubled: np.ndarray, shares: dict[str, float]) -> str | None:
    count = troubled.sum()
    if count >= FEWEST_FOR_RED and count > shares["red"] * len(troubled):
        return "red"
    return "yellow" if count > shares["yellow"] * len(troubled) else None


def _refusals(watch: Watch) -> Alerts:
    by_field: Counter[str] = Counter()
    for each in watch.refusals:
        by_field[each.field] += each.times
    if count := by_field.total():
        answered = np.count_nonzero(watch.rows["logged_at"] > watch.now - HOURS_KEPT * HOUR)
        level = "red" if count >= max(FEWEST_FOR_RED, REFUSED_SHARE_FOR_RED * answered) else "yellow"
        causes = ", ".join(f"{times:,} for `{field}`" for field, times in by_field.most_common())
        yield level, f"{count:,} request(s) were refused in the last {HOURS_KEPT} hours: {causes}."


def _unusual_values(watch: Watch) -> Alerts:
    if wild := int(watch.recently_wild.sum()):
        remedy = "Their influence is bounded. Correct any that is a fault."
        yield "yellow", f"{wild:,} wild outcome(s) lie far from all the rest. {remedy}"
    yield from _people(watch, watching.CHANGED, "outcomes that are stuck, or far from their earlier ones")
    yield from _people(watch, watching.MANY_DOSES, "had over twice as many doses in a week as most others")
    yield from _people(watch, watching.NO_DOSES, f"had no dose in their last {watching.WINDOW} decisions")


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


def _running(watch: Watch, free_bytes: int | None) -> Alerts:
    if watch.standing.pause == TREATING_NOBODY:
        yield "yellow", "The trial is paused, so nobody is treated."
    if watch.standing.pause == FALLING_BACK:
        yield (
            "yellow",
            "The trial is paused with the fallback, so people are treated at its fixed probability.",
        )
    if free_bytes is not None and free_bytes < FREE_BYTES["yellow"]:
        level = "red" if free_bytes < FREE_BYTES["red"] else "yellow"
        yield level, f"The disk has {free_bytes / 1e6:.0f} MB free. Decisions stop when it is full."
