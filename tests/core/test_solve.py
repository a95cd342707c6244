import itertools
import tracemalloc
from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import sparse

from bhtpr import MDP, ConvergenceError, InputError, evaluate, solve, worlds
from bhtpr.core import model, planning


def deterministic(moves, rewards, **options):
    return MDP(np.eye(len(moves))[moves], rewards, **options)


def random_world(seed, max_states=25):
    """Few or many successors, with or without ends, and rewards that are dense, tied or paid at one goal."""
    rng = np.random.default_rng(seed)
    n_states, n_actions = rng.integers(1, max_states + 1), rng.integers(1, 4)
    transitions = np.zeros((n_states, n_actions, n_states))
    reach = rng.choice([1, 2, n_states])
    for state, action, _ in np.ndindex(n_states, n_actions, rng.choice([1, 2, 12])):
        transitions[state, action, (state + rng.integers(-reach, reach + 1)) % n_states] += rng.random()
    shape = (n_states, n_actions)
    rewards = [rng.normal(size=shape), rng.integers(-1, 1, shape), -np.ones(shape), np.zeros(shape)][seed % 4]
    available = rng.random(shape) < 0.8
    available[np.arange(n_states), rng.integers(n_actions, size=n_states)] = True
    terminal = rng.random(n_states) < rng.choice([0, 0.3])
    arrival = rng.normal(size=n_states) * 5 * (terminal | (rng.random(n_states) < 0.05))
    transitions /= transitions.sum(axis=2, keepdims=True)
    return MDP(transitions, rewards, arrival, terminal=terminal, available=available)


def relabelled(world, seed):
    labels = np.random.default_rng(seed).permutation(world.n_states)
    rows = (world.n_actions * labels[:, None] + np.arange(world.n_actions)).ravel()
    rewards = world.rewards[labels], world.arrival_rewards[labels]
    return MDP(world.transitions[rows][:, labels], *rewards, terminal=world.terminal[labels])


def dense(world):
    transitions = world.transitions.toarray().reshape(world.n_states, world.n_actions, -1)
    transitions[world.terminal] = 0
    return transitions, (world.rewards + transitions @ world.arrival_rewards) * ~world.terminal[:, None]


def backup(world, values, discount):
    transitions, rewards = dense(world)
    return np.where(
        world.available | world.terminal[:, None], rewards + discount * transitions @ values, -np.inf
    )


def chain(world, shares):
    transitions, rewards = dense(world)
    return np.einsum("sa,sat->st", shares, transitions), (shares * rewards).sum(axis=1)


def exact_values(world, shares, discount):
    moves, paid = chain(world, shares)
    return np.linalg.solve(np.eye(world.n_states) - discount * moves, paid)


@pytest.mark.parametrize("discount", [0.0, 0.5, 0.99, 0.9999, 1 - 1e-6])
def test_discounted_solutions_are_optimal_and_attained(discount):
    for seed in range(200):
        world = random_world(seed)
        solution = solve(world, discount)
        attained = exact_values(world, np.eye(world.n_actions)[solution.policy], discount)
        allowed = 2e-7 + 5e-14 * np.abs(attained).max() / (1 - discount)
        assert solution.values == pytest.approx(attained, abs=allowed), seed
        q_values = backup(world, attained, discount)
        improved = exact_values(world, np.eye(world.n_actions)[q_values.argmax(axis=1)], discount)
        assert (improved - attained).max() <= allowed, seed
        assert solution.q_values == pytest.approx(q_values, abs=allowed), seed


@pytest.mark.parametrize("discount", [None, 0.9])
def test_finite_horizons_match_plain_backward_induction(discount):
    for seed in range(80):
        world, horizon = random_world(seed), [1, 2, 7, 60, 33][seed % 5]
        solution = solve(world, discount, horizon)
        values = np.zeros(world.n_states)
        for actions in solution.schedule()[::-1]:
            q_values = backup(world, values, discount or 1)
            values = q_values.max(axis=1)
            assert q_values[np.arange(world.n_states), actions] == pytest.approx(values, abs=1e-10)
        assert solution.values == pytest.approx(values, abs=1e-10)
        assert solution.q_values == pytest.approx(q_values, abs=1e-10)


def test_evaluation_matches_a_dense_solve():
    for seed in range(100):
        world, rng = random_world(seed), np.random.default_rng(seed)
        shares = rng.random(world.available.shape) * world.available
        shares /= shares.sum(axis=1, keepdims=True)
        actions = shares.argmax(axis=1)
        for policy, matrix in ((shares, shares), (actions, np.eye(world.n_actions)[actions])):
            assert evaluate(world, policy, 0.99) == pytest.approx(exact_values(world, matrix, 0.99), abs=1e-9)
            moves, paid = chain(world, matrix)
            assert evaluate(world, policy, horizon=3) == pytest.approx(paid + moves @ (paid + moves @ paid))


