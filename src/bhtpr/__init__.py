"""Reinforcement learning that reuses a previous study without being misled by it."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `bhtpr --help` does not wait for NumPy and Numba.
_EXPORTS = {
    "errors": ["BhtprError", "ConvergenceError", "InputError"],
    "core.task": ["Task"],
    "core.mdp": ["MDP"],
    "core.solve": ["Solution", "evaluate", "solve"],
    "core.prior": ["Prior"],
    "core.methods": [
        "BHTPR",
        "DirichletPrior",
        "EpsilonGreedy",
        "FixedPolicy",
        "Method",
        "Mixture",
        "OptimalMix",
        "PolicyReuse",
        "PosteriorSampling",
        "PowerPrior",
        "RMax",
    ],
    "core.agent": ["Agent", "Decision"],
    "experiments.results": ["Results"],
    "experiments.simulation": ["simulate"],
    "experiments.sweeps": ["sweep"],
    "study": ["Study"],
    "engine.cohort": ["Cohort"],
    "engine.policy": ["Policy"],
    "analysis.inspection": ["inspect"],
    "analysis.comparison": ["compare"],
    "analysis.sample_sizes": ["sample_size"],
    "analysing": ["analyse"],
    "rehearsal": ["mock_trial", "rehearse"],
    "study.wcls": ["wcls"],
    "trial": ["Trial"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = [*_HOMES, "worlds"]


def __getattr__(name: str) -> Any:
    if name == "worlds":
        return import_module("bhtpr.worlds")
    if name not in _HOMES:
        raise AttributeError(f"module 'bhtpr' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"bhtpr.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
