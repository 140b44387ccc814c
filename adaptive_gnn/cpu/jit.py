"""How the Numba kernels are compiled."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.extending import register_jitable

# The kernels allocate nothing, so they can do without reference counts on their arrays.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels can call."""
    return register_jitable(**_OPTIONS, forceinline=True)(function)


@cache
def _sources_digest() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    return xxhash.xxh64_hexdigest(b"".join(file.read_bytes() for file in files))


def kernel(function: Callable[..., Any]) -> Any:
    """Serial, free of the GIL, and kept on disk so that a worker process need not compile it."""
    # Numba's cache goes by this name, and would not notice a change to a helper in another file.
    function.__qualname__ += f"_{_sources_digest()}"
    try:
        return numba.njit(**_OPTIONS, cache=True)(function)
    except RuntimeError:  # no folder for the cache is writable
        return numba.njit(**_OPTIONS)(function)
