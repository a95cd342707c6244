"""A code such as -999 that the study file does not list means in a trial what it means in a table."""

import numpy as np
import polars as pl
import pytest

from bhtpr import Cohort, Study, analyse

TEXT = """
actions = [0, 1]
columns = {participant = "id", time = "t", action = "a", probability = "p"}
[[state]]
column = "x"
[[state]]
name = "lately"
recent = "outcome"
half_life = 3
[reward]
column = "y"
"""
RNG = np.random.default_rng(0)
PILOT = pl.DataFrame(
    {"id": np.arange(200) // 20, "t": np.arange(200) % 20, "a": RNG.integers(2, size=200), "p": 0.5}
).with_columns(x=RNG.uniform(0, 10, 200), y=RNG.uniform(0, 10, 200))


def run(blank, previous, text=TEXT, in_context=False, one_by_one=False):
    cohort, rng, people = Cohort(Study.from_text(text), previous), np.random.default_rng(1), np.arange(20)
    for time in range(15):
        x = np.where((rng.random(20) < 0.1) & in_context, blank, rng.uniform(0, 10, 20))
        actions = cohort.decide(people, time, {"x": x}).actions
        y = np.where(rng.random(20) < 0.15, blank, 10 + 2 * actions + rng.normal(size=20))
        for some in people[:, None] if one_by_one else [people]:
            cohort.record_outcomes(some, time, y[some])
        cohort.update()
    return cohort


@pytest.mark.parametrize("code", [-999, -888, 9999])
@pytest.mark.parametrize("previous", [None, PILOT], ids=["no pilot", "pilot"])
def test_a_trial_learns_and_is_analysed_as_if_nothing_had_been_sent(code, previous):
    coded, blank = (run(each, previous, in_context=True) for each in (code, np.nan))
    assert coded.export()["probability"].to_list() == pytest.approx(blank.export()["probability"].to_list())
    assert (coded.export()["reward"] == code).sum() == blank.export()["reward"].null_count() > 20
    found, expected = (analyse(table=each, controls=["x"], reruns=3) for each in (coded, blank))
    assert found.effects[0].estimate == pytest.approx(expected.effects[0].estimate)
    assert found.effects[0].estimate == pytest.approx(2, abs=0.5)
    assert found.exact_test.is_exact
    assert any(f"{code} is unlike every other value" in note for note in found.notes)


def test_outcomes_are_judged_alike_however_they_are_batched():
    together, singly = (run(-99, None, one_by_one=each).export() for each in (False, True))
    assert together["probability"].to_list() == pytest.approx(singly["probability"].to_list())


def test_a_code_is_real_within_the_outcomes_range_or_among_values_like_it():
    assert run(999, None, TEXT + "range = [0, 1000]").export()["lately"].max() > 100
    assert run(999, PILOT.with_columns(y=100 * pl.col("y"))).export()["lately"].max() > 100
    assert run(999, PILOT).export()["lately"].max() < 100
