"""``NNConv``, ``GMMConv`` and ``FeaStConv``, with no matrix or message per edge."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.conv import feast_conv
from torch_geometric.utils import loop

from adaptive_gnn.capture.eligibility import features_obstacle
from adaptive_gnn.device import mode
from adaptive_gnn.ir.reducers import Reducer
from adaptive_gnn.ir.rewrites import may_reorder
from adaptive_gnn.layers import mixtures
from adaptive_gnn.layers.linear import affine_of, is_linear, product, stages_of
from adaptive_gnn.ops.edges import AnyEdges, Edges
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.indices import usage_of
from adaptive_gnn_pyg.layers import inputs

_GMM_EPS = 1e-15
"""As in ``GMMConv.message``."""


def repays(x: Tensor, edge_index: Tensor, width: int) -> bool:
    usage = None if mode.is_compiling() else usage_of(edge_index)
    return width > 0 and policy.serves_wide_messages(x, edge_index.shape[1], width, usage)


def _edges(layer: Any, sides: inputs.Sides, edge_index: Tensor, width: int) -> AnyEdges | None:
    if not repays(sides.src, edge_index, width):
        return None
    return inputs.edges_of(layer, edge_index, sides.src.shape[0], sides.num_dst)


def _finished(out: Tensor, root: Any, x_dst: Tensor | None, bias: Any) -> Tensor:
    if root is not None and x_dst is not None:
        out = out + product(root, x_dst)
    return out if bias is None else out + bias


def nn_conv(
    layer: Any, reduce: Reducer, x: Any, edge_index: Any, edge_attr: Any = None, size: Any = None
) -> Any:
    sides, stages = inputs.sides_of(layer, x, edge_index, size), stages_of(layer.nn)
    if sides is None or not (reduce.is_linear and is_linear(stages[-1])):
        return None
    if sides.src.shape[1] != layer.in_channels_l:
        return None
    edges = _edges(layer, sides, edge_index, layer.in_channels_l * layer.out_channels)
    if edges is None:
        return None
    if isinstance(edges, Edges):  # a bad id has to be found before the network has run
        edges.source.confirm()
    out = mixtures.edge_conditioned(edges, reduce, sides.src, stages, edge_attr, layer.out_channels)
    return _finished(out, layer.lin if layer.root_weight else None, sides.dst, layer.bias)


def gmm(
    layer: Any, reduce: Reducer, x: Any, edge_index: Any, edge_attr: Any = None, size: Any = None
) -> Any:
    if layer.separate_gaussians or layer.flow != "source_to_target" or not reduce.is_linear:
        return None
    sides, count, outputs = (
        inputs.sides_of(layer, x, edge_index, size),
        layer.kernel_size,
        layer.out_channels,
    )
    if sides is None or not inputs.is_matrix(edge_attr, edge_index):
        return None
    if edge_attr.shape[0] != edge_index.shape[1] or edge_attr.dtype.itemsize == 2:
        return None
    for tensor in (layer.mu, layer.sigma):
        if features_obstacle(tensor, edge_index) or tensor.dtype != edge_attr.dtype:
            return None
        if tuple(tensor.shape) != (count, edge_attr.shape[1]):
            return None
    if not inputs.is_matrix(layer.g, edge_index) or layer.g.shape[1] != count * outputs:
        return None
    edges = _edges(layer, sides, edge_index, count * outputs)
    if edges is None:
        return None
    projected = torch.matmul(sides.src, layer.g).view(-1, count, outputs)
    shares = mixtures.gaussians(edges, edge_attr, layer.mu, 1 / (_GMM_EPS + layer.sigma.pow(2)))
    out = mixtures.mix(edges, reduce, shares, projected)
    return _finished(out, None if sides.dst is None else layer.root, sides.dst, layer.bias)


def feast(layer: Any, reduce: Reducer, x: Any, edge_index: Any) -> Any:
    sides = inputs.sides_of(layer, x, edge_index, None)
    if sides is None or sides.dst is None or not reduce.is_linear:
        return None
    if sides.dst.shape[1] != sides.src.shape[1] or sides.dst.dtype != sides.src.dtype:
        return None
    if layer.add_self_loops and (
        sides.num_dst != sides.src.shape[0]
        or feast_conv.add_self_loops is not loop.add_self_loops
        or feast_conv.remove_self_loops is not loop.remove_self_loops
    ):
        return None
    steering, lin = affine_of(layer.u, sides.src), affine_of(layer.lin, sides.src)
    if steering is None or lin is None or steering[1] is not None or lin[1] is not None:
        return None
    for tensor in (steering[0], lin[0], layer.c):
        if features_obstacle(tensor, edge_index) or not may_reorder(sides.src, tensor):
            return None
    heads, width = layer.heads, lin[0].shape[0]
    if steering[0].shape[0] != heads or tuple(layer.c.shape) != (heads,) or width % heads:
        return None
    edges = _edges(layer, sides, edge_index, width + sides.src.shape[1])
    if edges is None:
        return None
    edges = edges.looped() if layer.add_self_loops else edges
    out = mixtures.feast(edges, reduce, sides.src, sides.dst, (steering[0], layer.c), lin[0])
    return _finished(out, None, None, layer.bias)
