"""Neighbours, walks and subgraphs, on our samplers. They read the matrix's own arrays."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from adaptive_gnn import checks, reporting
from adaptive_gnn.capture.entries import order_of
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.algorithms.shadow import reach_with_repeats
from adaptive_gnn.sampling.numbering import label_in_place, relabel
from adaptive_gnn.sampling.one_hop import Edges, Picks, sample_hop
from adaptive_gnn.sampling.randomness import make_key
from adaptive_gnn.sampling.subgraphs import induced_by_sets
from adaptive_gnn.sampling.walks import walk
from adaptive_gnn_torch.stand_ins.sparse import utils
from adaptive_gnn_torch.stand_ins.sparse.selection import check_square
from adaptive_gnn_torch.stand_ins.sparse.tensor import SparseTensor, build, method

OPERATOR = "torch_sparse sample"


def _lists(rowptr: Tensor, col: Tensor, rows: Tensor | None = None) -> Adjacency:
    """Safe to read in these ``rows``, or in all. A mini-batch cannot afford to check ``col``,
    so the callers never use its ids as places."""
    col = checks.index(utils.vector(col, "col"), "col")
    rowptr = utils.vector(rowptr, "rowptr", col)
    starts, ends = rowptr[:-1], rowptr[1:]
    if rows is not None:
        starts, ends = starts.index_select(0, rows), ends.index_select(0, rows)
    lists = Adjacency(rowptr, col, None, len(rowptr) - 1)
    lists.max_degree = utils.longest_span(starts, ends, len(col), "rowptr")
    reporting.operator_calls[OPERATOR, col.device.type] += 1
    return lists


def _nodes(ids: Tensor, rowptr: Tensor, name: str) -> Tensor:
    ids = utils.vector(ids, name).to(rowptr.device)
    utils.extent(ids, len(rowptr) - 1, name)
    return ids


def _hop(rowptr: Tensor, col: Tensor, rows: Tensor, fanout: int, replace: bool) -> Picks:
    lists = _lists(rowptr, col, rows)
    return sample_hop(lists, rows, max(fanout, -1), make_key(), replace=replace)


def _among(rowptr: Tensor, col: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The entries between these nodes: the places of both ends among them, and their own."""
    picks = _hop(rowptr, col, nodes, -1, False)
    label_in_place(picks.neighbours, nodes, None)
    kept = Edges(*picks[:3]).at((picks.neighbours < len(nodes)).nonzero()[:, 0])
    return kept.owners, kept.neighbours, kept.edge_ids


@method()
def sample(src: SparseTensor, num_neighbors: int, subset: Tensor | None = None) -> Tensor:
    """So many columns for each row, with replacement. An empty row gives its own number."""
    rowptr, col, _ = src.csr()
    rows = torch.arange(src.size(0)) if subset is None else subset
    rows = _nodes(rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows, rowptr, "subset")
    picks = _hop(rowptr, col, rows, checks.size(num_neighbors, "num_neighbors"), True)
    out = rows.unsqueeze(1).repeat(1, num_neighbors)
    return out.masked_scatter_((picks.offsets.diff() > 0).unsqueeze(1), picks.neighbours)


@method()
def sample_adj(
    src: SparseTensor, subset: Tensor, num_neighbors: int, replace: bool = False
) -> tuple[SparseTensor, Tensor]:
    """The sampled entries of these rows, and the node of each column: ``subset``, then the new."""
    rowptr, col, _ = src.csr()
    subset = _nodes(subset, rowptr, "subset")
    picks = _hop(rowptr, col, subset, num_neighbors, replace)
    nodes, col = relabel(picks.neighbours, subset)
    sizes = (len(subset), len(nodes))
    order = order_of(picks.owners, col, sizes)
    col, rowptr = col.index_select(0, order), picks.offsets.long()
    value = src.storage.values_at(picks.edge_ids.index_select(0, order))
    return build(sizes, row=picks.owners, rowptr=rowptr, col=col, value=value), nodes.clone()


@method()
def saint_subgraph(src: SparseTensor, node_idx: Tensor) -> tuple[SparseTensor, Tensor]:
    """The matrix among these nodes, and the places of its entries in ``src``."""
    rowptr, col, _ = src.csr()
    row, col, entries = _among(rowptr, col, _nodes(node_idx, rowptr, "node_idx"))
    value = src.storage.values_at(entries)
    return build((len(node_idx),) * 2, row=row, col=col, value=value), entries


@method()
def random_walk(src: SparseTensor, start: Tensor, walk_length: int) -> Tensor:
    """``[len(start), walk_length + 1]``. A walk stays at a node whose row is empty."""
    check_square(src, "a random walk")
    rowptr, col, _ = src.csr()
    start = _nodes(start, rowptr, "start")
    return walk(_lists(rowptr, col), start, walk_length, make_key(), dead_end="stay").nodes


def neighbor_sample(
    colptr: Tensor,
    row: Tensor,
    input_node: Tensor,
    num_neighbors: Sequence[int],
    replace: bool,
    directed: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The nodes, then each edge's source, target and place. Undirected: all their edges."""
    nodes, done = _nodes(input_node, colptr, "input_node"), 0
    hops = [(nodes[:0],) * 3]
    for fanout in num_neighbors:
        picks = _hop(colptr, row, _nodes(nodes[done:], colptr, "row"), fanout, replace)
        targets, done = picks.owners + done, len(nodes)
        nodes, sources = relabel(picks.neighbours, nodes)
        hops.append((targets, sources, picks.edge_ids))
    if not directed:
        hops = [_among(colptr, row, _nodes(nodes, colptr, "row"))]
    targets, sources, places = map(torch.cat, zip(*hops, strict=True))
    return nodes, sources, targets, places


def ego_k_hop_sample_adj(
    rowptr: Tensor, col: Tensor, idx: Tensor, depth: int, num_neighbors: int, replace: bool
) -> tuple[Tensor, ...]:
    """A subgraph for each root: ``rowptr``, ``col``, nodes, entries, bounds and roots."""
    lists, roots = _lists(rowptr, col), _nodes(idx, rowptr, "idx")
    size = utils.extent(col, lists.num_rows, "col")
    keys = reach_with_repeats(lists, roots, depth, max(num_neighbors, -1), make_key(), replace)
    nodes, bases = keys % size, torch.arange(len(roots) + 1, device=col.device) * size
    edges = induced_by_sets(lists, nodes, keys // size)
    places = torch.searchsorted(keys, bases), torch.searchsorted(keys, bases[:-1] + roots)
    return utils.ind2ptr(edges.owners, len(nodes)), edges.neighbours, nodes, edges.edge_ids, *places
