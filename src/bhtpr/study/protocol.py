"""The `[policy]` table of a study file: how the trial chooses its probabilities. The first action is
"no treatment", and every other action is a dose.
"""

import math
from pathlib import Path
from pkgutil import iter_modules
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator

from bhtpr.errors import InputError
from bhtpr.files.settings import Settings, did_you_mean
from bhtpr.study.durations import DAY, is_in_days, microseconds
from bhtpr.study.times import zone_named

Probability = Annotated[float, Field(gt=0, lt=1, strict=True)]
Count = Annotated[int, Field(ge=1, le=10**9, strict=True)]

# By default this much probability is spread equally over the actions, whatever has been learned.
DEFAULT_EXPLORATION = 0.4
ROUNDING = 1e-9
POLICIES = Path(__file__).parents[1] / "engine" / "policies"


def method_names() -> list[str]:
    """Each file in engine/policies is a method. They are listed here, not imported."""
    return sorted(module.name.replace("_", "-") for module in iter_modules([str(POLICIES)]))


def _method(name: str) -> str:
    if name not in (names := method_names()):
        raise ValueError(f"should be one of {', '.join(names)}.{did_you_mean(name, names)}")
    return name


def _window(value: Any) -> Any:
    if value is None or (type(value) is int and 1 <= value <= 10**9):
        return value
    if not microseconds(value) or (is_in_days(value) and microseconds(value) % DAY):
        raise ValueError(
            'should be a number of decision points, whole days such as "1d", or a time such as "4h".'
        )
    return value


def _duration(value: str) -> str:
    if not microseconds(value):
        raise ValueError('should be a length of time, such as "90m" or "4h".')
    return value


def _zone(name: str) -> str:
    if not zone_named(name):
        raise ValueError('should be the name of a time zone, such as "America/New_York".')
    return name


class DoseCap(Settings):
    """At most `doses` treatments in any `within` decision points, calendar days or hours, or in all."""

    doses: Count
    within: Annotated[Any, PlainValidator(_window)] = None

    @property
    def in_days(self) -> bool:
        return is_in_days(self.within)

    def __str__(self) -> str:
        length = f"any {self.within} decision points" if type(self.within) is int else f"any {self.within}"
        return f"At most {self.doses} in {length if self.within else 'the whole trial'}."


class MixtureSettings(Settings):
    """Shared by `mixture`, `pooled` and `no-transfer`, which differ only in how much they borrow."""

    concentration: float = Field(default=0.3, ge=1e-6, le=1e6)
    similar_worth: float = Field(default=2.0, ge=1e-6, le=1e9)
    # Both in standard deviations of the outcome, so that its unit never matters.
    plausible_effect: float = Field(default=0.3, ge=1e-3, le=1e3)
    negligible_effect: float = Field(default=0.05, ge=0, le=1e3)


class BHTPRSettings(Settings):
    initial_weight: float = Field(default=0.5, ge=0, le=1)
    smoothing: float = Field(default=0.3, ge=0, lt=1)
    pseudocount: float = Field(default=1.0, ge=0, le=1e9)


class Protocol(Settings):
    method: Annotated[str, AfterValidator(_method)] = "mixture"
    # With two actions these bound the probability of treatment; with more, that of every action.
    bounds: tuple[Probability, Probability] | None = None
    # The probability of any treatment, or one probability for each action.
    fallback: Probability | tuple[Probability, ...] | None = None
    # Each participant's first decision points, which use the fallback.
    run_in: Annotated[int, Field(ge=0, le=10**9, strict=True)] = 0
    # Decision points, counted over all participants.
    update_every: Count = 100
    update_automatically: bool = True
    same_outcome_scale: bool = True
    cap: tuple[DoseCap, ...] = Field(default=(), max_length=20)
    # The least time between a participant's doses, and between their decision points.
    dose_spacing: Annotated[str, AfterValidator(_duration)] | None = None
    point_spacing: Annotated[str, AfterValidator(_duration)] | None = None
    time_zone: Annotated[str, AfterValidator(_zone)] | None = None
    mixture: MixtureSettings = MixtureSettings()
    bhtpr: BHTPRSettings = BHTPRSettings()

    @property
    def has_daily_cap(self) -> bool:
        return any(cap.in_days for cap in self.cap)

    def check(self, n_actions: int, has_timestamps: bool) -> None:
        """Refuse bounds or a fallback that this many actions cannot keep, and rules that lack their clock."""
        by_clock = (
            self.dose_spacing or self.point_spacing or any(isinstance(cap.within, str) for cap in self.cap)
        )
        if by_clock and not has_timestamps:
            raise InputError(
                "A cap or a spacing by the clock needs timestamps: set `per_day`, or a `max_gap` such as "
                '"18h", under [time]. With an index, give a cap\'s `within` as a number of decision points.'
            )
        self.fallback_probabilities(n_actions)

    def limits(self, n_actions: int) -> tuple[list[float], list[float]]:
        """The lowest and the highest probability of each action."""
        if n_actions == 1:
            return [1.0], [1.0]
        lower, upper = self.bounds or (DEFAULT_EXPLORATION / n_actions, 1.0)
        if lower > upper:
            raise InputError(f"policy.bounds is [{lower}, {upper}]. Put the lower bound first.")
        if n_actions == 2 and self.bounds:
            floors = [1 - upper, lower]
        else:
            floors = [max(lower, (1 - upper) / (n_actions - 1))] * n_actions
        spare = 1 - sum(floors)
        if spare < -ROUNDING:
            raise InputError(
                f"policy.bounds is [{lower}, {upper}], but the probabilities of {n_actions} actions cannot "
                f"sum to 1 inside it. Widen it to include {1 / n_actions:.3g}."
            )
        # Rounding makes 1 - 0.8 the 0.2 that the protocol means.
        return [round(floor, 15) for floor in floors], [round(floor + max(spare, 0), 15) for floor in floors]

    def fallback_probabilities(self, n_actions: int) -> list[float]:
        """What the `fixed` method always answers, and any method in a run-in, a pause or without context."""
        floors, ceilings = self.limits(n_actions)
        if self.fallback is None or n_actions == 1:
            return [min(max(1 / n_actions, low), high) for low, high in zip(floors, ceilings, strict=True)]
        if isinstance(self.fallback, tuple):
            chances = list(self.fallback)
        else:
            chances = [round(1 - self.fallback, 15)] + [self.fallback / (n_actions - 1)] * (n_actions - 1)
        if len(chances) != n_actions or not math.isclose(sum(chances), 1, abs_tol=ROUNDING):
            raise InputError(
                f"policy.fallback is {chances}. Give the probability of treatment, or {n_actions} "
                "probabilities that sum to 1."
            )
        for index in reversed(range(n_actions)):
            if not floors[index] - ROUNDING <= chances[index] <= ceilings[index] + ROUNDING:
                action = f"dose {index}" if index else "no treatment"
                raise InputError(
                    f"policy.fallback gives {action} a probability of {chances[index]:g}, "
                    f"outside its bounds of {floors[index]:g} to {ceilings[index]:g}. "
                    "Change policy.fallback or policy.bounds."
                )
        return chances
