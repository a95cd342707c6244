"""An arm is one method in one scenario. A reading turns it into a world, a previous study and a method."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from bhtpr import worlds
from bhtpr.core.mdp import MDP
from bhtpr.core.methods import Method, method_from
from bhtpr.core.prior import Prior
from bhtpr.experiments.paper.readings import Reading, Readings
from bhtpr.experiments.recipes import PAPERS_CORRUPTION

type Options = tuple[tuple[str, Any], ...]

NAMES = {"bhtpr": "BHTPR", "dirichlet": "Prior on T", "epsilon-greedy": "ε-greedy"}
HORIZONS = {"gridworld": 150, "chainworld": 50}
CORRECT_BELOW = {
    "gridworld": {"all": 7, "most": 5, "few": 3},
    "chainworld": {"all": 20, "most": 14, "few": 8},
}
EXPERT_WEIGHTS = (0.9, 0.1)  # Where the study is right, and where it is wrong.


@dataclass(frozen=True)
class Scenario:
    """The defaults are those of the paper's Appendix C."""

    world: str
    horizon: int | Literal["short"] | None = None
    slip: float = 0.0
    move: float = 1.0
    penalised: bool = False
    correct: str = "most"
    shift: float = 1.0

    def but(self, **changes: Any) -> Scenario:
        return replace(self, **changes)

    def world_options(self, reading: Reading) -> dict[str, Any]:
        horizon = reading.short_horizon if self.horizon == "short" else self.horizon or HORIZONS[self.world]
        if self.world == "gridworld":
            return {"horizon": horizon, "slip": self.slip}
        reward = reading.penalty if self.penalised else -1.0
        return {"horizon": horizon, "move": self.move, "disengaged_reward": reward}

    def study_options(self, reading: Reading) -> dict[str, Any]:
        options = {"samples": reading.samples, "correct_below": CORRECT_BELOW[self.world][self.correct]}
        return options | (
            {} if self.correct == "all" else {"corruption": reading.corruption, "shift": self.shift}
        )


class Setting(NamedTuple):
    """What one call of `simulate` shares among its methods."""

    name: str
    world_options: Options
    study_options: Options
    episodes: int

    def world(self) -> MDP:
        return _world(self.name, self.world_options)

    def draw_study(self, rng: np.random.Generator) -> Prior | None:
        if not self.study_options:
            return None
        world, options = self.world(), dict(self.study_options)
        corrupted = PAPERS_CORRUPTION[self.name](world, options.pop("correct_below"))
        return worlds.previous_study(world, rng, corrupted=corrupted, **options)


class Job(NamedTuple):
    """Arms that come to the same job share their runs, across figures and across readings."""

    setting: Setting
    method: Method


@dataclass(frozen=True)
class Arm:
    scenario: Scenario
    kind: str
    equal_exploration: bool = False  # In the gridworld it always is.
    usual_decay: bool = False  # Forgo the slower decay of the most corrupted scenarios.
    initial_weight: float | Literal["expert"] = 0.5
    magnitude: float = 1.0
    fraction: float = 0.0

    def job(self, readings: Readings) -> Job:
        scenario, reading = self.scenario, readings[self.scenario.world]
        study = scenario.study_options(reading) if self.kind in ("bhtpr", "dirichlet") else {}
        world = tuple(scenario.world_options(reading).items())
        setting = Setting(scenario.world, world, tuple(study.items()), reading.episodes)
        slowdown = reading.slowdown if scenario.correct == "few" and not self.usual_decay else 1.0
        shared = {
            "kind": self.kind,
            "epsilon": reading.epsilon,
            "decay": reading.decay ** (1 / slowdown),
            "untried": reading.untried,
            "discount": reading.discount,
        }
        return Job(setting, method_from(shared | self._own_settings(setting, reading)))

    def _own_settings(self, setting: Setting, reading: Reading) -> dict[str, Any]:
        if self.kind == "dirichlet":
            return {"magnitude": self.magnitude}
        if self.kind == "optimal-mix":
            return {"fraction": self.fraction, "equal_exploration": True}
        if self.kind == "epsilon-greedy":
            return {}
        weight: Any = self.initial_weight
        if weight == "expert":
            corrupted = PAPERS_CORRUPTION[setting.name](
                setting.world(), dict(setting.study_options)["correct_below"]
            )
            weight = [EXPERT_WEIGHTS[wrong] for wrong in corrupted.tolist()]
        return {
            "initial_weight": weight,
            "equal_exploration": self.equal_exploration or setting.name == "gridworld",
            "smoothing": reading.smoothing,
            "pseudocount": reading.pseudocount,
            "prior_pseudocount": reading.prior_pseudocount,
        }


@cache
def _world(name: str, options: Options) -> MDP:
    return worlds.make(name, **dict(options))
