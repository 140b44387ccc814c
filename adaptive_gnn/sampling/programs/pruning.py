"""The passes that remove dead and repeated work."""

from __future__ import annotations

from torch import fx


def remove_dead(graph: fx.Graph) -> None:
    for node in reversed(graph.nodes):
        if node.op == "call_function" and not node.users:
            graph.erase_node(node)


def merge_repeats(graph: fx.Graph) -> None:
    """Also across layers. Two draws differ in their labels, so they are never merged."""
    seen: dict[tuple[object, str], fx.Node] = {}
    for node in graph.nodes:
        if node.op == "call_function":
            # Unlike equality, the text tells 1 from 1.0 and 0.0 from -0.0.
            first = seen.setdefault((node.target, repr(node.args)), node)
            if first is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)
