"""The interface of a trial method."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from bhtpr.engine.log import History, Log
from bhtpr.study.spec import Study

type Parameters = dict[str, np.ndarray]


class State(NamedTuple):
    """What a policy has learned. Neither part is ever changed in place.

    A live trial stores `parameters`, so they must hold no one person's data. Monitoring shows these if they
    are there: `trust` for each state, and `study_trust` and `effective_sizes` for each previous study.
    """

    parameters: Parameters
    # Whatever can be rebuilt from the log and the parameters, such as running sums.
    memory: Any = None


class Policy:
    """Pure functions over an explicit state. Bounds, caps, availability and draws are not its business."""

    # Raise it with any change that would make other policies from the same log.
    version: int = 1
    # Whether an update builds on the last one's parameters, so that an erasure must repeat every update.
    is_recursive: bool = True

    def __init__(self, study: Study, previous: Sequence[Log]) -> None:
        self.study, self.previous = study, previous

    def start(self) -> State:
        """The state that the first update builds on."""
        return State({})

    def update(self, state: State, history: History) -> State:
        """The state after this history, which continues the one that `state` saw."""
        return state

    def restore(self, state: State, history: History, parameters: Parameters) -> State:
        """The state that an update on this history gave, from its stored parameters."""
        return State(parameters, state.memory)

    def preferences(
        self, state: State, features: np.ndarray, states: np.ndarray, participants: np.ndarray
    ) -> np.ndarray:
        """(n, actions) shares of the probability that the bounds leave free. Zeros ask for the fallback.

        A participant may be new. Rows whose state is -1 lack context, and their answer is not used.
        """
        raise NotImplementedError


def newcomers(count: int) -> np.ndarray:
    """Participants for `preferences` who are in no log."""
    return np.full(count, np.iinfo(np.int32).max, np.int32)


def policy_class(method: str) -> type[Policy]:
    """The policy that engine/policies/METHOD.py defines."""
    module = import_module(f"bhtpr.engine.policies.{method.replace('-', '_')}")
    own = (each for each in vars(module).values() if getattr(each, "__module__", None) == module.__name__)
    return next(each for each in own if isinstance(each, type) and issubclass(each, Policy))
