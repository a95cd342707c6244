"""The paper's empirical claims, in our words, each as checks on paired runs."""

from collections.abc import Sequence
from itertools import pairwise

from bhtpr.experiments.paper.arms import NAMES, Arm, Scenario
from bhtpr.experiments.paper.figures import (
    CHAIN,
    EXPERT,
    GRID,
    GRID_LENGTHS,
    GRID_SLIPS,
    MAGNITUDES,
    MIXES,
    PENALISED,
    PERFECT_GRID,
    SHIFTS,
    WEIGHTS,
    chain_lengths,
    chain_moves,
    corruptions,
)
from bhtpr.experiments.paper.verdicts import MARGINS, Check, Claim, Range

BHTPR, PRIOR, GREEDY = NAMES
BASELINES = (PRIOR, GREEDY)
BETTER, MUCH_BETTER_IN_GRID = Range(0), Range(MARGINS["gridworld"])
SIMILAR_IN_GRID, SIMILAR = (Range(-margin, margin) for margin in MARGINS.values())
NO_WORSE_IN_GRID, NO_WORSE = (Range(-margin) for margin in MARGINS.values())
MUCH_WORSE = Range(high=-MARGINS["chainworld"])
LEARNED, SLOW, NOT_LEARNED = Range(75), Range(high=50), Range(high=10)
SHORT_GRID, PERFECT_CHAIN = GRID_LENGTHS[-1], CHAIN.but(correct="all")


def _place(scenario: Scenario) -> str:
    details = {
        "short episodes": scenario.horizon == "short",
        f"{scenario.horizon} steps": isinstance(scenario.horizon, int),
        f"slip {scenario.slip:g}": scenario.slip > 0,
        f"move {scenario.move:g}": scenario.move < 1,
        "perfect study": scenario.correct == "all",
        "most corrupted study": scenario.correct == "few",
        f"shift {scenario.shift:.0%}": scenario.shift < 1,
        "large penalty": scenario.penalised,
    }
    return ", ".join(detail for detail, applies in details.items() if applies) or "default"


def _versus(
    first: str, others: Sequence[str], needed: Range, *scenarios: Scenario, equal: bool = False
) -> list[Check]:
    return [
        Check(
            f"{NAMES[first]} − {NAMES[other]} ({_place(scenario)})",
            [Arm(scenario, first, equal)],
            [Arm(scenario, other, equal)],
            needed,
        )
        for scenario in scenarios
        for other in others
    ]


def _across(kinds: Sequence[str], needed: Range, first: Scenario, *others: Scenario) -> list[Check]:
    return [
        Check(
            f"{NAMES[kind]}: ({_place(first)}) − ({_place(other)})",
            [Arm(first, kind)],
            [Arm(other, kind)],
            needed,
        )
        for other in others
        for kind in kinds
    ]


def _lead_is_larger(leader: str, others: Sequence[str], here: Scenario, *elsewhere: Scenario) -> list[Check]:
    return [
        Check(
            f"{NAMES[leader]} − {NAMES[other]}: ({_place(here)}) − ({_place(there)})",
            [Arm(here, leader), Arm(there, other)],
            [Arm(here, other), Arm(there, leader)],
            BETTER,
        )
        for there in elsewhere
        for other in others
    ]


def _level(kinds: Sequence[str], needed: Range, scenario: Scenario, final: bool = True) -> list[Check]:
    return [
        Check(f"{NAMES[kind]} ({_place(scenario)})", [Arm(scenario, kind)], [], needed, final)
        for kind in kinds
    ]


def _slower_decay(scenario: Scenario) -> list[Check]:
    worst = scenario.but(correct="few")
    label = f"BHTPR, slower − usual decay ({_place(worst)})"
    return [Check(label, [Arm(worst, BHTPR)], [Arm(worst, BHTPR, usual_decay=True)], BETTER, final=True)]


_DEFAULT = Arm(GRID, BHTPR)
_MIX_CHECKS = [
    *(Check(f"{b.fraction:.0%} − {a.fraction:.0%} optimal", [b], [a], BETTER) for a, b in pairwise(MIXES)),
    Check(
        "BHTPR's lead over the 25% mix + its lead over the 75% mix",
        [Arm(PERFECT_GRID, BHTPR)] * 2,
        MIXES[::2],
        BETTER,
    ),
]
_SOME_MAGNITUDE_WINS = [
    Check(f"Prior on T × {arm.magnitude:g} − BHTPR", [arm], [_DEFAULT], BETTER) for arm in MAGNITUDES
]
_SOME_MAGNITUDE_LOSES = [check._replace(needed=Range(high=0)) for check in _SOME_MAGNITUDE_WINS]
_WEIGHT_CHECKS = [
    Check(f"w₀ = {arm.initial_weight} − w₀ = 0.5", [arm], [_DEFAULT], SIMILAR_IN_GRID)
    for arm in WEIGHTS
    if arm != _DEFAULT
]

