"""One simulated trial: overlapping participants who share a learner."""

import math
from typing import Any, NamedTuple

import numpy as np

from bhtpr.kernels.cohort.rules import BHTPR, FIXED, RANDOMIZED, Rules, decide, update_due
from bhtpr.kernels.cohort.tally import (
    UNKNOWN,
    Cells,
    Tally,
    add_move,
    add_outcome,
    add_point,
    empty_tally,
    find_cell,
    first_at_least,
)
from bhtpr.kernels.cohort.updating import policy_table, reweigh_previous
from bhtpr.kernels.jit import allocating_kernel, kernel
from bhtpr.kernels.sampling import choose


class Habits(NamedTuple):
    """Each previous participant's own transitions: participant -> `pairs` -> `next_states`."""

    pair_starts: np.ndarray
    pairs: np.ndarray
    starts: np.ndarray
    next_states: np.ndarray
    # The population's row counts for this many of a participant's own transitions.
    population_worth: float


class World(NamedTuple):
    cells: Cells
    chances: np.ndarray
    outcomes: np.ndarray  # each pair's mean
    availability: np.ndarray
    habits: Habits
    acts_as: np.ndarray  # for each pair, the previous study's pair whose dynamics and outcome it has


class Cohort(NamedTuple):
    """Everything random about a trial, drawn beforehand so that all methods meet the same people."""

    # One entry for each participant.
    resembles: np.ndarray
    first_state: np.ndarray
    level: np.ndarray  # (participants, 2): added to the outcome without treatment, and with it
    # One entry for each decision point, in the order in which they come.
    participant: np.ndarray
    time: np.ndarray
    draws: np.ndarray  # (points, 3): for availability, the action and the next state
    noise: np.ndarray
    missing: np.ndarray


class Learner(NamedTuple):
    rules: Rules
    cells: Cells
    previous: Tally
    advice: np.ndarray


class Log(NamedTuple):
    state: np.ndarray
    available: np.ndarray
    action: np.ndarray
    probability: np.ndarray  # of the action taken; NaN where it was not randomized
    policy: np.ndarray
    next_state: np.ndarray
    outcome: np.ndarray  # whether or not it goes missing; NaN where none is paid


@kernel
def _next_state(world: World, resembles: int, pair: int, draw: float) -> int:
    habits = world.habits
    last = habits.pair_starts[resembles + 1]
    found = first_at_least(habits.pairs, habits.pair_starts[resembles], last, pair)
    if found < last and habits.pairs[found] == pair:
        seen = habits.starts[found + 1] - habits.starts[found]
        # The posterior share, without its root, would make people differ less than the real ones did.
        share = math.sqrt(seen / (seen + habits.population_worth))
        if draw < share:
            return habits.next_states[habits.starts[found] + min(int(draw / share * seen), seen - 1)]
        draw = (draw - share) / (1.0 - share)
    first = world.cells.starts[pair]
    return world.cells.targets[first + choose(world.chances[first : world.cells.starts[pair + 1]], draw)]


class _Progress(NamedTuple):
    """The learner's tally and, for each participant, what a trial under way must remember."""

    tally: Tally
    own: np.ndarray
    own_cells: np.ndarray
    last_row: np.ndarray
    treated_times: np.ndarray
    doses: np.ndarray
    fresh: np.ndarray


@kernel
def _play_until_update(
    learner: Learner,
    world: World,
    cohort: Cohort,
    log: Log,
    progress: _Progress,
    table: np.ndarray,
    first: int,
) -> tuple[int, int]:
    """Returns the next row, and how many transitions the learner received."""
    rules = learner.rules
    learns, last_time = rules.method != FIXED, progress.treated_times.shape[1] - 1
    n_fresh = 0
    for row in range(first, len(cohort.time)):
        person, time = cohort.participant[row], cohort.time[row]
        state = cohort.first_state[person]
        if time > 0:
            before = progress.last_row[person]
            if log.next_state[before] != rules.n_states:
                state = log.next_state[before]
            if learns and not np.isnan(log.probability[before]):
                pair = log.state[before] * rules.n_actions + log.action[before]
                cell = find_cell(learner.cells, pair, log.next_state[before])
                add_move(progress.tally, progress.own[person], progress.own_cells[person], pair, cell)
                if not (cohort.missing[before] or np.isnan(log.outcome[before])):
                    add_outcome(progress.tally, progress.own[person], pair, log.outcome[before])
                fresh = progress.fresh[n_fresh]
                fresh[0], fresh[1], fresh[2] = person, pair, log.next_state[before]
                n_fresh += 1
        progress.last_row[person] = row

        available = cohort.draws[row, 0] < world.availability[state]
        treated_times = progress.treated_times[person, : progress.doses[person]]
        action, reason = decide(
            rules.caps, table[state], available, time, treated_times, cohort.draws[row, 1]
        )
        add_point(progress.tally, state, reason == RANDOMIZED)
        if action > 0:
            progress.treated_times[person, progress.doses[person]] = time
            progress.doses[person] += 1
        log.state[row], log.available[row], log.action[row] = state, available, action
        log.probability[row] = table[state, action] if reason == RANDOMIZED else np.nan

        pair = state * rules.n_actions + action
        source = world.acts_as[pair]
        next_state = _next_state(world, cohort.resembles[person], source, cohort.draws[row, 2])
        if rules.paid_at_end and time == last_time:
            next_state = rules.n_states
        log.next_state[row] = next_state
        if len(rules.known_rewards):
            log.outcome[row] = rules.known_rewards[pair]
        elif rules.paid_at_end and next_state != rules.n_states:
            log.outcome[row] = np.nan
        else:
            level = cohort.level[person, min(source % rules.n_actions, 1)]
            log.outcome[row] = world.outcomes[source] + level + cohort.noise[row]
        if update_due(rules.update_every, row + 1 - first):
            return row + 1, n_fresh
    return len(cohort.time), n_fresh


@allocating_kernel
def play(
    learner: Learner,
    world: World,
    cohort: Cohort,
    log: Log,
    own: np.ndarray,
    own_cells: np.ndarray,
    stop: np.ndarray,
) -> np.ndarray:
    """Fill `log`, and return the last weights. `own` and `own_cells` are zeros, for each participant."""
    rules, cells, previous, advice = learner
    people, points = len(cohort.resembles), len(cohort.time)
    progress = _Progress(
        empty_tally(rules.n_states, cells),
        own,
        own_cells,
        np.full(people, UNKNOWN),
        np.empty((people, points // people), np.int64),
        np.zeros(people, np.int64),
        np.empty((min(rules.update_every, points), 3), np.int64),
    )
    log_odds = np.full(rules.n_states, rules.initial_log_odds)
    row: Any = np.int64(0)  # A bare constant would have the loop compiled a second time.
    number = 0
    while True:
        table, weights = policy_table(rules, cells, previous, progress.tally, advice, log_odds)
        next_row, n_fresh = _play_until_update(learner, world, cohort, log, progress, table, row)
        for played in range(row, next_row):
            log.policy[played] = number
        if next_row == points or stop[0]:
            return weights
        if rules.method == BHTPR:
            reweigh_previous(rules, cells, previous, progress.tally, progress.fresh[:n_fresh], log_odds)
        row, number = next_row, number + 1
