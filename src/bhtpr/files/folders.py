"""Output folders."""

import tempfile
from pathlib import Path

from bhtpr.errors import InputError


def writable_folder(path: str | Path) -> Path:
    """Make the folder and try it, so that a command fails before its work and not after."""
    folder = Path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}. Choose another.") from None
    return folder
