"""Where earlier rows are filled with 0, a dropout is not an episode whose outcome was 0."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from bhtpr import Cohort, InputError, Study, Trial, analyse
from bhtpr.study import draft_study
from bhtpr.study.reading import read_records

TEXT = """
actions = [0, 1]
columns = {participant = "id", time = "t", action = "a", probability = "p"}
[reward]
column = "y"
at = "episode_end"
"""
SCORES = [48, 52, 45, 55, 50]
SCORED = [[0, 0, 0, score] for score in SCORES]
YES_OR_NO = [[0, 0, 0, 1], [0, 0, 0, 0], [0, 0]]


def episodes(outcomes):
    rows = [
        (who, time, 0.5, (who + time) % 2, y)
        for who, each in enumerate(outcomes)
        for time, y in enumerate(each)
    ]
    return pl.DataFrame(rows, ["id", "t", "p", "a", "y"], orient="row")


def read(table, more="", **options):
    """Each episode's outcome, or None."""
    table = episodes(table) if isinstance(table, list) else table
    records = read_records(Study.from_text(TEXT + more), table, **options)
    found = dict(zip(records.episode[records.ends], records.outcome[records.ends], strict=True))
    return [found.get(episode) for episode in np.unique(records.episode)]


@pytest.mark.parametrize(
    ("outcomes", "more", "expected"),
    [
        ([*SCORED, [0, 0], [0]], "", [*SCORES, None, None]),
        ([[0, 0, -score] for score in SCORES] + [[0]], "", [-score for score in SCORES] + [None]),
        ([[0, 0, 2], [0, 0], [0, 0, 0], [None, 0]], "range = [1, 9]", [2, None, None, None]),
        ([[0, 0], [0]], "range = [1, 9]", [None, None]),
        ([[0, 0, 1], [0, 0, 0]], "", [1, 0]),
        ([[0, 0, 1], [None, 0]], "", [1, 0]),
        ([[None, None, 1], [None, 0], [0]], "", [1, 0, 0]),
        ([[1, 1, 1], [0, 0]], '[table]\nearly_zero = "missing"', [1, 0]),
        (YES_OR_NO, '[table]\nearly_zero = "missing"', [1, 0, None]),
        (YES_OR_NO, '[table]\nearly_zero = "outcome"', [1, 0, 0]),
        ([*SCORED, [0, 0]], '[table]\nearly_zero = "outcome"', [*SCORES, 0]),
        ([[0, 0, 1]] * 10 + [[0, 0, 0], [0, 0, 0, 0, 1]], "", [1] * 10 + [0, 1]),
    ],
)
def test_a_zero_is_read_as_the_table_or_the_study_settles_it(outcomes, more, expected):
    assert read(outcomes, more) == expected


@pytest.mark.parametrize(
    ("outcomes", "more"),
    [
        (YES_OR_NO, ""),
        ([[0, 0, 1]] * 20 + [[0, 0]], ""),
        ([*SCORED, [0, 0]], "range = [0, 100]"),
        ([*SCORED, [0, 0, 0, 0], [0, 0]], ""),
        ([[0, 0, grade] for grade in range(1, 8)] + [[0, 0]], ""),
        ([[0, 1], [0, 0, 0, 1], [0, 0, 0]], ""),
        ([[0] * length + [1] for length in range(1, 30)] + [[0] * 40], ""),
        ([[0, 0, 1], [0, None], [0, 0]], ""),
    ],
)
def test_a_zero_in_doubt_stops_the_reading(outcomes, more):
    last_row = sum(map(len, outcomes)) - 1
    with pytest.raises(
        InputError, match=rf'(?s)"y": 1 episode.* row.s. {last_row}\. .*early_zero = "missing"'
    ):
        read(outcomes, more)


