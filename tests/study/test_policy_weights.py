import numpy as np
import pytest
from bhtpr.kernels.cohort.tally import effective_fractions, intraclass_correlation
from bhtpr.study.observations import Observations, cells_of
from bhtpr.study.policy import StudyPolicy, agreement
from scipy import special, stats

from bhtpr.kernels.evidence import SHARES
from bhtpr.study.reading import read_records
from bhtpr.study.spec import Study
from tests.study.cohorts import collect, make_study, subset


def moves_from_state_zero(*counts):
    next_state = np.repeat(np.arange(len(counts)), counts)
    zeros = np.zeros(len(next_state), int)
    return Observations(zeros, zeros, zeros, next_state, np.zeros(len(zeros)))


def test_bhtpr_gives_the_worked_case_and_counts_nothing_twice():
    study = make_study(policy='method = "bhtpr"\n[policy.bhtpr]\nsmoothing = 0.0\npseudocount = 0.0')
    policy, new = StudyPolicy(study, moves_from_state_zero(3, 1)), moves_from_state_zero(2, 1)
    first = policy.update(new)
    assert first.weights == pytest.approx([0.486974, 0.5], abs=1e-6)
    np.testing.assert_array_equal(policy.update(new, first, np.zeros(3, bool)).weights, first.weights)


def test_bhtpr_smooths_along_a_participants_path():
    def weights(smoothing):
        study = make_study(policy=f'method = "bhtpr"\n[policy.bhtpr]\nsmoothing = {smoothing}')
        path = Observations(*np.array([[0, 0], [0, 1], [0, 0], [1, 1]]), np.zeros(2))
        return StudyPolicy(study, moves_from_state_zero(9, 1)).update(path).weights

    plain = weights(0.0)
    assert plain[0] < 0.2
    assert weights(0.3) == pytest.approx([plain[0], 0.3 * plain[0] + 0.7 * plain[1]])


def test_with_no_clustering_transition_weights_are_the_dirichlet_multinomial():
    rng, study = np.random.default_rng(0), make_study(3)
    truth = rng.dirichlet(np.ones(3), (3, 2))
    shifted = np.concatenate([truth[:2], truth[2:, :, ::-1]])
    studies, counts = [], np.zeros((2, 3, 2, 3))
    for index, transitions in enumerate((truth, shifted)):
        rows = collect(np.zeros((3, 2)), transitions, people=2, points=50, seed=index)
        rows = subset(rows, rows.moved)
        studies.append(rows._replace(participant=np.arange(len(rows.state))))
        np.add.at(counts[index], (rows.state, rows.action, rows.next_state), 1)
    old, new = counts
    fractions = (1, np.minimum(1, 2 / old.sum(axis=2, keepdims=True)), 0)
    evidence = np.exp(
        [
            stats.dirichlet_multinomial.logpmf(new, 0.1 + f * old, new.sum(axis=2)).sum(axis=1)
            for f in fractions
        ]
    )
    by_shares = SHARES @ evidence
    expected = special.softmax(np.log(by_shares).sum(axis=1)) @ (SHARES[:, :1] * evidence[0] / by_shares)
    np.testing.assert_allclose(agreement(study, *studies).transitions, expected, rtol=1e-9)


def test_the_design_effect_is_that_of_a_plain_analysis_of_variance():
    study = make_study(1, 1)
    rows = collect([[0.0]], people=45, points=20, person_sd=0.7).checked(study)
    sums = rows.tally(study, cells_of(study, rows.cell_keys(study))).outcomes
    ratio = stats.f_oneway(*rows.outcome.reshape(45, 20)).statistic
    expected = (44 * (ratio - 1) / (ratio + 19) + 5 * 0.1) / 49
    assert intraclass_correlation(sums) == pytest.approx(expected)
    assert 1 / effective_fractions(sums)[0] == pytest.approx(1 + 19 * expected)


def test_the_correlation_of_next_states_is_recovered():
    rng, study = np.random.default_rng(0), make_study(4, 1)
    habits = rng.dirichlet(np.full(4, 1.0), 400)  # ρ = 1 / (1 + 4)
    next_state = np.concatenate([rng.choice(4, 25, p=habit) for habit in habits])
    zeros = np.zeros(10_000, int)
    rows = Observations(np.arange(10_000) // 25, zeros, zeros, next_state, np.zeros(10_000)).checked(study)
    sums = rows.tally(study, cells_of(study, rows.cell_keys(study))).moves
    assert intraclass_correlation(sums) == pytest.approx(0.2, abs=0.02)


def false_alarms(study, rows, clustered=True):
    rng, people, weights = np.random.default_rng(0), rows.participant.max() + 1, []
    for _ in range(100):
        first = (rng.permutation(people) < people // 2)[rows.participant]
        seen = rows if clustered else rows._replace(participant=np.arange(len(first)))
        weights.append(agreement(study, subset(seen, first), subset(seen, ~first)).weights)
    return np.mean(np.array(weights) < 0.05)


def test_people_who_differ_raise_no_false_alarm():
    study, rows = make_study(), collect(np.zeros((2, 2)), people=40, points=200, person_sd=0.7)
    assert false_alarms(study, rows) <= 0.05
    assert false_alarms(study, rows, clustered=False) > 0.25


@pytest.mark.parametrize("table", ["robas2/brushing.csv", "oralytics_pilot/decisions.csv"])
def test_halves_of_a_real_study_raise_no_false_alarm(shared_data, table):
    study = Study.load((shared_data / table).with_name("study.toml"))
    rows = Observations.from_records(study, read_records(study, shared_data / table))
    assert false_alarms(study, rows) <= 0.05


def test_outcomes_and_transitions_are_judged_apart():
    found = agreement(make_study(), collect(np.zeros((2, 2))), collect([[0, 0], [1, 1]], seed=1))
    assert found.transitions.min() > 0.9
    assert found.weights[0] > 0.7
    assert found.outcomes[1] == found.weights[1] < 0.01
