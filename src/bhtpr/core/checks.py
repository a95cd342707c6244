"""Turning a caller's numbers and arrays into checked copies, with errors that name the place."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from bhtpr.errors import InputError

# Probabilities may miss a sum of one by this much: float32, or six typed decimals.
ROUNDING = 1e-5
# No sum of numbers below this can overflow.
MAX_MAGNITUDE = 1e250
MAX_PAIRS = 100_000_000
MAX_HORIZON = 1_000_000_000


def takes_arguments(function: Callable[..., object], what: str, *arguments: str) -> None:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise InputError(f"{what} must take ({', '.join(arguments)}): {error}.") from None
    except ValueError:  # A compiled callable may have no signature to check.
        pass


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def whole_number(value: Any, name: str, low: int, high: int) -> int:
    if not _is_number(value) or not low <= value <= high or value % 1:
        if isinstance(value, np.ndarray) and value.ndim == 0:
            return whole_number(value.item(), name, low, high)
        limit = f"{high:,}" if high < 10**15 else f"{high:.2g}"
        raise InputError(f"{name} must be a whole number from {low} to {limit}, not {value!r}.")
    return int(value)


def real_number(value: Any, name: str, low: float, high: float = math.inf) -> float:
    if not _is_number(value) or not low <= value <= high or value == math.inf:
        span = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        raise InputError(f"{name} must be a number {span}, not {value!r}.")
    return float(value)


def checked_horizon(horizon: Any) -> int | None:
    return None if horizon is None else whole_number(horizon, "horizon", 1, MAX_HORIZON)


def checked_sizes(n_states: Any, n_actions: Any) -> tuple[int, int]:
    n_states = whole_number(n_states, "n_states", 1, MAX_PAIRS)
    n_actions = whole_number(n_actions, "n_actions", 1, MAX_PAIRS)
    if n_states * n_actions > MAX_PAIRS:
        raise InputError(
            f"{n_states:,} states × {n_actions:,} actions is over the limit of {MAX_PAIRS:,} pairs."
        )
    return n_states, n_actions


def first(mask: np.ndarray) -> tuple[int, ...]:
    """The index of the first true entry."""
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))


def place(index: tuple[int, ...]) -> str:
    return ", ".join(
        f"{axis} {at}" for axis, at in zip(("state", "action", "next state"), index, strict=False)
    )


def as_array(values: Any, name: str) -> np.ndarray:
    """Real numbers or booleans. The result may share the caller's memory."""
    if sparse.issparse(values):
        values = values.toarray()
    elif isinstance(values, set | frozenset):
        values = list(values)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must be a rectangular array, but its rows differ in length.") from error
    if array.dtype.kind not in "biuf":
        if array.ndim == 0:
            raise InputError(f"{name} must be given as numbers, not as a {type(values).__name__}.")
        raise InputError(f"{name} must hold real numbers only, not {array.dtype.name} values.")
    return array


