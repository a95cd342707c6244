"""`solve` and `evaluate` beside QuantEcon and mdpsolver: one thread each, discount 0.99, errors under 1e-6.

Every solver gets a model that is already built, with expected rewards, and starts from nothing. Each peer is
tried at several settings and reported at the fastest one that is accurate. Times are the least CPU time.
"evaluate" is for the optimal policy, and "uniform" for one that takes every action equally often.
"""

import itertools
import sys
import time
from functools import partial

import mdpsolver
import numpy as np
from quantecon.markov import DiscreteDP, backward_induction
from scipy import sparse
from threadpoolctl import threadpool_limits

import bhtpr
from bhtpr import worlds

DISCOUNT = 0.99
ACCURACY = 1e-6
HORIZON = 100
WORLDS = {
    "grid 7x7": lambda: worlds.gridworld(7, slip=0.1),
    "ICU-Sepsis": worlds.icu_sepsis,
    "grid 100x100": lambda: worlds.gridworld(100, slip=0.1),
    "grid 100x100, no slip": lambda: worlds.gridworld(100),
    "grid 316x316": lambda: worlds.gridworld(316, slip=0.1),
    "random 100x4, 3 next": lambda: worlds.random_mdp(100, 4, 3, seed=101),
    "random 1000x20, 20 next": lambda: worlds.random_mdp(1000, 20, 20, seed=102),
    "random 20000x5, 5 next": lambda: worlds.random_mdp(20_000, 5, 5, seed=103),
}


def timed(prepare, seconds=0.15):
    """The least time of `prepare()()` and its answer. Only the second call is timed."""
    least, deadline = np.inf, time.process_time() + seconds
    while least == np.inf or time.process_time() < deadline:
        call = prepare()
        began = time.process_time()
        answer = call()
        least = min(least, time.process_time() - began)
    return least, answer


