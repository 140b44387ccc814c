"""A hash of a tensor's content."""

from __future__ import annotations

import numpy as np
import xxhash
from torch import Tensor

from adaptive_gnn.device.host.pool import run_ranges

_PIECE = 2**18


def digest(tensor: Tensor) -> int:
    # Tensor.numpy() would mark the user's storage as no longer resizable.
    values = np.from_dlpack(tensor.contiguous()).reshape(-1)
    if len(values) <= 2 * _PIECE:
        return xxhash.xxh3_64_intdigest(values.data)
    starts = range(0, len(values), _PIECE)
    pieces = [b""] * len(starts)

    def hash_piece(begin: int, end: int) -> None:
        pieces[begin // _PIECE] = xxhash.xxh3_64_digest(values[begin:end].data)

    run_ranges(hash_piece, [(begin, begin + _PIECE) for begin in starts])
    return xxhash.xxh3_64_intdigest(b"".join(pieces))
