"""Memory on the host that a step can read without a trace: arrays, and all else with a buffer."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

_POINTERS = re.compile("[&PzZXO](?![fdg])")
_FIELD_NAMES = re.compile(":[^:]*:")


def size(value: Any) -> int | None:
    """The bytes of a buffer, or None unless its content is all that there is to compare."""
    if isinstance(value, np.ndarray):
        return None if value.dtype.hasobject and value.dtype != object else value.nbytes
    try:
        with memoryview(value) as view:
            has_pointers = _POINTERS.search(_FIELD_NAMES.sub("", view.format))
            return None if has_pointers else view.nbytes
    except (TypeError, ValueError, BufferError):
        return None


def content(value: Any) -> Any:
    """A comparable copy of a buffer. An array of objects gives their addresses."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, np.ndarray.tobytes(value)
    try:
        with memoryview(value) as view:
            return view.tobytes()
    except ValueError:  # it has been closed
        return None