def shaped(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = as_array(values, name)
    if array.shape != shape:
        axes = "one entry for each state" if len(shape) == 1 else "states × actions"
        raise InputError(f"{name} has shape {array.shape}, but must have shape {shape}: {axes}.")
    return array


def finite_array(
    values: Any, name: str, shape: tuple[int, ...], *, signed: bool = True, unused: np.ndarray | None = None
) -> np.ndarray:
    """A float64 copy. Where `unused` is true, NaN and infinity are placeholders and become zero."""
    array = np.array(shaped(values, name, shape), dtype=np.float64, order="C")
    good = np.abs(array) <= MAX_MAGNITUDE
    if unused is not None:
        array[unused & ~good] = 0.0
        good |= unused
    if not signed:
        good &= array >= 0
    if np.count_nonzero(good) < good.size:
        at = first(~good)
        need = f"a finite number from {-MAX_MAGNITUDE if signed else 0:g} to {MAX_MAGNITUDE:g}"
        raise InputError(f"{name} is {array[at]} at {place(at)}. It must be {need}.")
    return array


def mask_array(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = shaped(values, name, shape)
    odd = (array != 0) & (array != 1)
    if odd.any():
        raise InputError(f"{name} is {array[first(odd)]} at {place(first(odd))}. It must be true or false.")
    return np.array(array, dtype=bool, order="C")


def index_array(values: Any, name: str, size: int, low: int = 0) -> np.ndarray:
    """A flat int64 copy of whole numbers from `low` to `size - 1`."""
    array = as_array(values, name)
    if array.ndim > 1:
        raise InputError(f"{name} must be a flat list, not an array of shape {array.shape}.")
    array = array.reshape(-1)
    good = (array >= low) & (array < size)
    if array.dtype.kind == "f":
        good &= array == np.floor(array)
    if np.count_nonzero(good) < good.size:
        at = good.argmin()
        raise InputError(f"{name}[{at}] is {array[at]}. It must be a whole number from {low} to {size - 1}.")
    return array.astype(np.int64)


def state_mask(values: Any, name: str, n_states: int) -> np.ndarray:
    """(S,) booleans, from those or from a list of states."""
    values = as_array(() if values is None else values, name)
    if values.dtype == bool:
        return mask_array(values, name, (n_states,))
    states = index_array(values, name, n_states)
    mask = np.bincount(states, minlength=n_states) > 0
    if len(states) == n_states > mask.sum() and states.max() <= 1:
        raise InputError(f"{name} looks like a mask of 0 and 1. Give booleans, or a list of states.")
    return mask


def divisors(
    sums: np.ndarray, name: str, may_be_empty: np.ndarray | bool = False, hint: str = ""
) -> np.ndarray:
    """What to divide probabilities by so that they sum to one. A miss beyond rounding is an error."""
    miss = np.abs(sums - 1.0)
    # Sums that are right to the last digits are left alone, so that checking twice changes nothing.
    inexact = miss > 1e-14
    if not np.count_nonzero(inexact):
        return np.ones(miss.shape)
    wrong = (miss > ROUNDING) & ~((sums == 0) & may_be_empty)
    if wrong.any():
        at = first(wrong)
        where = f" for {place(at)}" if at else ""
        remedy = hint if hint and sums[at] == 0 else "Divide them by their sum."
        raise InputError(f"{name}: the probabilities{where} sum to {sums[at]:.9g}, not 1. {remedy}")
    return np.where(inexact & (sums > 0), sums, 1.0)


def policy_matrix(policy: Any, n_states: int, n_actions: int) -> np.ndarray:
    """(S, A) probabilities, from those or from (S,) actions. Action -1 or a row of zeros gives no choice."""
    policy = as_array(policy, "policy")
    if policy.shape == (n_states,):
        actions = index_array(policy, "policy", n_actions, low=-1)
        return (actions[:, None] == np.arange(n_actions)).astype(np.float64)
    if policy.shape != (n_states, n_actions):
        raise InputError(
            f"policy has shape {policy.shape}. Give an action for each state, shape ({n_states},), "
            f"or probabilities of shape ({n_states}, {n_actions})."
        )
    matrix = finite_array(policy, "policy", policy.shape, signed=False)
    return matrix / divisors(np.einsum("sa->s", matrix), "policy", may_be_empty=True)[:, None]


def acting_policy(policy: Any, available: np.ndarray, terminal: np.ndarray) -> np.ndarray:
    """A policy, in its own shape, that takes available actions in all states but the terminal ones."""
    policy = as_array(policy, "policy")
    if policy.shape == terminal.shape:
        policy = index_array(policy, "policy", available.shape[1], low=-1)
        policy[terminal] = -1
        right = (policy >= 0) & available[np.arange(len(policy)), policy]
    else:
        policy = policy_matrix(policy, *available.shape)
        policy[terminal] = 0.0
        taken = policy > 0
        right = np.vecdot(taken, available) & ~np.vecdot(taken, ~available)
    right |= terminal
    if not right[state := right.argmin()]:
        raise InputError(
            f"policy is {policy[state]} at state {state}. It must choose among the actions "
            f"available there: {np.flatnonzero(available[state]).tolist()}."
        )
    return policy
