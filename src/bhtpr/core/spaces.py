"""Numbering the observations and actions of a Gymnasium environment with discrete spaces."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from bhtpr.errors import InputError


class Numbering:
    """Numbers a space's values from 0. In a compound space the first part changes slowest."""

    def __init__(self, space: spaces.Space) -> None:
        self._space = space
        self._parts: list[Numbering] = []
        if isinstance(space, spaces.Tuple | spaces.Dict):
            parts = space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces
            self._parts = [Numbering(part) for part in parts]
        elif isinstance(space, spaces.MultiDiscrete):
            cells = zip(space.nvec.flat, space.start.flat, strict=True)
            self._parts = [Numbering(spaces.Discrete(n, start=start)) for n, start in cells]
        elif isinstance(space, spaces.MultiBinary):
            self._parts = [Numbering(spaces.Discrete(2))] * math.prod(space.shape)
        elif not isinstance(space, spaces.Discrete):
            raise InputError(
                f"{space} is not discrete. Sort its values into bins with "
                "gymnasium.wrappers.DiscretizeObservation(env, bins=10), or DiscretizeAction."
            )
        self.first = int(space.start) if isinstance(space, spaces.Discrete) else 0
        self.size: int = (
            int(space.n) if isinstance(space, spaces.Discrete) else math.prod(p.size for p in self._parts)
        )

    def number(self, value: Any) -> int:
        if isinstance(self._space, spaces.Discrete):
            return int(value) - self.first
        if isinstance(self._space, spaces.Dict):
            value = [value[key] for key in self._space.spaces]
        elif not isinstance(self._space, spaces.Tuple):
            value = np.ravel(value)
        number = 0
        for part, entry in zip(self._parts, value, strict=True):
            number = number * part.size + part.number(entry)
        return number

    def value(self, number: int) -> Any:
        if isinstance(self._space, spaces.Discrete):
            return number + self.first
        digits = np.unravel_index(number, [part.size for part in self._parts])
        entries = [part.value(int(digit)) for part, digit in zip(self._parts, digits, strict=True)]
        if isinstance(self._space, spaces.Dict):
            return dict(zip(self._space.spaces, entries, strict=True))
        if isinstance(self._space, spaces.Tuple):
            return tuple(entries)
        return np.array(entries, self._space.dtype).reshape(self._space.shape or ())
