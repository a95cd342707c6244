"""The paper's twelve figures. Where it does not state a panel's value, the value here is ours."""

from collections.abc import Sequence
from typing import NamedTuple

from bhtpr.errors import InputError
from bhtpr.experiments.paper.arms import NAMES, Arm, Scenario
from bhtpr.experiments.paper.readings import Readings


class Panel(NamedTuple):
    """`title` may name any option of the scenario's world or study, in braces."""

    title: str
    scenario: Scenario
    series: dict[str, Arm]

    def heading(self, readings: Readings) -> str:
        reading = readings[self.scenario.world]
        return self.title.format(
            **self.scenario.world_options(reading), **self.scenario.study_options(reading)
        )


class PaperFigure(NamedTuple):
    title: str
    panels: Sequence[Panel]
    columns: int = 3


GRID, CHAIN = Scenario("gridworld"), Scenario("chainworld")
PENALISED = CHAIN.but(penalised=True)
PERFECT_GRID = GRID.but(correct="all")

GRID_LENGTHS = [GRID, GRID.but(horizon=50), GRID.but(horizon="short")]
GRID_SLIPS = [GRID.but(slip=slip) for slip in (0.0, 0.15, 0.3)]
SHIFTS = [GRID.but(shift=shift) for shift in (0.25, 0.5, 0.75, 1.0)]
MIXES = [Arm(PERFECT_GRID, "optimal-mix", fraction=fraction) for fraction in (0.25, 0.5, 0.75)]
MAGNITUDES = [Arm(GRID, "dirichlet", magnitude=magnitude) for magnitude in (0.001, 0.01, 0.1, 1.0, 10.0)]
WEIGHTS = [Arm(GRID, "bhtpr", initial_weight=weight) for weight in (0.1, 0.25, 0.5, 0.75, 0.9)]
EXPERT = Arm(GRID, "bhtpr", initial_weight="expert")


def chain_lengths(chain: Scenario) -> list[Scenario]:
    return [chain.but(horizon=100), chain, chain.but(horizon=25)]


def chain_moves(chain: Scenario) -> list[Scenario]:
    return [chain.but(move=move) for move in (1.0, 0.8, 0.6)]


def corruptions(scenario: Scenario) -> list[Scenario]:
    return [scenario.but(correct=correct) for correct in ("all", "most", "few")]


def _compared(scenario: Scenario) -> dict[str, Arm]:
    return {name: Arm(scenario, kind) for kind, name in NAMES.items()}


def _panels(title: str, scenarios: Sequence[Scenario]) -> list[Panel]:
    return [Panel(title, scenario, _compared(scenario)) for scenario in scenarios]


def _correctness(scenario: Scenario, name: str, wrong: str) -> list[Panel]:
    perfect, *corrupted = corruptions(scenario)
    return _panels(f"{name}, perfect study", [perfect]) + _panels(f"{name}, wrong {wrong}", corrupted)


def _chain_correctness(chain: Scenario) -> list[Panel]:
    return _correctness(chain, "Chain", "in states ≥ {correct_below}")


def _exploration(chain: Scenario, equal: bool) -> Panel:
    title = f"{'Equal' if equal else 'Unequal'} exploration, {'large' if chain.penalised else 'no'} penalty"
    return Panel(title, chain, _compared(chain) | {"BHTPR": Arm(chain, "bhtpr", equal_exploration=equal)})


def _alone(title: str, scenario: Scenario, series: dict[str, Arm]) -> list[Panel]:
    return [Panel(title, scenario, {"BHTPR": Arm(scenario, "bhtpr")} | series)]


_CHAIN_LENGTH, _CHAIN_MOVE = "Chain, {horizon} steps", "Chain, moves {move:.0%} of the time"
_DEFAULT_GRID = "Grid, wrong where x or y ≥ {correct_below}"
DIAGRAMS = 4
FIGURES = {
    1: PaperFigure(
        "Episode length",
        _panels("Grid, {horizon} steps", GRID_LENGTHS) + _panels(_CHAIN_LENGTH, chain_lengths(CHAIN)),
    ),
    2: PaperFigure(
        "Correctness of the previous study",
        _correctness(GRID, "Grid", "where x or y ≥ {correct_below}") + _chain_correctness(CHAIN),
    ),
    3: PaperFigure(
        "Stochasticity", _panels("Grid, slip {slip:g}", GRID_SLIPS) + _panels(_CHAIN_MOVE, chain_moves(CHAIN))
    ),
    DIAGRAMS: PaperFigure("The two worlds", []),
    5: PaperFigure(
        "Exploration and the disengagement penalty in the chainworld",
        [_exploration(chain, equal) for chain in (CHAIN, PENALISED) for equal in (False, True)],
        columns=2,
    ),
    6: PaperFigure(
        "Mixing optimal actions into ε-greedy",
        _alone(
            "Grid, perfect study",
            PERFECT_GRID,
            {f"{arm.fraction:.0%} optimal": arm for arm in MIXES}
            | {"ε-greedy": Arm(PERFECT_GRID, "epsilon-greedy")},
        ),
        columns=1,
    ),
    7: PaperFigure(
        "Magnitude of the prior on T",
        _alone(_DEFAULT_GRID, GRID, {f"Prior on T × {arm.magnitude:g}": arm for arm in MAGNITUDES}),
        columns=1,
    ),
    8: PaperFigure(
        "Initial weights",
        [
            Panel(
                _DEFAULT_GRID,
                GRID,
                {f"w₀ = {arm.initial_weight}": arm for arm in WEIGHTS} | {"Expert": EXPERT},
            )
        ],
        columns=1,
    ),
    9: PaperFigure("Episode length, with a large penalty", _panels(_CHAIN_LENGTH, chain_lengths(PENALISED))),
    10: PaperFigure("Correctness of the previous study, with a large penalty", _chain_correctness(PENALISED)),
    11: PaperFigure("Stochasticity, with a large penalty", _panels(_CHAIN_MOVE, chain_moves(PENALISED))),
    12: PaperFigure("Distribution shift", _panels("Grid, shift {shift:.0%}", SHIFTS), columns=2),
}


def figure_numbers(wanted: Sequence[int] | None) -> list[int]:
    for number in wanted or ():
        if number not in FIGURES:
            raise InputError(f"The paper has no figure {number}. Choose from 1 to {len(FIGURES)}.")
    return sorted(set(wanted or FIGURES))
