"""The container of saved worlds, priors, agents and results: NumPy arrays under a versioned JSON header."""

import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from bhtpr.errors import DAMAGE, InputError
from bhtpr.files.signals import unwinding_on_signals

MAX_UNPACKED_BYTES = 16 * 2**30


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """A temporary path that replaces `path` only once it has been written whole."""
    path = Path(path)
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"Cannot write {path}: give a file name in a folder that exists.")
    draft = path.with_name(f".{uuid4().hex}{path.suffix}")
    with unwinding_on_signals():
        try:
            yield draft
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def save_archive(
    path: str | Path, kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    text = json.dumps({"kind": kind, "version": version, **header})
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, header=np.frombuffer(text.encode(), np.uint8), **arrays)


@contextmanager
def open_archive(
    path: str | Path, kind: str, version: int
) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """Yield the header and the arrays. A missing or mistyped entry inside the block is reported as damage."""
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    try:
        arrays = read_arrays(Path(path))
        header = json.loads(arrays.pop("header").tobytes())
        if header["kind"] != kind:
            raise InputError(f"{path} holds a saved {header['kind']}, not a saved {kind}.")
        if header["version"] > version:
            raise InputError(f"{path} has format version {header['version']}. Upgrade bhtpr to open it.")
        yield header, arrays
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"{path} is damaged, or is not a saved {kind}. Save it again.") from error


def read_arrays(source: Path | BytesIO) -> dict[str, np.ndarray]:
    """An .npz file's arrays. Any damage to it is a ValueError."""
    with source.open("rb") if isinstance(source, Path) else source as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise InputError(f"{source} unpacks to more than the limit of 16 GiB.")
                names = archive.namelist()
                return {
                    name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name)) for name in names
                }
        except InputError:
            raise
        # The zip, inflate and header parsers each fail in many ways of their own.
        except Exception as error:
            raise ValueError("not a whole .npz file") from error
