"""Edge features in both kinds of GAT, whose self loops are replaced by new ones."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import loop

from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.ids import building
from adaptive_gnn.ops.attention import project
from adaptive_gnn.ops.columns import linear
from adaptive_gnn_pyg.layers.heads import folded, per_head
from adaptive_gnn_pyg.layers.ordering import may_reorder
from adaptive_gnn_pyg.layers.unobserved import affine_of

_SLICES = 8


def _as_matrix(attr: Tensor) -> Tensor:
    return attr.view(-1, 1) if attr.dim() == 1 else attr


def edge_features(layer: Any, graph: Graph, edge_index: Tensor, attr: Tensor) -> Tensor:
    """A matrix with a row for each edge of the graph that the layer walks."""
    if layer.add_self_loops:
        count = min(graph.num_src, graph.num_dst)
        others = loop.remove_self_loops(edge_index, attr)
        attr = loop.add_self_loops(*others, layer.fill_value, count)[1]
    return _as_matrix(attr)


def edge_scores(layer: Any, graph: Graph, edge_index: Tensor, attr: Tensor) -> Tensor:
    """``GATConv``'s number for each head of each edge that it walks."""
    affine = affine_of(layer.lin_edge, _as_matrix(attr))
    if affine is None or affine[1] is not None or not may_reorder(attr, affine[0]):
        projected = layer.lin_edge(edge_features(layer, graph, edge_index, attr))
        return project(per_head(layer, projected), layer.att_edge)[1]
    matrix, count = folded(layer, affine[0], layer.att_edge), min(graph.num_src, graph.num_dst)
    if (
        not layer.add_self_loops
        or (attr.requires_grad and torch.is_grad_enabled())  # its gradient is as large as a copy
        or (isinstance(layer.fill_value, str) and graph.dst.highest >= count)  # which raises
    ):
        return linear(edge_features(layer, graph, edge_index, attr), matrix).unsqueeze(-1)
    if matrix.requires_grad and not _is_narrow(layer, attr):
        attr = attr.clone()  # stock backward reads a copy too
    kept, ends = _without_loops(graph)
    if isinstance(layer.fill_value, str):
        fill = loop.scatter(attr, ends, 0, count + 1, layer.fill_value)[:count]
    else:
        fill = loop.compute_loop_attr(edge_index, attr, count, False, layer.fill_value)
    scores = _kept_scores(layer, _as_matrix(attr), matrix, kept)
    return torch.cat([scores, linear(_as_matrix(fill), matrix)]).unsqueeze(-1)


def _is_narrow(layer: Any, attr: Tensor) -> bool:
    return _as_matrix(attr).shape[1] < layer.out_channels


def _kept_scores(layer: Any, attr: Tensor, matrix: Tensor, kept: Tensor | None) -> Any:
    """Backward reads a copy of the kept rows, as in stock code, if they are narrow."""
    if matrix.requires_grad and _is_narrow(layer, attr):
        return linear(attr.clone() if kept is None else attr.index_select(0, kept), matrix)
    return linear(attr, matrix) if kept is None else _KeptProduct.apply(attr, matrix, kept)


def _without_loops(graph: Graph) -> tuple[Tensor | None, Tensor]:
    """The edges that are no loops, unless all are; and the destinations, a spare one for loops."""
    found: tuple[Tensor | None, Tensor] | None = graph.derived.get("without loops")
    if found is None:
        with building(dst := graph.dst.values):
            is_kept = graph.ids("u").values != dst
            kept = is_kept.nonzero().squeeze(1)
            ends = torch.where(is_kept, dst, min(graph.num_src, graph.num_dst)).long()
        found = (publish(kept) if len(kept) < graph.num_edges else None, publish(ends))
        graph.derived["without loops"] = found
    return found


class _KeptProduct(torch.autograd.Function):
    """``linear(attr[kept], matrix)`` for a constant ``attr``, which is never copied whole.

    The other rows may hold NaN, so a factor of zero would not keep them out of the gradient.
    """

    @staticmethod
    def forward(ctx: Any, attr: Tensor, matrix: Tensor, kept: Tensor) -> Tensor:
        ctx.save_for_backward(attr, kept)
        ctx.set_materialize_grads(False)
        return linear(attr, matrix).index_select(0, kept)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, Any, None]:
        if grads[0] is None:
            return None, None, None
        attr, kept = ctx.saved_tensors
        slices = zip(grads[0].chunk(_SLICES), kept.chunk(_SLICES), strict=True)
        return None, sum(grad.T @ attr.index_select(0, rows) for grad, rows in slices), None
