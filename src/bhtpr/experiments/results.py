"""What `simulate` returns."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bhtpr.errors import InputError
from bhtpr.experiments.intervals import Interval, mean_interval, paired_interval
from bhtpr.files.archive import open_archive, save_archive

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

FORMAT_VERSION = 2  # added a study axis to weights, and an optimum of NaN; version 1 reads as it is
MEASURES = ("returns", "regret", "steps")
_ARRAYS = ("returns", "steps", "weights", "mean_weights")


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """Arrays by method name. Row i of every method comes from the same paired run.

    returns, steps: (runs, episodes); returns are undiscounted.
    weights: (episodes, S), each state's weight after each episode, averaged over runs. It is (1, S), the
        last episode alone, where the history would be too large. Only methods with weights are in it.
        Where a method weighs J studies, it is (episodes, J, S).
    mean_weights: (runs, episodes), the weights averaged over states.
    optimum: the best expected return of an episode, in the true world. It is NaN, and so is regret, in an
        environment that has no table.
    """

    returns: dict[str, np.ndarray]
    steps: dict[str, np.ndarray]
    weights: dict[str, np.ndarray]
    mean_weights: dict[str, np.ndarray]
    optimum: float
    settings: dict[str, dict[str, Any]]
    seed: int

    @property
    def methods(self) -> list[str]:
        return list(self.returns)

    @property
    def runs(self) -> int:
        return self.returns[self.methods[0]].shape[0]

    @property
    def episodes(self) -> int:
        return self.returns[self.methods[0]].shape[1]

    @cached_property
    def regret(self) -> dict[str, np.ndarray]:
        """(runs, episodes): the optimum less each return. A lucky episode's regret is negative."""
        return {name: self.optimum - returns for name, returns in self.returns.items()}

    def totals(self, method: str, measure: str = "returns") -> np.ndarray:
        """(runs,): "returns", "regret" or "steps", summed over the episodes."""
        if measure not in MEASURES:
            raise InputError(f"There is no measure {measure!r}. Choose from {', '.join(MEASURES)}.")
        if method not in self.returns:
            raise InputError(f"There is no method {method!r} in the results. Choose from {self.methods}.")
        return getattr(self, measure)[method].sum(axis=1)

    def difference(self, first: str, second: str, measure: str = "returns", level: float = 0.95) -> Interval:
        """The first method's total less the second's, over paired runs."""
        return paired_interval(self.totals(first, measure), self.totals(second, measure), level)

    def summary(self, against: str | None = None) -> pl.DataFrame:
        """A row for each method, with 95% intervals.

        `regret` is the total over a run, and `extra_regret` its paired difference from that of the method
        `against`, by default the first. `final_return` is the mean of the last tenth of the episodes.
        With no optimum, `total_return` and `extra_return` take the places of the first two.
        """
        import polars as pl

        reference = self.methods[0] if against is None else against
        extra = ("extra_return", "returns") if math.isnan(self.optimum) else ("extra_regret", "regret")
        return pl.DataFrame(
            self.summarise(name) | _columns(extra[0], self.difference(name, reference, extra[1]))
            for name in self.methods
        ).fill_nan(None)

    def summarise(self, method: str) -> dict[str, Any]:
        last_tenth = self.returns[method][:, -max(1, self.episodes // 10) :]
        total = ("total_return", "returns") if math.isnan(self.optimum) else ("regret", "regret")
        return {
            "method": method,
            **_columns(total[0], mean_interval(self.totals(method, total[1]))),
            **_columns("final_return", mean_interval(last_tenth.mean(axis=1))),
        }

    def table(self) -> pl.DataFrame:
        """A row for each method, run and episode, both counted from 0."""
        import polars as pl

        run, episode = np.divmod(np.arange(self.runs * self.episodes), self.episodes)
        return pl.concat(
            pl.select(
                pl.lit(name).alias("method"),
                pl.Series("run", run),
                pl.Series("episode", episode),
                pl.Series("return", self.returns[name].ravel()),
                pl.Series("regret", self.regret[name].ravel()),
                pl.Series("steps", self.steps[name].ravel()),
                mean_weight=pl.Series(self.mean_weights[name].ravel())
                if name in self.mean_weights
                else pl.lit(None, pl.Float32),
            )
            for name in self.methods
        )

    def plot(self) -> Figure:
        """Learning curves, which a notebook displays and `.savefig(path)` writes."""
        from bhtpr.report.curves import learning_curves

        return learning_curves(self)

    def save(self, path: str | Path) -> None:
        header = {"optimum": self.optimum, "settings": self.settings, "seed": self.seed}
        arrays = {
            f"{field}_{index}": getattr(self, field)[name]
            for index, name in enumerate(self.settings)
            for field in _ARRAYS
            if name in getattr(self, field)
        }
        save_archive(path, "simulation", FORMAT_VERSION, header, arrays)

    @classmethod
    def load(cls, path: str | Path) -> Results:
        with open_archive(path, "simulation", FORMAT_VERSION) as (header, arrays):
            settings = dict(header["settings"])
            fields: dict[str, Any] = {field: {} for field in _ARRAYS}
            for index, name in enumerate(settings):
                for field in _ARRAYS if f"weights_{index}" in arrays else ("returns", "steps"):
                    fields[field][name] = arrays[f"{field}_{index}"]
            # Unpacking fails, and the file is reported as damaged, unless all share one shape of two axes.
            ((_, _),) = {
                array.shape for field in _ARRAYS if field != "weights" for array in fields[field].values()
            }
            return cls(**fields, optimum=float(header["optimum"]), settings=settings, seed=header["seed"])

    def _heading(self) -> str:
        best = "" if math.isnan(self.optimum) else f" Best possible mean return: {self.optimum:.4g}."
        return f"Runs: {self.runs:,}. Episodes in each: {self.episodes:,}.{best}"

    def __str__(self) -> str:
        from bhtpr.experiments.summary_text import summary_text

        return f"{self._heading()}\n{summary_text(self.summary())}"

    def _repr_html_(self) -> str:
        from bhtpr.experiments.summary_text import summary_html

        return summary_html(self.summary(), self._heading())

    def __repr__(self) -> str:
        return f"Results({self.methods}, runs={self.runs}, episodes={self.episodes}, seed={self.seed})"


def _columns(name: str, interval: Interval) -> dict[str, float]:
    return {name: interval.mean, f"{name}_low": interval.low, f"{name}_high": interval.high}
