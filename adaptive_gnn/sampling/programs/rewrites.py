"""The passes that rewrite a program's steps. None changes what it samples."""

from __future__ import annotations

import torch
from torch import fx
from torch.fx import Node

from adaptive_gnn.sampling.programs import compute, nodes, ordered, relations, select
from adaptive_gnn.sampling.programs.nodes import add, args_of, form_of, frame_of, is_static, side_of


def merge_repeats(graph: fx.Graph) -> None:
    """Keeps one of equal steps, also across layers. Two draws differ in their labels, and stay."""
    seen: dict[tuple[object, str], fx.Node] = {}
    for node in graph.nodes:
        if node.op == "call_function":
            # Unlike equality, the text tells 1 from 1.0 and 0.0 from -0.0.
            first = seen.setdefault((node.target, repr(node.args)), node)
            if first is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)


def _can_move(node: Node, movable: set[Node]) -> bool:
    if not nodes.is_attached(node) or frame_of(node).target is not select.extract:
        return False
    if side_of(node) == "edge" and form_of(node).shape:  # features for all edges are too large
        return False
    # A destination has all of its edges in the frontier's columns, but a source has not.
    local = node.target in (compute.restrict, compute.read, compute.ones, compute.apply)
    if not (local or (node.target is compute.reduce and side_of(node) == "dst")):
        return False
    inputs = [other for other in node.all_input_nodes if other is not frame_of(node)]
    return all(other in movable or is_static(other) for other in inputs)


def _on_whole(node: Node, whole: Node, moved: dict[Node, Node]) -> Node:
    if is_static(node):
        return node
    if node.target is compute.restrict:
        value: Node = args_of(node)[2]
        return value
    if node not in moved:
        rest = fx.map_arg(node.args[1:], lambda other: _on_whole(other, whole, moved))
        assert callable(node.target)
        moved[node] = add(node.graph, node.target, whole, *rest, form=form_of(node))
    return moved[node]


def hoist(graph: fx.Graph) -> None:
    """Moves work from the frontier's columns to the whole graph, where it runs once.

    Only what follows from the graph and the sampler's copies moves. A parameter can change unseen.
    """
    movable: set[Node] = set()
    for node in graph.nodes:
        if _can_move(node, movable):
            movable.add(node)
    for node in reversed(list(graph.nodes)):
        if node in movable and node.users and node.target is not compute.restrict:
            frame, side = frame_of(node), side_of(node)
            whole = nodes.lineage(frame)[-1]
            with graph.inserting_before(node):
                args = frame, side, _on_whole(node, whole, {}), whole
                new = add(graph, compute.restrict, *args, form=form_of(node))
            nodes.substitute(node, new)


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
    is_uniform_in_window = frame.target is ordered.until_in_place and probs is None
    if frame.target is not select.extract and not is_uniform_in_window:
        return None
    if probs is not None:
        if (origin := _static_origin(probs)) is None:
            return None
        probs = add(node.graph, select.prepare, frame.args[0], origin)
    return add(node.graph, select.pick_in_place, frame, probs, *options)


def _pick_runs_in_place(node: Node) -> Node | None:
    if node.target is not relations.pick_edges:
        return None
    frame, probs, *options = args_of(node)
    if frame.target is not select.extract or probs is not None:
        return None
    runs = add(node.graph, relations.find_runs, frame.args[0])
    return add(node.graph, relations.pick_in_place, frame, runs, *options)


def _order_in_place(node: Node) -> Node | None:
    if node.target not in (ordered.keep_until, ordered.keep_top):
        return None
    frame, values, *options = args_of(node)
    if frame.target is select.extract and (origin := _static_origin(values)) is not None:
        timeline = add(node.graph, ordered.sort_lists, frame.args[0], origin)
    elif frame.target is ordered.until_in_place and node.target is ordered.keep_top:
        timeline = frame.args[1]
        if _formula(values) != _formula(timeline.args[1]):
            return None
    else:
        return None
    if node.target is ordered.keep_until:
        return add(node.graph, ordered.until_in_place, frame, timeline, *options)
    return add(node.graph, ordered.top_in_place, frame, timeline, *options)


def _formula(value: object) -> str:
    """Equal for values that agree wherever both are defined, whichever frames they lie on."""
    if isinstance(value, Node) and value.target is compute.restrict:
        return _formula(value.args[2])
    if isinstance(value, Node) and value.target in (compute.read, compute.apply):
        return repr(fx.map_arg(value.args[1:], _formula))
    return repr(value)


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
    """Joins extraction, computing and selection, so that less is built in between."""
    # These come first, since computing after selecting takes apart the patterns that they look for.
    in_place = _order_in_place, _pick_in_place, _pick_runs_in_place, _sum_in_place
    for rule in (*in_place, _compute_after_selecting, _aggregate):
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
