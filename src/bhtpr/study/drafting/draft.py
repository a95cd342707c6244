"""`init`: a first study file for a table. Every guess is marked for the user to check."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bhtpr.errors import InputError
from bhtpr.files.cells import printable, quoted
from bhtpr.files.settings import validate_settings
from bhtpr.files.tables import Table
from bhtpr.study.drafting import guessing, timing
from bhtpr.study.drafting.profiling import MAX_LEVELS, Profile, count_distinct, profile_table
from bhtpr.study.reading import read_records
from bhtpr.study.reading.accounting import MANY_BLANK
from bhtpr.study.sections import TableFormat
from bhtpr.study.spec import VERSION, Study

MAX_STATES_DRAFTED, ROWS_PER_STATE, MAX_SUGGESTIONS = 12, 80, 10
# This many outcomes do not all fall in last rows by chance.
FEWEST_PAID = 5
_NO_TREATMENT = re.compile(
    r"(no|not|none|nothing|control|ctrl|placebo|usual|off|withheld|skip|skipped|sham|false|untreated|unprompted|unsent)(\b|_)",
    re.IGNORECASE,
)


def draft_study(
    data: Any,
    *,
    participant: str | None = None,
    time: Sequence[str] | str | None = None,
    action: str | None = None,
    reward: str | None = None,
    state: Sequence[str] | str | None = None,
    sheet: str | None = None,
    decimal_mark: str | None = None,
) -> str:
    """The text of a study file for a file or a frame. Columns that are not named are guessed."""
    time, state = ([names] if isinstance(names, str) else list(names or ()) for names in (time, state))
    named = [name for name in (participant, *time, action, reward, *state) if name]
    settings = validate_settings(TableFormat, {"sheet": sheet, "decimal_mark": decimal_mark}, "init")
    table = Table(data, named, decimal_mark=decimal_mark, sheet=sheet)
    profiles = {profile.name: profile for profile in profile_table(table)}
    if named:
        next(table.batches(named))  # says what is wrong with a named column that has no profile
    chosen = {name: profiles[table.header[table.position(name)]] for name in named}
    assigned = {chosen[name].name for name in (participant, *time, action, reward) if name}
    spare = {name: each for name, each in profiles.items() if name not in assigned}

    def take(name: str | None, guess: Any) -> Profile | None:
        profile = chosen[name] if name else guess(list(spare.values()))
        spare.pop(profile.name if profile else "", None)
        return profile

    people = take(participant, guessing.participant) or _cannot_guess(
        table, "identifies participants", "participant"
    )
    roles = {"action": take(action, guessing.action), "available": take(None, guessing.available)}
    roles["probability"] = take(None, guessing.probability) if roles["action"] else None
    roles["episode"] = take(None, guessing.episode)
    clock = [chosen[name] for name in time] or timing.time_columns(
        list(spare.values()), people, roles["episode"]
    )
    clock = clock or _cannot_guess(table, "orders a participant's rows", "time")
    spare.pop(clock[0].name, None)
    actions = _actions(table, done) if (done := roles["action"]) else []
    if done and done.levels:
        untreated = done.levels.index(actions[0]) if actions[0] in done.levels else -1
        spare = {
            key: each for key, each in spare.items() if not guessing.follows_the_action(each, done, untreated)
        }
    later = {each.name for each in clock}
    outcome = take(
        reward, lambda columns: guessing.reward([c for c in columns if c.name not in later], people)
    )
    variables = [chosen[name] for name in state]
    suggestions: list[Profile] = []
    if not variables:
        variables, suggestions = _choose_state(guessing.state_candidates(list(spare.values()), people))

    series = _series(people, roles["episode"])
    zero_filled = outcome is not None and _is_zero_filled(outcome, series)
    markers = {marker: None for each in [*roles.values(), outcome] if each for marker in each.markers}
    lines = [
        "# A draft: check every line. `bhtpr inspect` shows what it makes of the table.",
        f"version = {VERSION}",
        f"name = {_toml(Path(table.name).stem if table.is_file else 'Study')}",
        f'actions = {_toml(actions)}  # the first is "no treatment"'
        if actions
        else "# actions = [0, 1]  # no action column was found; name it under [columns] too",
        f"horizon = {_horizon(series)}  # decision points in an episode, for planning",
        f"missing = {_toml(list(markers))}  # codes for a missing value, besides empty cells and NA",
        "",
        "[columns]",
        _naming("participant", people),
        f"time = {_toml([each.name for each in clock] if len(clock) > 1 else clock[0].name)}",
        *(_naming(role, each) if each else f'# {role} = "..."' for role, each in roles.items()),
        *_time_rules(clock, [people, *filter(None, [roles["episode"]])]),
        *_table_format(settings, profiles.values(), zero_filled),
        "",
        "# What the trial tailors to. Use only what is known before the decision, and keep them few.",
        *(line for each in variables for line in _variable(table, each)),
        *(f"# {line}" if line else "" for each in suggestions for line in _variable(table, each)),
        "[reward]",
        *_reward(outcome, people, series, zero_filled),
        "",
        "[analysis]  # the primary analysis; controls predict the outcome, and so narrow the interval",
        f"controls = {_toml([each.name for each in variables if each.distinct <= 2 or not each.levels])}",
    ]
    text = "\n".join(lines) + "\n"
    return text + _trial_reading(text, data)


def _cannot_guess(table: Table, job: str, option: str) -> Any:
    raise InputError(
        f"Cannot tell which column of {table.name} {job}. Name it with --{option}. "
        f"The columns are {table.listing}."
    )


def _choose_state(candidates: Sequence[Profile]) -> tuple[list[Profile], list[Profile]]:
    """As many variables as leave each state enough rows, and the rest as suggestions."""
    taken: list[Profile] = []
    rest, n_states = [], 1
    for each in candidates:
        size = each.distinct if each.levels else 2
        if not taken or n_states * size <= min(MAX_STATES_DRAFTED, len(each.codes) / ROWS_PER_STATE):
            taken.append(each)
            n_states *= size
        else:
            rest.append(each)
    return taken, rest[:MAX_SUGGESTIONS]


def _actions(table: Table, column: Profile) -> list[Any]:
    if not column.levels:
        raise InputError(
            f"{table.name}: {quoted(column.name)} needs 1 to {MAX_LEVELS} values to be the action."
        )
    actions = sorted(column.levels, key=lambda level: not _NO_TREATMENT.match(str(level)))
    # Where only doses have names, it is the blanks that stand for no treatment.
    are_doses = column.numbers is None and isinstance(actions[0], str) and not _NO_TREATMENT.match(actions[0])
    return ["none"] * bool(are_doses and np.mean(column.codes < 0) > MANY_BLANK) + actions


def _naming(key: str, column: Profile) -> str:
    return f"{key} = {_toml(column.name)}" + f"  # {printable(column.description)}" * bool(column.description)


def _reward(column: Profile | None, people: Profile, series: np.ndarray, zero_filled: bool) -> list[str]:
    if column is None:
        return ['# column = "..."']
    lines = [f"{_naming('column', column)}  # measured after the decision; more is better"]
    if zero_filled and _is_paid_last(column, series):
        lines.append('at = "episode_end"  # only an episode\'s last row has a value other than 0')
    elif zero_filled or np.mean(column.codes < 0) > 0.5 or count_distinct(people, column) == people.distinct:
        lines.append('# at = "episode_end"  # few rows have their own: is it one outcome for each episode?')
    return [
        *lines,
        "# cost = 0  # of a dose, in the outcome's unit: a trial treats only where it gains more",
        "# range = [0, 1000]  # the possible outcomes; any other is refused",
    ]


def _series(people: Profile, episode: Profile | None) -> np.ndarray:
    """A number for each row's episode, or -1 if the row is nobody's."""
    series = people.codes * (episode.distinct + 1) + episode.codes + 1 if episode else people.codes
    return np.where(people.codes >= 0, series, -1)


def _horizon(series: np.ndarray) -> int:
    return int(np.median(np.unique(series[series >= 0], return_counts=True)[1]))


def _is_zero_filled(column: Profile, series: np.ndarray) -> bool:
    """Whether no episode has two numbers other than 0, and some have one beside zeros."""
    if column.numbers is None:
        return False
    paid = series[(np.nan_to_num(column.numbers) != 0) & (series >= 0)]
    return len(np.unique(paid)) == len(paid) and bool(np.isin(paid, series[column.numbers == 0]).any())


def _is_paid_last(column: Profile, series: np.ndarray) -> bool:
    """Whether enough episodes have a number other than 0, and each has it in its last row of the table."""
    assert column.numbers is not None
    paid = np.flatnonzero((np.nan_to_num(column.numbers) != 0) & (series >= 0))
    last = len(series) - 1 - np.unique(series[::-1], return_index=True)[1]
    return len(paid) >= FEWEST_PAID and bool(np.isin(paid, last).all())


def _table_format(settings: TableFormat, columns: Iterable[Profile], zero_filled: bool) -> list[str]:
    lines = [f"{key} = {_toml(value)}" for key, value in settings if value]
    if zero_filled:
        lines += [
            '# An episode that stops early at a 0: "missing" if it dropped out, "outcome" if the 0 is real.',
            '# early_zero = "missing"',
        ]
    if doubtful := [quoted(column.name) for column in columns if column.has_doubtful_marks]:
        lines += [
            f"# To do: numbers such as 1,234 leave the decimal mark in doubt in {', '.join(doubtful)}.",
            '# These columns were passed over. Draft again with --decimal-mark "," or ".".',
        ]
    return ["", "[table]", *lines] if lines else []


def _time_rules(clock: Sequence[Profile], series: Sequence[Profile]) -> list[str]:
    cycles = [
        f"cycles.{_toml(each.name)} = {_toml(order)}  # as the table's rows have them; check the order"
        for at, each in enumerate(clock)
        if (order := timing.event_order(each, [*series, *clock[:at]]))
    ]
    if cycles or len(clock) > 1:
        return ["", "[time]", *cycles] if cycles else []
    if clock[0].is_date:
        return [
            "",
            "[time]  # the schedule is read from the timestamps; a live trial needs one of these",
            '# max_gap = "18h"  # rows further apart are not consecutive',
            "# per_day = 2  # or the number of decision points in a full day",
        ]
    gap = timing.usual_step(clock[0], series[0])
    return ["", "[time]", f"max_gap = {gap:.12g}  # rows further apart are not consecutive"] if gap else []


def _variable(table: Table, column: Profile) -> list[str]:
    if column.levels and (column.numbers is None or column.is_whole):
        rule = f"levels = {_toml(list(column.levels))}"
    elif column.numbers is not None:
        rule = "# a number, used as it is"
    else:
        raise InputError(
            f"{table.name}: {quoted(column.name)} needs numbers or up to {MAX_LEVELS} values for a state."
        )
    missing = [f"missing = {_toml(list(column.markers))}"] if column.markers else []
    return ["[[state]]", _naming("column", column), rule, *missing, ""]


def _trial_reading(text: str, data: Any) -> str:
    """Read the whole table with the draft, and put anything that is left to do at its end."""
    try:
        remarks = read_records(Study.from_text(text, "the draft"), data).notes
    except InputError as error:
        remarks = (f"To do: {error}",)
    return "".join("\n" + "".join(f"# {printable(line)}\n" for line in each.split("\n")) for each in remarks)


def _toml(value: Any) -> str:
    """JSON spells text, numbers and lists as TOML does."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in text)