def wide_world(seed):
    """Up to 600 relabelled states on a line or a lattice, some with hubs, ends or parts that never meet."""
    rng = np.random.default_rng(seed)
    n_states = rng.integers(2, 600)
    states, width = np.arange(n_states), rng.choice([1, 5, 24])
    transitions = np.zeros((n_states, 2, n_states))
    for action, step in itertools.product(
        range(2), rng.choice([-width, -1, 0, 1, width], rng.integers(1, 9))
    ):
        transitions[states, action, np.clip(states + step, 0, n_states - 1)] += rng.random(n_states) + 0.1
    for hub in rng.integers(n_states, size=rng.integers(3)):
        transitions[rng.random(n_states) < 0.3, :, hub] += 0.01
        transitions[hub] += rng.integers(2) / n_states
    labels = rng.permutation(n_states) if seed % 3 else states
    transitions = (transitions / transitions.sum(axis=2, keepdims=True))[labels][:, :, labels]
    terminal = rng.random(n_states) < rng.choice([0, 0.02])
    terminal[0] = False
    return MDP(transitions, rng.normal(size=(n_states, 2)), terminal=terminal)


@pytest.mark.parametrize("discount", [0.9, 0.9999])
def test_slowly_mixing_worlds_match_a_dense_solve(discount):
    for seed in range(40):
        world = wide_world(seed)
        solution = solve(world, discount)
        greedy = np.eye(2)[solution.policy]
        for shares in (np.full_like(greedy, 0.5), 0.9 * greedy + 0.05, greedy):
            expected = exact_values(world, shares, discount)
            rounding = 2e-14 * np.abs(expected).max() / (1 - discount)
            assert np.abs(evaluate(world, shares, discount) - expected).max() <= rounding, seed
        assert np.abs(solution.values - expected).max() <= 2e-7 + rounding, seed
        assert (backup(world, expected, discount).max(axis=1) - expected).max() <= 2e-7, seed


def chain_of(world, shares):
    return model.Model(world.transitions, world.expected_rewards).chain(shares * ~world.terminal[:, None])


def test_a_band_in_any_order_matches_a_dense_solve():
    for seed, world in enumerate([*map(wide_world, range(100, 110)), *map(random_world, range(60))]):
        shares = world.available / world.available.sum(axis=1, keepdims=True)
        matrix, rewards = chain_of(world, shares)
        expected, values = exact_values(world, shares, 0.99), np.zeros(world.n_states)
        for ranks in (np.arange(world.n_states), np.random.default_rng(seed).permutation(world.n_states)):
            assert model.Band(matrix, ranks).solve(rewards, 0.99, values)
            assert values == pytest.approx(expected, abs=1e-10), seed


def test_a_relabelled_grid_is_solved_as_a_band(monkeypatch):
    world, shares = relabelled(worlds.gridworld(25), 0), np.full((625, 4), 0.25)
    monkeypatch.delattr(model, "linalg")
    assert evaluate(world, shares, 0.999) == pytest.approx(exact_values(world, shares, 0.999), abs=1e-9)


def test_a_chain_that_never_ends_has_no_values_without_a_discount():
    chain = chain_of(deterministic([[1], [0]], np.ones((2, 1))), np.ones((2, 1)))
    with pytest.raises(ConvergenceError, match="state 0"):
        chain.values(1.0)


def test_a_policy_is_refused_at_the_first_state_where_it_cannot_act():
    outcomes = set()
    for seed in range(300):
        world, rng = random_world(seed, max_states=4), np.random.default_rng(seed)
        taken = rng.random(world.available.shape) < 0.6
        actions = rng.integers(-1, world.n_actions, world.n_states)
        shares = taken / np.maximum(taken.sum(axis=1, keepdims=True), 1)
        for policy, choices in ((shares, taken), (actions, actions[:, None] == np.arange(world.n_actions))):
            wrong = [
                state
                for state, chosen in enumerate(choices)
                if not (world.terminal[state] or (chosen.any() and world.available[state, chosen].all()))
            ]
            before = policy.copy()
            with pytest.raises(InputError, match=f"at state {wrong[0]}") if wrong else nullcontext():
                evaluate(world, policy, 0.9)
            assert np.array_equal(policy, before)
            outcomes.add((policy.ndim, bool(wrong)))
    assert len(outcomes) == 4


