"""Any layer's ``scatter``. The compiler cannot follow a lazy tensor, so stock code is recorded.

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

from adaptive_gnn import reporting
from adaptive_gnn.ops import custom
from adaptive_gnn_pyg.compiled import inputs, sizes
from adaptive_gnn_pyg.compiled.messages import Message, example, is_edited, row_of
from adaptive_gnn_pyg.reduction import REDUCTIONS

_MAX_OPERANDS, _MAX_TEXT = 6, 2000


def _aggregate(
    stock: Tensor, edge_index: Tensor, tensors: list[Tensor], constants: list[float], *fields: str
) -> Tensor:
    """Of ``stock``, only the shape and type are used."""
    form, expr, sides, reduce = fields
    rows = [tensors[sides.index("u")].shape[0], stock.shape[0], edge_index.shape[1]]
    tensors = [t if t.dim() == stock.dim() else t.unsqueeze(0) for t in tensors]
    edges, result = custom.Edges(edge_index, rows, form), ("v", reduce, stock.dtype)
    out = custom.apply(
        edges, expr, tensors, sides, stock.shape[1:], *result, constants=constants, ties="share"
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
    """Runs while :func:`scatter` is traced, on the nodes of its variables."""
    copy, source, by, stock = (
        context.get_local(name).as_proxy().node for name in ("copy", "src", "index", "stock")
    )
    reduce, strict = (context.get_local(n).as_python_constant() for n in ("reduce", "strict"))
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
    if strict or sizes.repay(like.device.type, like.shape[0], prod(like.shape[1:])):
        tensors = [_snapshot(*operand) for operand in message.operands]
        fields = ("plain" if row else "-plain", repr(message.expr), message.sides)
        copy.op, copy.target = "call_function", _aggregate
        copy.args = (stock, edge_index, tensors, message.constants, *fields, REDUCTIONS[reduce])


def scatter(original: Any, src: Any, index: Any, dim: int, dim_size: Any, reduce: str) -> Any:
    if not (
        inputs.is_index(index, 1)
        and inputs.is_features(src, index, None)
        and isinstance(dim_size, int)  # finding it may end the graph
        and dim in (0, -src.dim())
        and reduce in REDUCTIONS
        and inputs.has_our_ties(REDUCTIONS[reduce], index.device)
    ):
        return original(src, index, dim, dim_size, reduce)
    strict = reporting.strict  # noqa: F841
    # Through a view, so that the messages have one reader however often stock code looks at them.
    stock = original(src.view_as(src), index, dim, dim_size, reduce)
    copy = stock.clone()
    comptime(_fuse)
    return copy
