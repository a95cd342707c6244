"""A case is a family's world with shuffled states, known or learned rewards, and a kind of previous study."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

import bhtpr
from bhtpr import worlds

LENGTHS = (1, 4, 20, 100)  # times a family's usual number of episodes
STUDIES = ("right", "changed", "partly wrong", "hidden route", "wrong", "none")


def shuffled(world, order):
    """The same world, in which state i is the old state `order[i]`."""
    rows = (order[:, None] * world.n_actions + np.arange(world.n_actions)).ravel()
    parts = ("rewards", "arrival_rewards", "start", "terminal", "available")
    by_state = {name: getattr(world, name)[order] for name in parts}
    return world.replace(transitions=world.transitions[rows][:, order], layout=None, **by_state)


def hiding_the_route(world, rng):
    """In a random half of the states, the optimal actions do and pay what the worst one does."""
    q = bhtpr.solve(world, discount=0.99).q_values
    rows = np.arange(q.size).reshape(q.shape)
    hidden = (q >= q.max(axis=1, keepdims=True) - 1e-9) & (rng.random((len(q), 1)) < 0.5)
    rows = np.where(hidden, rows[np.arange(len(q)), q.argmin(axis=1), None], rows)
    return world.replace(transitions=world.transitions[rows.ravel()], rewards=world.rewards.ravel()[rows])


@dataclass(frozen=True)
class Case:
    family: str
    build: object
    episodes: int
    noise: float
    learned: bool
    study: str

    def __str__(self):
        return f"{self.family}, {'learned' if self.learned else 'known'} rewards, study: {self.study}"

    def _made(self, old):
        world = self.build(old).replace(
            known_rewards=not self.learned, reward_noise=self.noise * self.learned
        )
        return shuffled(world, np.random.default_rng(0).permutation(world.n_states))

    @cached_property
    def world(self):
        return self._made(old=False)

    @cached_property
    def old_world(self):
        return self._made(old=True)

    def prior(self, rng):
        """Twenty samples of every pair, drawn afresh for each run."""
        world = self.world
        match self.study:
            case "right":
                return worlds.previous_study(world, rng)
            case "changed":
                return worlds.previous_study(self.old_world, rng)
            case "partly wrong":
                return worlds.previous_study(world, rng, corrupted=rng.random(world.n_states) < 0.3)
            case "hidden route":
                return worlds.previous_study(hiding_the_route(world, rng), rng)
            case "wrong":
                return worlds.previous_study(world, rng, corrupted=range(world.n_states), corruption="jump")
        return None

    @cached_property
    def floor(self):
        """1% of the random policy's regret in an episode. It is added so that no zero decides a ratio."""
        world = self.world
        uniform = world.available / world.available.sum(axis=1, keepdims=True)
        random = bhtpr.evaluate(world, uniform, horizon=world.horizon) @ world.start
        return 0.01 * (bhtpr.solve(world, horizon=world.horizon).start_value - random)

    @cached_property
    def unavoidable(self):
        """An episode's regret under the best discounted policy, which ignores that time runs out."""
        world = self.world
        policy = bhtpr.solve(world, discount=0.99).policy
        achieved = bhtpr.evaluate(world, policy, horizon=world.horizon) @ world.start
        return bhtpr.solve(world, horizon=world.horizon).start_value - achieved

    def regret(self, method, length, runs, seed):
        """(runs, length): the regret so far, after each multiple of the usual number of episodes."""
        results = bhtpr.simulate(
            self.world, {"it": method}, self.prior, length * self.episodes, runs, seed, 1, progress=False
        )
        return results.regret["it"].cumsum(axis=1)[:, self.episodes - 1 :: self.episodes]

    def score(self, regret):
        """From mean regrets so far, whose last axis is the length."""
        return np.maximum(regret, 0.0) + self.floor * self.episodes * np.arange(1, regret.shape[-1] + 1)


def cases(families):
    return [
        Case(name, *family, learned, study)
        for name, family in families.items()
        for learned in (False, True)
        for study in STUDIES
    ]
