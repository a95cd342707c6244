"""Blanks, small probabilities and other units must not change what is estimated."""

import numpy as np
import polars as pl
import pytest

from bhtpr import InputError, Study, analyse, inspect, rehearse
from bhtpr.study import draft_study
from bhtpr.study.reading import read_records

TEXT = """
actions = [0, 1]
columns = {participant = "id", time = "t", action = "a", probability = "p"}
state = [{column = "s", levels = [0, 1]}]
[reward]
column = "y"
"""
STUDY, AT_END = Study.from_text(TEXT), Study.from_text(TEXT + 'at = "episode_end"')


def opposite_effects(least=0.5, people=200, points=100):
    """A dose adds -1 in one state and 1 in the other, so 0 on average."""
    rng, size = np.random.default_rng(0), people * points
    state, noise = rng.integers(2, size=size), rng.normal(size=size)
    chance = np.where(state, 0.5, least)
    action = 1 * (rng.random(size) < chance)
    who, time = np.divmod(np.arange(size), points)
    columns = {"id": who, "t": time, "s": state, "p": chance, "a": action, "noise": noise}
    return pl.DataFrame(columns | {"y": action * (2 * state - 1) + noise})


def test_the_average_effect_counts_states_alike_whatever_their_probabilities():
    found = inspect(STUDY, opposite_effects(least=0.03)).effect()
    assert found.low < 0 < found.high < 0.2


@pytest.mark.parametrize("control", [pl.col("noise"), pl.col("noise").sign().cast(pl.String) + "!"])
def test_a_control_with_blanks_loses_no_rows_and_still_narrows_the_interval(control):
    table = opposite_effects().with_columns(
        c=pl.when((pl.col("s") == 1) | (pl.col("t") % 3 == 0)).then(control)
    )
    plain, found = (analyse(STUDY, table, controls=each, reruns=0) for each in ([], ["c"]))
    assert found.left_out == {}
    assert found.effects[0].estimate == pytest.approx(0, abs=0.05)
    assert found.effects[0].standard_error < 0.9 * plain.effects[0].standard_error


def episodes(*outcomes):
    rows = [
        (who, time, 0, 0.5, time % 2, y) for who, each in enumerate(outcomes) for time, y in enumerate(each)
    ]
    return pl.DataFrame(rows, ["id", "t", "s", "p", "a", "y"], orient="row")


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ([[0, 0, 5], [0, 0, None], [0, 0, 0], [0, None]], [5, 0]),
        ([[None, None, 5], [0, None, None], [None, None, None]], [5, 0]),
        ([[0, 5, None], [0, 0, None]], [5, 0]),
        ([[5, 5, 5], [0, 0, None]], [5, 0]),
    ],
)
def test_a_placeholder_is_not_an_episodes_outcome(outcomes, expected):
    records = read_records(AT_END, episodes(*outcomes))
    assert records.outcome[records.ends].tolist() == expected


def test_an_end_of_study_column_has_its_dropouts_read_by_the_same_rule():
    rng = np.random.default_rng(0)
    table = opposite_effects(people=40, points=10).filter((pl.col("id") % 4 > 0) | (pl.col("t") < 6))
    table = table.with_columns(end=pl.when(pl.col("t") == 9).then(pl.Series(rng.random(len(table)))))
    filled = table.with_columns(pl.col("end").fill_null(0))
    with pytest.raises(InputError, match=r'column "end": 10 episode.s. stop early at a 0'):
        analyse(STUDY, filled, distal="end", reruns=0)
    told = Study.from_text(TEXT + '[table]\nearly_zero = "missing"')
    one, other = (analyse(*each, distal="end", reruns=0) for each in [(told, filled), (STUDY, table)])
    assert one.distal == other.distal


def test_blanks_that_stand_for_no_treatment_are_never_taken_for_a_dose():
    dose = pl.when(pl.col("t") % 2 == 0).then(pl.lit("walk")).otherwise(pl.lit("stand"))
    table = opposite_effects(people=20).select(
        "id", "t", "p", "y", message=pl.when(pl.col("a") == 1).then(dose)
    )
    text = draft_study(table)
    assert 'actions = ["none", "stand", "walk"]' in text
    assert "If a blank action means no treatment" in text
    with pytest.raises(InputError, match=r"no untreated decision\. If a blank action"):
        analyse(Study.from_text(text), table)


def test_a_cost_is_not_weighed_against_a_table_in_another_unit():
    study = Study.from_text(TEXT + "cost = 4\n[policy]\nsame_outcome_scale = false")
    table = opposite_effects(people=20)
    for unit in (1, 60):
        found = inspect(study, table.with_columns(pl.col("y") * unit), previous=True)
        assert (found.best_action(1), "leave out the cost" in " ".join(found.notes)) == (1, True)
    assert inspect(study, table).best_action(1) == 0
    for effect, cause in [(None, "cost"), ("0.1sd", "cost"), (2, "effect")]:
        with pytest.raises(InputError, match=f"The {cause} is in this study's unit"):
            rehearse(study, table, effect=effect)
