"""The base of values that never change, and so can be shared between threads and sent to workers."""

from typing import Any

import numpy as np
from scipy import sparse


class Frozen:
    """Holds read-only arrays. Kernels compile once for each signature, and writability is part of it."""

    def _hold(self, **fields: Any) -> None:
        for value in fields.values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)
            elif isinstance(value, sparse.csr_array):
                for part in (value.data, value.indices, value.indptr):
                    part.setflags(write=False)
        self.__dict__.update(fields)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(
            f"A {type(self).__name__} cannot be changed. Make a new one with another {name}."
        )

    def __getstate__(self) -> dict[str, Any]:
        """Caches, whose names start with an underscore, stay behind."""
        return {name: value for name, value in self.__dict__.items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._hold(**state)
