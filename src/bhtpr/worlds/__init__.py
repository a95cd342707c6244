"""Built-in worlds, and previous studies generated from any world."""

from bhtpr.worlds.catalogue import BUILT_IN, make
from bhtpr.worlds.chain import chain_corruption, chainworld
from bhtpr.worlds.classics import random_mdp, riverswim
from bhtpr.worlds.environment import TabularEnv
from bhtpr.worlds.grid import grid_corruption, gridworld
from bhtpr.worlds.sepsis import clinicians_policy, icu_sepsis
from bhtpr.worlds.studies import logged_study, previous_study

__all__ = [
    "BUILT_IN",
    "TabularEnv",
    "chain_corruption",
    "chainworld",
    "clinicians_policy",
    "grid_corruption",
    "gridworld",
    "icu_sepsis",
    "logged_study",
    "make",
    "previous_study",
    "random_mdp",
    "riverswim",
]
