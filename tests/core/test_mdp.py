import copy

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from bhtpr import MDP, InputError, Prior, Task, solve
from bhtpr.files.archive import save_archive

TRANSITIONS = np.array([[[0.5, 0.5, 0], [1, 0, 0]], [[0, 0.25, 0.75], [1, 0, 0]], [[0, 0, 0], [0, 0, 0]]])
REWARDS = np.array([[-1.0, 0], [-1, 0], [0, 0]])


def make(**changes):
    return MDP(**{"transitions": TRANSITIONS, "rewards": REWARDS, "terminal": [2]} | changes)


def edited(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def arrays_of(value):
    for field in vars(value).values():
        if sparse.issparse(field):
            yield from (field.data, field.indices, field.indptr)
        elif isinstance(field, np.ndarray):
            yield field


@pytest.mark.parametrize(
    "form",
    [np.ndarray.tolist, np.asfortranarray, np.float32, sparse.coo_array]
    + [
        lambda array, kind=kind: kind(array.reshape(6, 3))
        for kind in (np.array, sparse.csr_matrix, sparse.csc_array, sparse.lil_array, sparse.dok_array)
    ],
)
def test_every_form_of_transitions_gives_one_canonical_matrix(form):
    matrix = make(transitions=form(TRANSITIONS)).transitions
    assert matrix.data.tolist() == [0.5, 0.5, 1, 0.25, 0.75, 1]
    assert matrix.indices.tolist() == [0, 1, 0, 1, 2, 0]
    assert (matrix.data.dtype, matrix.indices.dtype, matrix.indptr.dtype) == ("float64", "int32", "int32")


def test_the_callers_arrays_are_neither_changed_nor_kept():
    untidy = sparse.csr_array(([0.25, 0.5, 0.25, 0.0, 1.0], [1, 0, 1, 0, 1], [0, 3, 5]), shape=(2, 2))
    rewards = np.ones((2, 1))
    world = MDP(untidy, rewards)
    assert untidy.indices.tolist() == [1, 0, 1, 0, 1]
    untidy.data[:] = rewards[:] = 7
    assert world.transitions.data.tolist() == [0.5, 0.5, 1]
    assert (world.rewards == 1).all()


def test_rounding_is_mended():
    thirds = np.full((3, 1, 3), 1 / 3, dtype=np.float32)
    world = MDP(thirds, np.ones((3, 1)), start=[0.333333] * 3)
    assert solve(world, 0.9999).start_value == pytest.approx(10_000, abs=1e-6)


def test_values_stay_read_only_when_sent_elsewhere():
    world = make(layout=[[0, 0], [0, 1], [0, 2]])
    prior = Prior.from_counts(TRANSITIONS * 4, reward_means=REWARDS)
    advice = prior.policy_for(world.task, 0.9)
    for value in (world, world.task, prior):
        # A deep copy follows the protocol by which Dask sends a value to a worker.
        for held in (value, copy.deepcopy(value)):
            arrays = list(arrays_of(held))
            assert arrays
            assert all(array.flags.c_contiguous and not array.flags.writeable for array in arrays)
            with pytest.raises(AttributeError, match="cannot be changed"):
                held.n_states = 4
    assert np.array_equal(copy.deepcopy(prior).policy_for(world.task, 0.9), advice)


def test_a_task_hides_dynamics_and_unknown_rewards():
    world = make(arrival_rewards=[0, 0, 9])
    assert not hasattr(world.task, "transitions")
    assert world.task.arrival_rewards[2] == 9
    hidden = world.replace(known_rewards=False).task
    assert hidden.rewards is None
    assert not hidden.arrival_rewards.any()


def test_an_unavailable_action_needs_neither_a_row_nor_a_reward():
    available = edited(np.ones((3, 2), dtype=bool), (0, 1), False)
    world = make(
        transitions=edited(TRANSITIONS, (0, 1), 0),
        rewards=edited(REWARDS, (0, 1), -np.inf),
        available=available,
    )
    assert solve(world, 0.5).q_values[0, 1] == -np.inf


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": edited(TRANSITIONS, (1, 0, 2), 0.7499)}, "state 1, action 0 sum to 0.9999"),
        ({"transitions": edited(TRANSITIONS, (1, 0, 2), np.nan)}, "nan at state 1, action 0, next state 2"),
        ({"transitions": edited(TRANSITIONS, (0, 1), [2, -1, 0])}, "-1.0 at state 0, action 1, next state 1"),
        ({"transitions": sparse.coo_array(([2, -1], ([0, 0], [0, 0])), (6, 3))}, "-1 at state 0, action 0"),
        ({"transitions": sparse.csr_array(([1], [7], [0] + [1] * 6), (6, 3))}, "next state 7"),
        ({"transitions": TRANSITIONS.transpose(1, 0, 2)}, "transpose"),
        ({"transitions": TRANSITIONS + 0j}, "real numbers"),
        ({"transitions": [[[1]], [[1, 0]]]}, "rectangular"),
        ({"transitions": np.zeros((0, 0))}, "shape"),
        ({"transitions": sparse.coo_array((10**12, 10**6))}, "limit"),
        ({"terminal": []}, "state 2, action 0 sum to 0.*terminal"),
        ({"terminal": [3]}, r"terminal\[0\] is 3"),
        ({"terminal": [-1]}, r"terminal\[0\] is -1"),
        ({"terminal": [0, 0, 1]}, "looks like a mask"),
        ({"rewards": REWARDS.T}, r"rewards has shape \(2, 3\)"),
        ({"rewards": None}, "known_rewards"),
        ({"rewards": edited(REWARDS, (1, 1), np.inf)}, "inf at state 1, action 1"),
        ({"rewards": edited(REWARDS, (1, 1), -1e308)}, "at state 1, action 1"),
        ({"arrival_rewards": [0, np.nan, 0]}, "nan at state 1"),
        ({"start": 3}, "start must be a whole number from 0 to 2"),
        ({"start": [0.5, 0.4, 0]}, "sum to 0.9"),
        ({"start": [1.5, -0.5, 0]}, "-0.5 at state 1"),
        ({"horizon": 0}, "horizon"),
        ({"available": [[1, 1], [0, 0], [1, 1]]}, "State 1 has no available action"),
        ({"available": np.full((3, 2), 0.5)}, "true or false"),
        ({"reward_noise": -1}, "reward_noise"),
        ({"layout": [[0, 0]]}, "layout"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        make(**changes)


def test_arrival_rewards_are_never_dropped_silently():
    with pytest.raises(InputError, match="without rewards"):
        Task(2, 2, arrival_rewards=[0, 1])


def test_a_saved_world_comes_back_exactly(tmp_path):
    world = make(
        transitions=TRANSITIONS * (1 + 1e-7),
        horizon=9,
        reward_noise=0.5,
        known_rewards=False,
        name="Ä",
        start=1,
    )
    world.save(tmp_path / "world")
    loaded = MDP.load(tmp_path / "world")
    assert (loaded.horizon, loaded.reward_noise, loaded.known_rewards, loaded.name) == (9, 0.5, False, "Ä")
    assert all(
        itself.tolist() == other.tolist()
        for itself, other in zip(arrays_of(world), arrays_of(loaded), strict=True)
    )


def test_wrong_files_are_named(tmp_path):
    make().save(tmp_path / "world")
    with pytest.raises(InputError, match="saved world, not a saved prior"):
        Prior.load(tmp_path / "world")
    save_archive(tmp_path / "hollow", "world", 1, {}, {})
    with pytest.raises(InputError, match="hollow is damaged"):
        MDP.load(tmp_path / "hollow")


TABLE = pl.DataFrame(
    [(0, 0, 0, 0.5, -1), (0, 0, 1, 0.5, -1), (0, 1, 0, 1.0, -2), (1, 0, 2, 0.5, 10), (1, 0, 2, 0.5, 20)],
    schema=["state", "action", "next_state", "probability", "reward"],
    orient="row",
)


def test_a_world_from_a_table(tmp_path):
    TABLE.rename({"probability": "p"}).write_csv(tmp_path / "world.csv", separator=";")
    world = MDP.from_table(tmp_path / "world.csv", terminal=[2], probability="p", horizon=4)
    assert solve(world, 1).values == pytest.approx([13, 15, 0])
    assert (world.rewards[1, 0], world.arrival_rewards[2], world.horizon) == (-1, 16, 4)
    assert world.available[:2].tolist() == [[True, True], [True, False]]


@pytest.mark.parametrize(
    ("table", "terminal", "message"),
    [
        (TABLE, [], r"no rows for state 2.*terminal=\[2\]"),
        (TABLE[:4], [2], "state 1, action 0 sum to 0.5"),
        (TABLE.drop("reward"), [2], 'no column "reward"'),
        (TABLE.with_columns(probability=50), [2], "not a probability"),
        (
            TABLE.with_columns(probability=pl.col("probability") * (pl.col("action") == 0)),
            [2],
            "action 1 sum to 0",
        ),
        (TABLE.with_columns(reward=None), [2], "not a reward"),
        (TABLE[:0], [], "no rows"),
    ],
)
def test_bad_tables_are_named(table, terminal, message):
    with pytest.raises(InputError, match=message):
        MDP.from_table(table, terminal=terminal)
