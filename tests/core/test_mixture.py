import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import dirichlet_multinomial

import bhtpr
from benchmarks.regret import calibration, families, scenarios
from bhtpr import worlds


def total_regret(world, method, prior, episodes=50, runs=10):
    results = bhtpr.simulate(world, {"it": method}, prior, episodes, runs, seed=5, workers=1)
    return results.regret["it"].sum(axis=1).mean()


@pytest.mark.parametrize("seed", range(6))
def test_weights_equal_a_direct_dirichlet_multinomial_calculation(seed):
    rng, n_states = np.random.default_rng(seed), 6
    old = rng.poisson(rng.choice([0.0, 0.3, 4.0], (n_states, 2, 1)), (n_states, 2, n_states))
    method = bhtpr.Mixture(concentration=0.7, similar_worth=3.0)
    task = bhtpr.Task(n_states, 2, rewards=rng.random((n_states, 2)))
    agent, new = bhtpr.Agent(task, method, bhtpr.Prior.from_counts(old)), np.zeros_like(old)
    for step in rng.integers([n_states, 2, 1 + seed], size=(64, 3)):
        agent.observe(*step)
        new[tuple(step)] += 1

    similar = np.minimum(1, 3.0 / np.maximum(old.sum(axis=2, keepdims=True), 1))
    splits = np.array([kinds for kinds in np.ndindex(2, 2, 2) if any(kinds)])
    prior_shares = (n_states * splits / splits.sum(axis=1, keepdims=True) + 1) / (n_states + 3)

    def joint_with(alpha):
        masses = (alpha / n_states + share * old for share in (1, similar, 0))
        rows = [dirichlet_multinomial.logpmf(new, each, new.sum(axis=2)) for each in masses]
        return prior_shares[:, None, :] * np.exp(np.sum(rows, axis=2).T)

    alpha = max(0.7 * 4.0 ** np.arange(6), key=lambda a: joint_with(a).sum(axis=2).prod(axis=1).sum() / a)
    joint = joint_with(alpha)
    shares = softmax(np.log(joint.sum(axis=2)).sum(axis=1))
    expected = np.einsum("g,gsk->sk", shares, joint / joint.sum(axis=2, keepdims=True))
    assert (alpha > 0.7) == (seed > 1), "the seeds must cover both a learned α and the least"
    np.testing.assert_allclose(agent.hypotheses, expected, rtol=1e-9)
    np.testing.assert_allclose(agent.weights, expected[:, 0] * old.any(axis=(1, 2)), rtol=1e-9)


@pytest.mark.parametrize(
    ("world", "samples"),
    [(worlds.gridworld(slip=0.1), 20), (worlds.gridworld(slip=0.3), 5), (worlds.random_mdp(100, 4, 40), 20)],
)
def test_a_right_study_is_trusted_though_it_missed_next_states(world, samples):
    def study(rng):
        return worlds.previous_study(world, rng, samples=samples)

    results = bhtpr.simulate(world, bhtpr.Mixture(), study, episodes=50, runs=10)
    assert results.weights["mixture"][-1][~world.terminal].mean() > 0.8


def test_wrong_states_are_still_found_where_a_pair_has_many_next_states():
    world, wrong = worlds.random_mdp(100, 4, 40), np.arange(100) % 3 == 0
    prior = worlds.previous_study(world, corrupted=wrong)
    weights = bhtpr.simulate(world, bhtpr.Mixture(), prior, episodes=200, runs=3).weights["mixture"][-1]
    assert weights[wrong].mean() < 0.1
    assert weights[~wrong].mean() > 0.9


def test_weights_are_calibrated_on_worlds_from_its_own_prior():
    claimed, observed, error = calibration.reliability(*calibration.weights_and_truths(800, seed=0), n_bins=4)
    assert error.max() < 0.03
    assert (np.abs(claimed - observed) < 4 * error).all()


def test_the_plan_follows_the_documented_equations():
    """One choice, whose outcomes all end the episode, so that each action's value is a closed form."""
    prizes, old, new = np.array([0, 1.0, 2.0, 4.0]), np.zeros((4, 2, 4)), np.zeros((4, 2, 4))
    old[0], new[0] = [[0, 6, 3, 1], [0, 2, 8, 0]], [[0, 1, 2, 0], [0, 0, 0, 0]]
    task = bhtpr.Task(4, 2, rewards=np.zeros((4, 2)), arrival_rewards=prizes, terminal=[1, 2, 3])
    agent = bhtpr.Agent(task, bhtpr.Mixture(discount=0.0), bhtpr.Prior.from_counts(old))
    for next_state in (1, 2, 2):
        agent.observe(0, 0, next_state)
    for _ in range(120):
        agent.end_episode()
    agent.observe(0, 0, 1)
    new[0, 0, 1] += 1

    # Of the six pairs of the one row's four tries, two agree.
    weights, agreement, expected = agent.hypotheses[0], (1 + 2 / 6) / 2, []
    for before, since in zip(old[0], new[0], strict=True):
        borrowed = np.array([1, 1 / before.sum(), 0])
        shares = weights / (0.1 + borrowed * before.sum() + since.sum())
        seen = shares @ (borrowed[:, None] * before + since)
        odds = 4 * np.sqrt(8 + 120) / 8 / ((1 + agreement * since.sum()) * (2 - weights[2])) ** 2
        expected.append((seen @ prizes + odds * 4) / (1 + odds))
    np.testing.assert_allclose(agent.action_values[0], expected)