def peer_arrays(world):
    """The peers have no terminal states, so those become absorbing and unpaid."""
    ended = np.repeat(world.terminal, world.n_actions)
    rows = np.flatnonzero(ended)
    loops = sparse.csr_array((np.ones(len(rows)), (rows, rows // world.n_actions)), world.transitions.shape)
    transitions = sparse.csr_matrix(sparse.diags_array(1.0 - ended) @ world.transitions + loops)
    transitions.eliminate_zeros()
    transitions.sort_indices()
    transitions.indices, transitions.indptr = (
        part.astype(np.int32) for part in (transitions.indices, transitions.indptr)
    )
    return transitions, np.where(world.terminal[:, None], 0.0, world.expected_rewards)


def quantecon_models(transitions, rewards):
    pairs = np.divmod(np.arange(rewards.size), rewards.shape[1])
    models = {"sparse": DiscreteDP(rewards.ravel(), transitions, DISCOUNT, *pairs)}
    if rewards.size * len(rewards) <= 10**6:
        models["dense"] = DiscreteDP(rewards, transitions.toarray().reshape(*rewards.shape, -1), DISCOUNT)
    return models


def quantecon_solves(models):
    for form, model in models.items():
        for k in (5, 20, 80):
            call = partial(model.solve, "mpi", epsilon=ACCURACY, k=k, max_iter=10_000)
            yield f"QuantEcon {form} mpi k={k}", *timed(lambda call=call: lambda: call().v)
        if form == "dense":
            yield "QuantEcon dense pi", *timed(lambda model=model: lambda: model.solve("pi").v)


def mdpsolver_solves(transitions, rewards):
    def nested(flat):
        rows = [flat[begin:end] for begin, end in itertools.pairwise(transitions.indptr.tolist())]
        return [rows[row : row + rewards.shape[1]] for row in range(0, len(rows), rewards.shape[1])]

    lists = {
        "rewards": rewards.tolist(),
        "tranMatProbs": nested(transitions.data.tolist()),
        "tranMatColumns": nested(transitions.indices.tolist()),
    }

    def prepare(**settings):
        # A model that has been solved starts again from its answer.
        model = mdpsolver.model()
        model.mdp(discount=DISCOUNT, **lists)
        extras = {"postProcessing": False, "makeFinalCheck": False, "parallel": False}
        return lambda: model.solve(tolerance=ACCURACY, **extras, **settings) or model

    for update, limit in itertools.product(("standard", "gs"), (10, 100)):
        seconds, model = timed(partial(prepare, algorithm="mpi", update=update, parIterLim=limit))
        yield f"mdpsolver mpi {update} {limit}", seconds, np.array(model.getValueVector())


def true_values(transitions, rewards):
    """Plain value iteration, far past the accuracy that is asked of the solvers."""
    by_action = transitions[np.arange(rewards.size).reshape(rewards.shape).T.ravel()]
    values = np.zeros(len(rewards))
    while True:
        backed = (rewards.T + DISCOUNT * (by_action @ values).reshape(-1, len(values))).max(axis=0)
        change, values = backed - values, backed
        if np.ptp(change) < 1e-11:
            return values + DISCOUNT / (1 - DISCOUNT) * change.mean()


def report(job, name, ours, peers, truth):
    ours()
    seconds, values = timed(lambda: ours)
    error = np.abs(values - truth).max()
    if not error <= ACCURACY:
        raise SystemExit(f"{job}, {name}: bhtpr is wrong by {error:.1e}")
    best, peer = min(
        (spent, peer) for peer, spent, answer in peers if np.abs(answer - truth).max() <= ACCURACY
    )
    print(
        f"{job:9}{name:25}{seconds * 1e3:10.3f}{error:9.0e}{best * 1e3:10.3f}{best / seconds:7.1f}x  {peer}"
    )


def compare(name, world):
    transitions, rewards = peer_arrays(world)
    models = quantecon_models(transitions, rewards)
    truth = true_values(transitions, rewards)
    peers = [*quantecon_solves(models), *mdpsolver_solves(transitions, rewards)]
    report("solve", name, lambda: bhtpr.solve(world, DISCOUNT).values, peers, truth)

    def with_quantecon(call, models=models):
        return [
            (f"QuantEcon {form}", *timed(lambda m=model: partial(call, m))) for form, model in models.items()
        ]

    peers = with_quantecon(lambda model: backward_induction(model, HORIZON)[0][0])
    report("horizon", name, lambda: bhtpr.solve(world, DISCOUNT, HORIZON).values, peers, peers[0][2])
    # QuantEcon factorises the matrix, which takes minutes on a large random one.
    if not (name.startswith("random") and world.n_states > 5000):
        policy = bhtpr.solve(world, DISCOUNT).policy
        peers = with_quantecon(lambda model: model.evaluate_policy(policy))
        report("evaluate", name, lambda: bhtpr.evaluate(world, policy, DISCOUNT), peers, peers[0][2])
        # QuantEcon takes no random policies, so it is given their chain ready made, and we are not.
        shares = np.full(rewards.shape, 1 / world.n_actions)
        mixing = sparse.kron(sparse.eye(world.n_states), shares[:1], "csr")
        chains = quantecon_models(mixing @ transitions, rewards.mean(axis=1, keepdims=True))
        only = np.zeros_like(policy)
        peers = with_quantecon(lambda model: model.evaluate_policy(only), chains)
        report("uniform", name, lambda: bhtpr.evaluate(world, shares, DISCOUNT), peers, peers[0][2])


def main(names=()):
    print(
        f"{'job':9}{'world':25}{'bhtpr ms':>10}{'error':>9}{'peer ms':>10}{'ratio':>8}  fastest accurate peer"
    )
    with threadpool_limits(1):
        for model in quantecon_models(*peer_arrays(worlds.gridworld(3))).values():
            # QuantEcon compiles on first use.
            model.solve("mpi"), model.solve("pi"), backward_induction(model, 2)
        for name, build in WORLDS.items():
            if not names or any(part in name for part in names):
                compare(name, build())


if __name__ == "__main__":
    main(sys.argv[1:])
