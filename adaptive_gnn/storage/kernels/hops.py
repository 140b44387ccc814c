"""One hop of one mini-batch, cut in two where the edges are read from disk."""

from __future__ import annotations

from adaptive_gnn.sampling.host.draws import Array
from adaptive_gnn.sampling.host.jit import kernel
from adaptive_gnn.sampling.host.picks import draw_uniform


@kernel
def make_keys(rows: Array, shift: int, keys: Array) -> None:
    """Each row above its place. The two arrays may be one."""
    for i in range(len(rows)):
        keys[i] = rows[i] << shift | i


@kernel
def count_picks(spans: Array, fanout: int, num_edges: int) -> int:
    """The picks from the lists ``spans[2 i]`` to ``spans[2 i + 1]``; -1 if one cannot be a list."""
    total = 0
    for i in range(0, len(spans), 2):
        if not 0 <= spans[i] <= spans[i + 1] <= num_edges:
            return -1
        degree = spans[i + 1] - spans[i]
        total += degree if fanout < 0 else min(degree, fanout)
    return total


@kernel
def pick_positions(spans: Array, fanout: int, key: tuple[int, int, int], out: Array) -> None:
    """Draws edges as the in-memory sampler does. ``spans[i]`` becomes entry ``i``'s count."""
    at = 0
    for i in range(len(spans) // 2):
        begin, count = spans[2 * i], spans[2 * i + 1] - spans[2 * i]
        if 0 <= fanout < count:
            draw_uniform(begin, count, (key[0], key[1], key[2], i), out[at : at + fanout])
            count = fanout
        else:
            for j in range(count):
                out[at + j] = begin + j
        spans[i] = count
        at += count


@kernel
def repeat_owners(counts: Array, first: int, out: Array) -> None:
    at = 0
    for i in range(len(counts)):
        for j in range(counts[i]):
            out[at + j] = first + i
        at += counts[i]
