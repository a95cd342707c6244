import subprocess
import sys

import numpy as np
import pytest

import bhtpr
from bhtpr import worlds
from bhtpr.core.methods import METHODS, method_from

LEARNERS = {
    "mixture": bhtpr.Mixture(),
    "mixture-scales": bhtpr.Mixture(different_outcome_scales=True),
    "bhtpr": bhtpr.BHTPR(),
    "uniform": bhtpr.EpsilonGreedy(untried="uniform"),
    "dirichlet": bhtpr.DirichletPrior(),
    "optimal-mix": bhtpr.OptimalMix(),
    "sampling": bhtpr.PosteriorSampling(resample_every=5),
    "sampling-alone": bhtpr.PosteriorSampling(use_prior=False, resample_every=5),
    "power": bhtpr.PowerPrior(),
    "reuse": bhtpr.PolicyReuse(),
    "r-max": bhtpr.RMax(),
}


@pytest.mark.parametrize("known", [True, False])
def test_every_method_learns(known):
    world = worlds.gridworld(4, slip=0.1).replace(known_rewards=known, reward_noise=0.2)
    results = bhtpr.simulate(world, LEARNERS, worlds.previous_study(world), 150, 6, workers=1)
    late = {name: regret[:, -30:].mean() for name, regret in results.regret.items()}
    assert max(late.values()) < 5, late


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("unit", [2.0**-30, 2.0**30])
@pytest.mark.parametrize("name", ["gridworld", "FrozenLake-v1"])
def test_decisions_do_not_depend_on_the_rewards_unit(name, unit, known):
    def steps(scale):
        world = worlds.make(name)
        world = world.replace(
            rewards=scale * world.rewards, arrival_rewards=scale * world.arrival_rewards, known_rewards=known
        )
        prior = worlds.previous_study(world, samples=3, corrupted=range(0, world.n_states, 3))
        return bhtpr.simulate(world, LEARNERS, prior, 25, 2, workers=1).steps

    plain, scaled = steps(1.0), steps(unit)
    assert [name for name in LEARNERS if not np.array_equal(plain[name], scaled[name])] == []


@pytest.mark.parametrize("name", ["mixture", "bhtpr", "power", "reuse", "r-max"])
def test_a_few_dreadful_rewards_do_not_stop_exploration(name):
    cliff = worlds.make("CliffWalking-v1", horizon=200).replace(known_rewards=False)
    assert bhtpr.simulate(cliff, {"it": LEARNERS[name]}, runs=5).returns["it"][:, -5:].mean() > -40


def two_doors(chance_left, chance_right):
    """From state 0, each action reaches the prize (state 1) with its own chance, else nothing (state 2)."""
    counts = np.zeros((3, 2, 3))
    counts[0] = [[0, *chance_left], [0, *chance_right]]
    task = bhtpr.Task(3, 2, rewards=np.zeros((3, 2)), arrival_rewards=[0, 1, 0], terminal=[1, 2])
    return task, bhtpr.Prior.from_counts(counts)


def test_posterior_sampling_picks_each_action_as_often_as_it_is_best():
    task, prior = two_doors((2, 1), (1, 1))
    agent, left = bhtpr.Agent(task, bhtpr.PosteriorSampling(concentration=1e-6), prior), []
    for _ in range(4000):
        left.append(agent.decide(0).action == 0)
        agent.end_episode()
    # P(Beta(2, 1) > Beta(1, 1)) is the mean of Beta(2, 1).
    assert np.mean(left) == pytest.approx(2 / 3, abs=0.03)


@pytest.mark.parametrize(("strength", "action"), [(0.1, 1), (1.0, 0)])
def test_power_prior_discounts_the_previous_study(strength, action):
    task, prior = two_doors((9, 1), (5, 5))
    agent = bhtpr.Agent(task, bhtpr.PowerPrior(strength=strength, concentration=1e-6), prior)
    agent.observe(0, 0, 2)
    agent.observe(0, 0, 2)
    # The left door's chance is now 0.9 / 3 or 9 / 12, against a half.
    assert agent.decide(0).action == action


def test_r_max_tries_a_pair_until_it_is_known():
    task, _ = two_doors((1, 1), (1, 1))
    agent = bhtpr.Agent(task, bhtpr.RMax(known_after=3))
    for next_state in (1, 1, 2):
        agent.observe(0, 0, next_state)
    actions = []
    for _ in range(5):
        actions.append(agent.decide(0).action)
        agent.observe(0, actions[-1], 2 if actions[-1] else 1)
    assert actions == [1, 1, 1, 0, 0]


def test_policy_reuse_fades_within_an_episode():
    task = bhtpr.Task(1, 2, rewards=[[0.0, 1.0]])
    agent = bhtpr.Agent(task, bhtpr.PolicyReuse(epsilon=0, step_decay=0.5), bhtpr.Prior.from_policy([0], 2))
    for chance in (1.0, 0.5, 0.25):
        assert agent.decide(0).probabilities == pytest.approx([chance, 1 - chance])
        agent.observe(0, 0, 0)