# fmt: off
CLAIMS = [
    Claim("equal-exploration", 5, "5.1",
          "Chain: with equal exploration, BHTPR is similar to the prior on T, with or without the penalty.",
          _versus(BHTPR, [PRIOR], SIMILAR, CHAIN, PENALISED, equal=True)),
    Claim("greedy-slower", 5, "5.1",
          "Chain: with equal exploration and no penalty, ε-greedy learns much more slowly than the others.",
          _versus(GREEDY, [BHTPR, PRIOR], MUCH_WORSE, CHAIN, equal=True)),
    Claim("greedy-catches-up", 5, "5.1",
          "Chain: with equal exploration and the penalty, ε-greedy is similar to the other two.",
          _versus(GREEDY, [BHTPR, PRIOR], SIMILAR, PENALISED, equal=True)),
    Claim("unequal-exploration", 5, "5.1",
          "Chain: with unequal exploration, BHTPR beats both baselines, with or without the penalty.",
          _versus(BHTPR, BASELINES, BETTER, CHAIN, PENALISED)),
    Claim("long-episodes", 1, "5.2",
          "Grid: all three methods learn when episodes are long.",
          _level(list(NAMES), LEARNED, GRID)),
    Claim("short-bhtpr", 1, "5.2",
          "Grid: BHTPR learns when episodes are short, and beats both baselines.",
          _level([BHTPR], LEARNED, SHORT_GRID) + _versus(BHTPR, BASELINES, BETTER, SHORT_GRID)),
    Claim("short-greedy", 1, "5.2",
          "Grid: ε-greedy does not learn when episodes are short.",
          _level([GREEDY], NOT_LEARNED, SHORT_GRID)),
    Claim("short-prior", 1, "5.2",
          "Grid: the prior on T learns very slowly when episodes are short.",
          _level([PRIOR], SLOW, SHORT_GRID, final=False)),
    Claim("optimal-mix", 6, "5.2",
          "Grid: mixing more optimal actions into ε-greedy brings it closer to BHTPR.",
          _MIX_CHECKS),
    Claim("chain-length", 1, "5.2",
          "Chain: the episode's length has little effect on any method.",
          _across(list(NAMES), SIMILAR, *chain_lengths(CHAIN))),
    Claim("perfect-prior-wins", 2, "5.3",
          "Grid: with a perfect study, the prior on T does best.",
          _versus(PRIOR, [BHTPR, GREEDY], BETTER, PERFECT_GRID)),
    Claim("perfect-close", 2, "5.3",
          "Grid: with a perfect study, BHTPR is very close to the prior on T.",
          _versus(BHTPR, [PRIOR], SIMILAR_IN_GRID, PERFECT_GRID)),
    Claim("perfect-beats-greedy", 2, "5.3",
          "Grid: with a perfect study, BHTPR greatly outperforms ε-greedy.",
          _versus(BHTPR, [GREEDY], MUCH_BETTER_IN_GRID, PERFECT_GRID)),
    Claim("perfect-chain", 2, "5.3",
          "Chain: BHTPR beats both baselines even with a perfect study.",
          _versus(BHTPR, BASELINES, BETTER, PERFECT_CHAIN)),
    Claim("perfect-chain-equal", 2, "5.3",
          "Chain: with a perfect study and equal exploration, the prior on T would beat BHTPR.",
          _versus(PRIOR, [BHTPR], BETTER, PERFECT_CHAIN, equal=True)),
    Claim("partial-grid", 2, "5.3",
          "Grid: with a partly wrong study, BHTPR beats both baselines.",
          _versus(BHTPR, BASELINES, BETTER, *corruptions(GRID)[1:])),
    Claim("partial-chain", 2, "5.3",
          "Chain: with a partly wrong study, BHTPR beats both baselines.",
          _versus(BHTPR, BASELINES, BETTER, *corruptions(CHAIN)[1:])),
    Claim("best-when-right-grid", 2, "5.3",
          "Grid: BHTPR does best when the study is perfect.",
          _across([BHTPR], BETTER, *corruptions(GRID))),
    Claim("best-when-right-chain", 2, "5.3",
          "Chain: BHTPR does best when the study is perfect.",
          _across([BHTPR], BETTER, *corruptions(CHAIN))),
    Claim("slower-decay-grid", 2, "5.3",
          "Grid: with much of the study wrong, BHTPR ends up better if ε decays more slowly.",
          _slower_decay(GRID)),
    Claim("slower-decay-chain", 2, "5.3",
          "Chain: with much of the study wrong, BHTPR ends up better if ε decays more slowly.",
          _slower_decay(CHAIN)),
    Claim("small-shift", 12, "5.3",
          "Grid: under a small distribution shift, the prior on T beats BHTPR.",
          _versus(PRIOR, [BHTPR], BETTER, SHIFTS[0])),
    Claim("large-shift", 12, "5.3",
          "Grid: as the shift grows, BHTPR overtakes the prior on T.",
          _versus(BHTPR, [PRIOR], BETTER, SHIFTS[-1])
          + _lead_is_larger(BHTPR, [PRIOR], SHIFTS[-1], SHIFTS[0])),
    Claim("slip-well", 3, "5.4",
          "Grid: BHTPR matches or beats both baselines at every level of stochasticity.",
          _versus(BHTPR, BASELINES, NO_WORSE_IN_GRID, *GRID_SLIPS)),
    Claim("slip-advantage", 3, "5.4",
          "Grid: BHTPR's advantage over each baseline is largest when the world is deterministic.",
          _lead_is_larger(BHTPR, BASELINES, *GRID_SLIPS)),
    Claim("move-well", 3, "5.4",
          "Chain: BHTPR matches or beats both baselines at every probability of moving.",
          _versus(BHTPR, BASELINES, NO_WORSE, *chain_moves(CHAIN))),
    Claim("move-deterministic", 3, "5.4",
          "Chain: every method does best when the person is deterministic.",
          _across(list(NAMES), BETTER, *chain_moves(CHAIN))),
    Claim("move-benefit", 3, "5.4",
          "Chain: BHTPR gains most over ε-greedy when the person moves least often.",
          _lead_is_larger(BHTPR, [GREEDY], *chain_moves(CHAIN)[::-1])),
    Claim("magnitude-can-win", 7, "5.4, D",
          "Grid: at the right magnitude, the prior on T beats BHTPR.",
          _SOME_MAGNITUDE_WINS, any_one=True),
    Claim("magnitude-needs-tuning", 7, "5.4, D",
          "Grid: at a wrong magnitude, the prior on T loses to BHTPR.",
          _SOME_MAGNITUDE_LOSES, any_one=True),
    Claim("initial-weight", 8, "D",
          "Grid: BHTPR is robust to its initial weight.",
          _WEIGHT_CHECKS),
    Claim("expert-weight", 8, "D",
          "Grid: an expert's initial weights improve BHTPR.",
          [Check("Expert − w₀ = 0.5", [EXPERT], [_DEFAULT], BETTER)]),
    Claim("penalty-helps", 9, "E",
          "Chain: the penalty speeds up learning, and most of all for ε-greedy.",
          _across([GREEDY], BETTER, PENALISED, CHAIN)
          + _lead_is_larger(GREEDY, [BHTPR, PRIOR], PENALISED, CHAIN)),
    Claim("penalty-length", 9, "E",
          "Chain with the penalty: the episode's length has little effect on any method.",
          _across(list(NAMES), SIMILAR, *chain_lengths(PENALISED))),
    Claim("penalty-best-when-right", 10, "E",
          "Chain with the penalty: BHTPR does best when the study is perfect.",
          _across([BHTPR], BETTER, *corruptions(PENALISED))),
    Claim("penalty-partial", 10, "E",
          "Chain with the penalty: with a partly wrong study, BHTPR matches or beats both baselines.",
          _versus(BHTPR, BASELINES, NO_WORSE, *corruptions(PENALISED)[1:])),
    Claim("penalty-move-well", 11, "E",
          "Chain with the penalty: BHTPR matches or beats both baselines at every probability of moving.",
          _versus(BHTPR, BASELINES, NO_WORSE, *chain_moves(PENALISED))),
    Claim("penalty-move-similar", 11, "E",
          "Chain with the penalty: each method's results are similar at every probability of moving.",
          _across(list(NAMES), SIMILAR, *chain_moves(PENALISED))),
]
# fmt: on
