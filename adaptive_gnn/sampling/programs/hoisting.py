"""The pass that moves work from the frontier's columns to the whole graph, where it runs once.

Only what follows from the graph and the sampler's own copies moves. A parameter can change unseen.
"""

from __future__ import annotations

from torch import fx
from torch.fx import Node

from adaptive_gnn.sampling.programs import compute, nodes, select
from adaptive_gnn.sampling.programs.nodes import args_of, form_of, frame_of, is_static, side_of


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
        moved[node] = nodes.add(node.graph, node.target, whole, *rest, form=form_of(node))
    return moved[node]


def hoist(graph: fx.Graph) -> None:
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
                new = nodes.add(graph, compute.restrict, *args, form=form_of(node))
            nodes.substitute(node, new)