def test_fixed_policy_shares_its_probabilities_among_available_actions():
    task = bhtpr.Task(2, 3, available=[[1, 1, 1], [1, 0, 1]])
    agent = bhtpr.Agent(task, bhtpr.FixedPolicy(probabilities=[0.2, 0.5, 0.3]))
    assert agent.decide(0).probabilities == pytest.approx([0.2, 0.5, 0.3])
    assert agent.decide(1).probabilities == pytest.approx([0.4, 0.0, 0.6])


def test_the_full_optimal_mix_has_no_regret():
    results = bhtpr.simulate(worlds.gridworld(), {"mix": bhtpr.OptimalMix(fraction=1)}, None, 5, 3)
    assert (results.steps["mix"] == 12).all()


@pytest.mark.parametrize("seed", range(12))
def test_odd_worlds_end_and_stay_legal(seed):
    rng = np.random.default_rng(seed)
    n_states, n_actions = rng.integers(1, 9), rng.integers(1, 4)
    world = worlds.random_mdp(int(n_states), int(n_actions), int(rng.integers(1, 4)), 30, seed=seed)
    available = rng.random(world.available.shape) < 0.7
    available[:, 0] = True
    world = world.replace(
        rewards=np.round(rng.normal(size=available.shape)) * rng.choice([0, 1e-8, 1, 1e8]),
        terminal=np.flatnonzero(rng.random(n_states) < 0.2),
        available=available,
        known_rewards=bool(seed % 2),
    )
    discount = rng.choice([0.0, 0.5, 0.999])
    methods = {name: method.model_copy(update={"discount": discount}) for name, method in LEARNERS.items()}
    results = bhtpr.simulate(world, methods, worlds.previous_study(world, samples=seed % 3), 15, 1)
    assert all(np.isfinite(returns).all() for returns in results.returns.values())


def test_planning_ends_where_sweeps_and_single_backups_undo_each_other():
    world = worlds.riverswim(10).replace(known_rewards=False)
    method = bhtpr.DirichletPrior(untried="uniform", magnitude=0.001, planning_budget=None)

    def logs(rng):
        return worlds.logged_study(world, rng, episodes=10)

    results = bhtpr.simulate(world, {"it": method}, logs, 100, runs=8, seed=1)
    assert (results.steps["it"] == world.horizon).all()


@pytest.mark.parametrize("build", [bhtpr.Mixture, bhtpr.DirichletPrior])
def test_a_starved_planner_acts_otherwise_but_still_learns(build):
    world = worlds.gridworld(5, slip=0.1)
    methods = {"starved": build(planning_budget=1), "free": build(planning_budget=None)}
    results = bhtpr.simulate(world, methods, worlds.previous_study(world, corrupted=range(15, 25)), 300, 4)
    assert not np.array_equal(results.steps["starved"], results.steps["free"])
    assert results.regret["starved"][:, -50:].mean() < 3


def test_the_best_action_is_found_when_a_reward_dwarfs_all_that_were_planned_for():
    agent = bhtpr.Agent(bhtpr.Task(2, 2, terminal=[1]), bhtpr.PosteriorSampling(replan_every=100))
    agent.observe(0, 1, 1, reward=1e12)
    assert agent.decide(0).probabilities.tolist() == [0, 1]


def test_settings_round_trip_and_mistakes_are_named():
    for build in METHODS.values():
        assert method_from(build().model_dump(mode="json")) == build()
    with pytest.raises(bhtpr.InputError, match=r'epsilom.*Did you mean "epsilon"'):
        bhtpr.BHTPR(epsilom=0.1)
    for bad in (1.5, -0.1, float("nan")):
        with pytest.raises(bhtpr.InputError, match="epsilon"):
            bhtpr.EpsilonGreedy(epsilon=bad)


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory as Linux reports it")
def test_a_hundred_thousand_states_are_learned_in_under_a_gigabyte():
    program = """
import bhtpr
world = bhtpr.worlds.gridworld(317, slip=0.1, horizon=2000)
prior = bhtpr.worlds.previous_study(world, samples=5)
results = bhtpr.simulate(world, {"a": bhtpr.BHTPR(), "b": bhtpr.Mixture()}, prior, 3, 1, workers=1)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(peak, *(steps[0, -1] for steps in results.steps.values()))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    kilobytes, *steps = map(int, done.stdout.split())
    assert kilobytes < 10**6
    assert max(steps) < 2000


def test_large_world_matters_only_above_its_number_of_pairs():
    methods = {size: bhtpr.Mixture(large_world=float(size)) for size in ("2000", "196", "1")}
    steps = bhtpr.simulate(worlds.gridworld(slip=0.1), methods, episodes=3, runs=4, progress=False).steps
    assert np.array_equal(steps["2000"], steps["196"])
    assert not np.array_equal(steps["2000"], steps["1"])
