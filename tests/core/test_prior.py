from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from bhtpr import InputError, Prior, Task, evaluate, solve, worlds

GRID = worlds.gridworld(7, slip=0.1)
LOG = {
    "state": [0, 0, 0, 1],
    "action": [1, 1, 1, 0],
    "next_state": [1, 1, 2, 0],
    "reward": [1.0, 3.0, None, 5.0],
}


def study(task, *steps, **options):
    return Prior.from_transitions(task, *zip(*steps, strict=True), **options)


def test_advice_from_true_frequencies_is_optimal_and_shares_ties():
    advice = Prior.from_counts(GRID.transitions * 7.5).policy_for(GRID.task, 0.99)
    assert evaluate(GRID, advice, 0.99) == pytest.approx(solve(GRID, 0.99).values, abs=1e-7)
    # The grid is symmetric about its diagonal, so there, and only there, two moves are equally good.
    assert np.flatnonzero(advice.max(axis=1) == 0.5).tolist() == [0, 8, 16, 24, 32, 40]
    assert not advice[48].any()


@pytest.mark.parametrize("scale", [1e-200, 1e-12, 1, 1e12, 1e200])
def test_proximal_rewards_may_have_any_scale(scale):
    task = Task(49, 4, terminal=[48])
    counts = worlds.previous_study(GRID, 3, corrupted=range(20)).counts
    rewards = np.random.default_rng(0).integers(-2, 1, (49, 4))
    expected = Prior.from_counts(counts).policy_for(Task(49, 4, rewards, terminal=[48]), 0.99)
    assert np.array_equal(
        Prior.from_counts(counts, proximal_rewards=rewards * scale).policy_for(task, 0.99), expected
    )


def test_proximal_rewards_replace_the_tasks():
    task = Task(2, 2, [[0, 0], [0, 0]], arrival_rewards=[0, 100])
    steps = [(0, 0, 0), (0, 1, 1), (1, 0, 1)]
    assert study(task, *steps).policy_for(task, 0.9)[0].tolist() == [0, 1]
    assert study(task, *steps, proximal_rewards=[1, 0]).policy_for(task, 0.9)[0].tolist() == [1, 0]


def test_only_tried_and_available_actions_are_advised():
    task = Task(1, 3, [[1, 5, 9]], available=[[True, False, True]])
    assert study(task, (0, 0, 0), (0, 1, 0)).policy_for(task, 0.9).tolist() == [[1, 0, 0]]


def test_an_unexplored_state_has_no_advice_and_lures_no_plan():
    task = Task(4, 2, -np.ones((4, 2)), terminal=[3])
    advice = study(task, (0, 0, 2), (0, 1, 1), (1, 0, 3)).policy_for(task, 0.9)
    assert advice.tolist() == [[0, 1], [1, 0], [0, 0], [0, 0]]


def test_learned_rewards_fall_back_on_observed_means_and_then_on_no_advice():
    task = Task(1, 3)
    steps = [(0, 0, 0), (0, 1, 0), (0, 2, 0)]
    assert study(task, *steps, rewards=[-2, -1, np.nan]).policy_for(task, 0.9).tolist() == [[0, 1, 0]]
    assert not study(task, *steps).policy_for(task, 0.9).any()
    assert not Prior.from_counts(np.zeros((49, 4, 49))).policy_for(GRID.task, 0.9).any()


def test_a_given_policy_is_kept_within_what_is_available():
    task = Task(3, 3, available=[[1, 1, 0], [1, 0, 1], [1, 1, 1]])
    stochastic = Prior.from_policy([[0.1, 0.3, 0.6], [0, 1, 0], [0, 0, 0]])
    assert stochastic.policy_for(task, 0.9) == pytest.approx(
        np.array([[0.25, 0.75, 0], [0, 0, 0], [0, 0, 0]])
    )
    assert Prior.from_policy([1, 2, -1], 3).policy_for(task, 1).tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
    assert stochastic.counts.nnz == 0


def test_threads_get_the_advice_for_their_own_discount():
    task = Task(2, 2, [[1, 0], [2, 2]])
    prior = study(task, (0, 0, 0), (0, 1, 1), (1, 0, 1))
    discounts = np.tile(np.linspace(0.01, 0.99, 40), 5)
    with ThreadPoolExecutor(4) as pool:
        moves = list(pool.map(lambda discount: prior.policy_for(task, discount)[0, 1], discounts))
    assert moves == list(discounts > 0.5)
    assert prior.policy_for(task, 0.3) is prior.policy_for(task, 0.3)


@pytest.mark.parametrize("kind", ["pandas", "polars", "csv", "parquet"])
def test_a_log_in_any_form(kind, tmp_path):
    source = pd.DataFrame(LOG) if kind == "pandas" else pl.DataFrame(LOG)
    if kind in ("csv", "parquet"):
        getattr(source, f"write_{kind}")(source := tmp_path / f"log.{kind}")
    prior = Prior.from_table(source, Task(3, 2))
    assert prior.counts.toarray()[1:3].tolist() == [[0, 2, 1], [1, 0, 0]]
    assert prior.counts.sum() == 4
    assert (prior.reward_means[0, 1], prior.reward_counts[0, 1], prior.reward_squares[0, 1]) == (2, 2, 2)


