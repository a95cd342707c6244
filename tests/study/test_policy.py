import numpy as np
import pytest
from bhtpr.kernels.cohort.certainty import add_chances_of_best
from bhtpr.study.observations import Observations
from bhtpr.study.policy import METHODS, StudyPolicy, implied_policy
from scipy import integrate, stats

from bhtpr.errors import InputError
from tests.study.cohorts import collect, make_study, subset, with_final_outcomes

HELPS_THEN_HARMS = np.array([[0.0, 0.5], [0.0, -0.5]])
# Treating in state 0 leads to state 1, which then lasts a while.
LEADS_ON = np.array([[[0.9, 0.1], [0.1, 0.9]], [[0.3, 0.7], [0.3, 0.7]]])


def treating(study, previous, new, method=None):
    return StudyPolicy(study, previous, method).update(new).probabilities[:, 1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(6))
def test_probabilities_keep_their_bounds_whatever_the_unit(method, seed):
    rng = np.random.default_rng(seed)
    shape = (int(rng.integers(1, 6)), int(rng.integers(2, 5)))
    study = make_study(*shape, policy="bounds = [0.15, 0.7]")
    old, new = (
        collect(rng.normal(0, 2, shape), people=people, points=25, seed=rng, available=0.8)
        for people in rng.integers(1, 20, 2)
    )
    snapshot = StudyPolicy(study, old, method).update(new)
    treatments = snapshot.probabilities[:, 1:]
    assert 0.15 <= treatments.min() <= treatments.max() <= 0.7
    np.testing.assert_allclose(snapshot.probabilities.sum(axis=1), 1, atol=1e-12)
    for scale, shift in ((1e-9, 0), (1e6, 1e9)):
        old_, new_ = (rows._replace(outcome=rows.outcome * scale + shift) for rows in (old, new))
        rescaled = StudyPolicy(study, old_, method).update(new_)
        np.testing.assert_allclose(rescaled.probabilities, snapshot.probabilities, atol=1e-6)
        np.testing.assert_allclose(rescaled.weights, snapshot.weights, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_interleaving_participants_changes_nothing(method):
    policy = StudyPolicy(make_study(), collect(HELPS_THEN_HARMS), method)
    new = collect(HELPS_THEN_HARMS, seed=1, points=10)
    interleaved = subset(new, np.argsort(np.arange(300) % 10, kind="stable"))
    for first, second in zip(policy.update(new), policy.update(interleaved), strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-12)


def test_mixture_borrows_a_right_study_and_leaves_a_wrong_one():
    study, new = make_study(), collect(HELPS_THEN_HARMS, seed=1, people=10)
    right, wrong = (collect(sign * HELPS_THEN_HARMS, people=100) for sign in (1, -1))
    assert treating(study, right, Observations.empty())[0] > 0.6
    assert treating(study, wrong, new, "pooled")[0] < 0.25
    assert treating(study, wrong, new)[0] > 0.75
    assert StudyPolicy(study, wrong).update(new).weights.max() < 0.01
    assert StudyPolicy(study, right).update(new).weights.min() > 0.9


def test_no_transfer_ignores_the_previous_study():
    study, new = make_study(), collect(HELPS_THEN_HARMS, people=2)
    old = collect(5 - HELPS_THEN_HARMS, available=0.5)
    np.testing.assert_array_equal(treating(study, old, new, "no-transfer"), treating(study, None, new))


def test_outcomes_on_another_scale_are_borrowed_only_when_declared():
    old, new = collect(HELPS_THEN_HARMS), collect(HELPS_THEN_HARMS, seed=1)
    old = old._replace(outcome=100 + 60 * old.outcome)
    declared = make_study(policy="same_outcome_scale = false")
    assert StudyPolicy(declared, old).update(new).weights.min() > 0.9
    assert StudyPolicy(make_study(), old).update(new).weights.max() < 0.01


def test_a_previous_study_in_a_far_larger_unit_does_not_stop_learning():
    old, new = collect(HELPS_THEN_HARMS), collect(-HELPS_THEN_HARMS, seed=1)
    old = old._replace(outcome=1000 + 600 * old.outcome)
    np.testing.assert_allclose(treating(make_study(), old, new), [0.2, 0.8], atol=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_mixture_moves_smoothly_where_greedy_choice_flips(seed):
    study, rows = make_study(), collect(np.zeros((2, 2)), people=400, points=25, seed=seed)
    steps = {}
    for method in ("mixture", "bhtpr"):
        path = [treating(study, None, subset(rows, slice(n)), method) for n in range(0, 10_001, 100)]
        steps[method] = np.abs(np.diff(path, axis=0)).max(axis=1)
    assert steps["mixture"].max() < 0.4
    assert steps["mixture"][20:].max() < 0.12
    assert steps["bhtpr"].max() == pytest.approx(0.6)


def test_missing_outcomes_are_not_zeros():
    rows = collect(10 + HELPS_THEN_HARMS)
    lost = (rows.action == 1) & (np.arange(len(rows.state)) % 2 == 0)
    assert treating(make_study(), None, rows._replace(outcome=np.where(lost, np.nan, rows.outcome)))[0] > 0.75


def exact_advantage(transitions, rewards, floor, available, discount):
    values = np.zeros(len(rewards))
    for _ in range(2000):
        q = rewards + discount * transitions @ values
        values = available * (floor * q.sum(1) + (1 - 2 * floor) * q.max(1)) + (1 - available) * q[:, 0]
    return q[:, 1] - q[:, 0]


@pytest.mark.parametrize(
    ("floor", "available", "worth_it"), [(0.01, 1, True), (0.4, 1, False), (0.01, 0.3, False)]
)
def test_planning_knows_the_bounds_and_availability(floor, available, worth_it):
    """Treating in state 0 costs, and pays only if treatment can follow in state 1."""
    rewards = np.array([[0.0, -2.0], [0.0, 3.0], [0.0, 0.0]])
    transitions = np.eye(3)[[[2, 1], [0, 0], [0, 0]]]
    study = make_study(3, policy=f"bounds = [{floor}, {1 - floor}]", reward=f"table = {rewards.tolist()}")
    rows = collect(rewards, transitions, people=500, available=[1, available, 1])
    implied = implied_policy(study, rows)
    exact = exact_advantage(transitions, rewards, floor, np.array([1, available, 1]), 0.95)
    np.testing.assert_allclose(implied.advantage[:, 1], exact, atol=0.04)
    assert implied.best[0] == worth_it


def test_an_outcome_at_the_end_credits_the_actions_that_led_to_it():
    study = make_study(reward='column = "y"\nat = "episode_end"', horizon=4)
    rows = with_final_outcomes(collect([[0, 0], [3, 3]], LEADS_ON, people=1500, points=4), 2)
    implied = implied_policy(study, rows)
    assert implied.probabilities[0, 1] > 0.78
    assert abs(implied.advantage[1, 1]) < 0.15 < implied.advantage[0, 1]


def test_values_with_endings_are_exact():
    rng, study = (
        np.random.default_rng(0),
        make_study(3, reward='column = "y"\nat = "episode_end"', horizon=50),
    )
    transitions, outcomes = rng.dirichlet([8, 4, 6, 0.7], (3, 2)), rng.normal(size=(3, 2))
    counts = np.round(20_000 * transitions).astype(int).ravel()
    state, action, next_state = np.indices(transitions.shape).reshape(3, -1).repeat(counts, axis=1)
    rows = Observations(np.arange(len(state)), state, action, next_state, outcomes[state, action])
    rewards = transitions[..., 3] * (outcomes - rows.outcome[next_state == 3].mean())
    exact = exact_advantage(transitions[..., :3], rewards, 0.2, 1, 0.98)
    np.testing.assert_allclose(implied_policy(study, rows).advantage[:, 1], exact, atol=5e-4)


def test_stated_doubt_matches_the_spread_between_studies():
    study = make_study()
    found = [implied_policy(study, collect([[0, 0], [1, 1]], LEADS_ON, seed=seed)) for seed in range(150)]
    spread = np.std([policy.advantage[:, 1] for policy in found], axis=0)
    stated = np.mean([policy.advantage_sd[:, 1] for policy in found], axis=0)
    assert np.all((0.75 * spread < stated) & (stated < 1.5 * spread))


@pytest.mark.parametrize("n_actions", [1, 2, 3, 5, 25])
def test_chances_of_best_match_integration(n_actions):
    rng = np.random.default_rng(n_actions)
    means, sds = rng.normal(0, 0.5, n_actions), rng.uniform(0.05, 1, n_actions)
    chances = np.zeros(n_actions)
    add_chances_of_best(means, sds**2, 1.0, chances)
    grid = np.linspace(-8, 8, 8001)[:, None]
    below = stats.norm.logcdf(grid, means, sds)
    density = np.exp(stats.norm.logpdf(grid, means, sds) + below.sum(axis=1, keepdims=True) - below)
    np.testing.assert_allclose(chances, integrate.trapezoid(density, grid, axis=0), atol=0.015)


def test_the_largest_state_space_fits():
    rng, study = np.random.default_rng(0), make_study(100_000)
    state, next_state = rng.integers(100_000, size=(2, 20_000))
    rows = Observations(np.arange(20_000) // 50, state, state % 2, next_state, rng.normal(size=20_000))
    probabilities = StudyPolicy(study, rows).update(rows).probabilities
    np.testing.assert_allclose(np.delete(probabilities, state, axis=0), 0.5)
    with pytest.raises(InputError, match="at most 2,500,000"):
        StudyPolicy(make_study(100_000, 26), None)


@pytest.mark.parametrize(
    ("column", "value"), [("state", 2), ("state", -1), ("action", 2), ("next_state", 2), ("outcome", np.inf)]
)
def test_a_bad_row_never_reaches_a_kernel(column, value):
    rows = collect(HELPS_THEN_HARMS, people=1)
    getattr(rows, column)[7] = value
    with pytest.raises(InputError, match=column):
        StudyPolicy(make_study(), None).update(rows)