def test_unseen_rewards_follow_the_documented_equations():
    """Three actions that stay in the one state. Two have paid 0 and 1, and the third is untried."""
    agent = bhtpr.Agent(bhtpr.Task(1, 3), bhtpr.Mixture(discount=0.0, optimism=0.0))
    agent.observe(0, 0, 0, reward=0.0)
    for _ in range(30):
        agent.end_episode()
    agent.observe(0, 1, 0, reward=1.0)

    upside, untried_reward = 0.5, 1.0
    odds, surprise = 4 * np.sqrt(3 + 30) / 3, upside * (1 + 30 / 3)
    expected = untried_reward + surprise * odds / (1 + odds)
    assert agent.action_values[0, 2] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("known", [True, False])
def test_a_states_number_means_nothing(known):
    world = worlds.gridworld(5, slip=0.2).replace(known_rewards=known)
    order, rng = np.random.default_rng(0).permutation(25), np.random.default_rng(1)
    steps = [
        (s, a, rng.choice(25, p=world.transitions[[4 * s + a]].toarray()[0]))
        for s, a in rng.integers([24, 4], size=(400, 2))
    ]
    models = []
    for numbered, label in [(world, np.arange(25)), (scenarios.shuffled(world, order), order.argsort())]:
        relabelled = [(label[state], action, label[after]) for state, action, after in steps]
        prior = bhtpr.Prior.from_transitions(numbered, *np.transpose(relabelled[:300]), rewards=-np.ones(300))
        agent = bhtpr.Agent(numbered.task, prior=prior)
        for step in relabelled[300:]:
            agent.observe(*step, reward=-1.0)
        models.append(agent.action_values[label])
    np.testing.assert_allclose(*models, atol=0.5)


@pytest.mark.parametrize("learned", [True, False])
@pytest.mark.parametrize(
    ("family", "study"),
    [("grid", "hidden route"), ("chain", "hidden route"), ("maze", "changed"), ("RiverSwim", "changed")],
)
def test_hidden_routes_are_found(family, study, learned):
    case = scenarios.Case(family, *families.TUNING[family], learned, study)
    regret = case.regret(bhtpr.Mixture(), 20, runs=3, seed=0).mean(axis=0)
    assert (regret[-1] - regret[9]) / (10 * case.episodes) < 3 * case.floor


def test_a_hidden_route_costs_less_than_twice_what_it_costs_bhtpr():
    case = scenarios.Case("maze", *families.TUNING["maze"], True, "hidden route")
    ours, paper = (case.regret(method, 4, 10, 0)[:, -1].mean() for method in (bhtpr.Mixture(), bhtpr.BHTPR()))
    assert ours < 2 * paper


@pytest.mark.parametrize("family", ["RiverSwim", "lock"])
def test_small_rewards_nearby_do_not_hide_a_far_prize(family):
    world = families.TUNING[family][0]().replace(known_rewards=False)
    results = bhtpr.simulate(world, {"it": bhtpr.Mixture()}, None, 1000, 10, workers=1)
    assert results.returns["it"][:, -100:].mean() > 0.8 * results.optimum


def test_a_right_study_is_never_paid_for_with_a_campaign():
    grid, chain = worlds.gridworld(slip=0.1), worlds.chainworld()
    assert total_regret(grid, bhtpr.Mixture(), worlds.previous_study(grid), 2000, runs=4) < 300
    steps = bhtpr.simulate(chain, bhtpr.Mixture(), worlds.previous_study(chain), 2000, 2).steps["mixture"]
    # It does find out, once, whether disengagement is really for good.
    assert (steps == chain.horizon).sum(axis=1).max() <= 1


def test_a_queue_is_learned_as_well_as_by_epsilon_greedy():
    world = families.queue()
    assert total_regret(world, bhtpr.Mixture(), None, 200) < 1.5 * total_regret(
        world, bhtpr.EpsilonGreedy(), None, 200
    )


def test_a_setting_that_went_away_names_its_successor():
    with pytest.raises(bhtpr.InputError, match="raise exploration"):
        bhtpr.Mixture(patience=100)


