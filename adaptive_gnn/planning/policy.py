"""Every size at which message passing takes one route and not another.

*Work* is edges x features. The figures for a GPU suit an H200; those that depend most on the host's
speed are in the selector's ``BreakEven``, which ``tune`` measures again. A replayed step spends no
time on the host, so there every call is ours.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.device import devices, mode, scope
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.usage import Usage
from adaptive_gnn.ir.operator import Operator
from adaptive_gnn.planning import selector
from adaptive_gnn.planning.selector import rule
from adaptive_gnn.planning.selector.break_even import BreakEven

_ignores_size = False


@contextmanager
def every_size() -> Iterator[None]:
    """Serves small calls too, as strict mode does, but leaves stock code the others. For tests."""
    global _ignores_size
    before, _ignores_size = _ignores_size, True
    try:
        yield
    finally:
        _ignores_size = before


def serves_every_size() -> bool:
    return reporting.strict or _ignores_size


# Graphs that come back

USES_THAT_SHOW_REUSE, REPEATS_THAT_SHOW_REUSE = 12, 6
"""By all callers, and by one. A single step of a deep model on a mini-batch may pass the first."""


def note_use(usage: Usage, caller: Hashable) -> None:
    if not usage.is_familiar and usage.note(caller) > REPEATS_THAT_SHOW_REUSE:
        usage.is_familiar |= usage.total > USES_THAT_SHOW_REUSE


def is_familiar(usage: Usage | None) -> bool:
    """For the choice between stock code and ours, which a checkpoint must repeat."""
    if usage is None:
        return False
    return bool(mode.replayed_step()) or (usage.is_familiar and not mode.saved_tensor_hooks(False))


# Layouts

PREPARED_AT_ONCE, SORTED_LAYER_EDGES = 2**24, 2**18
"""Edges from which even a new graph is sorted, and from which a familiar one leaves its buckets."""
DENSE_DEGREE, SCALED_EDGES = 16, 2**22
"""From both on, a factor per edge costs a GPU more than another pass over the nodes."""
CLUSTERED_NODES, CLUSTERED_DEGREE = 2**17, 8
"""Below either, L2 holds the features or there is too little to gain for the search."""
CROWDED_DEGREE = 2**16
"""From so many edges to a row of a table, atomic sums queue for longer than a sort takes."""


def may_use_buckets(graph: Graph) -> bool:
    return (
        graph.index_dtype is torch.int32 and graph.dropped is None and not mode.is_deterministic()
    )


def is_crowded(graph: Graph, side: str) -> bool:
    """The selector has seen no rows as long as those of a table of a few edge types."""
    return graph.third is not None and graph.num_edges >= CROWDED_DEGREE * graph.rows(side)


def repays_preparing(op: Operator, graph: Graph) -> bool:
    """Whether to sort a graph on a GPU, list its tasks and measure its profile for the selector."""
    count, is_familiar = graph.num_edges, graph.usage.is_familiar
    if graph.is_refillable:
        return False
    if op.target == "e" or count >= PREPARED_AT_ONCE or mode.is_deterministic():
        return True
    if op.in_layer and may_use_buckets(graph):
        return is_familiar and (count >= SORTED_LAYER_EDGES or bool(mode.replayed_step()))
    if is_familiar or op.in_layer:
        return True
    # A model can weigh what a new graph needs, whereas the rules prepare any large one.
    return count >= rule.EDGES_WORTH_PREPARING and (
        op.softmax is not None or "once" not in selector.for_device(graph.device_index).kinds
    )


def repays_clustering(graph: Graph) -> bool:
    nodes = graph.num_dst
    return (
        graph.num_edges >= max(PREPARED_AT_ONCE, CLUSTERED_DEGREE * nodes)
        and CLUSTERED_NODES <= nodes == graph.num_src
        and graph.src is not None
        and not graph.is_refillable
    )


# Contests between schedules

CONTESTED_WORK = 2**21
"""In edges x width. Below it, every schedule takes about as long as a launch."""
CALLS_BEFORE_CONTEST = 2
SECONDS_BETWEEN_CONTESTS = 1.5
"""One takes a slow host about 20 ms, most of it to load kernels, and only once on a machine."""


def repays_contest(op: Operator, graph: Graph) -> bool:
    return graph.device_index >= 0 and graph.num_edges * prod(op.shape) >= CONTESTED_WORK


# Rewrites

HOST_WORK = 2**26
"""What a GPU sums in the time that the host takes over one more call."""
TALL_SUM_WORK, WIDE = 2**31, 256
"""In rows x width x width, since PyTorch's sum over rows grows faster than the width, up to a
point. Below it the host spends more on our kernel than the GPU saves."""
PADDED_SIDE = 512
"""With fewer outputs, padding a matrix product takes as long as its aligned kernel saves."""


def scales_nodes(op: Operator, graph: Graph) -> bool:
    """Whether a factor of the gathered end is applied to the nodes, and not on each edge."""
    least = SCALED_EDGES if graph.device.type == devices.KERNEL_DEVICE else 0
    return (
        any(factor.side != op.target for factor in op.reduce.factors)
        and op.operands[0].dtype.itemsize > 2
        and graph.num_edges >= max(least, DENSE_DEGREE * graph.num_dst)
    )


def projects_first(
    x: Tensor, matrix: Tensor, sizes: tuple[Any, Any], in_stock: bool, more_calls: int = 0
) -> bool:
    """Whether a sum over neighbours costs less after a linear map, or ``in_stock`` is about equal.

    It depends on no history, since a checkpoint must take the same route when it runs again.
    ``sizes`` are the edges and destinations. ``more_calls`` are those that only this order needs.
    """
    projected, summed = matrix.shape
    fixed = 0
    if x.is_cuda and not mode.is_compiling() and not mode.replayed_step():
        fixed, rows = HOST_WORK, sizes[0] + 2 * sizes[1]
        projected, summed = rows * projected + fixed, rows * summed + fixed
    if torch.is_grad_enabled() and matrix.requires_grad and not x.requires_grad:
        projected *= 2  # such features are summed once, but their projection each way
    projected += more_calls * fixed
    return bool(10 * projected <= 11 * summed if in_stock else 11 * projected < 10 * summed)


def projects_together(matrix: Tensor) -> bool:
    """Whether to apply two such matrices as one, which passes over the features and their
    gradient once, but has to part the two results and to join their gradients."""
    outputs, inputs = matrix.shape
    return inputs >= 4 * outputs


PASSES_OVER_MATRICES, PRODUCTS_PER_FLOAT = 5, 21
"""In a step of stock code with a matrix per edge; and the multiplications in its three matrix
products that take as long as moving one number."""


def _holds(condition: Any, if_unknown: bool) -> bool:
    """Under ``torch.compile``, the number of edges may depend on data."""
    if not mode.is_compiling():
        return bool(condition)
    from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_or_true

    return guard_or_true(condition) if if_unknown else guard_or_false(condition)


def projects_before_mixing(num_src: Any, num_dst: Any, inputs: int, outputs: int) -> bool:
    """Whether the sources' products with some matrices are smaller than a sum for each matrix."""
    return _holds(num_src * outputs < num_dst * inputs, False)


