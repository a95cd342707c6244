"""Runs simulated participants through engines. Every rule of a trial is the engine's."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from bhtpr.engine.engine import Engine, new_rows
from bhtpr.engine.policy import Policy
from bhtpr.rehearsal.design import Timetable


class Situations(NamedTuple):
    """Of one or more rounds. The first two axes are the trial and the row."""

    features: Sequence[np.ndarray]
    available: np.ndarray
    episode: np.ndarray  # numbered across participants


class Respondents(Protocol):
    """All that the driver knows of a simulated world: the people of several trials, side by side."""

    looks_ahead: bool  # whether no action can change a later situation, so that many rounds can go at once

    def observe(self, rows: slice) -> Situations: ...

    def respond(self, rows: slice, actions: np.ndarray) -> np.ndarray:
        """The outcome that each reports, or NaN."""
        ...


def learns(policy: Policy) -> bool:
    return type(policy).update is not Policy.update


def run_trials(
    engines: Sequence[Engine], people: Respondents, timetable: Timetable, draws: np.ndarray
) -> None:
    """Fill each engine's log. The trials keep in step, so that the world moves once a round for all.

    A round's outcomes are recorded when it is over. An update may fall in the middle of one.
    """
    rows = new_rows(len(engines) * len(timetable)).reshape(len(engines), -1)
    rows["participant"], rows["time"], rows["draw"] = timetable.participant, timetable.time, draws
    outcomes, recorded = np.empty(rows.shape), 0
    learners = [engine for engine in engines if learns(engine.policy)]
    updates = iter(timetable.updates if learners else ())
    next_update = next(updates, None)
    # Otherwise only an update reads outcomes, and they can wait for it.
    decisions_read_outcomes = engines[0].study.has_recent_outcome

    def record_outcomes(until: int) -> None:
        nonlocal recorded
        for engine, values in zip(engines, outcomes, strict=True):
            reported = recorded + np.flatnonzero(~np.isnan(values[recorded:until]))
            engine.log_outcomes(reported, values[reported])
        recorded = until

    for engine in engines:
        engine.log.make_room(timetable.n_participants)
    for now in timetable.stretches() if people.looks_ahead else timetable.rounds():
        if decisions_read_outcomes:
            record_outcomes(now.start)
        features, rows["available"][:, now], rows["episode"][:, now] = people.observe(now)
        start = now.start
        while start < now.stop:
            stop = min(now.stop, next_update or now.stop)
            for engine, own_rows, own_features in zip(engines, rows, features, strict=True):
                engine.decide_and_log(
                    own_rows[start:stop], own_features[start - now.start : stop - now.start]
                )
            if stop == next_update:
                record_outcomes(now.start)
                for engine in learners:
                    engine.update()
                next_update = next(updates, None)
            start = stop
        outcomes[:, now] = people.respond(now, rows["action"][:, now])
    record_outcomes(len(timetable))
