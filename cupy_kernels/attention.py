"""The kernels of fused attention: what they are specialised on, their text and their grids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cupy_kernels.computation import ITEM_BYTES, Expr, Input
from cupy_kernels.geometry import MAX_BLOCKS, row_tasks
from cupy_kernels.schedule import BLOCK_THREADS, Schedule
from cupy_kernels.source import TYPES, Source, read
from cupy_kernels.spelling import statements

_SUMMING_BLOCKS = 5063
"""Per tile, where each warp leaves a row of sums. With a power of two, the same blocks would get
the longest tasks of every window."""
_LOCALS = ("total", "slope", "weight", "grad")
TOTAL, SLOPE, WEIGHT, GRAD = (("load", -1 - i) for i in range(len(_LOCALS)))
"""Beside the inputs: the sum so far, the score's gradient, the edge's weight after dropout, and
the result's gradient."""


class Layout(NamedTuple):
    """How threads cover a row of features; see heads.cuh. ``lanes * abreast * split <= 32``."""

    heads: int
    depth: int
    vector: int
    packs: int
    lanes: int
    """The fields up to here fix the order of a score's sum, so all passes share them."""
    abreast: int
    split: int = 1
    unroll: int = 4
    group: int = 1
    chunk: int = 0
    window: int = 0
    """From ``split`` on, the fields are those of a ``Schedule``."""

    @property
    def tiles(self) -> int:
        return -(-self.heads // self.abreast)

    @property
    def schedule(self) -> Schedule:
        return Schedule("row", self.lanes * self.abreast, self.split, self.packs, 16, *self[7:])

    def under(self, schedule: Schedule) -> Layout:
        """With that schedule's way through the edges. Its cover of a row stays."""
        return Layout(*self[:6], schedule.split, *schedule[5:])

    def blocks_per_tile(self, tasks: int, limit: int = MAX_BLOCKS) -> int:
        teams = BLOCK_THREADS // (self.lanes * self.abreast * self.split)
        return min(-(-tasks // (teams * self.group)), limit, MAX_BLOCKS // self.tiles)

    def __str__(self) -> str:
        return (
            f"heads {self.lanes}x{self.abreast}x{self.split} p{self.packs} v{self.vector} "
            f"u{self.unroll} g{self.group} c{self.chunk} w{self.window}"
        )


class PullBack(NamedTuple):
    """The gradient of an input, as ``TOTAL`` plus what a feature adds, or the whole head."""

    slot: int
    by_feature: Expr
    by_head: Expr


class Pass(NamedTuple):
    """One walk over the edges, free of shapes and layouts."""

    kind: str
    """``forward``, or backward by ``destination`` or by ``source``."""
    score: Expr
    value: Expr
    inputs: tuple[Input, ...]
    """Their spread is ``full`` or ``head``."""
    num_constants: int
    dot: bool
    dropout: bool
    out_dtype: str
    real: str
    carried: int
    """An input per destination and head that travels in the digests, or -1."""
    gradients: tuple[PullBack, ...] = ()
    tangent: Expr | None = None
    """The score's derivative by the carried input, if forward works out the result's."""
    packing: tuple[int, int] = (0, 0)
    """How many of the first inputs are parts of one matrix, and how many parts that has."""

    @property
    def walks_edges(self) -> bool:
        return self.kind == "forward" or bool(self.gradients)

    def wanted(self, at: str) -> list[PullBack]:
        return [gradient for gradient in self.gradients if self.inputs[gradient.slot].at == at]

    def size(self, gradients: Sequence[PullBack], layout: Layout) -> int:
        """The numbers that a thread holds for these."""
        sizes = {"full": layout.packs * layout.vector, "head": 1}
        return sum(sizes[self.inputs[gradient.slot].spread] for gradient in gradients)

    def row_state(self, layout: Layout) -> int:
        if self.kind == "forward":
            return (layout.packs * layout.vector + 1) * (2 if self.tangent else 1) + 1
        return self.size(self.wanted("row"), layout)


def added(total: Expr, term: Expr) -> Expr:
    """Their sum, with the fused multiply-adds that the compiler is not left to choose."""
    if term[0] == "add":
        return added(added(total, term[1]), term[2])
    return ("fma", term[1], term[2], total) if term[0] == "mul" else ("add", total, term)


def _body(expr: Expr) -> str:
    return statements(expr, lambda slot: f"in{slot}(k, i)" if slot >= 0 else _LOCALS[-1 - slot])


def _constants(**values: int) -> str:
    kinds = {name: "bool" if type(value) is bool else "int" for name, value in values.items()}
    return "\n".join(f"constexpr {kinds[name]} {name} = {values[name]:d};" for name in values)


def _source(name: str, layout: Layout, settings: str, files: Sequence[str]) -> Source:
    shape = _constants(
        BLOCK=BLOCK_THREADS,
        HEADS=layout.heads,
        DEPTH=layout.depth,
        VEC=layout.vector,
        PACKS=layout.packs,
        LANES=layout.lanes,
        ABREAST=layout.abreast,
        SPLIT=layout.split,
        UNROLL=layout.unroll,
    )
    parts = [read("intrinsics.cuh"), read("types.cuh"), shape, settings, read("heads.cuh")]
    return Source(name, "\n".join([*parts, *map(read, files), read(f"{name}.cu")]))


def pass_source(walk: Pass, layout: Layout, index: str, permuted: bool) -> Source:
    """``permuted`` says that sorting has moved the edges."""
    inputs = [
        f"{slot}, {TYPES[i.dtype]}, At::{i.at}, Spread::{i.spread}"
        for slot, i in enumerate(walk.inputs)
    ]
    ordered = [*walk.wanted("row"), *walk.wanted("all"), *walk.wanted("edge")]
    gradients = [
        f"{inputs[slot]}, {walk.size(ordered[:i], layout)}, {_body(by_feature)}, {_body(by_head)}"
        for i, (slot, by_feature, by_head) in enumerate(ordered)
    ]
    constants = _constants(
        NUM_INPUTS=len(inputs),
        NUM_CONSTANTS=walk.num_constants,
        CARRIED=walk.carried,
        PACKED=walk.packing[0],
        PARTS=walk.packing[1],
        ROW_STATE=walk.row_state(layout),
        ALL_STATE=walk.size(ordered, layout),
        DOT=walk.dot,
        DROPOUT=walk.dropout,
        TANGENTS=walk.tangent is not None,
        PERMUTED=permuted,
        BY_SOURCE=walk.kind == "source",
    )
    settings = f"""
using Index = {TYPES[index]};
using Real = {TYPES[walk.real]};
using Out = {TYPES[walk.out_dtype]};
{constants}
#define INPUTS(X) {" ".join(f"X({entry})" for entry in inputs)}
#define GRADIENTS(X) {" ".join(f"X({entry})" for entry in gradients)}
#define SCORE {_body(added(TOTAL, walk.score) if walk.dot else walk.score)}
#define VALUE {_body(walk.value)}
#define TANGENT {_body(walk.tangent or ("lit", 0.0))}
"""
    name = "attend" if walk.kind == "forward" else "attend_backward"
    source = _source(name, layout, settings, ("attention.cuh", "tasks.cuh", "attention_rows.cuh"))
    return source._replace(options=("--fmad=false",))


class PassGeometry(NamedTuple):
    blocks: int
    words: tuple[int, ...]
    """The sizes in ``Args`` of attention.cuh, in order."""
    scratch_bytes: int
    counters: int
    warps_per_tile: int


def pass_geometry(
    walk: Pass, layout: Layout, num_rows: int, num_edges: int, listed_tasks: int | None
) -> PassGeometry:
    tasks, chunk, pieces = row_tasks(layout.chunk, num_rows, num_edges, listed_tasks)
    limit = _SUMMING_BLOCKS if walk.wanted("all") else MAX_BLOCKS
    per_tile, tiles = layout.blocks_per_tile(tasks, limit), layout.tiles
    state = walk.row_state(layout) * layout.lanes * layout.abreast * ITEM_BYTES[walk.real]
    return PassGeometry(
        per_tile * tiles,
        (tasks, per_tile, chunk, pieces),
        2 * pieces * tiles * state,
        pieces * tiles,
        per_tile * BLOCK_THREADS // 32,
    )


def projection_source(
    layout: Layout, count: int, feature: str, weight: str, real: str, backward: bool
) -> Source:
    settings = f"""
using Feature = {TYPES[feature]};
using Weight = {TYPES[weight]};
using Real = {TYPES[real]};
{_constants(COUNT=count, BACKWARD=backward)}
"""
    return _source("project_heads", layout, settings, ())
