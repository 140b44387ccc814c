"""The pass that joins extraction, computing and selection, so that less is built in between."""

from __future__ import annotations

import torch
from torch import fx
from torch.fx import Node

from adaptive_gnn.sampling.programs import compute, nodes, select
from adaptive_gnn.sampling.programs.nodes import add, args_of, form_of, is_static


def _static_origin(value: Node) -> Node | None:
    """The value of the whole graph that this is a part of, if that never changes."""
    if value.target is compute.restrict and is_static(origin := args_of(value)[2]):
        assert isinstance(origin, Node)
        return origin
    return None


def _compute_after_selecting(node: Node) -> Node | None:
    """What is needed only of a selection is computed only there."""
    if node.target is not compute.restrict:
        return None
    (frame, side, value, origin), graph, form = args_of(node), node.graph, form_of(node)
    if value.target in (compute.restrict, compute.read, compute.ones):
        if is_static(value) and value.target is compute.read:
            return None
        return add(graph, value.target, frame, *value.args[1:], form=form)
    if value.target is not compute.apply or is_static(value) or len(value.users) > 1:
        return None
    _, _, name, sides, operands, keywords = value.args
    operands = tuple(
        add(graph, compute.restrict, frame, own, other, origin, form=form_of(other))
        if own
        else other
        for other, own in zip(operands, sides, strict=True)
    )
    return add(graph, compute.apply, frame, side, name, sides, operands, keywords, form=form)


def _pick_in_place(node: Node) -> Node | None:
    if node.target is not select.pick_edges:
        return None
    frame, probs, *options = args_of(node)
    if frame.target is not select.extract:
        return None
    if probs is not None:
        if (origin := _static_origin(probs)) is None:
            return None
        probs = add(node.graph, select.prepare, frame.args[0], origin)
    return add(node.graph, select.pick_in_place, frame, probs, *options)


def _sum_in_place(node: Node) -> Node | None:
    if node.target is not compute.reduce:
        return None
    (frame, per, how, value, _), form = args_of(node), form_of(node)
    if (frame.target, per, how, form.shape) != (select.extract, "src", "sum", ()):
        return None
    # The scan adds in float64, which counts exactly but would round large integers.
    if form_of(value).dtype not in (torch.float32, torch.float64, torch.bool):
        return None
    if (origin := _static_origin(value)) is None:
        return None
    packed = add(node.graph, compute.given, frame.args[0], "edge", origin, form=form)
    return add(node.graph, compute.sum_columns, frame, per, packed, form.dtype, form=form)


def _aggregate(node: Node) -> Node | None:
    if node.target is not compute.reduce:
        return None
    frame, per, how, value, _ = args_of(node)
    if per == "layer" or value.target is not compute.apply or len(value.users) > 1:
        return None
    _, _, name, sides, operands, _ = value.args
    dtypes = [form_of(other).dtype for other in operands if nodes.is_attached(other)]
    if name == "dot" or not compute.is_message(name, sides, dtypes):
        return None
    args = frame, per, how, name, sides, operands
    return add(node.graph, compute.aggregate, *args, form=form_of(node))


def fuse(graph: fx.Graph) -> None:
    # In this order, since the third would take apart the patterns that the first two look for.
    for rule in (_pick_in_place, _sum_in_place, _compute_after_selecting, _aggregate):
        changed = True
        while changed:
            changed = False
            for node in list(graph.nodes):
                if node.users:
                    with graph.inserting_before(node):
                        new = rule(node)
                    if new is not None:
                        nodes.substitute(node, new)
                        changed = True
