"""Readings of the paper: values for the settings that it leaves unstated."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Reading:
    """One world's settings. Every method shares them, apart from the last three, which only BHTPR has."""

    epsilon: float = 0.5
    decay: float = 0.9
    slowdown: float = 2.0  # Where the study is most corrupted, ε takes this many times longer to decay.
    untried: str = "stay"
    discount: float = 0.99
    samples: int = 20
    corruption: str = "uniform"
    episodes: int = 50
    short_horizon: int | None = None  # In the gridworld.
    penalty: float | None = None  # In the chainworld, for each step spent disengaged.
    smoothing: float = 0.3
    pseudocount: float = 1.0
    prior_pseudocount: str = "fading"


type Readings = dict[str, Reading]

# The winners of `python -m bhtpr.experiments.paper.search`.
CHOSEN: Readings = {
    "gridworld": Reading(epsilon=0.3, short_horizon=15),
    "chainworld": Reading(epsilon=1.0, penalty=-100.0),
}

# Each changes one choice, in both worlds.
ALTERNATIVES: dict[str, dict[str, Any]] = {
    "untried pairs lead anywhere": {"untried": "uniform"},
    "corruption is a fixed jump": {"corruption": "jump"},
    "no pseudo-count": {"pseudocount": 0.0},
    "5 samples a pair": {"samples": 5},
    "100 samples a pair": {"samples": 100},
    "planning at discount 0.9": {"discount": 0.9},
    "little exploration (ε = 0.1)": {"epsilon": 0.1},
}


def changed(readings: Readings, changes: dict[str, Any]) -> Readings:
    return {world: replace(reading, **changes) for world, reading in readings.items()}