def test_renamed_columns_and_counts():
    table = pl.DataFrame(LOG).rename({"next_state": "after"}).with_columns(n=pl.Series([3.0, 1.0, 0.5, 0.0]))
    prior = Prior.from_table(table, Task(3, 2), next_state="after", count="n")
    assert prior.counts.data.tolist() == [4, 0.5]
    assert (prior.reward_means[0, 1], prior.reward_squares[0, 1], prior.reward_counts[1, 0]) == (1.5, 3, 0)


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("state,action,next_state\n0,0,0\n0,0,3", {}, 'row 3, column "next_state".*0 to 2'),
        ("state,action,next_state\n0,-1,0", {}, 'row 2, column "action"'),
        ("state,action,next_state\n0.5,0,0", {}, 'row 2, column "state"'),
        ("state,action,next_state\n0,0,", {}, 'row 2, column "next_state"'),
        ("state,action,next_state,count\n0,0,0,-1", {}, 'row 2, column "count"'),
        ("state,action\n0,0", {}, 'no column "next_state"'),
        ("state,action,next_state\n0,0,0", {"reward": "steps"}, 'no column "steps"'),
        ("state,action,next_state\n0,0,0", {"next_state": "state"}, "two purposes"),
        ("state,action,next_state\n0,0,0", {"outcome": "x"}, "no argument 'outcome'"),
    ],
)
def test_a_bad_log_names_the_place(text, columns, message, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        Prior.from_table(tmp_path / "log.csv", Task(3, 2), **columns)


ONES = np.ones((2, 2, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Prior.from_counts(-ONES), "counts is -1.0 at state 0, action 0, next state 0"),
        (lambda: Prior.from_counts(sparse.csr_array([[1, 0], [0, np.inf]])), "inf at state 1"),
        (lambda: Prior.from_counts(ONES, policy=[0, 2]), r"policy\[1\] is 2"),
        (lambda: Prior.from_counts(ONES, policy=[0, 1], proximal_rewards=[0, 1]), "not both"),
        (lambda: Prior.from_counts(ONES, proximal_rewards=[0, np.nan]), "nan at state 1"),
        (lambda: Prior.from_counts(ONES, reward_counts=ONES[0]), "reward_means"),
        (lambda: Prior.from_counts(ONES, reward_means=ONES[0] * np.nan), "nan at state 0, action 0"),
        (lambda: Prior.from_counts(ONES).policy_for(GRID.task, 0.9), "2 states and 2 actions.*49 and 4"),
        (lambda: Prior.from_counts(ONES).policy_for(Task(2, 2), 1), "below 1"),
        (lambda: Prior.from_policy([0, 1]), "n_actions"),
        (lambda: Prior.from_transitions(Task(2, 2), [0], [0, 1], [0]), "actions has shape"),
        (lambda: Prior.from_transitions(Task(2, 2), [0], [0], [0], [np.inf]), r"rewards\[0\]"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("options", [{}, {"policy": [1, 0, -1]}, {"proximal_rewards": [0, 2, 1]}])
def test_a_saved_prior_comes_back_exactly(options, tmp_path):
    prior = Prior.from_table(pl.DataFrame(LOG), Task(3, 2), **options)
    prior.save(tmp_path / "prior.npz")
    loaded = Prior.load(tmp_path / "prior.npz")
    assert (loaded.counts != prior.counts).nnz == 0
    for name in ("policy", "proximal_rewards", "reward_means", "reward_counts", "reward_squares"):
        assert np.array_equal(getattr(loaded, name), getattr(prior, name))


@pytest.mark.parametrize(
    "header",
    [
        "states,actions,next_states,rewards,counts",
        "State,Action,NextState,Rewards,Frequency",
        "# state,action,next_state,reward,count",
    ],
)
def test_other_spellings_of_a_column_are_read(tmp_path, header):
    (tmp_path / "log.csv").write_text(f"{header}\n0,1,2,0.5,7\n")
    prior = Prior.from_table(tmp_path / "log.csv", Task(3, 2))
    assert (prior.counts[1, 2], prior.reward_means[0, 1]) == (7, 0.5)


def test_a_named_column_is_not_also_read_for_its_spelling():
    log = pl.DataFrame({"state": [0], "action": [0], "next_state": [1], "counts": [7]})
    prior = Prior.from_table(log, Task(2, 1), reward="counts")
    assert (prior.counts.sum(), prior.reward_means[0, 0]) == (1, 7)


def test_a_log_without_next_states_is_not_told_to_use_its_states():
    with pytest.raises(InputError, match="state that followed"):
        Prior.from_table(pl.DataFrame({"state": [0], "action": [0]}), Task(2, 1))


def test_a_study_saved_in_format_1_opens():
    prior = Prior.load(Path(__file__).with_name("prior_format_1.npz"))
    assert prior.counts.toarray().tolist() == [[3, 1], [0, 0]]
    assert prior.reward_means.tolist() == [[2.5], [0]]
