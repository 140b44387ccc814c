"""Reads a variable of a running function, and leaves no trace there."""

from __future__ import annotations

import sys
from inspect import CO_OPTIMIZED
from types import FrameType
from typing import Any


def local(frame: FrameType, name: str, default: Any = None) -> Any:
    """Before Python 3.13 a function's frame keeps the copy that ``f_locals`` makes, and with it
    tensors that the function goes on to delete. That is also the dict which ``locals()`` gives,
    so a function that may have asked for it is not read."""
    code = frame.f_code
    is_copy = sys.version_info < (3, 13) and code.co_flags & CO_OPTIMIZED
    if is_copy and ("locals" in code.co_names or "vars" in code.co_names):
        return default
    names = frame.f_locals
    value = names[name] if name in names else default  # noqa: SIM401
    if is_copy and sys.getrefcount(names) <= 3:  # or a debugger holds it
        for variable in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            names.pop(variable, None)
    return value
