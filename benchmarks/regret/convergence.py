"""Does Mixture end near the optimum, whatever the previous study claims?

A run has converged if the policy that it acts on after 2,000 episodes, exploration included, is within 1%
of the range between the worst policy's expected return and the best one's.
"""

import numpy as np

import bhtpr
from benchmarks.regret.scenarios import Scenario, elsewhere, pitted, sampled, zigzag
from bhtpr.core.learner import run_episodes
from bhtpr.worlds import chainworld, gridworld, make, random_mdp, riverswim

EPISODES = 2000
WORLDS = {
    "grid": gridworld,
    "grid, slip 0.3": lambda: gridworld(slip=0.3),
    "walls with doors": lambda: zigzag(door=True),
    "chain": chainworld,
    "chain, move 0.7": lambda: chainworld(move=0.7),
    "RiverSwim": riverswim,
    "long RiverSwim": lambda: riverswim(14),
    "random, 20 states": lambda: random_mdp(20, seed=11),
    "FrozenLake": lambda: make("FrozenLake-v1"),
}


def hidden_route(world, rng):
    """Right in everything, except that optimal actions are shown to do what the worst one does."""
    q = bhtpr.solve(world, discount=0.99).q_values
    rows = np.arange(q.size).reshape(q.shape)
    hidden = (q >= q.max(axis=1, keepdims=True) - 1e-9) & (rng.random((len(q), 1)) < 0.5)
    rows = np.where(hidden, rows[np.arange(len(q)), q.argmin(axis=1), None], rows).ravel()
    return sampled()(world.replace(transitions=world.transitions[rows]), rng)


STUDIES = {
    "none": sampled(samples=0),
    "right": sampled(),
    "uniform": sampled(1),
    "false shortcuts and dead ends": sampled(0.5, corruption="jump"),
    "hidden routes": hidden_route,
}
CASES = [
    Scenario(f"{name}; {kind}", build, study, learned)
    for learned in (False, True)
    for name, build in WORLDS.items()
    for kind, study in STUDIES.items()
] + [
    Scenario("grid; false pits", gridworld, elsewhere(pitted)),
    Scenario("walls; open doors shown shut", WORLDS["walls with doors"], elsewhere(zigzag)),
]


def shortfalls(case, method, seeds):
    """For each run, how far its last policy is from the optimum, as a fraction of the range."""
    world = case.world
    opposite = world.replace(rewards=-world.rewards, arrival_rewards=-world.arrival_rewards)
    best, worst = bhtpr.solve(world).start_value, -bhtpr.solve(opposite).start_value
    values = []
    for seed in seeds:
        prior_rng, *generators = np.random.default_rng(seed).spawn(3)
        run = run_episodes(world, method, case.prior(prior_rng), EPISODES, *generators, record_policy=True)
        values.append(bhtpr.evaluate(world, run.policy, horizon=world.horizon) @ world.start)
    return (best - np.array(values)) / (best - worst)


def main():
    shares = [np.mean(shortfalls(case, bhtpr.Mixture(), range(1000, 1040)) <= 0.01) for case in CASES]
    for case, share in zip(CASES, shares, strict=True):
        if share < 1:
            print(f"{case.name}, {'learned' if case.learned else 'known'} rewards: {share:.0%} of 40 runs")
    print(f"{np.mean(shares):.1%} of all runs converged, over {len(CASES)} cases")


if __name__ == "__main__":
    main()
