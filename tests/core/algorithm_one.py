"""Algorithm 1 in plain NumPy, with dense arrays and a full solve at every step."""

import numpy as np


def optimal_q(transitions, task, discount, allowed):
    """Policy iteration with exact evaluation."""
    states = np.arange(task.n_states)
    rewards = task.rewards + transitions @ task.arrival_rewards
    onward = discount * transitions * ~task.terminal
    policy = allowed.argmax(axis=1)
    while True:
        values = np.linalg.solve(np.eye(task.n_states) - onward[states, policy], rewards[states, policy])
        q = np.where(allowed, rewards + onward @ values, -np.inf)
        better = q.max(axis=1) > q[states, policy] + 1e-11
        if not better.any():
            return q
        policy = np.where(better, q.argmax(axis=1), policy)


def greedy(q):
    best = q >= q.max(axis=-1, keepdims=True) - 1e-8
    return best / best.sum(axis=-1, keepdims=True)


def maximum_likelihood(counts, untried):
    n_states = len(counts)
    totals = counts.sum(axis=2, keepdims=True)
    default = np.eye(n_states)[:, None, :] if untried == "stay" else 1 / n_states
    return np.where(totals > 0, counts / np.where(totals > 0, totals, 1), default)


def pick(probabilities, draw):
    return int(np.searchsorted(np.cumsum(probabilities), draw, side="right"))


def algorithm_one(world, method, prior_counts, episodes, agent_rng, world_rng):
    """Yields (state, action, probabilities, next_state) for each step, and the weights after each episode.

    The paper's baselines are the same loop with all weights at zero.
    """
    task, n_states = world.task, world.n_states
    truth = world.transitions.toarray().reshape(n_states, -1, n_states)
    prior_model = maximum_likelihood(prior_counts, "stay")
    prior_policy = greedy(optimal_q(prior_model, task, method.discount, task.available))
    weights = np.broadcast_to(getattr(method, "initial_weight", 0.0), n_states) * ~task.terminal
    counts, steps = np.zeros_like(truth), 0

    def plan():
        pooled = counts + getattr(method, "magnitude", 0.0) * prior_counts
        return optimal_q(maximum_likelihood(pooled, method.untried), task, method.discount, task.available)

    q = plan()
    for episode in range(episodes):
        epsilon = method.epsilon * method.decay**episode
        epsilon_prior = epsilon if getattr(method, "equal_exploration", False) else 0.0
        state, data = pick(task.start, world_rng.random()), []
        while not task.terminal[state] and len(data) < task.horizon:
            uniform, w = task.available[state] / task.available[state].sum(), weights[state]
            probabilities = w * ((1 - epsilon_prior) * prior_policy[state] + epsilon_prior * uniform)
            probabilities += (1 - w) * ((1 - epsilon) * greedy(q[state]) + epsilon * uniform)
            b = agent_rng.random() < w
            explore = agent_rng.random() < (epsilon_prior if b else epsilon)
            policy = uniform if explore else prior_policy[state] if b else greedy(q[state])
            action = pick(policy, agent_rng.random())
            next_state = pick(truth[state, action], world_rng.random())
            yield state, action, probabilities, next_state
            data.append((state, action, next_state))
            counts[state, action, next_state] += 1
            steps += 1
            if steps % method.replan_every == 0:
                q = plan()
            state = next_state
        if method.kind == "bhtpr":
            weights = updated_weights(weights, data, counts, prior_counts, method)
        yield weights


def updated_weights(weights, data, counts, prior_counts, method):
    weights, n_states, mass = weights.copy(), len(weights), method.pseudocount
    null, alternative = np.ones(n_states), np.ones(n_states)
    for s, a, t in data:
        n, n_prior = counts[s, a].sum(), prior_counts[s, a].sum()
        worth = n_prior + n if method.prior_pseudocount == "fading" else n_prior
        null[s] *= (worth * prior_counts[s, a, t] / n_prior + mass / n_states) / (worth + mass)
        alternative[s] *= (counts[s, a, t] + mass / n_states) / (n + mass)
    tested = null * weights / (null * weights + alternative * (1 - weights))
    weights, average = tested.copy(), tested[data[0][0]]
    for s, _, _ in data:
        weights[s] = average = method.smoothing * average + (1 - method.smoothing) * tested[s]
    return weights
