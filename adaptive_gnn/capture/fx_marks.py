"""Names a framework's function in a recorded program, which holds only its stock operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch._dynamo.comptime import comptime
from torch.fx import Graph, Node


class Mark(NamedTuple):
    kind: str
    """A reducer's alias, or ``softmax``."""
    ties: str
    axis: int
    src: Node
    by: Node
    like: Node
    """An empty tensor with the features of ``src``, and a row for each destination."""
    stock: list[Node]
    """All that the call recorded."""


def _marked(stock: Tensor, *details: Any) -> Tensor:
    return stock.clone()


def _note(context: Any) -> None:
    """Runs while :func:`marked` is traced, on the nodes of its variables."""
    copy, *nodes = (
        context.get_local(name).as_proxy().node for name in ("copy", "stock", "first", "by", "like")
    )
    details = [context.get_local(name).as_python_constant() for name in ("kind", "ties", "axis")]
    if all(node.graph is copy.graph and node.op != "placeholder" for node in nodes):  # no break
        copy.op, copy.target, copy.args = "call_function", _marked, (*nodes, *details)


def marked(
    run: Callable[[Tensor], Tensor],
    src: Tensor,
    index: Tensor,
    size: Any,
    axis: int,
    kind: str,
    ties: str | None,
) -> Tensor:
    """``run(src)``. The views give ``src`` one reader, however often stock code looks at it."""
    shape = list(src.shape)
    shape[axis] = size
    like, by = index.new_empty(shape, dtype=src.dtype), index.view_as(index)  # noqa: F841
    first = src.view_as(src)
    stock = run(first)
    copy = stock.clone()
    comptime(_note)
    return copy


def take_marks(graph: Graph) -> dict[Node, Mark]:
    """By their results. The program is left with stock operations alone."""
    marks = {}
    for node in graph.find_nodes(op="call_function", target=_marked):
        stock, first, by, like, kind, ties, axis = node.args
        recorded = [first]
        while recorded[-1] is not stock:
            recorded.append(recorded[-1].next)
        marks[node] = Mark(kind, ties, axis, first.args[0], by.args[0], like, recorded)
        node.op, node.target, node.args = "call_method", "clone", (stock,)
    return marks