@pytest.mark.parametrize("discount", [0.0, 0.9, 1 - 1e-12, 1.0])
def test_long_horizons_match_plain_backward_induction(discount):
    for world in (worlds.random_mdp(30, 4, 20), worlds.random_mdp(30, 3, 3), *map(random_world, range(8))):
        values, (transitions, rewards) = np.zeros(world.n_states), dense(world)
        rewards = np.where(world.available | world.terminal[:, None], rewards, -np.inf)
        for horizon in range(1, 501):
            values = (rewards + discount * transitions @ values).max(axis=1)
            if horizon < 40 or horizon == 500:
                found = solve(world, discount, horizon).values
                assert np.abs(found - values).max() <= 2e-13 * np.abs(values).max(), horizon


def total_reward(world, actions):
    """The sum over 2^24 steps, by doubling."""
    moves, total = chain(world, np.eye(world.n_actions)[list(actions)])
    for _ in range(24):
        total, moves = total + moves @ total, moves @ moves
    return total


def test_undiscounted_solutions_match_a_search_of_all_policies():
    outcomes = set()
    for seed in range(300):
        world = random_world(seed, max_states=5)
        policies = itertools.product(*map(np.flatnonzero, world.available))
        best = np.max([total_reward(world, actions) for actions in policies], axis=0)
        unbounded = np.abs(best).max() > 1e4
        outcomes.add(unbounded)
        if unbounded:
            with pytest.raises(ConvergenceError, match=r"state \d is unbounded"):
                solve(world, 1)
        else:
            solution = solve(world, 1)
            assert solution.values == pytest.approx(best, abs=1e-6), seed
            assert total_reward(world, solution.policy) == pytest.approx(best, abs=1e-6), seed
            assert evaluate(world, solution.policy, 1) == pytest.approx(best, abs=1e-6), seed
    assert outcomes == {True, False}


def test_a_free_loop_that_ties_with_the_way_out_is_not_chosen():
    solution = solve(deterministic([[0, 1], [1, 1]], [[0, 1], [0, 0]], terminal=[1]))
    assert (solution.values[0], solution.policy[0]) == (1, 1)


def test_a_free_loop_beats_a_costly_way_out():
    solution = solve(deterministic([[1, 0], [1, 1]], [[-1, 0], [0, 0]], terminal=[1]))
    assert (solution.values[0], solution.policy[0]) == (0, 1)


def test_a_cycle_whose_rewards_cancel_is_left():
    world = deterministic(
        [[1, 3], [2, 3], [0, 3], [3, 3]], [[0.1, 0], [0.2, -5], [-0.3, -5], [0, 0]], terminal=[3]
    )
    assert solve(world).values == pytest.approx([0, -0.1, -0.3, 0])


def test_unbounded_values_name_a_state_on_the_cycle():
    world = deterministic([[1, 2], [1, 2], [2, 2]], [[0, 0], [1e-6, 0], [0, 0]], terminal=[2])
    with pytest.raises(ConvergenceError, match="state 1 is unbounded"):
        solve(world)
    with pytest.raises(ConvergenceError, match="state 1 is unbounded"):
        evaluate(world, [0, 0, 0])


def ladder(rungs, careful):
    """Action 0 climbs or falls to the bottom. Action 1 climbs more rarely, but never falls."""
    transitions = np.zeros((rungs + 1, 2, rungs + 1))
    for rung in range(rungs):
        transitions[rung, 0, [0, rung + 1]] = 0.5
        transitions[rung, 1, [rung, rung + 1]] = 0.6, 0.4
    available = np.tile([True, careful], (rungs + 1, 1))
    return MDP(transitions, -np.ones((rungs + 1, 2)), terminal=[rungs], available=available)


def test_a_route_that_takes_for_ever_does_not_spoil_the_answer():
    assert solve(ladder(100, careful=True)).start_value == pytest.approx(-2 - 99 * 2.5)


def test_relabelling_does_not_make_a_long_ladder_too_long():
    world = ladder(1000, careful=True)
    for seed in range(4):
        assert solve(relabelled(world, seed)).values.min() == pytest.approx(-2 - 999 * 2.5), seed


def test_values_that_rounding_would_spoil_are_refused():
    assert solve(ladder(20, careful=False)).start_value == pytest.approx(2 - 2**21)
    with pytest.raises(ConvergenceError, match="state"):
        solve(ladder(100, careful=False))