def repays_mixing(sizes: tuple[Any, Any, Any], count: int, inputs: int, outputs: int) -> bool:
    """Whether ``count`` matrices on the nodes take less memory and time than one on each edge.

    ``sizes`` are the sources, destinations and edges.
    """
    (num_src, num_dst, num_edges), matrix = sizes, inputs * outputs
    is_projected = projects_before_mixing(num_src, num_dst, inputs, outputs)
    rows, width = (num_src, count * outputs) if is_projected else (num_dst, count * inputs)
    held, product = (num_src + num_dst) * width, count * matrix // PRODUCTS_PER_FLOAT
    ours = 3 * held + 2 * num_edges * width + rows * product
    stock = num_edges * (PASSES_OVER_MATRICES * matrix + product)
    return _holds(held <= num_edges * matrix, True) and _holds(ours < stock, True)


TILED_PRODUCTS = {"cpu": 2**18, "cuda": 2**30}
"""From so many multiplications on, sorting rows by their matrix beats a loop over the edges."""


def repays_tiling(matrices: Tensor, rows: int) -> bool:
    """For so many rows, each with its choice of the ``matrices``."""
    products = rows * matrices.numel() // max(len(matrices), 1)
    return products >= TILED_PRODUCTS[matrices.device.type] or serves_every_size()


