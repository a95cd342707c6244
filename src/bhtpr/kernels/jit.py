"""The decorator that compiles every kernel, once per install."""

import hashlib
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs
from numba.core import event
from numba.extending import register_jitable

_CONFIG: Any = numba.config


@cache
def _cache_folder(package: Path) -> str | None:
    """A folder named after every source that the package's kernels can call, if one is writable.

    Numba alone would miss an edit to a callee in another file and run the old code.
    """
    sources = sorted({*Path(__file__).parent.glob("*.py"), *package.glob("*.py")})
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]
    folder = Path(_CONFIG.CACHE_DIR or platformdirs.user_cache_dir("bhtpr")) / digest
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return str(folder)


def _compile[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    folder = _cache_folder(Path(function.__code__.co_filename).parent)
    # Numba reads this global while decorating; other libraries must get it back unchanged.
    users_folder = _CONFIG.CACHE_DIR
    _CONFIG.CACHE_DIR = folder
    try:
        compiler = numba.njit(cache=folder is not None, nogil=True, error_model="numpy", **options)
        return cast(Function, compiler(function))
    finally:
        _CONFIG.CACHE_DIR = users_folder


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that creates no arrays. Skipping reference counts makes its calls cheap.

    Python must not pass it a Generator, which would never be released.
    """
    return _compile(function, _nrt=False, no_cfunc_wrapper=True)


def allocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that creates or returns arrays, or that Python passes a Generator."""
    return _compile(function, _nrt=True, no_cfunc_wrapper=True)


# For the innermost functions, which only kernels call: passing their arguments costs as much as their work.
inlined = register_jitable(forceinline=True, _nrt=False)


class _CompilationNotice(event.Listener):
    shown = False

    def on_start(self, compilation: event.Event) -> None:
        # Every compilation in the process comes here, and a generated function may have no module.
        module = getattr(compilation.data["dispatcher"].py_func, "__module__", None)
        if not self.shown and str(module).startswith(f"{__package__}."):
            self.shown = True
            print("Compiling bhtpr's kernels. This happens once per install.", file=sys.stderr, flush=True)

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
