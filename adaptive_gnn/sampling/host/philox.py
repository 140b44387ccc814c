"""Philox4x32-10, bit for bit as in philox.cuh."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from adaptive_gnn.sampling.host.jit import helper

Random = tuple[int, int, int, int]
"""The seed, and the batch, hop and position of one frontier entry or walker."""


@intrinsic
def below(context: Any, wide: Any, count: Any) -> Any:
    """Scales 64 random bits to ``[0, count)``."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        long = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, long) for argument in arguments))
        return builder.trunc(builder.lshr(product, long(64)), ir.IntType(64))

    return types.int64(types.uint64, types.int64), emit


@helper
def random_bits(random: Random, draw: int, attempt: int) -> tuple[Any, Any, Any]:
    """64 bits, and twice 32 more."""
    seed, batch, hop, position = random
    mask, half = np.uint64(0xFFFFFFFF), np.uint64(32)
    a, b = np.uint64(draw) & mask, np.uint64(position) & mask
    c, d = np.uint64(batch) & mask, np.uint64(hop | attempt << 16) & mask
    low, high = np.uint64(seed) & mask, np.uint64(seed) >> half
    for _ in range(10):
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = second >> half ^ b ^ low, second & mask, first >> half ^ d ^ high, first & mask
        low, high = (low + np.uint64(0x9E3779B9)) & mask, (high + np.uint64(0xBB67AE85)) & mask
    return a << half | b, np.int64(c), np.int64(d)


@helper
def wide_unit(wide: Any) -> float:
    """Scales 64 random bits to a float between 0 and 1, and never either."""
    return (np.int64(wide >> np.uint64(12)) + 0.5) * 2.0**-52


@helper
def unit(coin: int) -> float:
    return (coin + 0.5) * 2.0**-32
