"""A growing log against the same decisions read from a table, and its changes against their sum."""

from collections import Counter
from itertools import product

import numpy as np
import pytest

from bhtpr import Cohort
from bhtpr.engine.growing_log import LogAt
from bhtpr.engine.tables import read_previous
from tests.trial.designs import REWARDS, Design

DESIGNS = pytest.mark.parametrize(
    "design",
    [
        Design("fixed", reward, 2 + seed % 2, timestamps, seed)
        for seed, (reward, timestamps, _) in enumerate(product(REWARDS, (False, True), range(2)))
    ],
)


def untidy_cohort(design):
    """Yields the cohort after each step: decisions out of order and with gaps, outcomes late or corrected."""
    cohort, rng, decided = Cohort(design.study(), seed=design.seed), np.random.default_rng(design.seed), []
    for point in np.argsort(np.arange(20) + 4 * rng.random(20)).tolist():
        people = np.flatnonzero(rng.random(4) > 0.15)
        context = design.context(rng, point) | {"steps": np.where(rng.random(len(people)) < 0.1, np.nan, 120)}
        cohort.decide(people, design.time(point), context, rng.random(len(people)) > 0.3)
        decided += [(person, design.time(point)) for person in people if design.has_outcome(point)]
        for index in rng.integers(len(decided) or 1, size=min(3, len(decided))):
            cohort.record_outcomes(*decided[index], rng.integers(1, 9))
        yield cohort


def rows_of(study, log, signs):
    outcomes = np.nan_to_num(log.outcome, nan=-1)
    columns = log.participant, log.time, log.state, log.action, outcomes, log.next_state(study)
    found = Counter()
    for sign, *row in zip(signs, *columns, strict=True):
        found[tuple(row)] += sign
    return found


@DESIGNS
def test_the_changes_add_up_to_the_log_as_it_stood_at_each_entry(design):
    study, stood = design.study(), {}
    for cohort in untidy_cohort(design):
        engine = cohort._engine
        stood[engine.last_entry] = rows_of(study, *next(LogAt(engine.log, engine.last_entry).changes(0)))
    total, since = Counter(), 0
    for entry, expected in stood.items():
        for piece in LogAt(engine.log, entry).changes(since):
            total.update(rows_of(study, *piece))
        assert {row: count for row, count in total.items() if count} == expected
        since = entry


@DESIGNS
def test_linking_and_crediting_are_those_of_a_table(design):
    study, (*_, cohort) = design.study(), untidy_cohort(design)
    engine, export = cohort._engine, cohort.export()
    live, _ = next(LogAt(engine.log, engine.last_entry).changes(0))
    live = live[np.lexsort((live.time, np.array(list(cohort._participants))[live.participant]))]
    read = read_previous(study, export)[0].log
    np.testing.assert_equal(live.next_state(study), read.next_state(study))
    if study.reward.column:
        np.testing.assert_equal(live.outcome[live.is_decision], read.outcome[read.is_decision])
    assert 0 < live.linked.sum() < len(live) - 4


@DESIGNS
def test_traces_hold_every_earlier_draw_that_had_been_logged(design):
    *_, cohort = untidy_cohort(design)
    rows, _, probabilities = cohort._engine.log.decisions
    centred, decays = (rows["action"] > 0) - probabilities[:, 1:].sum(axis=1), np.array([0, 0.5, 0.8, 0.95])
    for index, row in enumerate(rows):
        (past,) = ((rows["episode"] == row["episode"]) & (rows["time"] < row["time"]))[:index].nonzero()
        draws = centred[past[np.argsort(-rows["time"][past])]]
        expected = (1 - decays) * (draws @ decays ** np.arange(len(draws))[:, None])
        np.testing.assert_allclose(row["traces"], expected, atol=1e-12)


def test_the_changes_since_an_update_do_not_grow_with_the_log():
    design = Design("fixed")
    cohort = Cohort(design.study())
    for point in range(300):
        since = cohort._engine.last_entry
        cohort.decide(range(10), point, {"place": "home", "steps": 0})
        cohort.record_outcomes(range(10), point, 1.0)
    history = LogAt(cohort._engine.log, cohort._engine.last_entry)
    # Ten new rows, and the ten before them, as they were and as they are.
    assert sum(len(log) for log, _ in history.changes(since)) == 30
