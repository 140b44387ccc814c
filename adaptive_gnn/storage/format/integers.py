"""Little-endian integers of 1 to 8 bytes, and a hash for them."""

from __future__ import annotations

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def pack(values: Array, width: int) -> Array:
    """Each value's lowest bytes, as ``[len(values), width]``."""
    return np.ascontiguousarray(values, "<i8").view(np.uint8).reshape(-1, 8)[:, :width]


def unpack(rows: Array) -> Array:
    """The inverse of ``pack``, as int64."""
    wide = np.zeros((len(rows), 8), np.uint8)
    wide[:, : rows.shape[1]] = rows
    return wide.view("<i8").reshape(-1)


def scrambled(values: Array, bits: int = 64) -> Array:
    """A hash of each integer, of so many bits."""
    mixed = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return (mixed >> np.uint64(64 - bits)).view(np.int64)
