"""What is known of the nodes of a traced program, and how one is added or replaced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx import Node

from adaptive_gnn.sampling.programs import ordered, relations, select

_SELECTIONS = (
    *(select.keep_edges, select.keep_sources, select.pick_edges, select.pick_in_place),
    *(ordered.keep_until, ordered.keep_top, ordered.until_in_place, ordered.top_in_place),
    *(relations.pick_edges, relations.pick_in_place),
)


class Form(NamedTuple):
    """A tensor's shape and type. That of an attached one leaves out its rows."""

    shape: tuple[int, ...]
    dtype: torch.dtype


def add(graph: fx.Graph, step: Callable[..., Any], *args: Any, form: Form | None = None) -> Node:
    """With a ``form``, the result is attached to the frame and side that come first in ``args``."""
    node = graph.call_function(step, args)
    node.meta["static"] = all(map(is_static, node.all_input_nodes))
    if form is not None:
        node.meta["form"] = form
    return node


def args_of(node: Node) -> tuple[Any, ...]:
    return node.args


def is_static(node: Node) -> bool:
    """Whether it follows from the graph and the sampler's own copies alone."""
    return bool(node.meta["static"])


def is_attached(value: object) -> bool:
    return isinstance(value, Node) and "form" in value.meta


def form_of(node: Node) -> Form:
    form: Form = node.meta["form"]
    return form


def frame_of(value: Node) -> Node:
    frame: Node = args_of(value)[0]
    return frame


def side_of(value: Node) -> str:
    return str(value.args[1])


def is_whole(frame: Node) -> bool:
    return frame.op == "placeholder"


def lineage(frame: Node) -> list[Node]:
    """The frame, and those that hold it, out to the whole graph."""
    assert is_whole(frame) or frame.target in (select.extract, *_SELECTIONS)
    return [frame] if is_whole(frame) else [frame, *lineage(args_of(frame)[0])]


def substitute(old: Node, new: Node) -> None:
    """Puts ``new`` in the place of ``old``, and removes the steps that only that needed."""
    old.replace_all_uses_with(new)
    pending = [old]
    while pending:
        node = pending.pop()
        if not (node.users or node._erased or node.op == "placeholder"):
            pending += node.all_input_nodes
            node.graph.erase_node(node)
