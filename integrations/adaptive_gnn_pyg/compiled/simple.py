"""``GCNConv``, ``SAGEConv`` and ``GINConv``. None leaves a call to the layer's own code."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize
from torch_geometric.nn.conv import gcn_conv

from adaptive_gnn.ir.expression import load
from adaptive_gnn.ops import custom
from adaptive_gnn.ops.custom.snapshot import snapshot
from adaptive_gnn_pyg.compiled import inputs
from adaptive_gnn_pyg.layers.ordering import projects_together
from adaptive_gnn_pyg.layers.unobserved import is_plain

_LINEAR = ("sum", "mean")
_NORMALISED = repr(("mul", ("mul", load(0), load(1)), load(2)))


def _is_learnt(matrix: Tensor) -> bool:
    return torch.is_grad_enabled() and matrix.requires_grad


def _widths(x: Tensor, matrix: Tensor) -> tuple[int, int]:
    """The features that a step sums if it projects first, and if it sums first."""
    projected, summed = matrix.shape
    is_one_way = _is_learnt(matrix) and not x.requires_grad
    return projected * (2 if is_one_way else 1), summed


def _projects_first(x: Tensor, affine: tuple[Tensor, Tensor | None] | None) -> bool:
    if affine is None:
        return False
    projected, summed = _widths(x, affine[0])
    return 11 * projected < 10 * summed


def _normalised(layer: Any, edge_index: Tensor, weight: Tensor, count: Any) -> tuple[Any, Tensor]:
    """``gcn_norm`` of given weights, with no shape that depends on the ids."""
    edges = inputs.edges_of(layer, edge_index, count, count, layer.add_self_loops)
    if layer.add_self_loops:
        src, dst = edge_index[0], edge_index[1]
        node = torch.where((src == dst) & (src >= 0) & (src < count), src, count)
        loops = weight.new_full((count + 1,), 2.0 if layer.improved else 1.0)
        weight = torch.cat([weight, loops.index_put((node,), weight)[:count]])
    factor = custom.apply(edges, custom.COPY, (weight,), "e", (), "v", "sum", weight.dtype).pow(
        -0.5
    )
    factor = factor.masked_fill(factor == torch.inf, 0)
    tensors = (factor, weight, factor)
    return edges, custom.apply(edges, _NORMALISED, tensors, "uev", (), "e", "none", weight.dtype)


def gcn(layer: Any, reduce: str, x: Any, edge_index: Any, edge_weight: Any = None) -> Tensor | None:
    if reduce != "sum" or isinstance(x, (tuple, list)):
        return None
    if inputs.sides(layer, x, edge_index, None) is None:
        return None
    if edge_weight is not None and not inputs.is_per_edge(edge_weight, edge_index):
        return None
    count, kind, bias = x.shape[0], "sum", layer.bias
    is_kept = layer.cached or layer._cached_edge_index is not None
    if layer.normalize and layer.add_self_loops and not is_kept:
        edge_index = snapshot(edge_index)
    edges = inputs.edges_of(layer, edge_index, count, count)
    if layer.normalize and is_kept:
        if layer._cached_edge_index is None:
            options = (count, layer.improved, layer.add_self_loops, layer.flow, x.dtype)
            layer._cached_edge_index = gcn_conv.gcn_norm(edge_index, edge_weight, *options)
        edge_index, edge_weight = layer._cached_edge_index
        if not inputs.is_edge_index(edge_index):
            return None
        edges = inputs.edges_of(layer, edge_index, count, count)
    elif layer.normalize and edge_weight is not None:
        edges, edge_weight = _normalised(layer, edge_index, edge_weight, count)
    elif layer.normalize:  # `improved` then has no effect in PyG
        kind = "normalised with loops" if layer.add_self_loops else "normalised"
    if edge_weight is None and (bias is None or bias.dtype == x.dtype):
        affine = inputs.reorderable(layer.lin, x)
        if affine is not None and affine[1] is None:
            projected, summed = _widths(x, affine[0])
            is_safe = kind == "normalised with loops" or not _is_learnt(affine[0])
            if is_safe and 10 * projected > 11 * summed:
                return linear(custom.convolve(edges, kind, x), affine[0], bias)
    dtype = None if kind == "sum" else x.dtype
    return custom.convolve(edges, kind, layer.lin(x), edge_weight, bias=bias, dtype=dtype)


def _projected_sage(layer: Any, edges: custom.Edges, reduce: str, x: Tensor) -> Any:
    """For a layer that narrows its input."""
    near = inputs.reorderable(layer.lin_l, x) if reduce in _LINEAR else None
    if near is None or not _projects_first(x, near):
        return None
    matrix, bias = near
    own = inputs.reorderable(layer.lin_r, x) if layer.root_weight else None
    # The NaN of a node that sends nothing may reach a gradient only if the root's has it too.
    if _is_learnt(matrix) and not (own is not None and _is_learnt(own[0])):
        return None
    root: Tensor | None
    is_alike = own is not None and own[1] is None and own[0].shape == matrix.shape
    if own is not None and is_alike and projects_together(matrix):
        both = linear(x, torch.cat([matrix, own[0]]))
        projected, root = [half.contiguous() for half in both.chunk(2, 1)]
    else:
        projected, root = linear(x, matrix), layer.lin_r(x) if layer.root_weight else None
    return custom.convolve(edges, reduce, projected, root=root, bias=bias)


def sage(layer: Any, reduce: str, x: Any, edge_index: Any, size: Any = None) -> Tensor | None:
    sides = inputs.sides(layer, x, edge_index, size)
    if sides is None or not inputs.has_our_ties(reduce, edge_index.device):
        return None
    x_src, x_dst, num_dst = sides
    edges = inputs.edges_of(layer, edge_index, x_src.shape[0], num_dst)
    if layer.project:
        x_src = layer.lin(x_src).relu()
    out = _projected_sage(layer, edges, reduce, x_src) if x_src is x_dst else None
    if out is None:
        out = layer.lin_l(custom.convolve(edges, reduce, x_src))
        if layer.root_weight and x_dst is not None:
            out = out + layer.lin_r(x_dst)
    return normalize(out, p=2.0, dim=-1) if layer.normalize else out


def gin(layer: Any, reduce: str, x: Any, edge_index: Any, size: Any = None) -> Any:
    sides = inputs.sides(layer, x, edge_index, size)
    if sides is None or not inputs.has_our_ties(reduce, edge_index.device):
        return None
    (x_src, x_dst, num_dst), eps, net = sides, layer.eps, layer.nn
    edges = inputs.edges_of(layer, edge_index, x_src.shape[0], num_dst)
    is_scalar = inputs.is_features(eps, edge_index, 1) and eps.shape[0] == 1
    if x_dst is not x_src or reduce not in _LINEAR or not is_scalar:
        out = custom.convolve(edges, reduce, x_src)
        return net(out if x_dst is None else out + (1 + eps) * x_dst)
    modules = list(net) if type(net) is torch.nn.Sequential and is_plain(net) else [net]
    affine = inputs.reorderable(modules[0], x_src) if modules and eps.dtype == x_src.dtype else None
    if affine is None or layer.initial_eps < -1 or not _projects_first(x_src, affine):
        return net(custom.convolve(edges, reduce, x_src, eps=eps))
    out = custom.convolve(edges, reduce, linear(x_src, affine[0]), eps=eps, bias=affine[1])
    for module in modules[1:]:
        out = module(out)
    return out
