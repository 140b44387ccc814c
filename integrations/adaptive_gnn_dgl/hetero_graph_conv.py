"""``HeteroGraphConv`` over ``SAGEConv`` and ``GraphConv``, with all edge types at once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from dgl.nn.pytorch import conv, hetero
from torch import Tensor

from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.ownership import has_module_hooks, runs_own
from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn.device import mode, scope
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph.ids import building
from adaptive_gnn.ir.reducers import MEAN, NORMALISED_BY_SIDE, SUM, Reducer
from adaptive_gnn.layers.linear import affine_of
from adaptive_gnn.layers.typed import blocks
from adaptive_gnn.layers.typed.sage import sage
from adaptive_gnn.planning import policy
from adaptive_gnn_dgl import core, graph_conv, internals
from adaptive_gnn_dgl.operands import is_dense
from adaptive_gnn_dgl.relations import Refilled, Relation, kept, relation_of

_NORMS = {"none": SUM, "right": MEAN, "both": NORMALISED_BY_SIDE}
_EXACT = (torch.float32, torch.float64)


class _Read(NamedTuple):
    relation: blocks.Relation
    reduce: Reducer
    endings: list[Any]
    """What the module applies to its result."""


def _sage(layer: Any, edge_index: Tensor, x: Tensor, x_dst: Tensor) -> _Read | None:
    drop = layer.feat_drop
    if (
        layer._aggre_type != "mean"
        or not runs_own(layer, conv.SAGEConv, "forward")
        or not runs_own(drop, torch.nn.Dropout, "forward")
        or has_module_hooks(drop)
        or (drop.training and drop.p != 0)
        or (near := affine_of(layer.fc_neigh, x)) is None
        or (own := affine_of(layer.fc_self, x_dst)) is None
        or near[1] is not None
    ):
        return None
    zeroed = (x, near[0]) if layer._in_src_feats > layer._out_feats else (x,)
    relation = blocks.Relation(
        edge_index, x, len(x_dst), near[0], own[1], x_dst, own[0], None, zeroed
    )
    return _Read(relation, MEAN, [f for f in (layer.activation, layer.norm) if f is not None])


def _graph_conv(layer: Any, edge_index: Tensor, x: Tensor, x_dst: Tensor) -> _Read | None:
    if (
        type(layer).forward is not graph_conv.FORWARD.replacement
        or "forward" in vars(layer)
        or layer._norm not in _NORMS
        or not layer._allow_zero_in_degree
    ):
        return None
    weight, bias, outputs = layer.weight, layer.bias, layer._out_feats
    if not is_dense(weight, (x.shape[1], outputs), x.device, (x.dtype,)) or not (
        outputs and (bias is None or is_dense(bias, (outputs,), x.device, (x.dtype,)))
    ):
        return None
    matrix = weight.t()
    zeroed = (x, matrix) if layer._in_feats > outputs else (x,)
    relation = blocks.Relation(edge_index, x, len(x_dst), matrix, bias, zeroed=zeroed)
    return _Read(
        relation, _NORMS[layer._norm], [] if layer._activation is None else [layer._activation]
    )


_READERS = {conv.SAGEConv: _sage, conv.GraphConv: _graph_conv}


def _is_features(x: Any, rows: int, device: torch.device) -> bool:
    is_matrix = type(x) is Tensor and x.dim() == 2 and x.shape[1] > 0
    return is_matrix and is_dense(x, (rows, x.shape[1]), device, _EXACT)


def _sides(g: Any, inputs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    pair = inputs if type(inputs) is tuple and len(inputs) == 2 else (inputs, inputs)
    if not all(type(side) is dict for side in pair):
        raise Declined
    if type(inputs) is tuple or not g.is_block:
        return pair
    if not all(
        type(x) is Tensor and x.dim() == 2 and name in g.dsttypes for name, x in inputs.items()
    ):
        raise Declined
    return inputs, {name: x[: g.number_of_dst_nodes(name)] for name, x in inputs.items()}


def _indices(relations: list[Relation]) -> tuple[Tensor, ...]:
    """An ``edge_index`` for each type."""
    ends = [relation.unchecked_ends() for relation in relations]
    ids = torch.cat([each.src for each in ends] + [each.dst for each in ends]).long()
    counts = [len(each.src) for each in ends]
    return ids.view(2, sum(counts)).split_with_sizes(counts, 1)


def _lasting_indices(relations: list[Relation]) -> tuple[Tensor, ...]:
    with building(relations[0].unchecked_ends().src):
        indices = _indices(relations)
    publish(indices[0])
    return indices


def _read(layer: Any, g: Any, inputs: Any) -> dict[int, _Read]:
    """By the number of each edge type that runs. Anything unusual or wrong is declined."""
    sources, destinations = _sides(g, inputs)
    relations = [relation_of(g._graph, number) for number in range(len(g.canonical_etypes))]
    device, calls, width = relations[0].device, dict[int, tuple[Any, Tensor, Tensor]](), 0
    is_refilled = isinstance(relations[0], Refilled)
    if (
        device_obstacle(device)
        or torch.is_autocast_enabled(device.type)
        or mode.is_intercepted()
        or (
            not is_refilled
            and (mode.replayed_step() or mode.is_capturing(relations[0].device_index))
        )
    ):
        raise Declined
    for number, etype in enumerate(g.canonical_etypes):
        if etype[0] not in sources:
            continue
        if etype[2] not in destinations:
            if sources is destinations:  # DGL's error
                raise Declined
            continue
        module = layer.mod_dict.get(etype, layer.mod_dict.get(etype[1]))
        x, x_dst, rows = sources[etype[0]], destinations[etype[2]], relations[number].rows
        if not (
            type(module) in _READERS
            and not has_module_hooks(module)
            and vars(module).get("_compiled_call_impl") is None
            and _is_features(x, rows["u"], device)
            and _is_features(x_dst, rows["v"], device)
            and x.dtype is x_dst.dtype
        ):
            raise Declined
        calls[number], width = (module, x, x_dst), max(width, x.shape[1])
    work = policy.grouped_work(0, sum([relation.rows["e"] for relation in relations]), width)
    if not (calls and policy.repays_grouping(x, len(calls), 1, work)):  # before the ids are copied
        raise Declined
    found = {}
    if is_refilled:
        with scope.whole_buffers():
            indices = _indices(relations)
    else:
        indices = kept(g._graph, "typed edges", partial(_lasting_indices, relations))
    for number, (module, x, x_dst) in calls.items():
        if (read := _READERS[type(module)](module, indices[number], x, x_dst)) is None:
            raise Declined
        found[number] = read
    return found


def _linear_aggregation(aggregate: Any) -> Any:
    """DGL's own function for a sum or a mean, if it is that."""
    if type(aggregate) is not partial or aggregate.func is not hetero._agg_func:
        return None
    function = aggregate.keywords.get("fn")
    return function if function in (hetero._sum_reduce_func, hetero._mean_reduce_func) else None


