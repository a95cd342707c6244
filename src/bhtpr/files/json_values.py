"""Results as the plain values that JSON holds."""

from typing import Any

import numpy as np


def as_plain(value: Any) -> Any:
    """Named tuples become mappings, and None stands for any number that is not finite."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {str(key): as_plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(each) for each in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not np.isfinite(value) else value
