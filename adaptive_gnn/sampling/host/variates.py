"""A uniform number for each id: the twin of variates.cu."""

from __future__ import annotations

from adaptive_gnn.sampling.host.draws import Array
from adaptive_gnn.sampling.host.jit import kernel
from adaptive_gnn.sampling.host.philox import random_bits, wide_unit

VARIATE_ATTEMPT = 0x7FFE


@kernel
def draw_variates(
    key: tuple[int, int, int], ids: Array, batches: Array, out: Array, first: int, last: int
) -> None:
    seed, batch, hop = key
    for at in range(first, last):
        row = batches[at] if len(batches) else 0
        random = seed, batch + row, hop, ids[at]
        out[at] = wide_unit(random_bits(random, ids[at] >> 32, VARIATE_ATTEMPT)[0])
