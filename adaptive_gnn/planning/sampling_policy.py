"""The sizes at which sampling changes its route, each with its reason.

An answer depends on its arguments alone, never on earlier calls, or a seed would not repeat a
sample. A change to a size may change a seeded sample.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

_QUICKLY_READ = 2**16
_GROUP_BYTES, _MAX_GROUP = 2**30, 256
_BYTES_PER_EDGE = 64
"""A generous figure for an edge's three ids, its node, its share of the table, and scratch."""

THREADS_FOR_NEGATIVES = 8
"""Negatives share PyTorch's generator with the model, so their groups must suit any machine."""


def _fitting(budget: int, each: int, most: int = _MAX_GROUP) -> int:
    return max(min(budget // max(each, 1), most), 1)


def group_by_bounds(items: int, on_host: bool, threads: int) -> int:
    """How many mini-batches of at most so many nodes or edges are sampled together."""
    most = 2 * threads if on_host else _MAX_GROUP
    return _fitting(_GROUP_BYTES, _BYTES_PER_EDGE * items, most)


def group_by_largest(items: int) -> int:
    """The same where no bound is known, from the nodes and edges of the largest one so far."""
    return _fitting(2**22, items)


def group_of_program(items: int, features: int, table_slots: int, on_host: bool) -> int:
    """The same for a sampler program, from the bytes that one mini-batch takes."""
    each = items * (128 + 8 * features) + 12 * table_slots
    return _fitting(2**25 if on_host else _GROUP_BYTES, each)


def next_group(size: int, most: int) -> int:
    """A loader's groups grow from one mini-batch, so ``next(iter(loader))`` draws no others."""
    return min(4 * size, most)


def is_too_loose(edges: int) -> bool:
    """Whether room for this bound would take more than a group may, so that hops are measured."""
    return _BYTES_PER_EDGE * edges > _GROUP_BYTES


def may_stack(rows: int, edges: int) -> bool:
    """Whether a second copy of all relations' lists takes no more than two groups may."""
    return 4 * rows + 8 * edges <= 2 * _GROUP_BYTES


def numbers_directly(key_range: int, capacity: int) -> bool:
    """Whether a slot for every possible key is about as small as a hash table."""
    return key_range <= 4 * capacity


def table_beats_sort(nodes: int, edges: float) -> bool:
    """Clearing and scanning 128 slots for each edge is taken to cost as much as a sort."""
    return nodes <= 128 * edges


def alias_tables_pay(entries: int, uses: int, rows: int) -> bool:
    """Building them reads every row, which draws from as many rows earn back."""
    return entries * uses >= rows


def block_scans_row(entries: int, rows: int, edges: int, max_degree: int) -> bool:
    """Whether a row takes a block, not a warp: all are long, or a few hubs would idle the GPU."""
    return entries <= 4096 <= max_degree or edges >= 1024 * rows


def warp_draws_row(fanout: int) -> bool:
    """Whether a row takes a warp, not a thread: it has a draw for each lane."""
    return fanout > 32


def is_quickly_read(entries: int) -> bool:
    """Whether the host hashes or checks an array in less time than a small mini-batch takes."""
    return entries < _QUICKLY_READ


def all_weights_pay(edges: int, on_host: bool, calls: int = 1) -> bool:
    """Whether preparing every weight costs less than excerpting the seeds' in each call."""
    return edges <= calls * (_QUICKLY_READ if on_host else 2**22)


def epoch_keeps_weights(nodes: int, edges: int, on_host: bool, batches: int, owners: float) -> bool:
    """Whether to prepare all weights for an epoch, and to hash them for each of its mini-batches.

    Each samples from ``owners`` nodes. The host hashes 32 weights while a hop prepares one.
    """
    if on_host and not all_weights_pay(edges, on_host) and 32 * owners < nodes:
        return False
    return batches * owners >= nodes or all_weights_pay(edges, on_host, batches)


def expected_reach(
    seeds: int, fanouts: Iterable[Sequence[int]], degrees: Sequence[float], node_types: int
) -> float:
    """The seeds and the edges that they lead to, if every node had its edge type's mean degree."""
    reach = float(seeds)
    for hop in fanouts:
        pairs = zip(hop, degrees, strict=True)
        reach *= 1 + sum(d if k < 0 else min(k, d) for k, d in pairs) / node_types
    return reach


# The rest says which calls are left to DGL's own kernels. We launch, and on a GPU wait, from Python
# for each hop and edge type where DGL stays in C++, and only a large call earns that back.


def is_small_graph(edges: int) -> bool:
    """A run on the CPU with so few seldom earns back the loading of Numba."""
    return edges < 2**12


def is_hypersparse(nodes: int, edges: int) -> bool:
    """Whether our lists, with an offset for each node, would dwarf the graph."""
    return nodes > max(2**31, edges)


def is_small_hop(seeds: int, on_host: bool) -> bool:
    return seeds < (2**14 if on_host else 2**20)


def is_small_mini_batch(reach: float, edges: int, edge_types: int, weighted: bool) -> bool:
    """On the CPU, by the edges that it is expected to draw of each type."""
    return min(reach, edges) / edge_types < (2**16 if weighted else 2**14)


def is_small_block(edges: int) -> bool:
    """On the CPU. DGL's CUDA build is faster at any size."""
    return edges < 2**16


def is_small_walk(steps: int, on_host: bool, weights: int = 0) -> bool:
    """We prepare all ``weights`` on each call, whereas DGL reads those that it comes across."""
    return steps < (max(2**11, weights // 32) if on_host else 2**23)


def is_small_saint_graph(edges: int, draws_edges: bool) -> bool:
    """On the CPU, where DGL passes over the graph for each subgraph, most slowly to draw edges."""
    return edges < (2**16 if draws_edges else 2**22)


def dgl_cuda_affords(fanout: int) -> bool:
    """DGL's CUDA build allocates the whole fan-out for every seed, whatever its degree."""
    return fanout <= 2**10


def dgl_cuda_resolves(largest_weight: float) -> bool:
    """It ranks edges by ``u ** (1 / weight)`` in float32, which ties at other scales."""
    return 2.0**-3 <= largest_weight <= 2.0**10


def dgl_cuda_draws_from(nodes: int) -> bool:
    """It draws SAINT's nodes with ``torch.multinomial``, which takes no more."""
    return 0 < nodes <= 2**24


def copies_pinned_edges(edges: int, gpu_bytes: int) -> bool:
    """A copy spares each pick the bus, but making it must leave most of the GPU to the model."""
    return edges * _BYTES_PER_EDGE <= gpu_bytes // 4


# The loaders' mini-batches


def is_worth_counting(bound: int) -> bool:
    """Whether a GPU takes longer over room for so many items than to tell how many there are."""
    return bound > 2**22


def repays_own_memory(size: int) -> bool:
    """Whether so many bytes take longer to fault in, or to stage for a GPU, than to look after."""
    return size >= 2**18


def may_pin(size: int, pinned: int) -> bool:
    """Mini-batches that are kept must not lock all memory, which PyTorch never hands back."""
    return size + pinned <= 2 * _GROUP_BYTES


def samples_ahead(items: int, threads: int) -> bool:
    """A smaller draw is mostly Python, for which its thread would only take turns with training."""
    return threads > 1 and items >= 2**16


def are_quickly_read(entries: int) -> bool:
    """The same as ``is_quickly_read`` for all such arrays of a sampler, which has four a type."""
    return entries < 4 * _QUICKLY_READ
