"""Planning through the averaged model, for a policy that keeps its bounds and cannot always treat.

With u(s) the chance of being available, f the floors and γ the discount,

    V(s) = u(s) [Σ_a f(a) Q(s,a) + (1 - Σ f) max_a Q(s,a)] + (1 - u(s)) Q(s, no treatment).
"""

import math
from typing import NamedTuple

import numpy as np

from bhtpr.kernels.cohort.beliefs import Moves, Outcomes
from bhtpr.kernels.cohort.rules import Rules
from bhtpr.kernels.cohort.tally import Cells, Tally
from bhtpr.kernels.evidence import HYPOTHESES
from bhtpr.kernels.jit import allocating_kernel, kernel

TOLERANCE = 1e-6
# Full steps would oscillate for long where states cycle, as time of day does.
STEP = 0.8


class Model(NamedTuple):
    """Each row is `chances` on its cells, plus `spread` on every next state."""

    chances: np.ndarray
    spread: np.ndarray
    outcomes: np.ndarray
    paid: np.ndarray  # the chance that a pair's outcome is paid


class Plan(NamedTuple):
    q_values: np.ndarray  # one per pair
    worth: np.ndarray  # γ V, with a last entry of 0 for the end of the episode
    model: Model


@allocating_kernel
def _average_model(
    rules: Rules, cells: Cells, old: Tally, new: Tally, moves: Moves, outcomes: Outcomes
) -> Model:
    pairs = len(new.moves)
    model = Model(np.empty(len(cells.targets)), np.empty(pairs), np.empty(pairs), np.ones(pairs))
    for pair in range(pairs):
        state = pair // rules.n_actions
        per_mass = per_old_count = outcome = 0.0
        for hypothesis in range(HYPOTHESES):
            share = moves.weights[state, hypothesis] / moves.mass[pair, hypothesis]
            per_mass += share
            per_old_count += share * moves.old[pair, hypothesis]
            outcome += outcomes.weights[state, hypothesis] * outcomes.means[pair, hypothesis]
        model.spread[pair], model.outcomes[pair] = per_mass * moves.base, outcome
        if rules.paid_at_end:
            model.paid[pair] = model.spread[pair]
        for cell in range(cells.starts[pair], cells.starts[pair + 1]):
            model.chances[cell] = (
                per_old_count * old.cells[cell] + per_mass * moves.new[pair] * new.cells[cell]
            )
            if cells.targets[cell] == rules.n_states:
                model.paid[pair] += model.chances[cell]
    return model


@kernel
def _sweep(
    rules: Rules, cells: Cells, availability: np.ndarray, plan: Plan, values: np.ndarray
) -> tuple[float, float]:
    """One step of value iteration. Returns the lowest and the highest residual."""
    model, q_values, worth = plan.model, plan.q_values, plan.worth
    total_worth = 0.0
    for state in range(rules.n_states):
        worth[state] = rules.discount * values[state]
        total_worth += worth[state]
    spare = rules.ceilings[0] - rules.floors[0]
    lowest, highest = math.inf, -math.inf
    for state in range(rules.n_states):
        first = state * rules.n_actions
        best, forced = -math.inf, 0.0
        for pair in range(first, first + rules.n_actions):
            value = model.paid[pair] * model.outcomes[pair] + model.spread[pair] * total_worth
            for cell in range(np.uint64(cells.starts[pair]), np.uint64(cells.starts[pair + 1])):
                value += model.chances[cell] * worth[np.uint32(cells.targets[cell])]
            q_values[pair] = value
            best = max(best, value)
            forced += rules.floors[pair - first] * value
        available = availability[state]
        residual = available * (forced + spare * best) + (1.0 - available) * q_values[first] - values[state]
        values[state] += STEP * residual
        lowest, highest = min(lowest, residual), max(highest, residual)
    return lowest, highest


@allocating_kernel
def make_plan(rules: Rules, cells: Cells, old: Tally, new: Tally, moves: Moves, outcomes: Outcomes) -> Plan:
    """Starts afresh each time, so that a policy depends on its data alone. γ < 1 makes it converge."""
    availability = np.empty(rules.n_states)
    for state in range(rules.n_states):
        # Availability depends on the new trial's own rules, so the old rate is worth one observation.
        expected = (old.points[state, 1] + 1.0) / (old.points[state, 0] + 1.0)
        availability[state] = (new.points[state, 1] + expected) / (new.points[state, 0] + 1.0)
    model = _average_model(rules, cells, old, new, moves, outcomes)
    plan = Plan(np.empty(len(new.moves)), np.zeros(rules.n_states + 1), model)
    values = np.zeros(rules.n_states)
    tolerance, leak = TOLERANCE, 1.0 - rules.discount
    for pair in range(len(model.outcomes)):
        tolerance = max(tolerance, TOLERANCE * abs(model.outcomes[pair]))
        leak = max(leak, 1.0 - rules.discount * (1.0 - model.paid[pair]))
    while True:
        lowest, highest = _sweep(rules, cells, availability, plan, values)
        # Without endings, a residual that all states share changes no difference between actions.
        if (max(highest, -lowest) if rules.paid_at_end else highest - lowest) <= tolerance:
            return plan
        if rules.paid_at_end:
            # With them it does, and fades slowly. This is as much of it as can never overshoot.
            shared = max(lowest, 0.0) + min(highest, 0.0)
            for state in range(rules.n_states):
                values[state] += shared * (1.0 / leak - STEP)


@allocating_kernel
def futures(
    rules: Rules, cells: Cells, old: Tally, new: Tally, moves: Moves, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Posterior mean and variance, under each hypothesis, of the expected worth of what follows each pair."""
    means, variances = np.zeros(moves.mass.shape), np.zeros(moves.mass.shape)
    all_sum = all_squares = 0.0
    for state in range(rules.n_states):
        all_sum += plan.worth[state]
        all_squares += plan.worth[state] ** 2
    for pair in range(len(means)):
        ending = plan.model.outcomes[pair] if rules.paid_at_end else 0.0
        old_sum = old_squares = new_sum = new_squares = 0.0
        for cell in range(cells.starts[pair], cells.starts[pair + 1]):
            worth = ending if cells.targets[cell] == rules.n_states else plan.worth[cells.targets[cell]]
            old_sum += old.cells[cell] * worth
            old_squares += old.cells[cell] * worth**2
            new_sum += new.cells[cell] * worth
            new_squares += new.cells[cell] * worth**2
        own_sum = moves.base * (all_sum + ending) + moves.new[pair] * new_sum
        own_squares = moves.base * (all_squares + ending**2) + moves.new[pair] * new_squares
        for hypothesis in range(HYPOTHESES):
            borrowed, mass = moves.old[pair, hypothesis], moves.mass[pair, hypothesis]
            mean = (own_sum + borrowed * old_sum) / mass
            means[pair, hypothesis] = mean
            spread = max((own_squares + borrowed * old_squares) / mass - mean**2, 0.0)
            variances[pair, hypothesis] = spread / (mass + 1.0)
    return means, variances
