"""The `[analysis]` section of a study file: the primary analysis, fixed before the trial."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from bhtpr.errors import InputError
from bhtpr.files.cells import quoted
from bhtpr.files.headers import simplified
from bhtpr.files.settings import Settings
from bhtpr.study.sections import OneOrSeveral, Reward
from bhtpr.study.variables import ColumnName


def _each_once(names: tuple[str, ...]) -> tuple[str, ...]:
    plain = [simplified(name) for name in names]
    for at, name in enumerate(names):
        if plain[at] in plain[:at]:
            raise ValueError(f"{quoted(name)} is there twice, so it is collinear with itself. Keep one.")
    return names


Names = Annotated[tuple[ColumnName, ...], OneOrSeveral, Field(max_length=100), AfterValidator(_each_once)]


class AnalysisPlan(Settings):
    moderators: Names = ()
    controls: Names = ()
    numerator: Annotated[float, Field(gt=0, lt=1, strict=True)] | None = None
    scale: Literal["difference", "ratio"] = "difference"

    def check(self, reward: Reward) -> None:
        if self.scale == "ratio" and not reward.is_immediate:
            raise InputError('scale = "ratio" needs a binary outcome for each decision. Use "difference".')

    def is_same(self, other: AnalysisPlan) -> bool:
        """Whether they differ only in the order and spelling of names."""
        return self._essentials() == other._essentials()

    def _essentials(self) -> tuple:
        return (
            {*map(simplified, self.moderators)},
            {*map(simplified, self.controls)},
            self.numerator,
            self.scale,
        )
