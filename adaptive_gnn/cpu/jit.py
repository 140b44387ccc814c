"""How the Numba kernels are compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba

# The kernels allocate nothing, so they can do without reference counts on their arrays.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    return numba.njit(**_OPTIONS, forceinline=True)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Serial, free of the GIL, and kept on disk so that a worker process need not compile it.

    Numba notices changes to the kernel's own file only. After editing a helper in another file,
    delete the ``*.nbi`` files in ``__pycache__``.
    """
    try:
        return numba.njit(**_OPTIONS, cache=True)(function)
    except RuntimeError:  # no folder for the cache is writable
        return numba.njit(**_OPTIONS)(function)