FEW_COLUMNS = 4
"""A linear map of so few numbers an edge is written out, and its result is never stored."""
_FAST_DOUBLES = (70, 80, 90, 100)
"""The GPUs on which a product in float64 takes about as long as one in float32."""


def moves_to_nodes(rows: int, num_edges: int) -> bool:
    """Whether a function of gathered rows is applied to their table instead."""
    return 5 * rows <= 4 * num_edges


def has_fast_doubles(x: Tensor) -> bool:
    return x.is_cpu or devices.describe(x.get_device()).capability in _FAST_DOUBLES


def repays_column_sums(rows: int, width: int) -> bool:
    return rows * width * min(width, WIDE) >= TALL_SUM_WORK or bool(mode.replayed_step())


NORMALISED_ROWS = 2**15
"""With fewer, our layer norm costs the host more than it saves the GPU."""


def repays_layer_norm(rows: int) -> bool:
    return rows >= NORMALISED_ROWS or serves_every_size()


# Ours or stock code

CPU_WORK, CPU_WIDTH = 2**18, 8
"""On the CPU, our kernels or a lazy tensor take a call that reaches both."""
CPU_CACHED_EDGES = 2**13
UNPREPARED_WORK = 2**25
"""Below it, sums over the ids as given take a GPU's host less time than a new graph's buckets."""
MANY_RELATIONS = 8
"""From here on, stock R-GCN's loop costs more than our preparation on any graph."""
COORDINATES = 3
"""Rows of so few features save little by being lazy, and their gradients are often asked for."""
_EXACT_IN_BFLOAT16 = 256
_UNTUNED = BreakEven()


def _break_even(tensor: Tensor) -> BreakEven:
    return selector.for_device(tensor.get_device()).break_even if tensor.is_cuda else _UNTUNED


def _stock_work(features: Tensor, work: int) -> int:
    """In a training step, stock code spends a third as long on features that get no gradient."""
    return work // 3 if torch.is_grad_enabled() and not features.requires_grad else work


def _or_replayed(is_large: bool) -> bool:
    """A large call must not be captured as stock code, which would cost more than replay saves."""
    if (step := mode.replayed_step()) is None:
        return is_large
    step.needs_kernels |= is_large
    return True


def _is_large_on_cpu(num_edges: int, work: int) -> bool:
    return work >= CPU_WORK and work >= CPU_WIDTH * num_edges


def is_large(features: Tensor, num_edges: int, work: int) -> bool:
    """Whether a gather or scatter is ours whatever its history."""
    sizes, must_repeat = _break_even(features), mode.is_deterministic()
    if serves_every_size() or (features.itemsize == 2 and num_edges > _EXACT_IN_BFLOAT16):
        large = True  # a stock sum in half precision could stall
    elif features.is_cpu:
        large = _is_large_on_cpu(num_edges, work) or (
            must_repeat and num_edges >= sizes.familiar_edges
        )
    else:
        large = work >= sizes.new_work and _stock_work(features, work) >= sizes.new_work
        large = large or must_repeat or num_edges >= sizes.new_edges
    return large if scope.active is None else _or_replayed(large)