def _forward(
    _: Callable[..., Any],
    layer: Any,
    g: Any,
    inputs: Any,
    mod_args: Any = None,
    mod_kwargs: Any = None,
) -> dict[str, Tensor]:
    if not (
        runs_own(layer, hetero.HeteroGraphConv, "_get_module")
        and not (mod_args or mod_kwargs)
        and type(g) in core.GRAPHS
        and policy.has_many_types(len(g.canonical_etypes))
        and internals.are_own()
        and core.calls_ours(g, graph_conv.SKIPPED)
    ):
        raise Declined
    found = _read(layer, g, inputs)
    if len(reducers := {read.reduce for read in found.values()}) > 1:
        raise Declined
    ending_in: dict[str, list[int]] = {name: [] for name in g.dsttypes}
    for number in found:
        ending_in[g.canonical_etypes[number][2]].append(number)
    ending_in = {name: numbers for name, numbers in ending_in.items() if numbers}
    function = _linear_aggregation(layer.agg_fn)
    is_summed = function is not None and not any(read.endings for read in found.values())
    targets = [*ending_in.values()] if is_summed else [[number] for number in found]
    outs = sage([[found[number].relation for number in target] for target in targets], *reducers)
    if outs is None:
        raise Declined
    if is_summed:
        is_mean = function is hetero._mean_reduce_func
        pairs = zip(ending_in.items(), outs, strict=True)
        return {name: out / len(own) if is_mean else out for (name, own), out in pairs}
    results = dict(zip(found, outs, strict=True))
    for number, read in found.items():
        for ending in read.endings:
            results[number] = ending(results[number])
    return {name: layer.agg_fn([results[n] for n in own], name) for name, own in ending_in.items()}


SEAMS = [Seam(hetero.HeteroGraphConv, "forward", _forward)]