def test_it_uses_a_right_study_and_survives_a_wrong_one():
    world = worlds.gridworld(slip=0.1)
    alone = total_regret(world, bhtpr.Mixture(use_prior=False), None)
    assert total_regret(world, bhtpr.Mixture(), worlds.previous_study(world)) < alone / 4
    wrong = worlds.previous_study(world, corrupted=range(49), corruption="jump")
    assert total_regret(world, bhtpr.Mixture(), wrong) < 1.5 * alone


@pytest.mark.parametrize("corruption", ["uniform", "jump"])
def test_prizes_of_endings_that_never_come_are_not_borrowed(corruption):
    world = worlds.gridworld(6, slip=0.1).replace(known_rewards=False)
    wrong = worlds.previous_study(world, corrupted=range(36), corruption=corruption)
    assert total_regret(world, bhtpr.Mixture(), wrong) < 300


def test_rough_planning_does_not_circle():
    world = worlds.gridworld(9, walls=[(x, 2) for x in range(8)] + [(x, 6) for x in range(1, 9)])

    def wrong(rng):
        return worlds.previous_study(world, rng, corrupted=range(81), corruption="jump")

    steps = bhtpr.simulate(world, {"it": bhtpr.Mixture()}, wrong, 20, 40, workers=1).steps["it"]
    assert steps[:, -1].max() < world.horizon / 2


@pytest.mark.parametrize(("slip", "samples"), [(0.0, 20), (0.1, 5)])
def test_a_large_world_is_not_mistaken_for_one_with_teleports(slip, samples):
    world = worlds.gridworld(100, slip)
    prior = worlds.previous_study(world, samples=samples)
    results = bhtpr.simulate(world, {"it": bhtpr.Mixture()}, prior, 3, 1)
    assert results.steps["it"].max() < 1.2 * 198 / (1 - slip)


def bandit_study(means, noise=1.0):
    """One state, whose two actions end the episode, each seen 200 times."""
    counts = np.zeros((2, 2, 2))
    counts[0, :, 1] = 200
    squares = np.full((2, 2), 199 * noise**2)
    return bhtpr.Prior.from_counts(counts, reward_means=[means, [0, 0]], reward_squares=squares)


def bandit():
    transitions = np.zeros((2, 2, 2))
    transitions[..., 1] = 1
    return bhtpr.MDP(
        transitions, [[1.0, 2.0], [0, 0]], terminal=[1], horizon=1, known_rewards=False, reward_noise=1.0
    )


def test_outcomes_are_borrowed_only_while_they_agree():
    def wrong_choices(method, prior):
        results = bhtpr.simulate(bandit(), {"it": method}, prior, 100, 200, workers=1)
        return results.regret["it"].sum(axis=1).mean()

    assert wrong_choices(bhtpr.Mixture(), bandit_study([1.0, 2.0])) < 0.7 * wrong_choices(
        bhtpr.Mixture(), None
    )
    # The transitions agree in both cases, so only the outcomes can expose this study.
    reversed_study = bandit_study([4.0, -1.0])
    assert wrong_choices(bhtpr.Mixture(), reversed_study) < 60
    assert wrong_choices(bhtpr.DirichletPrior(epsilon=0), reversed_study) > 90


def test_an_outcome_on_another_scale_is_still_of_use():
    world = worlds.random_mdp(20, seed=8).replace(known_rewards=False, reward_noise=0.1)
    rescaled = world.replace(rewards=1000 * world.rewards - 3000, reward_noise=100.0)
    prior = worlds.previous_study(rescaled)
    told = total_regret(world, bhtpr.Mixture(different_outcome_scales=True), prior)
    assert told < 0.6 * total_regret(world, bhtpr.Mixture(), prior)


@pytest.mark.parametrize("cost", [0.1, 1])
def test_a_better_place_to_stop_is_found_when_every_step_costs_the_same(cost):
    transitions = np.zeros((5, 2, 5))
    transitions[[0, 1, 2, 3], 0, [1, 2, 3, 3]] = transitions[:4, 1, 4] = 1
    rewards = [[-cost, 0], [-cost, 1], [-cost, 8], [-cost, 2], [0, 0]]
    world = bhtpr.MDP(transitions, rewards, terminal=[4], horizon=20, known_rewards=False)
    returns = bhtpr.simulate(world, bhtpr.Mixture(), episodes=1000, runs=20).returns["mixture"]
    assert np.median(returns[:, -100:], axis=1) == pytest.approx(8 - 2 * cost)


def test_a_high_level_of_rewards_costs_little_where_no_episode_ends():
    def regret(level):
        endless = (worlds.random_mdp(seed=seed) for seed in range(4))
        raised = (each.replace(rewards=each.rewards + level, known_rewards=False) for each in endless)
        found = (bhtpr.simulate(each, bhtpr.Mixture(), episodes=200, runs=4) for each in raised)
        return np.mean([each.totals("mixture", "regret") for each in found])

    assert regret(100) < 2 * regret(0)
