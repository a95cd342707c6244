"""Numbers as the database holds them."""

import io
import json
from collections.abc import Mapping, Sequence

import numpy as np

from bhtpr.files.archive import read_arrays
from bhtpr.trial.errors import StorageError


def pack(arrays: Mapping[str, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack(stored: bytes) -> dict[str, np.ndarray]:
    try:
        return read_arrays(io.BytesIO(stored))
    except ValueError, TypeError:
        raise StorageError("A stored policy or previous study is damaged. Restore a backup.") from None


def as_text(numbers: list[float]) -> str:
    """A JSON list, with null for NaN."""
    return repr(numbers).replace("nan", "null")


def from_texts(texts: Sequence[str], width: int) -> np.ndarray:
    return np.array(json.loads(f"[{','.join(texts)}]"), np.float64).reshape(len(texts), width)
