"""Steps per second of online learning, against a Python loop that replans with QuantEcon after each step."""

import time

import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse

import bhtpr
from bhtpr import worlds
from bhtpr.core.learner import run_episodes

EPISODES = 50
SECONDS = 2.0
METHOD = bhtpr.BHTPR()


class Peer:
    """Algorithm 1's acting and replanning over QuantEcon, with the model updated in place.

    It skips Eq. 1 and keeps the initial weights, which only saves it time.
    """

    def __init__(self, world, prior, seed, dense):
        n_states, n_actions = self.shape = world.rewards.shape
        self.world, self.dense, self.rng = world, dense, np.random.default_rng(seed)
        self.old_policy = prior.policy_for(world.task, METHOD.discount).argmax(axis=1)
        pairs = np.arange(n_states * n_actions)
        stay = sparse.csr_array((np.ones(len(pairs)), (pairs, pairs // n_actions)))
        rewards = (world.rewards * ~world.terminal[:, None]).ravel()
        model = stay.toarray() if dense else sparse.csr_matrix(stay)
        self.problem = DiscreteDP(rewards, model, METHOD.discount, *np.divmod(pairs, n_actions))
        self.seen, self.epsilon = {}, METHOD.epsilon
        self.solution = self.problem.solve("mpi", epsilon=1e-6)

    def decide(self, state):
        if self.rng.random() < METHOD.initial_weight:
            return self.old_policy[state]
        if self.rng.random() < self.epsilon:
            return self.rng.integers(self.shape[1])
        return self.solution.sigma[state]

    def observe(self, state, action, next_state):
        row = state * self.shape[1] + action
        counts = self.seen.setdefault(row, {})
        counts[next_state] = counts.get(next_state, 0) + 1
        targets = np.fromiter(counts, np.int32)
        chances = np.fromiter(counts.values(), float)
        chances /= chances.sum()
        model = self.problem.Q
        if self.dense:
            model[row] = 0.0
            model[row, targets] = chances
        else:
            first, end = model.indptr[row : row + 2]
            if end - first == len(targets):
                model.indices[first:end], model.data[first:end] = targets, chances
            else:
                model.indices = np.concatenate([model.indices[:first], targets, model.indices[end:]])
                model.data = np.concatenate([model.data[:first], chances, model.data[end:]])
                model.indptr[row + 1 :] += len(targets) - (end - first)
        self.problem.R[row] = (
            self.world.rewards[state, action] + chances @ self.world.arrival_rewards[targets]
        )
        self.solution = self.problem.solve("mpi", v_init=self.solution.v, epsilon=1e-6)

    def end_episode(self):
        self.epsilon *= METHOD.decay


def drive(world, agent, choose, seed):
    """One run from Python. Returns its steps, and the CPU seconds spent in the agent alone."""
    rng, moves, steps, seconds = np.random.default_rng(seed), world.transitions, 0, 0.0
    for _ in range(EPISODES):
        state = int(rng.choice(world.n_states, p=world.start))
        for _ in range(world.horizon):
            started = time.process_time()
            action = choose(agent.decide(state))
            seconds += time.process_time() - started
            cells = slice(*moves.indptr[state * world.n_actions + action :][:2])
            next_state = int(rng.choice(moves.indices[cells], p=moves.data[cells]))
            started = time.process_time()
            agent.observe(state, action, next_state)
            seconds += time.process_time() - started
            state, steps = next_state, steps + 1
            if world.terminal[state]:
                break
        started = time.process_time()
        agent.end_episode()
        seconds += time.process_time() - started
    return steps, seconds


def compiled(world, method, prior, seed, episodes=EPISODES):
    started = time.process_time()
    run = run_episodes(world, method, prior, episodes, *np.random.default_rng(seed).spawn(2))
    return run.steps.sum(), time.process_time() - started


def rate(one_run):
    """Steps per second over whole runs, after one to warm up."""
    one_run(0)
    steps = seconds = seed = 0
    while seconds < SECONDS:
        seed += 1
        more_steps, more_seconds = one_run(seed)
        steps, seconds = steps + more_steps, seconds + more_seconds
    return steps / seconds


def compare(name, world, prior):
    forms = (True, False) if world.n_states < 200 else (False,)
    peer = max(rate(lambda s, d=dense: drive(world, Peer(world, prior, s, d), int, s)) for dense in forms)
    paper = rate(lambda seed: compiled(world, METHOD, prior, seed))
    mixture = rate(lambda seed: compiled(world, bhtpr.Mixture(), prior, seed))
    agent = rate(lambda s: drive(world, bhtpr.Agent(world.task, METHOD, prior, s), lambda d: d.action, s))
    print(f"{name}: QuantEcon loop {peer:,.0f} steps/s")
    print(f"  BHTPR, compiled loop   {paper:>10,.0f} steps/s  {paper / peer:6.0f}x the peer")
    print(f"  BHTPR, Agent           {agent:>10,.0f} steps/s  {agent / peer:6.0f}x the peer")
    print(f"  Mixture, compiled loop {mixture:>10,.0f} steps/s  {mixture / peer:6.0f}x the peer")


def scaling():
    """Three episodes with a study whose rows lead all over half of the world."""
    for size in (28, 100, 200):
        grid = worlds.gridworld(size, slip=0.1)
        prior = worlds.previous_study(grid, corrupted=worlds.grid_corruption(grid))
        for method in (bhtpr.Mixture(), bhtpr.DirichletPrior()):
            steps, seconds = compiled(grid, method, prior, 0, episodes=3)
            print(f"{grid.n_states:,} states, {type(method).__name__}: {steps:,} steps in {seconds:.3f} s")


def main():
    for slip in (0.1, 0.3):
        grid = worlds.gridworld(slip=slip)
        prior = worlds.previous_study(grid, corrupted=worlds.grid_corruption(grid))
        compare(f"7x7 grid, slip {slip}", grid, prior)
    sepsis = worlds.icu_sepsis()
    compare("ICU-Sepsis", sepsis, worlds.logged_study(sepsis, episodes=1000))
    scaling()


if __name__ == "__main__":
    main()
