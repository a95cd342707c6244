"""Tables with a row for each step: a previous study's log, or a world's possible outcomes."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from bhtpr.core import checks
from bhtpr.core.outcomes import Outcomes, dynamics_and_rewards
from bhtpr.core.task import Task
from bhtpr.errors import InputError
from bhtpr.files.cells import quoted
from bhtpr.files.rows import Rows, concatenate
from bhtpr.files.tables import Table

_STEP = ("state", "action", "next_state")
WORLD_COLUMNS = (*_STEP, "probability", "reward")
COMPOUND = "Log task.logged_state(observation) and task.logged_action(action), for Task.for_environment(env)."
# An optional column that went unrecognised would be dropped in silence. "# state" is from numpy.savetxt.
_SPELLINGS = {
    "state": ("states", "# state"),
    "action": ("actions",),
    "next_state": ("next_states", "nextstate"),
    "probability": ("probabilities",),
    "reward": ("rewards",),
    "terminated": (),
    "count": ("counts", "frequency"),
}


def logged_steps(source: Any, columns: Mapping[str, str], task: Task) -> dict[str, Any]:
    """The arguments of `Prior.from_transitions`."""
    rows, names = _read(source, columns, _STEP, ("reward", "count", "terminated"))
    state, action = task.first_logged
    steps = _steps(rows, names, range(state, state + task.n_states), range(action, action + task.n_actions))
    if names["reward"] in rows:
        steps["rewards"] = rows.numbers(names["reward"])
    if names["count"] in rows:
        steps["counts"] = counts = rows.numbers(names["count"])
        rows.require(counts >= 0, names["count"], "is not a count. Give a number of 0 or more.")
    if names["terminated"] in rows:
        steps["terminated"] = rows.translate(names["terminated"], _flag, bool)
    return steps


def _flag(cell: Any) -> bool:
    word = str(cell).strip().lower().removesuffix(".0")
    if word not in ("true", "false", "1", "0"):
        raise ValueError("does not say whether the episode ended. Give true or false, or 1 or 0.")
    return word in ("true", "1")


def world_arguments(source: Any, columns: Mapping[str, str], start: Any, terminal: Any) -> dict[str, Any]:
    """The arguments of `MDP`."""
    rows, names = _read(source, columns, WORLD_COLUMNS, ())
    steps = _steps(rows, names, range(checks.MAX_PAIRS), range(checks.MAX_PAIRS))
    probabilities, rewards = rows.numbers(names["probability"]), rows.numbers(names["reward"])
    is_probability = (probabilities >= 0) & (probabilities <= 1 + checks.ROUNDING)
    rows.require(is_probability, names["probability"], "is not a probability. Give a number from 0 to 1.")
    rows.require(~np.isnan(rewards), names["reward"], "is not a reward. Give a number, or 0 for none.")
    outcomes = Outcomes(**steps, probabilities=probabilities, rewards=rewards)

    n_states = max(outcomes.states.max(), outcomes.next_states.max()) + 1
    terminal = checks.state_mask(terminal, "terminal", n_states)
    described = terminal.copy()
    described[outcomes.states] = True
    if not described.all():
        state = described.argmin()
        raise InputError(
            f"{rows.name} has no rows for state {state}, of states 0 to {n_states - 1}. "
            f"Add them, or pass terminal=[{state}] if episodes end there."
        )
    task = Task(n_states, outcomes.actions.max() + 1, start=start)
    return dynamics_and_rewards(outcomes, terminal, task.start, task.n_actions)


def _read(
    source: Any, columns: Mapping[str, str], required: tuple[str, ...], optional: tuple[str, ...]
) -> tuple[Rows, dict[str, str]]:
    """The rows, and the table's name for each column. A column that the caller names must be there."""
    names = {role: columns.get(role, role) for role in (*required, *optional)}
    if unknown := columns.keys() - names.keys():
        raise InputError(
            f"There is no argument {min(unknown)!r}. The columns to name are: {', '.join(names)}."
        )
    if len(set(names.values())) < len(names):
        raise InputError(f"One column cannot serve two purposes: {names}. Name a different one.")
    others = {role: _SPELLINGS[role] for role in names if role not in columns}
    table = Table(source, [*names.values(), *chain(*others.values())])
    for role, spellings in others.items():
        unclaimed = [name for name in (role, *spellings) if name not in columns.values()]
        names[role] = next(filter(table.has, unclaimed), role)
    if "next_state" in others and table.has(names["state"]) and not table.has(names["next_state"]):
        raise InputError(
            f'{table.name} has no column "next_state", among {", ".join(map(quoted, table.header[:30]))}. '
            "Name the column that holds it, or add one with the state that followed each step."
        )
    needed = [role for role in names if role in required or role in columns or table.has(names[role])]
    rows = concatenate(list(table.batches(names[role] for role in needed)))
    if not len(rows):
        raise InputError(f"{rows.name} has a header but no rows. Give a table with a row for each step.")
    return rows, names


def _steps(rows: Rows, names: Mapping[str, str], states: range, actions: range) -> dict[str, np.ndarray]:
    steps = {}
    for role in _STEP:
        what, allowed = ("an action", actions) if role == "action" else ("a state", states)
        if str(rows.frame[names[role]][0]).startswith(("(", "[", "{")):
            rows.fail(0, names[role], f"is not one number. {COMPOUND}")
        numbers = rows.numbers(names[role])
        in_range = (numbers >= allowed.start) & (numbers < allowed.stop) & (numbers == np.floor(numbers))
        rows.require(
            in_range, names[role], f"is not {what}. Give a whole number from {allowed[0]} to {allowed[-1]}."
        )
        steps[f"{role}s"] = numbers.astype(np.int64)
    return steps
