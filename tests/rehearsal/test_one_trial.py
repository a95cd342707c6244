"""A rehearsed trial is one that a `Cohort` would have run."""

import math

import numpy as np
import polars as pl
import pytest

from bhtpr import Cohort, InputError, rehearse
from bhtpr.rehearsal import rehearse_once
from bhtpr.study.protocol import method_names
from bhtpr.study.reading import read_records
from tests.rehearsal.pilots import AT_END, NUMBER, make_pilot, make_study, with_final_outcomes

PILOT = make_pilot(people=20, points=30).with_columns(pl.when(pl.col("t") % 9 > 0).then("y"))
RULES = "update_every = 17\nrun_in = 2\ncap = [{doses = 2, within = 4}]"
RECENT = """
[[state]]
name = "dosage"
recent = "treatment"
half_life = 3
[[state]]
name = "lately"
recent = "outcome"
half_life = 2
"""
PUBLISHED = "[[previous.published]]\nestimate = 0.2\nstandard_error = 0.1"
FINAL = with_final_outcomes(make_pilot(people=20, points=60), [6, 14, 10])
DESIGNS = {
    "an outcome for each decision": (
        {"reward": 'column = "y"\ncost = 0.1\nrange = [-6, 6]', "more": f"{NUMBER}\n{RECENT}\n{PUBLISHED}"},
        [PILOT, make_pilot(people=8, points=30, seed=1)],
    ),
    "contexts that no action steers": ({}, make_pilot(people=20, points=30).with_columns(s=pl.col("t") % 3)),
    "a known table": ({"reward": "table = [0, 1, [2, 1.5]]"}, PILOT),
    "episodes": ({"reward": AT_END, "columns": 'episode = "e"'}, FINAL),
    "one episode each": ({"reward": AT_END}, FINAL.with_columns(id=pl.format("{} {}", "id", "e"))),
    "three actions, timestamps and other levels": (
        {
            "n_states": 0,
            "n_actions": 3,
            "more": '[[state]]\ncolumn = "s"\nlevels = [0, 1]\nother = "else"\n[time]\nper_day = 2',
        },
        make_pilot(np.eye(3), people=20, points=30).with_columns(
            (pl.col("t").cast(pl.Int64) * 12 * 3600 * 10**6).cast(pl.Datetime("us", "UTC"))
        ),
    ),
}


def repeat(cohort, rehearsed, on_schedule):
    """Feed the table one decision at a time. Returns the batches, and whether an update followed each."""
    batches, updated = [], []
    for rows in rehearsed.partition_by("round"):
        for row in rows.iter_rows(named=True):
            asked = (row[name] for name in ("participant", "time", "context", "available", "draw"))
            batches.append(cohort.decide(*asked))
            updated.append((on_schedule or row["update"]) and cohort.update(only_if_due=True) is not None)
        cohort.record_outcomes(*(rows[name].to_list() for name in ("participant", "time", "outcome")))
    return batches, updated


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("method", method_names())
def test_a_cohort_given_the_same_draws_makes_the_same_decisions(method, design):
    sections, previous = DESIGNS[design]
    study = make_study(**sections, policy=f'method = "{method}"\n{RULES}')
    all_updates = len(method + design) % 2 == 0
    rehearsed = rehearse_once(
        study, previous, participants=11, decisions=20, case="partly-wrong", all_updates=all_updates
    )
    batches, updated = repeat(Cohort(study, previous), rehearsed, all_updates)
    assert [batch.actions[0] for batch in batches] == rehearsed["action"].to_list()
    probabilities = np.concatenate([batch.probabilities for batch in batches])
    np.testing.assert_allclose(probabilities, rehearsed["probabilities"].to_numpy(), rtol=0, atol=1e-9)
    assert updated == rehearsed["update"].to_list()
    assert set(rehearsed["reason"]) == {None, "unavailable", "dose cap", "run-in"}
    followed = probabilities[rehearsed["reason"].is_null().to_numpy(), 0]
    assert (np.ptp(followed) > 1e-6) == (method != "fixed")


def test_it_is_the_first_trial_of_the_rehearsal():
    study, options = make_study(policy=RULES, more=NUMBER), {"participants": 11, "decisions": 20, "seed": 5}
    table = make_pilot(people=20, points=30)
    found = rehearse(study, table, runs=2, sizes=[], **options)
    for case in set(found.cases) - {"dropout"}:
        once = rehearse_once(study, table, case=case, **options)
        assert found.column("outcome", case, "mixture")[0] == pytest.approx(once["outcome"].mean())
        assert found.column("prompts", case, "mixture")[0] == once["action"].sum() / 11


def test_updates_wait_for_the_schedule_and_for_the_log_to_grow():
    rehearsed = rehearse_once(make_study(policy="update_every = 10"), PILOT, participants=10, decisions=20)
    expected, last = [], 0
    for count in range(1, 200):
        if count >= last + 10 and count >= last + math.ceil(0.4 * last):
            expected.append(last := count)
    assert (rehearsed["update"].arg_true() + 1).to_list() == expected


def test_draws_can_be_a_function_of_participant_and_time():
    def draws(participant, time):
        return 0.999 if (int(participant) + time) % 2 else 0.0

    rehearsed = rehearse_once(make_study(), PILOT, participants=4, availability=1, draws=draws)
    assert (rehearsed["action"] == (rehearsed["participant"].cast(int) + rehearsed["time"]) % 2).all()
    with pytest.raises(InputError, match="draws must be"):
        rehearse_once(make_study(), PILOT, participants=4, draws=lambda *_: 1.0)


@pytest.mark.parametrize(("enrolment", "joined"), [(None, [0, 5, 10, 15]), (0, [0] * 4), (2, [0, 0, 1, 1])])
def test_participants_join_evenly(enrolment, joined):
    rehearsed = rehearse_once(make_study(), PILOT, participants=4, enrolment=enrolment)
    assert rehearsed.filter(time=0)["round"].to_list() == joined
    assert rehearsed["participant"].value_counts()["count"].to_list() == [20] * 4


@pytest.mark.parametrize(
    ("rule", "hours"), [("per_day = 3", 8), ('max_gap = "3d"', 1), ('max_gap = "30m"', 0.5)]
)
def test_simulated_timestamps_are_consecutive_decision_points(rule, hours):
    study = make_study(more=f"[time]\n{rule}")
    table = PILOT.with_columns((pl.col("t").cast(pl.Int64) * 3600 * 10**6).cast(pl.Datetime("us", "UTC")))
    rehearsed = rehearse_once(study, table, participants=3, decisions=10, availability=1).unnest("context")
    rows = rehearsed.select("s", "available", id="participant", t="time", a="action", y="outcome", p=0.5)
    assert read_records(study, rows).linked.sum() == 3 * 9
    assert rows.filter(id="0")["t"].diff()[1].total_seconds() == hours * 3600


@pytest.mark.parametrize("rule", ["per_day = 4", 'max_gap = "20h"'])
def test_simulated_days_have_the_pilots_gaps(rule):
    hours = 24 * (pl.col("t").cast(pl.Int64) // 4) + 9 + 2 * (pl.col("t") % 4)
    table = PILOT.with_columns(t=(hours * 3600 * 10**6).cast(pl.Datetime("us", "UTC")))
    rehearsed = rehearse_once(make_study(more=f"[time]\n{rule}"), table, participants=2, decisions=7)
    assert rehearsed.filter(participant="0")["time"].diff().dt.total_hours()[1:].to_list() == [
        2,
        2,
        2,
        18,
        2,
        2,
    ]
