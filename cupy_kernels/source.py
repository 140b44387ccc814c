"""Splices a computation and a schedule into a kernel template."""

from __future__ import annotations

from functools import cache
from importlib import resources
from typing import NamedTuple

from cupy_kernels.computation import TOTAL, Computation, Expr
from cupy_kernels.geometry import INFINITE_RUN
from cupy_kernels.schedule import BLOCK_THREADS, Schedule
from cupy_kernels.spelling import must_repeat, statements

TYPES = {
    "bool": "Flag",
    "float16": "Half",
    "bfloat16": "BFloat",
    "float32": "float",
    "float64": "double",
    "uint8": "unsigned char",
    "int32": "int",
    "int64": "i64",
}


class Source(NamedTuple):
    """A self-contained translation unit with one kernel."""

    name: str
    text: str
    options: tuple[str, ...] = ()


@cache
def read(name: str) -> str:
    return (resources.files("cupy_kernels") / "cuda" / name).read_text(encoding="utf-8")


def operator_source(
    computation: Computation,
    schedule: Schedule,
    vector: int,
    index: str,
    permuted: bool,
    finish: Expr = TOTAL,
    pitched: bool = False,
) -> Source:
    """The kernel for one operator. ``permuted`` says that sorting has moved the edges.

    The row form writes ``finish``, an expression over ``TOTAL`` and inputs at ``row`` or ``all``.
    A ``pitched`` kernel is told how far apart the rows of each input at ``edge`` lie.
    """
    name = "map_edges" if computation.per_edge else f"aggregate_{schedule.form}s"
    inputs = " ".join(
        f"X({slot}, {TYPES[i.dtype]}, At::{i.at}, Spread::{i.spread})"
        for slot, i in enumerate(computation.inputs)
    )
    kinds = [f"Reduce::{kind}" for kind in computation.reductions]
    settings = f"""
using Index = {TYPES[index]};
using Real = {TYPES[computation.real]};
using Out = {TYPES[computation.out_dtype]};
constexpr Reduce REDUCE = {kinds[0]};
constexpr Ties TIES = Ties::{computation.ties};
constexpr bool PERMUTED = {str(permuted).lower()};
constexpr int BLOCK = {BLOCK_THREADS}, LANES = {schedule.lanes}, SPLIT = {schedule.split};
constexpr int PACKS = {schedule.packs}, VEC = {vector}, UNROLL = {schedule.unroll};
constexpr int NUM_INPUTS = {len(computation.inputs)}, NUM_CONSTANTS = {computation.num_constants};
#define RESULTS {len(kinds)}
#define REDUCTIONS {", ".join(kinds)}
#define HAS_THIRD {int(computation.reads("third"))}
#define PITCHED {int(pitched)}
#define INPUTS(X) {inputs}
#define MESSAGE {statements(computation.expr)}
#define FINISH {statements(finish)}
"""
    parts = [read("intrinsics.cuh"), read("types.cuh"), settings, read("message.cuh")]
    parts += [read("reducer.cuh"), read("tasks.cuh"), read(f"{name}.cu")]
    # One kernel finds a maximum and another compares with it or subtracts it. Both must round the
    # message alike, which fused multiply-adds would not guarantee.
    exact = computation.reductions[0] in ("max", "min") or must_repeat(computation.expr)
    return Source(name, "\n".join(parts), ("--fmad=false",) if exact else ())


def ids_source(name: str, dtype: str) -> Source:
    """A kernel that reads nothing but ids of the given type, such as ``survey_ids``."""
    settings = f"using Id = {TYPES[dtype]};\nconstexpr int BLOCK = {BLOCK_THREADS};"
    parts = [read("intrinsics.cuh"), read("types.cuh"), settings, read(f"{name}.cu")]
    return Source(name, "\n".join(parts))


def drop_infinite_source(dtype: str, index: str) -> Source:
    settings = f"""
using Value = {TYPES[dtype]};
using Real = {"double" if dtype == "float64" else "float"};
using Index = {TYPES[index]};
constexpr int BLOCK = {BLOCK_THREADS}, RUN = {INFINITE_RUN};
"""
    parts = [read("intrinsics.cuh"), read("types.cuh"), settings, read("drop_infinite.cu")]
    return Source("drop_infinite", "\n".join(parts))


def columns_source(dtype: str, vector: int, lanes: int) -> Source:
    settings = f"""
using Value = {TYPES[dtype]};
using Real = {"double" if dtype == "float64" else "float"};
constexpr int BLOCK = {BLOCK_THREADS}, VEC = {vector}, LANES = {lanes};
"""
    parts = [read("intrinsics.cuh"), read("types.cuh"), settings, read("sum_columns.cu")]
    return Source("sum_columns", "\n".join(parts))


def unprepared_source(dtype: str) -> Source:
    settings = f"using Value = {TYPES[dtype]};\nconstexpr int BLOCK = {BLOCK_THREADS};"
    parts = [read("intrinsics.cuh"), read("types.cuh"), settings, read("sum_unprepared.cu")]
    return Source("sum_unprepared", "\n".join(parts))


class SamplingSettings(NamedTuple):
    """What a sampling kernel is specialised on."""

    ids: str = "int32"
    weight: str = "float32"
    algorithm: str = "floyd"
    lanes: int = 1
    """Threads per frontier entry: 1, 32 or a block."""
    second_order: bool = False
    edge_ids: bool = False


_DRAWING = ("philox.cuh", "neighbour_lists.cuh")
SAMPLING_KERNELS = {
    **dict.fromkeys(
        ("find_peaks", "issue_tickets", "split_tickets", "fill_buckets"), ("weight_tables.cu",)
    ),
    **dict.fromkeys(("count_picks", "gather_picks"), (*_DRAWING, "hop.cuh", "lay_out_picks.cu")),
    "pick_edges": (*_DRAWING, "hop.cuh", "team.cuh", "pick_edges.cu"),
    **dict.fromkeys(("insert_keys", "mark_firsts", "label_keys"), ("relabel.cu",)),
    "walk": (*_DRAWING, "walk.cu"),
    **dict.fromkeys(("mark_neighbours", "find_marked"), ("scan_columns.cu",)),
    "draw_variates": ("philox.cuh", "variates.cu"),
}
"""The files of each kernel."""


def sampling_source(name: str, chosen: SamplingSettings) -> Source:
    settings = f"""
using Index = {TYPES[chosen.ids]};
using Weight = {TYPES[chosen.weight]};
constexpr Algorithm ALGORITHM = Algorithm::{chosen.algorithm};
constexpr int BLOCK = {BLOCK_THREADS}, LANES = {chosen.lanes};
constexpr bool SECOND_ORDER = {str(chosen.second_order).lower()};
constexpr bool EDGE_IDS = {str(chosen.edge_ids).lower()};
"""
    parts = [read("intrinsics.cuh"), read("types.cuh"), settings, read("sampling.cuh")]
    return Source(name, "\n".join([*parts, *map(read, SAMPLING_KERNELS[name])]))
