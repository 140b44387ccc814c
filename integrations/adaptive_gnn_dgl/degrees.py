"""Degrees counted once per graph, and the layers' check for nodes without in-edges made once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dgl import DGLGraph
from dgl.base import ALL, is_all
from dgl.nn.pytorch import conv
from torch import Tensor

from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph.ids import building
from adaptive_gnn_dgl import bypass
from adaptive_gnn_dgl.guards import check_ids
from adaptive_gnn_dgl.relations import Refilled, Relation, relation_of
from adaptive_gnn_dgl.replacing import opaque

_CHECKING_LAYERS = (
    "AGNNConv",
    "EdgeConv",
    "GCN2Conv",
    "SGConv",
)
_ALLOW = "_allow_zero_in_degree"


def _is_listed(g: Any, relation: Relation, side: str) -> bool:
    """Whether DGL can read them off, which spares converting a graph that is only sampled from."""
    form = "csc" if side == "v" else "csr"
    return not relation.is_converted and form in g.formats()["created"]


def _all_degrees(original: Callable[..., Tensor], g: Any, side: str, etype: Any) -> Tensor:
    """A copy, since the caller may edit it."""
    if etype is None and len(g.etypes) != 1:
        return original(g)
    relation = relation_of(g._graph, 0 if etype is None else g.get_etype_id(etype))
    if side not in relation.degrees:
        if device_obstacle(relation.device):
            return original(g, ALL, etype)
        if bypass.takes(relation, kind="sum of copies") or _is_listed(g, relation, side):
            counts = original(g, ALL, etype)
        else:
            counts = relation.graph.ids(side).degrees(relation.rows[side])
        if isinstance(relation, Refilled):
            return counts.to(g.idtype, copy=True)
        with building(counts):
            relation.degrees[side] = publish(counts.to(g.idtype))
    return relation.degrees[side].clone()


def _in_degrees(original: Callable[..., Any], g: Any, v: Any = ALL, etype: Any = None) -> Any:
    if is_all(v):
        return _all_degrees(original, g, "v", etype)
    check_ids(v, relation_of(g._graph, g.get_etype_id(etype)).rows["v"], "v")
    return original(g, v, etype)


def _out_degrees(original: Callable[..., Any], g: Any, u: Any = ALL, etype: Any = None) -> Any:
    return _all_degrees(original, g, "u", etype) if is_all(u) else original(g, u, etype)


def reaches_every_node(g: Any) -> bool:
    if not isinstance(g, DGLGraph) or len(g.etypes) != 1:
        return False
    relation = relation_of(g._graph)
    if relation.reaches_every_node is None and isinstance(relation, Refilled):
        relation.reaches_every_node = relation.is_taken_to_reach_every_node()
    elif relation.reaches_every_node is None:
        relation.reaches_every_node = bool(g.in_degrees().all())
    return relation.reaches_every_node


def unchecked_forward(original: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
    """The layer's own check would wait for the GPU, so it is off where it is known to pass.

    Other threads may use the layer, so a stand-in runs, and hands back what it has cached."""
    settings = vars(layer)
    if settings.get(_ALLOW) is not False or not args or not reaches_every_node(args[0]):
        return original(layer, *args, **kwargs)
    stand_in, before = object.__new__(type(layer)), settings | {_ALLOW: True}
    vars(stand_in).update(before)
    out = original(stand_in, *args, **kwargs)
    for name, value in vars(stand_in).items():
        if name not in before or before[name] is not value:
            settings[name] = value
    return out


IN_DEGREES = opaque(DGLGraph, "in_degrees", _in_degrees)
OUT_DEGREES = opaque(DGLGraph, "out_degrees", _out_degrees)
SEAMS = [
    IN_DEGREES,
    OUT_DEGREES,
    *(
        Seam(getattr(conv, name), "forward", unchecked_forward)
        for name in _CHECKING_LAYERS
        if hasattr(conv, name)
    ),
]
