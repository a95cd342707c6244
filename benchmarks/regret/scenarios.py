"""The scenarios, in pairs of a kind. A seeded coin sends one of each to tuning and holds the other out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import bhtpr
from bhtpr import worlds
from bhtpr.worlds import chainworld, gridworld, make, random_mdp, riverswim


@dataclass(frozen=True)
class Scenario:
    name: str
    build: Callable[[], bhtpr.MDP]
    study: Callable[[bhtpr.MDP, np.random.Generator], bhtpr.Prior]
    learned: bool = False
    noise: float = 0.0
    episodes: int = 50

    @cached_property
    def world(self):
        return self.build().replace(known_rewards=not self.learned, reward_noise=self.noise)

    def prior(self, rng):
        return self.study(self.world, rng)

    @cached_property
    def best_and_random(self):
        """The expected return of an episode under the optimal policy, and under the random one."""
        world = self.world
        uniform = world.available / world.available.sum(axis=1, keepdims=True)
        random = bhtpr.evaluate(world, uniform, horizon=world.horizon) @ world.start
        return bhtpr.solve(world, horizon=world.horizon).start_value, random

    @property
    def floor(self):
        """1% of the random policy's total regret, added to every score so that a zero cannot decide it."""
        best, random = self.best_and_random
        return 0.01 * self.episodes * (best - random)


def sampled(wrong=0.0, **options):
    """Samples of every pair. `wrong` is a fraction of the states, or a function that gives a mask."""

    def study(world, rng):
        mask = wrong(world) if callable(wrong) else rng.random(world.n_states) < wrong
        return worlds.previous_study(world, rng, corrupted=mask, **options)

    return study


def elsewhere(build):
    """Samples of every pair of another world."""
    return lambda world, rng: worlds.previous_study(build().replace(reward_noise=world.reward_noise), rng)


def logged(episodes, skill=0.0):
    """Logs of a policy that is optimal with probability `skill`, and otherwise random."""

    def study(world, rng):
        optimal = np.eye(world.n_actions)[bhtpr.solve(world, discount=0.99).policy]
        policy = skill * optimal + (1 - skill) / world.n_actions
        return worlds.logged_study(world, rng, policy=policy, episodes=episodes)

    return study


def clinicians(world, rng):
    return worlds.logged_study(world, rng, policy=worlds.clinicians_policy(), episodes=5000)


def zigzag(door=False, **options):
    """A 9x9 grid with two long walls. A door through both makes the route half as long."""
    walls = [(x, 2) for x in range(8)] + [(x, 6) for x in range(1, 9)]
    return gridworld(9, walls=[wall for wall in walls if not (door and wall[0] == 4)], **options)


def pitted():
    return gridworld(pits=[(x, 2) for x in range(6)] + [(x, 4) for x in range(1, 7)])


outer, late = worlds.grid_corruption, worlds.chain_corruption
S = Scenario
PAIRS = [
    (
        S("grid; outer states uniform", gridworld, sampled(outer)),
        S("grid; outer states jump", gridworld, sampled(outer, corruption="jump")),
    ),
    (
        S("grid, slip 0.3; outer states uniform", lambda: gridworld(slip=0.3), sampled(outer)),
        S(
            "walls, slip 0.15; 25% shift",
            lambda: zigzag(slip=0.15),
            sampled(1, shift=0.25, corruption="jump"),
        ),
    ),
    (
        S("grid; all wrong", gridworld, sampled(1), learned=True),
        S("walls; all wrong", zigzag, sampled(1, corruption="jump")),
    ),
    (
        S("walls; open doors shown shut", lambda: zigzag(door=True), elsewhere(zigzag)),
        S("grid; false pits", gridworld, elsewhere(pitted)),
    ),
    (
        S("grid, slip 0.1; scarce", lambda: gridworld(slip=0.1), sampled(samples=1), learned=True),
        S("10x10 grid, slip 0.2; logged", lambda: gridworld(10, slip=0.2), logged(10)),
    ),
    (
        S("chain; late states uniform", chainworld, sampled(late)),
        S(
            "chain, move 0.7; late states jump",
            lambda: chainworld(move=0.7),
            sampled(late, corruption="jump"),
        ),
    ),
    (
        S("chain, move 0.8; right", lambda: chainworld(move=0.8), sampled(), learned=True),
        S("chain, penalty; 25% shift", lambda: chainworld(disengaged_reward=-10), sampled(1, shift=0.25)),
    ),
    (
        S("RiverSwim; all wrong", riverswim, sampled(1, corruption="jump"), episodes=100),
        S("long RiverSwim; logged", lambda: riverswim(10), logged(10), learned=True, episodes=100),
    ),
    (
        S("random, 30 states; half wrong", lambda: random_mdp(30, seed=1), sampled(0.5, corruption="jump")),
        S("random, 50 states; 20% shift", lambda: random_mdp(50, seed=2), sampled(1, shift=0.2), True, 0.3),
    ),
    (
        S(
            "random, 20 states; all wrong",
            lambda: random_mdp(20, seed=3),
            elsewhere(lambda: random_mdp(20, seed=4)),
            learned=True,
            noise=0.3,
        ),
        S("random, 40 states; right", lambda: random_mdp(40, seed=5), sampled()),
    ),
    (
        S("FrozenLake; 30% wrong", lambda: make("FrozenLake-v1"), sampled(0.3), episodes=200),
        S("FrozenLake 8x8; logged", lambda: make("FrozenLake8x8-v1"), logged(100, 0.7), True, episodes=200),
    ),
    (
        S(
            "CliffWalking; half wrong",
            lambda: make("CliffWalking-v1", horizon=100),
            sampled(0.5, corruption="jump"),
        ),
        S(
            "slippery CliffWalking; scarce",
            lambda: make("CliffWalkingSlippery-v1", horizon=200),
            sampled(samples=2),
            learned=True,
        ),
    ),
    (
        S(
            "Taxi; 30% wrong",
            lambda: make("Taxi-v4"),
            sampled(0.3, samples=5, corruption="jump"),
            episodes=200,
        ),
        S("Taxi; logged", lambda: make("Taxi-v4"), logged(100, 0.7), learned=True, episodes=200),
    ),
    (
        S("ICU-Sepsis; clinicians' logs", worlds.icu_sepsis, clinicians, episodes=200),
        S("ICU-Sepsis; scarce, 30% wrong", worlds.icu_sepsis, sampled(0.3, samples=5), episodes=200),
    ),
]
_COINS = np.random.default_rng(0).integers(2, size=len(PAIRS))
TUNING = [pair[coin] for pair, coin in zip(PAIRS, _COINS, strict=True)]
HELD_OUT = [pair[1 - coin] for pair, coin in zip(PAIRS, _COINS, strict=True)]