def test_factorisation_takes_over_when_iteration_gives_up(monkeypatch):
    world = worlds.gridworld(9, slip=0.3)
    expected = solve(world, 0.99).values
    monkeypatch.setattr(model, "symmetric_sweeps", lambda *_: False)
    monkeypatch.setattr(model.Band, "solve", lambda *_: False)
    monkeypatch.setattr(
        planning, "discounted_optimum", lambda *_: (None, np.where(world.terminal, -1, 0), False)
    )
    assert solve(world, 0.99).values == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("discount", [0.99, 1.0])
def test_a_large_random_chain_that_defeats_the_sweeps_is_not_factorised(discount, monkeypatch):
    world = worlds.random_mdp(400, 1, 5).replace(terminal=[0, 1], start=np.eye(400)[2])
    monkeypatch.setattr(model, "_PATIENCE", 1)
    monkeypatch.setattr(model.linalg, "bicgstab", iterate := Mock(wraps=model.linalg.bicgstab))
    monkeypatch.delattr(model.linalg, "splu")
    expected = exact_values(world, np.ones((400, 1)), discount)
    assert evaluate(world, np.zeros(400, int), discount) == pytest.approx(expected, abs=1e-9)
    assert iterate.called


@pytest.mark.parametrize("scale", [1e-200, 1e-12, 1e12, 1e200])
def test_the_unit_of_reward_does_not_matter(scale):
    for world in (worlds.gridworld(6, slip=0.2), worlds.random_mdp(20)):
        scaled = world.replace(rewards=world.rewards * scale, arrival_rewards=world.arrival_rewards * scale)
        assert solve(scaled, 0.99).values / scale == pytest.approx(solve(world, 0.99).values, abs=1e-5)


@pytest.mark.parametrize("slip", [0.0, 0.1, 0.6])
def test_large_grids_satisfy_the_bellman_equation(slip):
    world = worlds.gridworld(60, slip=slip)
    values = solve(world, 0.99).values
    later = world.transitions @ (world.arrival_rewards + 0.99 * values)
    backed = (world.rewards + later.reshape(-1, 4)).max(axis=1) * ~world.terminal
    assert np.abs(backed - values).max() < 1e-7 * (1 - 0.99) * 2


def test_the_worlds_horizon_applies_only_when_no_criterion_is_given():
    world = deterministic([[0]], [[1.0]], horizon=5)
    assert solve(world).start_value == evaluate(world, [0])[0] == 5
    assert solve(world, horizon=2).start_value == 2
    assert solve(world, 0.5).start_value == pytest.approx(2)
    assert solve(world, 0.5, 2).start_value == 1.5


def test_a_long_horizon_needs_no_table_of_steps():
    n_states = 20_000
    world = MDP(sparse.eye_array(n_states), np.ones((n_states, 1)))
    solve(world, horizon=2)
    tracemalloc.start()
    value = solve(world, horizon=2000).start_value
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert value == 2000
    assert peak < 20 * 8 * n_states


def test_icu_sepsis_has_its_published_values():
    world = worlds.icu_sepsis()
    assert solve(world, 1).start_value == pytest.approx(0.875142, abs=1e-6)
    assert solve(world, 0.99).start_value == pytest.approx(0.801334, abs=1e-6)
    assert world.start @ evaluate(world, worlds.clinicians_policy(), 1) == pytest.approx(0.781845, abs=1e-6)
    assert world.start @ evaluate(world, np.full((716, 25), 0.04), 1) == pytest.approx(0.780071, abs=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda world: solve(world, 1.01), "discount"),
        (lambda world: solve(world, np.nan), "discount"),
        (lambda world: solve(world, "0.9"), "discount"),
        (lambda world: solve(world, horizon=2.5), "horizon"),
        (lambda world: solve(world, horizon=-1), "horizon"),
        (lambda world: solve(world.task, 0.9), "Give an MDP"),
        (lambda world: solve(world, 0.9).schedule(), "no horizon"),
        (lambda world: evaluate(world, [0, 2], 0.9), r"policy\[1\] is 2"),
        (lambda world: evaluate(world, [0, 0.5], 0.9), r"policy\[1\] is 0.5"),
        (lambda world: evaluate(world, [-1, 0], 0.9), "at state 0"),
        (lambda world: evaluate(world, [0, 1], 0.9), r"at state 1.*\[0\]"),
        (lambda world: evaluate(world, [[1, 0], [0.5, 0.5]], 0.9), "at state 1"),
        (lambda world: evaluate(world, [[0.5, 0.4], [1, 0]], 0.9), "state 0 sum to 0.9"),
        (lambda world: evaluate(world, [0, 0, 0], 0.9), "shape"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(deterministic([[0, 1], [1, 0]], np.ones((2, 2)), available=[[1, 1], [1, 0]]))
