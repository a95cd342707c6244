"""A saved agent: its task, method and previous studies, and every call that it has had, in order.

Loading makes the calls again, so the file depends on no internal layout and nothing in it reaches a kernel
unchecked. Version 2 added several studies, a test's own weights, and the generator's state.
"""

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bhtpr.core.methods import Method, method_from, upgraded
from bhtpr.core.prior import Prior
from bhtpr.core.studies import Studies, as_studies
from bhtpr.core.task import Task

FORMAT_VERSION = 2
_TASK_ARRAYS = ("rewards", "arrival_rewards", "start", "terminal", "available")

# DECIDE: state, action, and whether the episode reuses the old policy (1 no, 2 yes, 0 not recorded).
# OBSERVE: state, action, next state, reward. END: the outcome, last. WEIGH: state, study, 0, weight.
CALL = struct.Struct("<Biiid")
DECIDE, OBSERVE, END, WEIGH = range(4)


class SavedAgent(NamedTuple):
    task: Task
    method: Method
    prior: Studies
    seed: int
    calls: bytes
    own_test: bool
    generator: Mapping[str, Any] | None

    def packed(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {f"task_{name}": getattr(self.task, name) for name in _TASK_ARRAYS}
        for index, study in enumerate(as_studies(self.prior)):
            arrays |= {f"study{index}_{name}": array for name, array in study.to_arrays().items()}
        arrays["calls"] = np.frombuffer(self.calls, np.uint8)
        header = {
            "method": self.method.model_dump(mode="json"),
            "seed": self.seed,
            "horizon": self.task.horizon,
            "studies": len(as_studies(self.prior)),
            "listed": isinstance(self.prior, list | tuple),
            "own_test": self.own_test,
            "generator": self.generator,
        }
        return header, {name: array for name, array in arrays.items() if array is not None}


def unpacked(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> SavedAgent:
    if header["version"] == 1:
        added = {"studies": int("indptr" in arrays), "listed": False, "own_test": False, "generator": None}
        header = header | added | {"method": upgraded(header["method"])}
        arrays = arrays | {f"study0_{name}": array for name, array in arrays.items()}
    parts: dict[str, Any] = {name: arrays.get(f"task_{name}") for name in _TASK_ARRAYS}
    n_states, n_actions = arrays["task_available"].shape
    studies = [
        Prior.from_arrays({name.removeprefix(f"study{index}_"): a for name, a in arrays.items()}, n_states)
        for index in range(header["studies"])
    ]
    return SavedAgent(
        Task(n_states, n_actions, horizon=header["horizon"], **parts),
        method_from(dict(header["method"])),
        studies if header["listed"] else next(iter(studies), None),
        header["seed"],
        arrays["calls"].reshape(-1, CALL.size).tobytes(),
        header["own_test"],
        header["generator"],
    )
