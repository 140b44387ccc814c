"""``HeteroConv``, whose calls for each edge type are made as one."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.conv import hetero_conv

from adaptive_gnn.capture.ownership import home
from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.layers.typed import Call, together

_ABSENT = object()


def _argument(values: dict[Any, Any], edge_type: tuple[str, str, str]) -> Any:
    src, _, dst = edge_type
    if edge_type in values:
        return values[edge_type]
    if src == dst and src in values:
        return values[src]
    return (values.get(src), values.get(dst)) if src in values or dst in values else _ABSENT


def forward(_: Any, layer: Any, /, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
    """A subclass may call it too, as stock's calls no method of the layer."""
    given = (*args, *kwargs.values())
    if not (
        policy.has_many_types(len(layer.convs))
        and all(type(values) is dict for values in given)
        and all(name.endswith("_dict") for name in kwargs)
        and home(hetero_conv.group) == hetero_conv.__name__
    ):
        raise Declined
    calls: list[Call] = []
    places: dict[str, list[int]] = {}
    for edge_type, conv in layer.convs.items():
        if type(edge_type) is not tuple or len(edge_type) != 3:
            raise Declined
        if any(edge_type in values for values in given):
            by_place = [_argument(values, edge_type) for values in args]
            by_name = {name[:-5]: _argument(values, edge_type) for name, values in kwargs.items()}
            places.setdefault(edge_type[2], []).append(len(calls))
            calls.append(
                Call(
                    conv,
                    [value for value in by_place if value is not _ABSENT],
                    {name: value for name, value in by_name.items() if value is not _ABSENT},
                )
            )
    aggr = layer.aggr
    is_summed = aggr in ("sum", "mean")
    outs = together(calls, [*places.values()] if is_summed else [[i] for i in range(len(calls))])
    if outs is None:
        raise Declined
    if not is_summed:
        return {dst: hetero_conv.group([outs[i] for i in own], aggr) for dst, own in places.items()}
    pairs = zip(places.items(), outs, strict=True)
    return {dst: _reduced(out, aggr, len(own)) for (dst, own), out in pairs}


def _reduced(total: Tensor, aggr: str, count: int) -> Tensor:
    """In the type that stock's reduction has, which autocast may widen."""
    if count > 1 and torch.is_autocast_enabled(total.device.type):
        total = getattr(torch, aggr)(total.unsqueeze(0), dim=0)
    return total / count if count > 1 and aggr == "mean" else total