def repays_reuse(usage: Usage | None, features: Tensor, num_edges: int, work: int) -> bool:
    """Whether one that is not large is ours because its graph comes back."""
    sizes = _break_even(features)
    is_sizeable = num_edges >= sizes.familiar_edges or (
        work >= sizes.familiar_work and _stock_work(features, work) >= sizes.familiar_work
    )
    return is_sizeable and is_familiar(usage)


def repays_every_row(rows: int, num_edges: int) -> bool:
    """Whether a scatter is ours if we would go over its whole result again, and stock code not."""
    return rows <= 2 * num_edges or serves_every_size()


def caches_at_once(edge_index: Tensor) -> bool:
    """Whether to keep the loops and normalisation even of a new graph."""
    return _or_replayed(
        serves_every_size() or edge_index.shape[1] >= _break_even(edge_index).new_edges
    )


def repays_caching(edge_index: Tensor, usage: Usage | None) -> bool:
    return (edge_index.is_cuda or edge_index.shape[1] >= CPU_CACHED_EDGES) and is_familiar(usage)


def repays_deferring(rows: int, num_edges: int, width: int, is_shown: bool) -> bool:
    """Whether a gather becomes lazy. Not if copying its table would cost more than gathering."""
    return rows <= 2 * num_edges and (width > COORDINATES or not is_shown)


def serves_whole(x: Tensor, num_edges: Any, width: Any) -> bool:
    """For a layer. On a GPU it takes fewer calls than stock code at any size."""
    if mode.is_compiling():
        return repays_compiled(x.device.type, num_edges, width)
    return x.is_cuda or is_large(x, num_edges, num_edges * width)


