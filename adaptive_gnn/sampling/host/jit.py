"""How the Numba kernels are compiled."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps
from numba.extending import register_jitable

from cupy_kernels import disk_cache

# The kernels allocate nothing, so they can do without reference counts on their arrays.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels can call."""
    return register_jitable(**_OPTIONS, forceinline=True)(function)


@cache
def _sources_digest(folder: Path) -> str:
    return xxhash.xxh64_hexdigest(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py")))))


class _CheckedCache(FunctionCache):
    """Numba's cache, in Numba's folder, with a checksummed file for each signature and no index.

    Numba would unpickle and run whatever its own files hold, and never replace a damaged one.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Helpers are compiled into the kernel, from this folder and from the kernel's own.
        folders = (Path(__file__).parent, Path(function.__code__.co_filename).parent)
        self._made_from = (numba.__version__, *map(_sources_digest, folders))

    def _entry(self, signature: Any, codegen: Any) -> tuple[str, Path]:
        """A kernel from other sources has another key, and takes the same file."""
        variant = repr((self._impl.filename_base, signature, codegen.magic_tuple()))
        name = f"{self._impl.filename_base}.{xxhash.xxh64_hexdigest(variant.encode())}.nbc"
        return repr((variant, self._made_from)), Path(self.cache_path, name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        if (stored := disk_cache.read(*self._entry(signature, context.codegen()))) is None:
            return None
        with suppress(ImportError, AttributeError):  # it names a class that has moved
            return self._impl.rebuild(context, pickle.loads(stored))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._impl.check_cachable(compiled):
            key, path = self._entry(signature, compiled.codegen)
            disk_cache.write(key, dumps(self._impl.reduce(compiled)), path)


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles a serial function that frees the GIL. It is kept on disk for worker processes."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder for the cache is writable
        dispatcher._cache = _CheckedCache(function)
    return dispatcher
