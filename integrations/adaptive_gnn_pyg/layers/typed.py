"""Makes the calls of a layer's edge types as one, where nobody would miss any of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.nn import GATConv, GraphConv, SAGEConv

from adaptive_gnn.capture.eligibility import features_obstacle, index_obstacle
from adaptive_gnn.capture.ownership import has_module_hooks
from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.device import mode
from adaptive_gnn.ir.reducers import MEAN, SUM, Reducer
from adaptive_gnn.layers.linear import affine_of
from adaptive_gnn.layers.typed.blocks import Relation
from adaptive_gnn.layers.typed.gat import Attending, End, gat
from adaptive_gnn.layers.typed.sage import sage
from adaptive_gnn.ops.autograd import wants_gradient
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.layers import attention, inputs
from adaptive_gnn_pyg.layers.unobserved import reducer_of, scores_as_stock


class Call(NamedTuple):
    layer: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]


def is_typed_index(edge_index: Any, device: torch.device) -> bool:
    """One that can be joined with others. It may be empty."""
    return (
        type(edge_index) is Tensor
        and edge_index.dtype is torch.int64
        and edge_index.layout is torch.strided
        and not edge_index.is_nested
        and edge_index.shape[:-1] == (2,)
        and edge_index.device == device
    )


def may_join(edge_index: Any, only_sums: bool = False) -> bool:
    """A replayed step joins only sums, and only edges that have no cached structure."""
    if index_obstacle(edge_index, 2, only_sums):
        return False
    step = mode.replayed_step()
    return step is None or (only_sums and not step.is_static(edge_index))


def _relation(
    x: Tensor, x_dst: Tensor, edge_index: Tensor, weight: Any, lin: Any, *lin_root: Any
) -> Relation | None:
    """Lazy modules draw their weights here, in stock's order."""
    if (near := affine_of(lin, x)) is None:
        return None
    if not lin_root:
        return Relation(edge_index, x, x_dst.shape[0], *near, None, None, weight)
    if (own := affine_of(lin_root[0], x_dst)) is None or own[1] is not None:
        return None
    return Relation(edge_index, x, x_dst.shape[0], *near, x_dst, own[0], weight)


def _sage(layer: Any, x: Tensor, x_dst: Tensor, edge_index: Tensor) -> Relation | None:
    children = layer._modules
    root = (children.get("lin_r"),) if layer.root_weight else ()
    if layer.project:
        return None
    return _relation(x, x_dst, edge_index, None, children.get("lin_l"), *root)


def _graph_conv(
    layer: Any, x: Tensor, x_dst: Tensor, edge_index: Tensor, weight: Any = None
) -> Relation | None:
    if weight is not None and not (
        inputs.is_none_or_vector(weight, edge_index.shape[1], edge_index)
        and weight.dtype is x.dtype
        and not wants_gradient((weight,))
    ):
        return None
    children = layer._modules
    return _relation(
        x, x_dst, edge_index, weight, children.get("lin_rel"), children.get("lin_root")
    )


def _gat(layer: Any, x: Tensor, x_dst: Tensor, edge_index: Tensor) -> Attending | None:
    heads, vectors = attention.heads_of(layer, layer.negative_slope), [layer.att_src, layer.att_dst]
    width, bias = heads.number * heads.depth, layer.bias
    if (
        layer.add_self_loops
        or heads.dropout
        or getattr(layer, "res", None) is not None
        or not scores_as_stock(layer)
        or not attention.has_usable_vectors(layer, edge_index, vectors)
        or not inputs.is_none_or_vector(bias, width if layer.concat else heads.depth, edge_index)
    ):
        return None
    lins, ends = (layer.lin_src, layer.lin_dst) if layer.lin is None else (layer.lin,) * 2, []
    for lin, rows, vector in zip(lins, (x, x_dst), vectors, strict=True):
        affine = affine_of(lin, rows)
        if affine is None or affine[1] is not None or affine[0].shape[0] != width:
            return None
        ends.append(End(rows, affine[0], vector))
    return Attending(edge_index, heads, ends[0], ends[1], bias)