def serves_wide_messages(x: Tensor, num_edges: Any, width: int, usage: Usage | None) -> bool:
    """For a layer whose stock code holds ``width`` numbers an edge, and takes no more calls."""
    if mode.is_compiling():
        return repays_compiled(x.device.type, num_edges * max(width // WIDE, 1), width)
    work = num_edges * width
    return is_large(x, num_edges, work) or repays_reuse(usage, x, num_edges, work)


def may_stay_unprepared(x: Tensor, num_edges: int) -> bool:
    work = num_edges * x.shape[1]
    return work < UNPREPARED_WORK and x.itemsize > 2 and not is_large(x, num_edges, work)


def stays_unprepared(usage: Usage, x: Tensor, num_edges: int, has_kernel: bool) -> bool:
    """For a graph that may. A layer's own kernel repays any that comes back, and a lazy message
    only a sizeable one."""
    if not is_familiar(usage):
        return True
    return not (has_kernel or repays_reuse(usage, x, num_edges, num_edges * x.shape[1]))


# Under torch.compile

COMPILED_EDGES, COMPILED_WIDE_EDGES, COMPILED_CPU_EDGES = 2**20, 2**18, 2**15
"""Our ops cost host time and interrupt CUDA graphs. A limit on work would split the graphs at
another size for each layer's width, and so use up the compiler's few recompilations."""
_UNBOUNDED = 2**48


def repays_compiled(device_type: str, num_edges: Any, width: Any) -> bool:
    """The answer becomes a guard. It is true also if the number of edges depends on data."""
    from torch.fx.experimental.symbolic_shapes import guard_or_true, statically_known_true

    if serves_every_size():
        return True
    least = COMPILED_CPU_EDGES
    if device_type != "cpu":
        least = COMPILED_WIDE_EDGES if guard_or_true(width >= WIDE) else COMPILED_EDGES
    if statically_known_true(num_edges < _UNBOUNDED):  # no guard may narrow a declared range
        return not statically_known_true(num_edges < least)
    return guard_or_true(num_edges >= least)


def replaces_atomics(width: int) -> bool:
    """Whether such rows, on a graph that ``repays_compiled``, are enough work for plain code."""
    return width * COMPILED_EDGES >= PLAIN_NEW_WORK or serves_every_size()


def compiles_to_atomics(device_type: str) -> bool:
    """On one thread, Inductor adds each message as it computes it, which beats storing them."""
    return device_type != "cpu" or torch.get_num_threads() > 1 or serves_every_size()


def moves_compiled(gathered: Any, outputs: Any) -> bool:
    """A linear map that widens its gathered columns would widen their gradients' sums too."""
    return bool(outputs <= gathered) or serves_every_size()


def moves_doubles_compiled(rows: int, num_edges: int) -> bool:
    """The product on the edges that those in float64 replace may be in TF32 or half precision."""
    return num_edges >= DENSE_DEGREE * rows or serves_every_size()


# Lazy messages on the CPU, where each gradient evaluates the whole expression again

MOST_FUNCTIONS, MOST_FUNCTIONS_IF_WIDE, WIDE_FOR_FUNCTIONS, MOST_REPEATED_FUNCTIONS = 3, 6, 32, 4
"""Calls of transcendental functions. The vectors of a wide row hide one another's latency."""


def is_too_long(functions: int, width: int, gradients: int) -> bool:
    most = MOST_FUNCTIONS if width < WIDE_FOR_FUNCTIONS else MOST_FUNCTIONS_IF_WIDE
    return functions > most and gradients > 1


def is_costly_to_repeat(functions: int, gradients: int) -> bool:
    return functions * gradients > MOST_REPEATED_FUNCTIONS


# Ours or DGL's kernels, which have less to prepare for a graph that is seen once

DGL_EDGES = {"sum of copies": 2**22, "softmax": 2**11, "other": 2**17, "gpu": 2**19}
"""From so many edges on, our kernels take even the first call: on the CPU by its kind."""
DGL_LAZY_WORK_ON_GPU = 2**24
ATTENTION_TRIES = 2
"""Lazy scores in a row that reach no lazy softmax. A sum inside them learns from the first."""
DGL_WIDE_SUM = 512
"""Our CPU kernel walks a row's edges once per 64 features, and DGL's once in all."""
TINY_MATRIX, TINY_ROWS = 64, 2**20
"""Up to these sizes, a matrix is copied for each row of its type and all are multiplied at once."""
COPIED_IDS = 2**13
"""So many ids are checked sooner in a copy on the host than by a kernel."""
MOVED_BYTES = 2**24


def moves_ahead(column: Tensor) -> bool:
    """Whether a replayed step's graph may take it to the GPU, though the step might not read it."""
    return column.nbytes <= MOVED_BYTES and not column.requires_grad


def is_small_for_dgl(num_edges: int, kind: str) -> bool:
    return num_edges < DGL_EDGES[kind]


def leaves_gather_to_dgl(num_edges: int, width: int, on_cpu: bool) -> bool:
    work = num_edges * width
    return not _is_large_on_cpu(num_edges, work) if on_cpu else work < DGL_LAZY_WORK_ON_GPU


def leaves_sum_to_dgl(num_edges: int, num_dst: int, width: int) -> bool:
    """Whether DGL's CPU kernel is faster at a plain sum in float32."""
    return width > DGL_WIDE_SUM and num_edges >= DENSE_DEGREE * num_dst


def copies_matrices(rows: int, matrix_size: int) -> bool:
    return matrix_size <= TINY_MATRIX and rows <= TINY_ROWS


# Neighbour search

TILED_POINTS, CELL_DIMS = 4096, 8
PADDED_NEIGHBOURS, PADDED_ENTRIES = 129, 2**24
LEAF_POINTS, WIDE_LEAF_POINTS, UNSPLIT_POINTS = 32, 512, 128
SEARCHED_ON_CPU = 384
FIRST_TIER, TIER_GROWTH = 256, 4
PRODUCT_DIMS, PRODUCT_PAIRS = 128, 2**28


def largest_tiled_cloud(dims: int) -> int:
    """A GPU compares all pairs in clouds of up to so many points, and sorts others into cells."""
    return TILED_POINTS << max(dims - 3, 0) if dims <= CELL_DIMS else 2**31


def pads_neighbours(queries: int, limit: int) -> bool:
    """Whether each query gets room for ``limit`` neighbours. If not, they are counted first."""
    return limit <= PADDED_NEIGHBOURS or queries * limit <= PADDED_ENTRIES


def crowd(limit: int, largest_cloud: int) -> int:
    """Once a radius holds more points than this, the search starts again in tiers of ids."""
    return 4 * limit + 32 if largest_cloud > TILED_POINTS else 2**31


def tree_sizes(dims: int) -> tuple[int, int]:
    """The most points in a leaf of a k-d tree, and in a cloud that needs no tree."""
    leaf = min(LEAF_POINTS << max(dims - 3, 0) // 2, WIDE_LEAF_POINTS)
    return leaf, max(2 * leaf, UNSPLIT_POINTS)


def repays_search(points: Tensor) -> bool:
    """Whether we take a call that a compiled library could serve."""
    count = (points.shape[:-1] if points.dim() > 1 else points.shape).numel()
    return not points.is_cpu or count >= SEARCHED_ON_CPU or serves_every_size()


def repays_knn_on_cpu(points: int, dims: int, k: int) -> bool:
    """Beside a compiled k-d tree, which is as fast as ours for small, narrow searches."""
    is_wide = dims >= 6 and k >= 4 and points * dims >= 2**14
    return is_wide or (dims >= 3 and k >= 16 and points >= 2**15) or serves_every_size()


def repays_fps_on_cpu(picks: float) -> bool:
    """Beside an extension, which calls PyTorch for each pick."""
    return picks >= 64 or serves_every_size()


def repays_fps_beside_loops(coordinates: int, picks_each: int) -> bool:
    """On the CPU, beside a framework's compiled loops."""
    return (picks_each >= 32 and coordinates * picks_each >= 2**19) or serves_every_size()


def has_many_ties(tied: int, queries: int) -> bool:
    """Whether an extension that answers the tied queries might as well have answered all."""
    return tied > queries / 8 and not serves_every_size()


def prefers_products(dims: int, pairs: int) -> bool:
    """Whether a framework that finds all distances by a matrix product is left to do so."""
    return dims > PRODUCT_DIMS and pairs <= PRODUCT_PAIRS and not serves_every_size()


# Graph code in plain PyTorch, where the backward of stock's ``x[index]`` sorts the ids

PLAIN_NEW_WORK, PLAIN_FAMILIAR_WORK, PLAIN_FAMILIAR_EDGES = 2**25, 2**24, 2**18
LAZY_SHARE, LAZY_EDGES = 0.67, 2**21
"""Below this share of ``BreakEven.new_work``, and so many edges, following an edge MLP takes a
GPU's host longer than stock code takes to run it."""
FEW_ROWS = 512
"""A table of no more rows may hold types, experts or positions."""
HUGE_BYTES, MOST_EXPERTS_PER_TOKEN = 2**32, 8


def may_be_nodes(rows: int) -> bool:
    return rows > FEW_ROWS


def is_huge(table: Tensor, num_edges: int, rows: int) -> bool:
    """Whether gathered rows take so much memory that no other sign of a graph is waited for."""
    return (
        num_edges > MOST_EXPERTS_PER_TOKEN * rows
        and table.nbytes // rows * num_edges >= HUGE_BYTES
        and may_be_nodes(rows)
    )


def may_repay_plain(table: Tensor, num_edges: int, work: int) -> bool:
    """Whether a gather or scatter is ours at least on a graph that comes back."""
    if table.is_cpu:
        return _is_large_on_cpu(num_edges, work) or serves_every_size()
    return work >= PLAIN_FAMILIAR_WORK or num_edges >= PLAIN_FAMILIAR_EDGES or serves_every_size()


def repays_following(table: Tensor, num_edges: int, work: int) -> bool:
    """For a gather or scatter. One that does not is still ours where a gather on its edges does."""
    is_heavy = work >= LAZY_SHARE * _break_even(table).new_work or num_edges >= LAZY_EDGES
    return is_heavy or table.is_cpu or serves_every_size() or bool(mode.replayed_step())


def repays_plain(usage: Usage | None, table: Tensor, num_edges: int, work: int) -> bool:
    if mode.replayed_step():
        return True
    return may_repay_plain(table, num_edges, work) and (
        work >= PLAIN_NEW_WORK or is_large(table, num_edges, work) or is_familiar(usage)
    )


# Batches of small graphs

COLLATED_GRAPHS, INDEXED_ROWS = 2, 2**11
"""Fewer graphs are collated sooner one by one, and so is an attribute with more rows in each."""
COMPARED_SHARE = 1 / 16
"""Comparing more of a batch's graphs with their dataset takes longer than joining them all."""
SERIAL_BYTES = 2**21
"""One thread copies so many in about the time that it takes to wake the others."""
CHECKED_BYTES = 2**20
"""The host checks an index of up to this size sooner than a GPU would."""


def repays_collating(graphs: int) -> bool:
    return graphs >= COLLATED_GRAPHS


def repays_index_per_row(graphs: int, rows: int) -> bool:
    """Whether each graph's place or offset is spread over its rows, for one operation on all."""
    return rows <= INDEXED_ROWS * graphs


def repays_comparing(seen: int, graphs: int) -> bool:
    """Whether gathering pays even if so many graphs are compared with the dataset each time."""
    return seen <= max(COMPARED_SHARE * graphs, 1)


def is_read_too_often(comparisons: int, graphs: int) -> bool:
    """Whether a dataset's graphs keep being looked at. Comparing one takes stock code's time."""
    return comparisons > 2 * graphs


def gathers_on_one_thread(out: Tensor) -> bool:
    return 0 < out.nbytes <= SERIAL_BYTES


def checks_on_host(index: Tensor) -> bool:
    return 0 < index.nbytes <= CHECKED_BYTES


def ships_edges(num_edges: int, num_nodes: int) -> bool:
    """Whether the host checks a batch's edges sooner than a GPU would, and sends them narrowed."""
    return 0 < 8 * num_edges <= CHECKED_BYTES and num_nodes < 2**31


# The edge types of a layer, together or one by one

GROUPED_TYPES = 4
"""Joining the edges takes the host as long as so many types, and each further width as one more."""
GROUPED_CPU_WORK, GROUPED_GPU_WORK, MOST_GROUPED_WORK = 2**19, 2**24, 2**28
"""For each type, and in all, in numbers that the sources, the messages and their sums hold. With
more, the copies take longer than the calls that they save, or too much memory."""
REPLAYED_CALLS_IN_ONE = 8
"""A call that is saved is worth so much less in a replay, where it costs the host nothing."""
JOINED_EDGE_WORK = 64
"""Joining an edge's ids takes about the time and memory of a message of so many numbers."""


def grouped_work(rows: int, edges: int, width: int) -> int:
    return rows * width + edges * max(width, JOINED_EDGE_WORK)


def has_many_types(types: int, widths: int = 1) -> bool:
    return types >= (2 if serves_every_size() else GROUPED_TYPES + widths - 1)


def repays_grouping(x: Tensor, types: int, widths: int, work: int) -> bool:
    """It depends on no history, since a checkpoint must take the same route when it runs again."""
    each = GROUPED_CPU_WORK if devices.is_on_host(x) else GROUPED_GPU_WORK
    each //= REPLAYED_CALLS_IN_ONE if mode.replayed_step() else 1
    return has_many_types(types, widths) and work <= min(types * each, MOST_GROUPED_WORK)


def repays_joint_attention(x: Tensor, types: int, targets: int, work: int) -> bool:
    """Each target then has an attention of its own, which takes more calls than a type's."""
    is_shared = types >= 2 * targets or serves_every_size()
    return is_shared and repays_grouping(x, types, 1, work)
