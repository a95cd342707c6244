"""The ways in which the previous study could be wrong."""

from typing import NamedTuple

BASELINE_SHIFT = 0.5  # in standard deviations


class Case(NamedTuple):
    strength: float = 1.0  # what every effect is multiplied by
    partly_reversed: bool = False
    new_baseline: bool = False
    habituates: bool = False
    drops_out: bool = False

    @property
    def without_effects(self) -> Case:
        """The simplest case that is the same as this one where treatment does nothing."""
        return Case(new_baseline=self.new_baseline, drops_out=self.drops_out)


CASES = {
    "right": Case(),
    "partly-wrong": Case(partly_reversed=True),
    "effect-gone": Case(0.0),
    "reversed": Case(-1.0),
    "new-baseline": Case(new_baseline=True),
    "habituation": Case(habituates=True),
    "dropout": Case(drops_out=True),
}
# With the steps in between that a plot of the drift needs.
ALL_CASES = CASES | {"half": Case(0.5), "half-reversed": Case(-0.5)}
DRIFT = ("reversed", "half-reversed", "effect-gone", "half", "right")
