"""Which extreme outcomes a learner takes as data, in a finished table and in a growing log."""

import numpy as np
import pytest

from benchmarks.comparing import rare, table_of, wrong_unit
from bhtpr import Cohort
from bhtpr.engine.growing_log import LogAt
from bhtpr.engine.model.tails import Tails
from tests.engine.finished import log_of, make_study

STUDY = make_study(1)


def scale_of(outcomes, study=STUDY):
    table = table_of(a=np.indices(outcomes.shape)[1] % 2, p=0.5, available=True, y=outcomes)
    return Tails.of(study, log_of(study, table)).scale


@pytest.mark.parametrize(
    ("people", "who", "reach"),
    [
        (10, [], 2),
        (10, [0, 1, 2], 2),
        (10, [0] * 9 + [1] * 9, 2),
        (10, [0, 0, 1, 2], 2048),
        (3, [0, 0, 0, 0], 2),
        (3, [0, 0, 0, 1], 2048),
        (1, [0, 0, 0], 2),
        (1, [0, 0, 0, 0], 2048),
    ],
)
def test_the_fences_are_twice_as_far_as_four_rows_of_three_people_reach(people, who, reach):
    outcomes = np.tile([-1.0, 0.0, 1.0], (people, 40))
    outcomes[who, 2 + 3 * np.arange(len(who))] = 1024
    assert scale_of(outcomes)[:2] == (0, reach)


@pytest.mark.parametrize("at", ["decision", "episode_end"])
@pytest.mark.parametrize("seed", range(3))
def test_following_new_and_corrected_outcomes_equals_counting_afresh(at, seed):
    study, rng = make_study(1, reward=f'column = "y"\nat = "{at}"'), np.random.default_rng(seed)
    cohort, ids, tails, followed = Cohort(study, seed=seed), np.arange(300), None, 0
    for now in range(25):
        ids = ids + 300 * (at == "episode_end")
        cohort.decide(ids, now)
        cohort.record_outcomes(ids, now, rng.standard_cauchy(len(ids)))
        engine = cohort._engine
        if now % 3 == 2:
            largest = cohort.export().sort("reward", nulls_last=True)[: now % 2 + 1]
            cohort.record_outcomes(largest["participant"], largest["time"], np.zeros(len(largest)))
        history = LogAt(engine.log, engine.last_entry)
        last, tails, afresh = tails, Tails.of(study, history, tails), Tails.of(study, history)
        followed += last is not None and last.centre == tails.centre
        assert tails.scale == afresh.scale
        np.testing.assert_array_equal(tails.counts, afresh.counts)
        np.testing.assert_array_equal(tails.farthest, afresh.farthest)
    assert followed > 10


def after_a_trial(outcomes, people, study=STUDY):
    rng, cohort, ids = np.random.default_rng(0), Cohort(study, seed=0), np.arange(people)
    for now in range(100):
        cohort.record_outcomes(ids, now, outcomes(rng, cohort.decide(ids, now).actions))
        if now % 10 == 9:
            cohort.update()
    return cohort


@pytest.mark.parametrize(("sign", "chance"), [(1, 0.8), (-1, 0.2)])
def test_a_trial_weighs_an_outcome_too_rare_for_its_sample_against_a_small_opposite_effect(sign, chance):
    cohort = after_a_trial(lambda rng, action: sign * (rare(rng, action, 0.001) - 0.3 * action), 1000)
    assert cohort.decide(["new"], 100).probabilities[0, 1] == pytest.approx(chance, abs=0.1)
    unit = cohort._engine.in_force.state.memory.sums.scale.unit
    assert 0.5 < unit / cohort.export()["reward"].std() < 2


def test_a_stated_range_leaves_a_lone_extreme_bounded():
    outcomes = np.tile([-1.0, 0, 1], (10, 40))
    outcomes[0, 2] = 1024
    ranged = scale_of(outcomes, make_study(1, reward='column = "y"\nrange = [-1, 1024]'))
    assert ranged == scale_of(outcomes)
    assert ranged.reach < 4


def test_the_published_method_counts_a_shared_tail_too():
    study = make_study(1, policy='method = "bhtpr"')
    cohort = after_a_trial(lambda rng, action: rare(rng, action, 0.002) - 0.3 * action, 300, study)
    assert cohort.decide(["new"], 100).probabilities[0, 1] == pytest.approx(0.8)


def test_one_person_in_a_wrong_unit_does_not_stop_a_trial_from_learning():
    cohort = after_a_trial(wrong_unit, 40)
    assert cohort._engine.in_force.state.memory.sums.scale.unit < 2
    assert cohort.decide(["new"], 100).probabilities[0, 1] > 0.78
