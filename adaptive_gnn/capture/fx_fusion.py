"""A compiled scatter. The compiler cannot follow a lazy tensor, so stock code is recorded.

If the messages turn out to be an expression of gathered rows, the recorded result is replaced by
one op. The compiler then drops the messages, which nothing reads any more.
"""

from __future__ import annotations

from math import prod
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.comptime import comptime
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from adaptive_gnn.capture.fx_reader import Message, example, is_edited, row_of
from adaptive_gnn.ir.reducers import BY_ALIAS
from adaptive_gnn.ops import custom
from adaptive_gnn.planning import policy

_MAX_OPERANDS, _MAX_TEXT = 6, 2000


def _aggregate(
    stock: Tensor, edge_index: Tensor, tensors: list[Tensor], constants: list[float], *fields: str
) -> Tensor:
    """Of ``stock``, only the shape and type are used."""
    form, expr, sides, reduce, ties = fields
    rows = [tensors[sides.index("u")].shape[0], stock.shape[0], edge_index.shape[1]]
    tensors = [t if t.dim() == stock.dim() else t.unsqueeze(0) for t in tensors]
    edges, result = custom.Recorded(edge_index, rows, form), ("v", BY_ALIAS[reduce], stock.dtype)
    out = custom.apply(
        edges, expr, tensors, sides, stock.shape[1:], *result, constants=constants, ties=ties
    )
    return out.clone()  # backward may read it, and the caller edit it


def _fits(message: Message, num_dst: Any) -> bool:
    if message.expr is None or "u" not in message.sides:
        return False
    if len(message.operands) > _MAX_OPERANDS or len(repr(message.expr)) > _MAX_TEXT:
        return False
    rows = {"v": num_dst}
    return all(
        statically_known_true(rows.setdefault(side, size) == size)
        for side, (node, _) in zip(message.sides, message.operands, strict=True)
        if side in "uv"
        for size in example(node).shape[:1]
    )


def _changes_grad_mode(message: Message, last: Node) -> bool:
    node = min(reader for _, reader in message.operands)
    while node is not last and node.target is not torch._C._set_grad_enabled:
        node = node.next
    return node is not last


def _snapshot(operand: Node, reader: Node) -> Node:
    """The operand as it was read. Inductor makes no copy unless the original is edited."""
    with reader.graph.inserting_before(reader):
        copy = reader.graph.call_method("clone", (operand,))
    copy.meta["example_value"] = example(operand)
    return copy


def _fuse(context: Any) -> None:
    """Runs while :func:`fused` is traced, on the nodes of its variables."""
    copy, source, by, stock = (
        context.get_local(name).as_proxy().node for name in ("copy", "src", "index", "stock")
    )
    reduce, ties = (context.get_local(name).as_python_constant() for name in ("reduce", "ties"))
    found = row_of(by)
    if found is None or any(node.graph is not copy.graph for node in (source, by)):
        return
    edge_index, row = found
    if is_edited(edge_index):
        return
    message = Message(source, edge_index, row)
    if not _fits(message, example(stock).shape[0]) or _changes_grad_mode(message, copy):
        return
    like = example(source)
    if policy.repays_compiled(like.device.type, like.shape[0], prod(like.shape[1:])):
        tensors = [_snapshot(*operand) for operand in message.operands]
        fields = ("plain" if row else "-plain", repr(message.expr), message.sides)
        copy.op, copy.target = "call_function", _aggregate
        copy.args = (stock, edge_index, tensors, message.constants, *fields, reduce, ties)


def fused(stock: Tensor, src: Tensor, index: Tensor, reduce: str, ties: str | None) -> Tensor:
    """``stock`` is the recorded reduction of the rows of ``src`` by ``index``."""
    policy.serves_every_size()  # traced for its guards
    copy = stock.clone()
    comptime(_fuse)
    return copy
