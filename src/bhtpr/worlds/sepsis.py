"""ICU-Sepsis (Choudhary, Gupta and Thomas 2024), a model estimated from intensive-care records."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bhtpr.core.mdp import MDP
from bhtpr.errors import require
from bhtpr.worlds.options import Count, checked

DEATH, SURVIVAL, AFTERWARDS = 713, 714, 715


def _table(name: str) -> np.ndarray:
    # Importing the package would load the retired `gym` and its warnings, so only its data file is opened.
    spec = find_spec("icu_sepsis") or require("icu_sepsis", "sepsis").__spec__
    assert spec is not None
    with np.load(Path(str(spec.origin)).parent / "envs" / "assets" / "dynamics.npz") as tables:
        return tables[name]


@checked
def icu_sepsis(horizon: Count = 500) -> MDP:
    """716 states and 25 treatments. Survival pays 1, so a value is a probability of survival."""
    start = _table("d_0")
    transitions = _table("tx_mat")
    return MDP(
        transitions,
        np.zeros(transitions.shape[:2]),
        arrival_rewards=(np.arange(len(start)) == SURVIVAL).astype(float),
        start=start,
        terminal=[DEATH, SURVIVAL, AFTERWARDS],
        horizon=horizon,
        name="icu-sepsis",
    )


def clinicians_policy() -> np.ndarray:
    """The (716, 25) treatment probabilities estimated from the clinicians' own choices."""
    policy = _table("expert_policy")
    policy[[DEATH, SURVIVAL, AFTERWARDS]] = 1 / policy.shape[1]
    return policy
