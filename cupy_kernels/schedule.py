"""How an operator's loop nest maps to GPU threads."""

from __future__ import annotations

from functools import cache
from itertools import product
from typing import NamedTuple

from cupy_kernels.computation import ITEM_BYTES, Computation

BLOCK_THREADS = 128


class Schedule(NamedTuple):
    """A team of ``lanes * split`` threads, at most a warp, takes one piece of work at a time.

    Every schedule serves every operator. An operator with a result per edge is always
    edge-parallel and ignores ``form``, ``packs``, ``chunk`` and ``window``.
    """

    form: str
    """``row``: a team owns a vertex and needs sorted edges. ``edge``: a team takes edges in the
    given order and combines them atomically."""
    lanes: int
    """Threads side by side across the features. What they do not cover goes to further tiles,
    which run one after another, so a narrow tile keeps its slice of the input in L2."""
    split: int = 1
    """Threads that share a row's edges, or the heads of a dot product."""
    packs: int = 1
    """Vectors per thread."""
    vector_bytes: int = 16
    """The widest load to use."""
    unroll: int = 4
    """Edges whose loads are in flight together."""
    group: int = 1
    """Vertices, or runs of ``unroll`` edges, per team."""
    chunk: int = 0
    """Rows are cut into pieces of about this many edges; 0 leaves them whole."""
    window: int = 0
    """Within each run of this many rows and pieces the longest go first, which needs a list that
    is built once per graph; 0 keeps the order of the rows."""

    def __str__(self) -> str:
        return (
            f"{self.form} {self.lanes}x{self.split} p{self.packs} v{self.vector_bytes} "
            f"u{self.unroll} g{self.group} c{self.chunk} w{self.window}"
        )


def power_of_two(at_least: float, limit: int) -> int:
    power = 1
    while power < at_least and power < limit:
        power *= 2
    return power


def widest_vector(count: int, itemsize: int, vector_bytes: int = 16) -> int:
    """Items per load: a power of two that divides ``count``."""
    length = max(vector_bytes // itemsize, 1)
    while count % length:
        length //= 2
    return length


def vector_length(computation: Computation, depth: int, vector_bytes: int) -> int:
    """Features per load: a power of two that divides ``depth``, so a load stays in one head.

    A mask has no say, or the others would take more registers and scatter their loads.
    """
    wide = [t for _, spread, t in computation.inputs if spread in ("full", "depth") and t != "bool"]
    itemsize = min(ITEM_BYTES[t] for t in wide or [computation.real])
    return widest_vector(depth, itemsize, vector_bytes)


@cache
def space() -> tuple[Schedule, ...]:
    """The schedules on offer, from a thread to a warp per vertex or per edge."""
    widths = (1, 2, 4, 8, 16, 32)
    teams = [(lanes, split) for lanes, split in product(widths, widths) if lanes * split <= 32]
    rows = [
        Schedule("row", lanes, split, packs, 16, unroll, group, chunk, window)
        for (lanes, split), (packs, unroll, group), (chunk, window) in product(
            teams, ((1, 4, 1), (1, 2, 4), (2, 2, 1)), ((0, 0), (64, 0), (64, 2**30), (512, 2**12))
        )
    ]
    edges = [
        Schedule("edge", lanes, 1, packs, 16, 4, group)
        for lanes, packs, group in product(widths, (1, 2), (1, 4, 16))
    ]
    scalar = [
        Schedule(form, lanes, vector_bytes=4) for form, lanes in product(("row", "edge"), (1, 32))
    ]
    return (*rows, *edges, *scalar)
