"""``NNConv`` with no matrix per edge, and ``GMMConv`` with no offset per edge and kernel.

Anything unusual or wrong takes the layer's own code, and gets its errors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from dgl import function
from dgl.nn.pytorch import conv
from dgl.utils import expand_as_pair
from torch import Tensor

from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.device import mode
from adaptive_gnn.ir.reducers import MEAN, SUM, Reducer
from adaptive_gnn.layers import mixtures
from adaptive_gnn.layers.linear import affine_of, is_linear, product, stages_of
from adaptive_gnn.ops.edges import Edges
from adaptive_gnn.planning import policy
from adaptive_gnn_dgl import core, degrees
from adaptive_gnn_dgl.joint import as_operator
from adaptive_gnn_dgl.operands import is_dense
from adaptive_gnn_dgl.relations import relation_of

_SKIPPED = (core.UPDATE_ALL, degrees.IN_DEGREES)
_REDUCERS = {function.sum: SUM, function.mean: MEAN}


class _Call(NamedTuple):
    edges: Edges
    reduce: Reducer
    src: Tensor
    dst: Any


def _call(layer: Any, g: Any, feat: Any, reducer: Any, width: int) -> _Call | None:
    """Stock code holds ``width`` numbers for each edge."""
    x = feat[0] if type(feat) is tuple and len(feat) == 2 else feat
    if reducer not in _REDUCERS or not core.frames_of(g) or "parametrizations" in layer._modules:
        return None
    relation = relation_of(g._graph)
    rows, device = relation.rows, relation.device
    is_plain = (
        core.calls_ours(g, _SKIPPED)
        and is_dense(x, (rows["u"], layer._in_src_feats), device, (torch.float32, torch.float64))
        and rows["e"] * width > 0
        and not torch.is_autocast_enabled(device.type)
        and not device_obstacle(device)
        and not mode.is_intercepted()
        and (relation.is_converted or not mode.is_capturing(relation.device_index))
        and policy.serves_wide_messages(x, rows["e"], width, relation.usage)
    )
    return _Call(relation.edges, _REDUCERS[reducer], *expand_as_pair(feat, g)) if is_plain else None


def _finished(layer: Any, call: _Call, out: Tensor) -> Tensor:
    out = as_operator(out)
    if layer.res_fc is not None:
        out = out + layer.res_fc(call.dst)
    return out if layer.bias is None else out + layer.bias


def _nn_conv(layer: Any, graph: Any, feat: Any, efeat: Any) -> Tensor | None:
    stages, outputs = stages_of(layer.edge_func), layer._out_feats
    if not is_linear(stages[-1]):
        return None
    call = _call(layer, graph, feat, layer.reducer, layer._in_src_feats * outputs)
    if call is None:
        return None
    out = mixtures.edge_conditioned(call.edges, call.reduce, call.src, stages, efeat, outputs)
    return _finished(layer, call, out)


def _gmm(layer: Any, graph: Any, feat: Any, pseudo: Any) -> Tensor | None:
    count, outputs, dims = layer._n_kernels, layer._out_feats, layer._dim
    call = _call(layer, graph, feat, layer._reducer, count * dims)
    if call is None or not (layer._allow_zero_in_degree or degrees.reaches_every_node(graph)):
        return None
    fc, like = affine_of(layer.fc, call.src), (call.src.device, (call.src.dtype,))
    if fc is None or not (
        is_dense(fc[0], (count * outputs, call.src.shape[1]), *like)
        and is_dense(pseudo, (call.edges.rows("e"), dims), *like)
        and is_dense(layer.mu, (count, dims), *like)
        and is_dense(layer.inv_sigma, (count, dims), *like)
    ):
        return None
    projected = product(layer.fc, call.src).view(-1, count, outputs)
    shares = mixtures.gaussians(call.edges, pseudo, layer.mu, layer.inv_sigma**2)
    return _finished(layer, call, mixtures.mix(call.edges, call.reduce, shares, projected))


def _seam(kind: Any, whole: Callable[..., Tensor | None]) -> Seam:
    def forward(original: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
        out = whole(layer, *args, **kwargs)
        return degrees.unchecked_forward(original, layer, *args, **kwargs) if out is None else out

    return Seam(kind, "forward", forward)


SEAMS = [_seam(conv.NNConv, _nn_conv), _seam(conv.GMMConv, _gmm)]
