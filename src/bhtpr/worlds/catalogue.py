"""Finding a world by name."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium

from bhtpr.core.mdp import MDP
from bhtpr.errors import InputError
from bhtpr.worlds.chain import chainworld
from bhtpr.worlds.classics import random_mdp, riverswim
from bhtpr.worlds.grid import gridworld
from bhtpr.worlds.sepsis import icu_sepsis

BUILT_IN: dict[str, Callable[..., MDP]] = {
    "gridworld": gridworld,
    "chainworld": chainworld,
    "riverswim": riverswim,
    "random": random_mdp,
    "icu-sepsis": icu_sepsis,
}
_ALIASES = {"grid": "gridworld", "chain": "chainworld", "random-mdp": "random", "sepsis": "icu-sepsis"}


def make(name: str | Path, /, **options: Any) -> MDP:
    """A built-in world, a tabular Gymnasium environment, or a world saved with `MDP.save`.

    `options` go to the built-in world's function or to `gymnasium.make`. Every kind takes `horizon`.
    """
    key = str(name).lower().replace("_", "-")
    if build := BUILT_IN.get(_ALIASES.get(key, key)):
        return build(**options)
    changes = {"horizon": options.pop("horizon")} if "horizon" in options else {}
    if not Path(name).is_file():
        world = _from_gymnasium(str(name), options)
    elif options:
        raise InputError(f"{name} is a saved world: its only option is horizon, not {', '.join(options)}.")
    else:
        world = MDP.load(name)
    return world.replace(**changes) if changes else world


def _from_gymnasium(name: str, options: dict[str, Any]) -> MDP:
    try:
        env = gymnasium.make(name, **options)
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(
            f"{name!r} is not a built-in world ({', '.join(BUILT_IN)}), a file or a Gymnasium id. "
            f"Gymnasium says: {error}"
        ) from error
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(f"{name} cannot be made with the options {options}: {error}") from error
    with closing(env):
        return MDP.from_gymnasium(env)