class _Kind(NamedTuple):
    read: Callable[..., Relation | Attending | None]
    reducers: tuple[Reducer, ...]
    names: tuple[str, ...] = ("x", "edge_index")
    """The first arguments of its ``forward``. A call with any other is not served."""


_KINDS = {
    SAGEConv: _Kind(_sage, (SUM, MEAN)),
    GraphConv: _Kind(_graph_conv, (SUM, MEAN), ("x", "edge_index", "edge_weight")),
    GATConv: _Kind(_gat, (SUM,)),
}
_forwards: dict[type, Any] = {}


def register(*seams: Seam) -> None:
    """A layer is grouped only while its ``forward`` is our seam, and so is known code."""
    _forwards.update({seam.owner: seam.replacement for seam in seams if seam.owner in _KINDS})


def _is_called_plainly(layer: Any) -> bool:
    kind, state = type(layer), layer.__dict__
    return (
        kind.forward is _forwards[kind]
        and "forward" not in state
        and state.get("_compiled_call_impl") is None
        and not has_module_hooks(layer)
        and layer.flow == "source_to_target"
    )


def _arguments(call: Call, names: tuple[str, ...]) -> Sequence[Any] | None:
    _, args, kwargs = call
    if kwargs:
        rest = names[len(args) : len(args) + len(kwargs)]
        args = (*args, *map(kwargs.get, rest)) if kwargs.keys() == set(rest) else ()
    return args if 2 <= len(args) <= len(names) else None


def _read(calls: Sequence[Call]) -> tuple[list[Any], Reducer] | None:
    """With the reducer that they share. Features are checked once, though many calls get them."""
    found, shared, device, checked = list[Any](), None, None, set[int]()
    for call in calls:
        layer = call.layer
        if (kind := _KINDS.get(type(layer))) is None or (
            args := _arguments(call, kind.names)
        ) is None:
            return None
        (x, edge_index, *rest), reduce = args, reducer_of(layer, type(layer))
        if device is None:
            if not may_join(edge_index, kind.read is not _gat):
                return None
            shared, device = reduce, edge_index.device
        if not (reduce is shared and reduce in kind.reducers and _is_called_plainly(layer)):
            return None
        if not is_typed_index(edge_index, device):
            return None
        pair = x if type(x) is tuple and len(x) == 2 else (x, x)
        for side in pair:
            if id(side) not in checked:
                if features_obstacle(side, edge_index) or side.dim() != 2 or not side.shape[1]:
                    return None
                checked.add(id(side))
        read = kind.read(layer, *pair, edge_index, *rest)
        if read is None or (found and type(read) is not type(found[0])):
            return None
        found.append(read)
    return None if shared is None else (found, shared)


def together(calls: Sequence[Call], sums: Sequence[Sequence[int]]) -> list[Tensor] | None:
    """For each of ``sums``, the sum of the results of the calls at those positions.

    None if the calls have to be made.
    """
    if not policy.has_many_types(len(calls)) or (read := _read(calls)) is None:
        return None
    found, reduce = read
    targets = [[found[i] for i in places] for places in sums]
    if type(found[0]) is Attending:
        return gat(targets)
    normalised = [
        i for i, (layer, _, _) in enumerate(calls) if type(layer) is SAGEConv and layer.normalize
    ]
    if not normalised:
        return sage(targets, reduce)
    if any(len({(r.num_dst, r.matrix.shape[0]) for r in target}) > 1 for target in targets):
        return None
    if (outs := sage([[relation] for relation in found], reduce)) is None:
        return None
    for i in normalised:
        outs[i] = normalize(outs[i], p=2.0, dim=-1)
    return [sum([outs[i] for i in places[1:]], outs[places[0]]) for places in sums]