@pytest.mark.parametrize("timestamps", [False, True])
def test_a_skipped_decision_point_does_not_make_an_episode_early(timestamps):
    table = episodes([[0] * 9 + [y] for y in (1, 1, 0)]).filter((pl.col("id") < 2) | (pl.col("t") != 4))
    if timestamps:
        hours = [24 * (t // 2) + 9 * (t % 2) + who / 3 for who, t in table["id", "t"].rows()]
        table = table.with_columns(t=pl.Series([datetime(2027, 1, 1, 8) + timedelta(hours=h) for h in hours]))
    assert read(table, "[time]\nper_day = 2" * timestamps) == [1, 1, 0]


def test_an_episode_that_only_began_late_is_not_early():
    table = episodes([[0] * 9 + [y] for y in (1, 1, 0)] + [[0] * 5]).filter(
        (pl.col("id") != 2) | (pl.col("t") > 1)
    )
    assert read(table, '[table]\nearly_zero = "missing"') == [1, 1, 0, None]


def test_episodes_cut_off_when_the_study_closed_are_early():
    table = episodes([[0, 0, 0, 1]] * 5 + [[0, 0, 0], [0, 0]]).with_columns(t=pl.col("t") + pl.col("id"))
    assert read(table, '[table]\nearly_zero = "missing"') == [1] * 5 + [None, None]


def test_a_remedy_names_the_section_that_a_previous_table_goes_by():
    more = '[table]\nearly_zero = "missing"\n[previous.table]\nrepeats = "last"'
    with pytest.raises(InputError, match=r"\[previous.table\] replaces \[table\]"):
        read(YES_OR_NO, more, previous=True)


def test_init_does_not_take_a_rare_event_in_any_row_for_a_final_outcome():
    table = episodes([[0, 1, 0], [1, 0, 0], [0, 0, 1]] * 10).rename(
        {"t": "day", "a": "action", "y": "outcome"}
    )
    assert Study.from_text(draft_study(table)).reward.is_immediate


def test_a_dropout_whose_rows_go_on_without_decisions_stops_early_too():
    idle = pl.col("t") >= pl.col("id").replace_strict({0: 3, 5: 2}, default=4)
    table = episodes([*SCORED, [0, 0, 0, 0]]).with_columns(a=pl.when(~idle).then("a"))
    assert read(table) == [*SCORES, None]


def test_a_previous_table_goes_by_its_own_setting_and_unit():
    more = 'range = [1, 9]\n[policy]\nsame_outcome_scale = false\n[previous.table]\nearly_zero = "outcome"'
    assert read(YES_OR_NO, more, previous=True) == [1, 0, 0]


def test_dropping_out_after_a_dose_does_not_make_the_dose_look_harmful():
    rng, rows = np.random.default_rng(0), []
    for who in range(500):
        for time, dose in enumerate(rng.integers(2, size=6).tolist()):
            rows.append((who, time, 0.5, dose, rng.normal(50, 5) if time == 5 else 0.0))
            if dose and rng.random() < 0.2:
                break
    table = pl.DataFrame(rows, ["id", "t", "p", "a", "y"], orient="row")
    found = analyse(Study.from_text(TEXT), table, reruns=0).effects[0]
    assert -1.5 < found.low < 0 < found.high < 1.5


@pytest.mark.parametrize(("more", "expected"), [("", [1, 0, 0]), ("range = [1, 9]", [1, None, None])])
def test_a_trial_and_its_export_need_no_setting(tmp_path, more, expected):
    study = Study.from_text(TEXT + more)
    cohort = Cohort(study)
    with Trial.create(study, db=tmp_path / "trial.db", keep_schedule=False) as trial:
        for who, time, y in episodes(YES_OR_NO)["id", "t", "y"].rows():
            trial.decide(who, time)
            trial.record_outcome(who, time, y)
            cohort.decide(who, time)
            cohort.record_outcomes(who, time, y)
        assert read(trial.table(), more) == read(cohort.export(), more) == expected
        for source in (trial, cohort):
            learned = source.recording().decisions.rows["outcome"]
            assert (learned == 0).any() == (0 in expected)


def test_init_drafts_the_setting():
    table = episodes(YES_OR_NO * 10).rename({"t": "day", "a": "action", "y": "outcome"})
    text = draft_study(table)
    with pytest.raises(InputError, match="early_zero"):
        read_records(Study.from_text(text), table)
    assert read_records(Study.from_text(text.replace("# early_zero", "early_zero")), table).ends.sum() == 20
    assert "early_zero" not in draft_study(table.with_columns(outcome=pl.col("day") % 2))
