"""Little-endian integers of 1 to 8 bytes, and a test that two streams hold the same pairs."""

from __future__ import annotations

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def pack(values: Array, width: int) -> Array:
    """``[len(values), width]`` bytes."""
    return np.ascontiguousarray(values, "<i8").view(np.uint8).reshape(-1, 8)[:, :width]


def unpack(rows: Array) -> Array:
    """The inverse of ``pack``, as int64."""
    wide = np.zeros((len(rows), 8), np.uint8)
    wide[:, : rows.shape[1]] = rows
    return wide.view("<i8").reshape(-1)


def _mix(bits: Array) -> Array:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(31)


def pair_sum(first: Array, second: Array | None = None) -> int:
    """Summed over two streams modulo 2⁶⁴, it tells whether they are equal but for their order."""
    bits = _mix(first.astype(np.uint64) + np.uint64(1))
    if second is not None:
        bits = _mix(bits + second.astype(np.uint64))
    return int(bits.sum(dtype=np.uint64))
