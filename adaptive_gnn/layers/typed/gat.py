"""GAT with one attention for each target, in which every slot has a softmax of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from adaptive_gnn import reporting
from adaptive_gnn.graph import Graph, joined
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.ir.attention import GAT
from adaptive_gnn.ir.rewrites import may_reorder
from adaptive_gnn.layers.attention import Heads
from adaptive_gnn.layers.typed.sums import cat
from adaptive_gnn.ops.edges import Edges
from adaptive_gnn.planning import policy


class End(NamedTuple):
    """Its score is ``(linear(x, matrix) * vector).sum(-1)`` for each head."""

    x: Tensor
    matrix: Tensor
    vector: Tensor


class Attending(NamedTuple):
    """One edge type."""

    edge_index: Tensor
    heads: Heads
    src: End
    dst: End
    bias: Tensor | None


def _graphs(targets: Sequence[Sequence[Attending]]) -> list[Graph] | None:
    """From the sources of each type in turn, to the slots of each destination in turn."""
    layouts, sizes = [], []
    for target in targets:
        rows, count, num_dst, step = 0, 0, target[0].dst.x.shape[0], len(target)
        for place, each in enumerate(target):
            num_edges, num_src = each.edge_index.shape[1], each.src.x.shape[0]
            layouts.append((num_edges, num_src, num_dst, 1, step, rows, place))
            rows, count = rows + num_src, count + num_edges
        sizes.append((count, rows, num_dst * step))

    def derive(ends: Tensor) -> list[Graph]:
        counts = [size[0] for size in sizes]
        sources, destinations = (side.split_with_sizes(counts) for side in ends[0])
        parts = zip(sources, destinations, sizes, strict=True)
        return [joined.graph_of(src, dst, *size[1:]) for src, dst, size in parts]

    indices = [each.edge_index for target in targets for each in target]
    return joined.join(indices, layouts, derive, ("gat", sizes))


def _scoring(ends: Sequence[End], heads: Heads) -> tuple[Tensor, Tensor]:
    """Their matrices, and those that give their scores at once, ``[ends, heads, width]``."""
    matrices = torch.stack([end.matrix for end in ends])
    vectors = cat([end.vector for end in ends]).unsqueeze(3)
    return matrices, (matrices.unflatten(1, heads[:2]) * vectors).sum(2)


def _sources(target: Sequence[Attending], heads: Heads) -> Sequence[Tensor]:
    """The values and the scores."""
    by_width: dict[int, list[End]] = {}
    for each in target:
        by_width.setdefault(each.src.x.shape[1], []).append(each.src)
    both = {
        width: iter(torch.cat(_scoring(ends, heads), 1).unbind())
        for width, ends in by_width.items()
    }
    rows = cat([functional.linear(t.src.x, next(both[t.src.x.shape[1]])) for t in target])
    values, scores = rows.split_with_sizes([heads.number * heads.depth, heads.number], 1)
    return heads.split(values), scores.unsqueeze(2)


def _total(biases: list[Tensor]) -> Tensor:
    """A sum's gradient is one row, expanded. Without the product, all would share its memory."""
    return biases[0] if len(biases) == 1 else torch.stack(biases).mul(1).sum(0)


def _target(graph: Graph, target: Sequence[Attending]) -> Tensor:
    heads, x = target[0].heads, target[0].dst.x
    scores = functional.linear(x, _scoring([each.dst for each in target], heads)[1].flatten(0, 1))
    operands = [*_sources(target, heads), scores.view(graph.num_dst, heads.number, 1)]
    edges, options = Edges(Presumed.of(graph)), (1.0, 0.0, heads.slope)
    slots = edges.attend(GAT, operands, x.dtype, options, lambda: None, False)
    out = slots.reshape(x.shape[0], len(target), heads.number * heads.depth).sum(1)
    if heads.join == "mean":
        out = heads.split(out).mean(1)
    biases = [each.bias for each in target if each.bias is not None]
    return out + _total(biases) if biases else out


def gat(targets: Sequence[Sequence[Attending]]) -> list[Tensor] | None:
    """As :func:`adaptive_gnn.layers.typed.sage.sage`, for types without loops or dropout."""
    types = [each for target in targets for each in target]
    x, work = types[0].src.x, 0
    if not may_reorder(x, types[0].src.matrix):
        return None
    for target in targets:
        for edge_index, heads, src, dst, bias in target:
            tensors = (*src, *dst, x if bias is None else bias)
            if heads != target[0].heads or dst.x is not target[0].dst.x:
                return None
            if any(each.dtype is not x.dtype or each.device != x.device for each in tensors):
                return None
            rows = src.x.shape[0] + dst.x.shape[0]
            work += policy.grouped_work(rows, edge_index.shape[1], src.matrix.shape[0])
    if not policy.repays_joint_attention(x, len(types), len(targets), work):
        return None
    if (graphs := _graphs(targets)) is None:
        return None
    reporting.operator_calls["typed gat", "grouped"] += 1
    return [*map(_target, graphs, targets)]
